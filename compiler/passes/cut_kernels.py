"""Tile: what grows with a quantifier's instances becomes a kernel, which runs on any tile.

    Reduce over x, y of min(1, (1 - A[x]) + R[x, y])    becomes    Run(kernel(a, r): min(1, a + r), 1 - A, R)

What has one axis, or cannot be cut, stays outside and is computed once.
"""

from collections.abc import Sequence

import torch

from fol.compiler import build
from fol.compiler.build import NOTHING
from fol.compiler.ir import Node, Reduce, Run, eager, is_nothing, make, rewrite
from fol.compiler.kernel import Kernel
from fol.compiler.options import Semantics
from fol.compiler.passes.contract_products import contract_products
from fol.compiler.passes.fuse_chains import fuse_chains
from fol.compiler.passes.keep_indexes import Sources, sources
from fol.runtime.aggregators import Least, Mean, Sum
from fol.runtime.least import least
from fol.runtime.planning import Shape
from fol.runtime.quantifiers import Quantifier
from fol.runtime.shortcuts import Footprint, Shortcut

# Tensors of the body's size that an aggregator holds.
AGGREGATOR_TENSORS = 2


def cut_kernels(
    roots: Sequence[Node], semantics: Semantics, device: torch.device
) -> tuple[list[Node], list[Node]]:
    """The new roots, and for each quantifier that always runs, its Run."""
    known: dict[Node, Sources | None] = {}

    def cut(node: Node) -> Node:
        if not isinstance(node, Reduce):
            return node
        return _run(Kernel(node, device, lambda step: sources(step, known) is not None), semantics)

    done: dict[Node, Node] = {}
    results = rewrite(roots, cut, done)
    return results, [done[node] for node in eager(roots) if isinstance(node, Reduce)]


def _run(kernel: Kernel, semantics: Semantics) -> Node:
    node, space = kernel.node, kernel.node.space
    body, weights, segments, p, sizes, parent_sizes = node.inputs
    results = [
        build.aligned(body, space),
        NOTHING if is_nothing(weights) else build.aligned(weights, space),
        segments,
    ]
    quantifier = Quantifier(
        kernel.function("kernel", results),
        node.reducer,
        node.vacuous,
        _shape(kernel, semantics),
        tuple(
            tuple(space.index(axis) if axis in space else None for axis in tensor.axes)
            for tensor in kernel.inputs
        ),
        semantics.limits,
        kernel.device,
        node.span,
        node.title,
        tuple(at for at, axis in enumerate(space) if axis.listed),
    )
    inputs = (build.node_of(quantifier), sizes, parent_sizes, p, *kernel.inputs)
    return make(Run, node.axes, inputs, least if isinstance(node.reducer, Least) else Quantifier.run)


def _shape(kernel: Kernel, semantics: Semantics) -> Shape:
    node, passes = kernel.node, semantics.passes
    steps = kernel.steps(node.inputs[:3])
    whole = Footprint(tuple(range(len(node.space))), AGGREGATOR_TENSORS)
    merges = node.reducer.decomposable and is_nothing(node.inputs[2])
    shortcuts: list[Shortcut] = []
    if isinstance(node.reducer, Mean | Sum) and not node.graded and is_nothing(node.inputs[2]):
        shortcuts += contract_products(kernel) if "contract" in passes else ()
        shortcuts += fuse_chains(kernel) if "fuse" in passes and not node.reducer.in_log else ()
    return Shape(
        inputs=tuple(map(kernel.footprint, kernel.inputs)),
        intermediates=(whole, *map(kernel.footprint, steps)),
        reduced=kernel.reduced,
        splittable=tuple(
            axis for axis in whole.axes if "tile" in passes and (merges or axis not in kernel.reduced)
        ),
        shortcuts=tuple(shortcuts),
        has_inner_quantifier=any(isinstance(step, Run) for step in steps),
    )
