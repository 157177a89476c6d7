"""Lowering quantifiers: the scope of the body, and the aggregation over it."""

from collections.abc import Callable
from functools import partial, reduce

from fol.compiler.aggregation import Aggregation
from fol.compiler.ir import Node
from fol.compiler.options import Rule, Semantics
from fol.compiler.passes.contract_products import factors
from fol.compiler.passes.hoist_relations import LAWS, hoist_relations
from fol.compiler.passes.join_guards import Joiner
from fol.compiler.scope import Scope
from fol.compiler.templates import Fold
from fol.compiler.terms import Terms
from fol.runtime.aggregators import Custom, Mean
from fol.syntax.core import Formula, Quantifier


class Quantifiers:
    def __init__(self, terms: Terms, semantics: Semantics) -> None:
        self._terms, self._inputs, self._semantics = terms, terms.inputs, semantics
        self._joiner = Joiner(terms, "join" in semantics.passes)
        self._sampled: tuple[Formula, int] | None = None

    def sample(self, node: Formula, draws: int | None) -> None:
        """Sets the `@sample` of the axiom that is lowered next."""
        self._sampled = (node, draws) if draws else None

    def lower(
        self,
        node: Quantifier | Fold,
        scope: Scope,
        lower_body: Callable[[Formula, Scope, bool], Node],
        falsity: bool,
        precise: bool,
    ) -> Node:
        """`lower_body` gives a formula's truths, or if its last argument is true, its falsities."""
        rule, whole, sharded = self._rule(node), None, self._is_sharded(node, scope)
        if not sharded and (hoisted := scope.remember("hoisted", node, partial(self._hoisted, node))):
            node, whole = hoisted, self.enter(node, scope)
        inner, contract = self.enter(node, scope), "contract" in self._semantics.passes
        body = partial(lower_body, node.body, inner)
        # The plain mean is its own dual, so it may take the side on which the body is a product.
        if isinstance(rule.reducer, Mean) and rule.p == 1 and contract:
            own, other = (
                len(factors(body(dual), rule.reducer.in_log)) for dual in (rule.dual, not rule.dual)
            )
            rule = rule._replace(dual=rule.dual != (other > own))
        universal = node.conjunctive if isinstance(node, Fold) else node.kind == "forall"
        aggregation = Aggregation(
            inner, rule, self._inputs.scalar(rule.p), universal, sharded, contract, whole
        )
        return aggregation.result(body, falsity, precise)

    def enter(self, node: Quantifier | Fold, scope: Scope) -> Scope:
        """The scope of the body."""
        return scope.remember("scope", node, lambda: self._enter(node, scope))

    def _enter(self, node: Quantifier | Fold, scope: Scope) -> Scope:
        if isinstance(node, Fold):
            return self._terms.bind(
                scope.nested(f"chain of {'&' if node.conjunctive else '|'}"), node.counter
            )
        scope = scope.nested(f"{node.kind} {', '.join(variable.name for variable in node.variables)}")
        scope = reduce(self._terms.bind, node.variables, scope)
        if node.guard is not None:
            scope = self._joiner.guard(scope, node.guard)
        if draws := self._draws(node):
            scope = self._joiner.sample(scope, draws)
        if scope.parents and not self._rule(node).reducer.decomposable:  # it cannot run in two stages
            scope = self._joiner.merge(scope, scope.own_axes)
        return scope

    def _draws(self, node: Formula) -> int | None:
        return self._sampled[1] if self._sampled and self._sampled[0] is node else None

    def _hoisted(self, node: Quantifier | Fold) -> Quantifier | None:
        if isinstance(node, Fold) or self._draws(node) or isinstance(self._rule(node).reducer, Custom):
            return None
        is_allowed = self._joiner.enabled and self._semantics.logic.laws >= LAWS
        return hoist_relations(node, self._is_sparse) if is_allowed else None

    def _is_sparse(self, name: str) -> bool:
        is_relation = self._inputs.symbols[name].role == "relation"
        return is_relation and self._inputs.kind(name) != "bools" and self._inputs.is_listed(name)

    def _is_sharded(self, node: Quantifier | Fold, scope: Scope) -> bool:
        if isinstance(node, Fold) or not self._inputs.setting.distributed:
            return False
        is_outermost = not any(isinstance(key, str) for key in scope.indexes)  # such keys name variables
        return is_outermost and any(variable.domain in self._semantics.sharded for variable in node.variables)

    def _rule(self, node: Quantifier | Fold) -> Rule:
        if isinstance(node, Fold):
            return self._semantics.chain_rules[node.conjunctive]
        if node.aggregator is not None:
            return self._semantics.rule(node.aggregator)
        return self._semantics.forall if node.kind == "forall" else self._semantics.exists
