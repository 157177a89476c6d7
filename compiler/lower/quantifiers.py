"""Lowering quantifiers: the scope of the body, and the aggregation over it."""

from collections.abc import Callable
from dataclasses import replace

from fol.errors import TracingError
from fol.syntax.core import Apply, Atom, Formula, Quantifier, Similar, descendants

from ...runtime.truth.aggregators import Aggregate, Reducer
from ...runtime.truth.logs import Side
from ..ir.nodes import Node
from ..options import Semantics
from ..rewrite.flatten_connectives import conjuncts
from ..rewrite.hoist_relations import Hoisted
from ..rewrite.templates import Choice, Fold
from .aggregation import Aggregation, Want
from .counting import counted
from .counts import count_instances
from .equations import Factored, factored, lower_factored
from .groups import grouped, lower_grouped
from .guards import Guards
from .samples import sampled
from .scope import Scope
from .terms import Terms


class Quantifiers:
    def __init__(self, terms: Terms, semantics: Semantics) -> None:
        self._terms, self._inputs, self._semantics = terms, terms.inputs, semantics
        self._guards = Guards(terms, "join" in semantics.passes)

    def lower(
        self, node: Quantifier | Fold, scope: Scope, want: Want, body: Callable[[Formula, Scope, Want], Node]
    ) -> Node:
        aggregate = self._aggregate(node)
        if isinstance(node, Quantifier) and self._may_factor(node, scope):
            if parts := self._factored(node):
                return lower_factored(node, parts, scope, want, self._guards, body)
            if groups := scope.remember(
                "groups", node, lambda: grouped(node, scope, aggregate, self._guards, self._semantics)
            ):
                return lower_grouped(node, groups, want, self._inputs.scalar(aggregate.p), body)
        inner = self.enter(node, scope)
        aggregation = Aggregation(
            inner,
            aggregate,
            self._inputs.scalar(aggregate.p),
            universal=node.conjunctive if isinstance(node, Fold) else node.kind == "forall",
            sharded=self._is_sharded(node, scope),
            count=self._count(node, scope) if isinstance(node, Hoisted) else None,
        )
        if isinstance(node, Quantifier) and node.counts:

            def reduced(reducer: Reducer, side: Side, none: float) -> Node:
                return aggregation.reduced(body(node.body, inner, Want(side)), reducer, none)

            return counted(node, want.side, self._semantics, reduced)
        return aggregation.result(lambda side: body(node.body, inner, want.on(side)), want)

    def enter(self, node: Quantifier | Fold, scope: Scope) -> Scope:
        """The scope of the body."""
        return scope.remember("scope", node, lambda: self._enter(node, scope))

    def _enter(self, node: Quantifier | Fold, outer: Scope) -> Scope:
        if isinstance(node, Fold):
            return self._terms.bind(
                outer.nested(f"chain of {'&' if node.conjunctive else '|'}"), node.counter
            )
        title = f"{node.kind} {', '.join(variable.name for variable in node.variables)}"
        scope = replace(outer.nested(title), visits_all=not outer.draws)
        scope = self._guards.bind(scope, node.variables, node.guard)
        if node.guard is not None:
            scope = self._guards.guard(scope, node.guard, not outer.draws and self._is_light(node.body))
        if outer.draws and self._inputs.mode.traced:
            raise TracingError("`@sample`", scope.span, "call `.eval()`, which takes all the instances")
        if outer.draws:
            scope = sampled(self._guards, node, outer, scope, outer.draws)
        if scope.parents and not self._aggregate(node).reducer.decomposable:  # it cannot run in two stages
            scope = self._guards.merge(scope, scope.own_axes)
        return scope

    def _count(self, node: Hoisted, scope: Scope) -> Node:
        conditions = list(conjuncts(node.counted)) if node.counted else []
        return scope.remember(
            "count", node, lambda: count_instances(self._guards, scope, node.variables, conditions)
        )

    def _may_factor(self, node: Quantifier, scope: Scope) -> bool:
        is_plain = node.guard is not None and not isinstance(node, Hoisted) and not scope.draws
        is_plain = is_plain and not self._inputs.mode.traced
        return is_plain and "contract" in self._semantics.passes and not self._is_sharded(node, scope)

    def _factored(self, node: Quantifier) -> Factored | None:
        parts = factored(node, self._aggregate(node), self._semantics)
        # A fraction would round otherwise on the other side.
        is_whole = parts and all(map(self._terms.is_integer, (*node.variables, *parts.equation.moved)))
        return parts if is_whole else None

    def _is_light(self, body: Formula) -> bool:
        """Whether it only reads tables, so that an instance too many costs next to nothing."""
        for part in descendants(body):
            names = [option.symbol for option in part.values] if isinstance(part, Choice) else []
            names += (
                [part.symbol]
                if isinstance(part, Atom)
                else [part.function]
                if isinstance(part, Apply)
                else []
            )
            if isinstance(part, Quantifier | Fold | Similar) or any(
                self._inputs.kind(name).form == "callable" for name in names
            ):
                return False
        return True

    def _is_sharded(self, node: Quantifier | Fold, scope: Scope) -> bool:
        if isinstance(node, Fold) or not self._inputs.mode.distributed:
            return False
        is_outermost = not any(isinstance(key, str) for key in scope.indexes)  # such keys name variables
        return is_outermost and any(variable.domain in self._semantics.sharded for variable in node.variables)

    def _aggregate(self, node: Quantifier | Fold) -> Aggregate:
        semantics = self._semantics
        return semantics.chains[node.conjunctive] if isinstance(node, Fold) else semantics.aggregate(node)
