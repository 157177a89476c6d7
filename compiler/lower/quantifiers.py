"""Lowering quantifiers: the scope of the body, and the aggregation over it."""

from collections.abc import Callable
from functools import reduce

from fol.syntax.core import Apply, Atom, Formula, Quantifier, Similar, descendants

from ...runtime.truth.aggregators import Aggregate
from ..ir.nodes import Node
from ..options import Semantics
from ..rewrite.hoist_relations import Hoisted
from ..rewrite.templates import Choice, Fold
from .aggregation import Aggregation, Want
from .equations import Factored, factored, lower_factored
from .guards import Guards
from .scope import Scope
from .terms import Terms


class Quantifiers:
    def __init__(self, terms: Terms, semantics: Semantics) -> None:
        self._terms, self._inputs, self._semantics = terms, terms.inputs, semantics
        self._guards = Guards(terms, "join" in semantics.passes)

    def lower(
        self, node: Quantifier | Fold, scope: Scope, want: Want, body: Callable[[Formula, Scope, Want], Node]
    ) -> Node:
        if isinstance(node, Quantifier) and (parts := self._factored(node, scope)):
            return lower_factored(node, parts, scope, want, self._guards, body)
        aggregate, inner = self._aggregate(node), self.enter(node, scope)
        aggregation = Aggregation(
            inner,
            aggregate,
            self._inputs.scalar(aggregate.p),
            universal=node.conjunctive if isinstance(node, Fold) else node.kind == "forall",
            sharded=self._is_sharded(node, scope),
            whole=self._unguarded(node, scope) if isinstance(node, Hoisted) else None,
        )
        return aggregation.result(lambda side: body(node.body, inner, want.on(side)), want)

    def enter(self, node: Quantifier | Fold, scope: Scope) -> Scope:
        """The scope of the body."""
        return scope.remember("scope", node, lambda: self._enter(node, scope))

    def _enter(self, node: Quantifier | Fold, outer: Scope) -> Scope:
        if isinstance(node, Fold):
            return self._terms.bind(
                outer.nested(f"chain of {'&' if node.conjunctive else '|'}"), node.counter
            )
        scope = self._unguarded(node, outer)
        if node.guard is not None:
            scope = self._guards.guard(scope, node.guard, not outer.draws and self._is_light(node.body))
        if outer.draws:
            scope = self._guards.sample(scope, outer.draws)
        if scope.parents and not self._aggregate(node).reducer.decomposable:  # it cannot run in two stages
            scope = self._guards.merge(scope, scope.own_axes)
        return scope

    def _factored(self, node: Quantifier, scope: Scope) -> Factored | None:
        if (
            node.guard is None
            or "contract" not in self._semantics.passes
            or scope.draws
            or self._is_sharded(node, scope)
        ):
            return None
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

    def _unguarded(self, node: Quantifier, scope: Scope) -> Scope:
        title = f"{node.kind} {', '.join(variable.name for variable in node.variables)}"
        return reduce(self._terms.bind, node.variables, scope.nested(title))

    def _is_sharded(self, node: Quantifier | Fold, scope: Scope) -> bool:
        if isinstance(node, Fold) or not self._inputs.mode.distributed:
            return False
        is_outermost = not any(isinstance(key, str) for key in scope.indexes)  # such keys name variables
        return is_outermost and any(variable.domain in self._semantics.sharded for variable in node.variables)

    def _aggregate(self, node: Quantifier | Fold) -> Aggregate:
        semantics = self._semantics
        return semantics.chains[node.conjunctive] if isinstance(node, Fold) else semantics.aggregate(node)
