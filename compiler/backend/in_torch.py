"""The general way to run the IR: as torch operations, on any device."""

from collections.abc import Collection, Iterator, Sequence
from typing import cast

import torch

from ...runtime.execute.reductions import Reduction
from ..ir import operations as ops
from ..ir.build import op, pack
from ..ir.nodes import Lazy, Node, Pullback, Reduce, Run, Take
from ..ir.traversal import eager, walk
from ..options import Semantics
from ..passes.place_takes import place_takes
from ..passes.transpose_reads import transpose_reads
from .cut_kernels import cut_kernels


def stages_in_torch(
    roots: Sequence[Node], semantics: Semantics, device: torch.device, kept: Collection[Node] = ()
) -> Iterator[tuple[str, list[Node], tuple[type[Node], ...]]]:
    """Each with the kinds of node that it removes. `kept` are parameters that stay from call to call."""
    yield "place", (roots := place_takes(roots)), (Take,)
    yield "transpose", (roots := transpose_reads(roots)), (Pullback,)
    yield "tile", cut_kernels(roots, semantics, device, kept), (Reduce,)


def in_torch(
    roots: Sequence[Node], semantics: Semantics, device: torch.device, kept: Collection[Node] = ()
) -> list[Node]:
    *_, (_, results, _) = stages_in_torch(roots, semantics, device, kept)
    return results


def list_work(
    roots: Sequence[Node], semantics: Semantics, device: torch.device
) -> tuple[Node, dict[Node, Reduction], set[Node]]:
    """The check on a call's work, each Reduce's Reduction, and the Reduces that run only for some values."""
    reduces = [node for node in walk(roots) if isinstance(node, Reduce)]
    runs = dict(zip(reduces, cast(list[Run], in_torch(reduces, semantics, device)), strict=True))
    on_demand = set[Node](reduces) - set(eager(roots))
    work = [pack([run.reduction, pack(run.sizes), run.p, node in on_demand]) for node, run in runs.items()]
    # Sizes inside a function with parameters are not known before it runs.
    unknown = {each for node in walk(roots) if isinstance(node, Lazy) for each in node.parameters}
    for node in walk(work):
        if not (isinstance(node, Lazy) or unknown.isdisjoint(node.inputs)):
            unknown.add(node)
    check = op(ops.CHECK_WORK, semantics.limits, pack(node for node in work if node not in unknown))
    return check, {node: run.reduction for node, run in runs.items()}, on_demand
