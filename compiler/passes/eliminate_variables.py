"""Eliminate, for the aggregators that an einsum cannot do: each variable is reduced where it occurs.

    max over x, y, z of min(A(x, y), B(y, z))
    becomes max over y of min(max over x of A, max over z of B)

An extreme moves into any monotone connective, and the geometric mean into a product.
"""

from collections.abc import Sequence
from typing import cast

from ...runtime.truth import primitives as prims
from ...runtime.truth.aggregators import Extreme
from ...runtime.truth.logics import product_of
from ...runtime.truth.primitives import Primitive, Trait
from ..ir import build
from ..ir.build import pointwise
from ..ir.nodes import NOTHING, Axes, Extent, Map, Node, Reduce, has
from ..ir.traversal import chain_of, substitute


def eliminate_variables(roots: Sequence[Node]) -> list[Node]:
    def eliminate(node: Node) -> Node:
        if not isinstance(node, Reduce) or node.weights is not NOTHING or len(node.reduced) < 2:
            return node
        result = _narrowed(node.body, node)
        sizes = [extent.size for extent in cast(Sequence[Extent], node.sizes) if extent.axis in node.reduced]
        return node if result is None else pointwise(prims.UNLESS_EMPTY, result, node.vacuous, *sizes)

    return substitute(roots, eliminate)


def _commutes(primitive: Primitive, whole: Reduce) -> bool:
    if isinstance(whole.reducer, Extreme):
        return Trait.MONOTONE in primitive.traits
    return whole.p is build.node_of(0.0) and whole.reducer.averages and primitive is product_of(whole.reducer)


def _narrowed(node: Node, whole: Reduce) -> Node | None:
    if not isinstance(node, Map) or not _commutes(node.primitive, whole):
        return None
    if not has(node, Trait.CHAINS):
        (operand,) = node.operands
        inner = _narrowed(operand, whole)
        return inner and pointwise(node.primitive, inner)
    parts, left = chain_of(node, node.primitive), [axis for axis in whole.reduced if axis in node.axes]
    if whole.reducer.averages and all(len(part.axes) < len(node.axes) for part in parts):
        owns = [tuple(axis for axis in left if axis in part.axes) for part in parts]
        means = [_over(part, own, whole) if own else part for part, own in zip(parts, owns, strict=True)]
        return build.chained(node.primitive, means)
    while left:
        users = min(
            ([part for part in parts if axis in part.axes] for axis in left),
            key=lambda users: len(build.axes_of(users)),
        )
        if len(build.axes_of(users)) == len(node.axes):
            return None
        parts = [part for part in parts if part not in users]
        own = tuple(axis for axis in left if axis not in build.axes_of(parts))
        parts.append(_over(build.chained(node.primitive, users), own, whole))
        left = [axis for axis in left if axis not in own]
    return build.chained(node.primitive, parts)


def _over(body: Node, reduced: Axes, whole: Reduce) -> Node:
    sizes = dict(zip(whole.space, whole.sizes, strict=True))
    axes = tuple(axis for axis in body.axes if axis not in reduced)
    operands = (body, NOTHING, NOTHING, whole.p, tuple(sizes[axis] for axis in body.axes), ())
    return Reduce(axes, *operands, body.axes, reduced, False, whole.reducer, whole.vacuous, whole.origin)
