"""Tile: what grows with a quantifier's instances becomes a kernel, which runs on any tile.

    Reduce over x, y of min(1, (1 - A[x]) + R[x, y])    becomes    Run(kernel(a, r): min(1, a + r), 1 - A, R)

What has one axis, or cannot be cut, stays outside and is computed once.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import prod

import torch

from fol.compiler import build
from fol.compiler.build import NOTHING
from fol.compiler.emit import Function
from fol.compiler.ir import (
    Extent,
    Gather,
    Lazy,
    Literal,
    Map,
    Node,
    Pack,
    Ravel,
    Reduce,
    Run,
    View,
    eager,
    frontier,
    is_nothing,
    make,
    rewrite,
    walk,
)
from fol.compiler.options import Semantics
from fol.compiler.passes.contract_products import contract_products
from fol.compiler.passes.keep_indexes import sources
from fol.runtime.aggregators import Least
from fol.runtime.planning import Footprint, Shape
from fol.runtime.quantifiers import Quantifier

# Tensors of the body's size that an aggregator holds.
AGGREGATOR_TENSORS = 2


def cut_kernels(
    roots: Sequence[Node], semantics: Semantics, device: torch.device
) -> tuple[list[Node], list[Node]]:
    """The new roots, and for each quantifier that always runs, its Run."""
    known: dict[Node, frozenset[Node] | None] = {}
    done: dict[Node, Node] = {}
    results = rewrite(
        roots, lambda node: _cut(node, semantics, device, known) if isinstance(node, Reduce) else node, done
    )
    return results, [done[node] for node in eager(roots) if isinstance(node, Reduce)]


def _cut(
    node: Reduce, semantics: Semantics, device: torch.device, known: dict[Node, frozenset[Node] | None]
) -> Node:
    body, weights, segments, p, sizes, parent_sizes = node.inputs
    space = node.space
    inside = _kernel_test(node, known)
    cut = [body, weights, segments]
    inputs = [found for found in frontier(cut, inside) if found not in sizes.inputs]
    parameters = [*sizes.inputs, *inputs]
    function = partial(Function, parameters=parameters, device=device)
    results = [
        build.aligned(body, space),
        NOTHING if is_nothing(weights) else build.aligned(weights, space),
        segments,
    ]

    def footprint(tensor: Node) -> Footprint:
        others = [build.fixed_size(axis) or 1 for axis in tensor.axes if axis not in space]
        return Footprint(tuple(space.index(axis) for axis in tensor.axes if axis in space), prod(others))

    steps = [
        step for step in walk(cut, lambda step: inside(step) and not isinstance(step, Lazy)) if inside(step)
    ]
    whole = Footprint(tuple(range(len(space))), AGGREGATOR_TENSORS)
    reduced = tuple(map(space.index, node.reduced))
    merges = node.reducer.decomposable and is_nothing(segments)
    shape = Shape(
        inputs=tuple(footprint(tensor) for tensor in inputs),
        intermediates=(whole, *(footprint(step) for step in steps if isinstance(step, Map | Gather | Run))),
        reduced=reduced,
        splittable=tuple(at for at in whole.axes if merges or at not in reduced)
        if "tile" in semantics.passes
        else (),
        contractions=contract_products(node, function, inside) if "contract" in semantics.passes else (),
        has_inner_quantifier=any(isinstance(step, Run) for step in steps),
    )
    layouts = tuple(
        tuple(space.index(axis) if axis in space else None for axis in tensor.axes) for tensor in inputs
    )
    quantifier = Quantifier(
        function("kernel", results=results),
        node.reducer,
        node.vacuous,
        shape,
        layouts,
        semantics.limits,
        node.span,
        node.title,
        any(axis.listed for axis in space),
    )
    method = Quantifier.least if isinstance(node.reducer, Least) else Quantifier.run
    return make(Run, node.axes, (build.node_of(quantifier), sizes, parent_sizes, p, *inputs), method)


def _kernel_test(node: Reduce, known: dict[Node, frozenset[Node] | None]) -> Callable[[Node], bool]:
    @cache
    def inside(step: Node) -> bool:
        if isinstance(step, Literal | Pack | Lazy):
            return True
        if isinstance(step, Extent):
            return False
        if not any(axis in node.space for axis in step.axes):
            return False
        if any(build.fixed_size(axis) is None for axis in step.axes if axis not in node.space):
            return False
        if isinstance(step, View):
            return inside(step.inputs[0]) and set(step.inputs[0].axes) & set(node.space) == set(
                step.axes
            ) & set(node.space)
        if isinstance(step, Run):
            return len(step.axes) > 1 and is_nothing(step.inputs[2])
        if not isinstance(step, Map | Gather | Ravel):
            return False
        if any(isinstance(part, Lazy) for part in step.inputs):
            return inside(step.inputs[0])
        if isinstance(step, Gather) and set(step.inputs[0].axes[step.dim :][: len(step.inputs) - 1]) & set(
            node.space
        ):
            return False
        return len(step.axes) > 1 or (len(node.space) == 1 and sources(step, known) is None)

    return inside
