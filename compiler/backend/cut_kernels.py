"""Tile: what grows with a quantifier's instances becomes a kernel, which runs on any tile.

    Reduce over x, y of min(1, (1 - A[x]) + R[x, y])    becomes    Run(kernel(a, r): min(1, a + r), 1 - A, R)

What has one axis, or cannot be cut, stays outside and is computed once.
"""

from collections.abc import Collection, Sequence

import torch

from ...runtime.execute.planning import Shape
from ...runtime.execute.reductions import Reduction
from ...runtime.kernels.shortcuts import Footprint
from ...runtime.truth.aggregators import Mean, Opposite, Sum
from ..ir import build
from ..ir.nodes import NOTHING, Node, Reduce, Run
from ..ir.traversal import substitute
from ..options import Semantics
from ..passes.keep_indexes import Sources, sources
from .contract_products import contract_products
from .kernel import Kernel


def cut_kernels(
    roots: Sequence[Node], semantics: Semantics, device: torch.device, kept: Collection[Node]
) -> list[Node]:
    known: dict[Node, Sources | None] = {node: frozenset([node]) for node in kept}

    def cut(node: Node) -> Node:
        if not isinstance(node, Reduce):
            return node
        return _run(Kernel(node, device, lambda step: sources(step, known) is not None), semantics)

    return substitute(roots, cut)


def _run(kernel: Kernel, semantics: Semantics) -> Node:
    node, space = kernel.node, kernel.node.space
    weights = NOTHING if node.weights is NOTHING else build.aligned(node.weights, space)
    reduction = Reduction(
        kernel.graph("kernel", [build.aligned(node.body, space), weights, node.segments]),
        node.reducer,
        node.vacuous,
        _shape(kernel, semantics),
        tuple(
            tuple(space.index(axis) if axis in space else None for axis in each.axes)
            for each in kernel.inputs
        ),
        tuple(at for at, axis in enumerate(space) if axis.listed),
        semantics.limits,
        kernel.device,
        node.origin,
        build.windows_of(space),
    )
    return Run(node.axes, reduction, node.sizes, node.parent_sizes, node.p, tuple(kernel.inputs))


def _shape(kernel: Kernel, semantics: Semantics) -> Shape:
    node, reducer, passes = kernel.node, kernel.node.reducer, semantics.passes
    steps = kernel.steps(kernel.roots)
    whole = Footprint(tuple(range(len(node.space))), reducer.tensors)
    merges = reducer.decomposable and node.segments is NOTHING
    sums_powers = isinstance(reducer, Mean | Sum) or reducer == Opposite(reducer.in_log, Mean(reducer.in_log))
    contracts = "contract" in passes and sums_powers and not node.graded and node.segments is NOTHING
    return Shape(
        inputs=tuple(map(kernel.footprint, kernel.inputs)),
        intermediates=(whole, *map(kernel.footprint, steps)),
        reduced=kernel.reduced,
        splittable=tuple(
            axis for axis in whole.axes if "tile" in passes and (merges or axis not in kernel.reduced)
        ),
        shortcuts=tuple(contract_products(kernel)) if contracts else (),
        has_inner_quantifier=any(isinstance(step, Run) for step in steps),
    )
