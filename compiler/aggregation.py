"""Lowering one aggregation over the instances of a scope."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import torch

from fol.compiler import build
from fol.compiler.build import NOTHING, op, pointwise
from fol.compiler.ir import Axes, Map, Node
from fol.compiler.options import Rule
from fol.compiler.passes.eliminate_variables import eliminate_variables
from fol.compiler.scope import Scope
from fol.errors import BindingError
from fol.runtime import logics, logs, quantifiers, ranks
from fol.runtime.aggregators import Dual, Extreme, Mean, Product, Reducer, Sum, Total

_COMPLEMENTS = (logics.complement, logs.log_complement, quantifiers.refined_complement)


def opposite(node: Node, in_log: bool) -> Node:
    """1 minus the node."""
    if isinstance(node, Map) and node.function in _COMPLEMENTS:
        return node.inputs[0]
    return pointwise(logs.log_complement if in_log else logics.complement, node)


def refined(native: Node, careful: Node, in_log: bool) -> Node:
    return pointwise(quantifiers.refined_complement, native, build.lazy([careful], careful.axes), in_log)


@dataclass(frozen=True)
class Aggregation:
    scope: Scope
    rule: Rule
    p: Node
    universal: bool  # true if there are no instances
    sharded: bool = False
    contract: bool = False
    whole: Scope | None = None  # all the instances, if the scope leaves out some that have the vacuous value
    weights: Node = NOTHING

    def result(self, body: Callable[[bool], Node], falsity: bool, precise: bool) -> Node:
        """The truth or the falsity; `body` gives either of those for the instances."""
        reducer, dual = self.rule.reducer, self.rule.dual
        if isinstance(reducer, Extreme):
            reducer, dual = replace(reducer, largest=reducer.largest != falsity), falsity
        native = self._reduce(body(dual), reducer, dual)
        if dual == falsity:
            return native
        if precise and isinstance(reducer, Mean | Product):
            return refined(
                native, self._reduce(body(falsity), Dual(reducer.in_log, reducer), falsity), reducer.in_log
            )
        return opposite(native, reducer.in_log)

    def _reduce(self, values: Node, reducer: Reducer, falsity: bool) -> Node:
        scope, vacuous = self.scope, logs.crisp(self.universal != falsity, reducer.in_log)
        lists = build.axes_of(scope.parents.values())
        dense = tuple(axis for axis in scope.own_axes if axis not in lists)
        # A sample estimates a mean as it is, but a sum or a product only once it is scaled up.
        scales = isinstance(self.rule.reducer, Sum | Product)
        weights = _product([self.weights, scope.own_mask, scope.repeats if scales else NOTHING])
        if dense and weights is NOTHING and self.contract:
            values = eliminate_variables(
                values,
                dense,
                reducer,
                self.p,
                vacuous,
                lambda node, axes: scope.reduce(node, axes, reducer, self.p, vacuous),
            )
        elif dense:
            values = scope.reduce(
                values, dense, reducer, self.p, vacuous, weights, graded=weights is not scope.own_mask
            )
            if lists and weights is not NOTHING:
                weights = self._share(weights, dense)
                weights = weights if reducer.averages else pointwise(torch.gt, weights, 0)
        if lists:
            values = scope.reduce(
                values, lists, reducer, self.p, vacuous, weights, scope.parents, graded=True
            )
        if self.whole is not None:
            sizes = build.pack(map(build.size_of, self.whole.own_axes))
            return pointwise(
                quantifiers.with_the_rest, values, self._mass(dense, lists), sizes, reducer, self.p, vacuous
            )
        if not self.sharded:
            return values
        if not reducer.decomposable:
            raise BindingError(
                'to run across ranks, an aggregator must declare the law "decomposable"', scope.span
            )
        mass = build.aligned(self._mass(dense, lists), values.axes)
        return op(ranks.across_ranks, values, mass, reducer, self.p, vacuous, axes=values.axes)

    def _share(self, weights: Node, axes: Axes) -> Node:
        over = tuple(axis for axis in axes if axis in weights.axes)
        return self.scope.share(weights, over) if over else pointwise(torch.Tensor.double, weights)

    def _mass(self, dense: Axes, lists: Axes) -> Node:
        """The number of instances."""
        weights = _product([self.scope.own_mask, self.scope.repeats])
        mass = build.const([1.0], dtype=torch.float64) if weights is NOTHING else self._share(weights, dense)
        for axis in dense:
            mass = pointwise(operator.mul, mass, build.size_of(axis))
        if lists:
            return self.scope.reduce(mass, lists, Total(False), parents=self.scope.parents)
        return mass


def _product(weights: list[Node]) -> Node:
    present = [node for node in weights if node is not NOTHING]
    return reduce(lambda a, b: pointwise(torch.mul, a, b), present) if present else NOTHING
