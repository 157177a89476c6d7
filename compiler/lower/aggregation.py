"""Lowering one aggregation over the instances of a scope."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch

from fol.errors import BindingError

from ...runtime.truth import logs
from ...runtime.truth import primitives as prims
from ...runtime.truth.aggregators import Aggregate, Extreme, Mean, Opposite, Product, Reducer, Sum, Total
from ...runtime.truth.logs import Side
from ...runtime.truth.primitives import Trait
from ..ir import build
from ..ir import operations as ops
from ..ir.build import op, pointwise
from ..ir.nodes import NOTHING, Axes, Map, Node, has
from .counts import mass_of
from .scope import LIKE, Scope


class Want(NamedTuple):
    """The side of a formula to compute, so that 1 - v is never rounded twice."""

    side: Side = Side.TRUTH
    precise: bool = True  # otherwise a result near 0 is only ever subtracted from 1 again

    def under_not(self) -> "Want":
        return Want(~self.side, self.precise)

    def on(self, side: Side) -> "Want":
        """What is wanted of operands that are combined on that side."""
        return self if side is self.side else Want(side, not self.precise)


def opposite(node: Node, in_log: bool) -> Node:
    """1 minus the node."""
    match node:
        case Map(operands=(original, *_)) if has(node, Trait.COMPLEMENTS):
            return original
    return pointwise(logs.LOG_COMPLEMENT if in_log else logs.COMPLEMENT, node)


def refined(estimate: Node, careful: Node, in_log: bool) -> Node:
    return pointwise(logs.REFINED, estimate, build.lazy([careful], careful.axes), in_log)


@dataclass(frozen=True)
class Aggregation:
    scope: Scope
    aggregate: Aggregate
    p: Node
    universal: bool  # true if there are no instances
    sharded: bool = False
    count: Node | None = (
        None  # of all the instances, if the scope leaves out some that have the vacuous value
    )
    weights: Node = NOTHING

    def result(self, body: Callable[[Side], Node], want: Want) -> Node:
        reducer, side, _ = self.aggregate
        if isinstance(reducer, Extreme):  # the least truth is the greatest falsity
            reducer, side = replace(reducer, largest=reducer.largest == (want.side is side)), want.side
        direct = self._reduce(body(side), reducer, side)
        if side is want.side:
            return direct
        if want.precise and isinstance(reducer, Mean | Product):
            careful = self._reduce(body(want.side), Opposite(reducer.in_log, reducer), want.side)
            return refined(direct, careful, reducer.in_log)
        return opposite(direct, reducer.in_log)

    def _reduce(self, values: Node, reducer: Reducer, side: Side) -> Node:
        return self.reduced(values, reducer, side.crisp(self.universal, reducer.in_log))

    def reduced(self, values: Node, reducer: Reducer, vacuous: float) -> Node:
        scope = self.scope
        over = partial(scope.reduce, reducer=reducer, p=self.p, vacuous=vacuous)
        lists = build.axes_of(scope.parents.values())
        dense = tuple(axis for axis in scope.own_axes if axis not in lists)
        # A sample estimates a mean as it is, but a sum or a product only once it is scaled up.
        scales = isinstance(self.aggregate.reducer, Sum | Product)
        weights = _product([self.weights, scope.own_mask, scope.repeats if scales else NOTHING])
        if dense:
            values = over(values, dense, weights=weights, graded=weights is not scope.own_mask)
            if lists and weights is not NOTHING:
                weights = self._share(weights, dense)
                weights = weights if reducer.averages else pointwise(prims.ABOVE, weights, 0)
        if lists:
            values = over(values, lists, weights=weights, parents=scope.parents, graded=True)
        if not (scope.windows or self.count or self.sharded):
            return values
        mass = mass_of(scope, _product([self.weights, scope.repeats]), exact=self.count is not None)
        if scope.windows:
            axes = build.axes_of([values, mass])
            pieces = scope.pieces(
                [build.aligned(each, axes) for each in (values, mass)], reducer.decomposable
            )
            merged = op(ops.MERGED_PIECES, pieces, build.windows_of(axes), reducer, self.p, vacuous)
            values, mass = (build.item(merged, at, axes) for at in range(2))
        if self.count is not None:
            # Two parts merge: these instances, and all the rest.
            rest, both = pointwise(prims.SUBTRACT, self.count, mass), build.members_axis(2)
            others = pointwise(prims.LIKE, build.const([vacuous], dtype=torch.float64), LIKE)
            parts, masses = (
                build.stacked(pair, both, [None] * 2) for pair in ([values, others], [mass, rest])
            )
            weights = masses if reducer.averages else pointwise(prims.ABOVE, masses, 0)
            return over(parts, (both,), weights=weights, graded=True)
        if not self.sharded:
            return values
        if not reducer.decomposable:
            message = 'to run across ranks, an aggregator must declare the law "decomposable"'
            raise BindingError(message, scope.span)
        mass = build.aligned(mass, values.axes)
        return op(ops.ACROSS_RANKS, values, mass, reducer, self.p, vacuous, axes=values.axes)

    def _share(self, weights: Node, axes: Axes) -> Node:
        over = tuple(axis for axis in axes if axis in weights.axes)
        if over and weights is self.scope.own_mask:
            return self.scope.share(weights, over)
        numbers = pointwise(prims.WIDEN, weights)
        return self.scope.reduce(numbers, over, Total(False)) if over else numbers


def _product(weights: list[Node]) -> Node:
    return build.chained(prims.MULTIPLY, weights)
