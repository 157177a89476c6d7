"""Lowering a product under an equality in time linear in the rows.

    forall x, y where x.c = y.c: P(x) -> P(y)

The factors of y are aggregated once for each value of c. Each x then stands for all its pairs.
"""

from collections.abc import Callable, Set
from typing import Any, NamedTuple

from fol.syntax.core import And, Comparison, Expression, Formula, Quantifier, Variable, descendants

from ...runtime.joins.lists import Grouping
from ...runtime.truth import primitives as prims
from ...runtime.truth.aggregators import Aggregate, Extreme
from ...runtime.truth.logs import Side
from ..ir import build
from ..ir import operations as ops
from ..ir.build import ROWS, item, op, pointwise, take
from ..ir.nodes import NOTHING, Axis, Iota, Node
from ..options import Semantics
from ..rewrite.flatten_connectives import conjuncts
from ..rewrite.templates import Counter, Slot
from .aggregation import Aggregation, Want
from .guards import Guards
from .products import as_product, operations
from .scope import LIKE, Scope


class Grouped(NamedTuple):
    aggregate: Aggregate
    scope: Scope  # of the other variables, where a group has members
    inner: Scope  # of the members of those groups
    groups: Axis
    factors: tuple[list[Formula], list[Formula]]  # of the other variables, and of the members


def grouped(
    node: Quantifier, outer: Scope, aggregate: Aggregate, guards: Guards, semantics: Semantics
) -> Grouped | None:
    product = as_product(node.body, aggregate, semantics)
    conditions = list(conjuncts(node.guard)) if node.guard else []
    if product is None or (len(conditions) > 1 and not all(map(guards.is_harmless, conditions))):
        return None
    # A member's factors are evaluated for every value of these, so the guard must not choose among them.
    unguarded = _free(node.body).difference(*map(_free, conditions))
    labels = {each for each in unguarded if guards.inputs.symbols[each.domain].role == "family"}
    for member in reversed(node.variables):
        if guards.inputs.symbols[member.domain].role == "family":
            continue
        factors = _split(product[0], member, labels)
        links = [each for each in conditions if _sides(each, member)]
        others = _split([each for each in conditions if each not in links], member)
        is_plain = others and all(isinstance(each, Comparison) for each in others[1])
        if factors and factors[1] and links and others and is_plain and not _varies([*links, *others[1]]):
            shared = {each.name for factor in factors[1] for each in _free(factor) & labels}
            found = _scopes(node, outer, member, links, others, shared, guards)
            if found is not None:
                return Grouped(product[1], *found, factors)
    return None


def lower_grouped(
    node: Quantifier, parts: Grouped, want: Want, p: Node, body: Callable[[Formula, Scope, Want], Node]
) -> Node:
    """Partial results are means in float64, as for an equation."""
    (reducer, side, _), scope, inner = parts.aggregate, parts.scope, parts.inner

    def values(wanted: Side) -> Node:
        connective, step = operations(reducer, wanted is side)
        own, theirs = (
            [pointwise(prims.WIDEN, body(factor, within, Want(wanted))) for factor in factors]
            for factors, within in zip(parts.factors, (scope, inner), strict=True)
        )
        vacuous, parents = Side.TRUTH.crisp(False, reducer.in_log), {parts.groups: inner.indexes[Grouping, 1]}
        means = inner.reduce(
            build.chained(connective, theirs), inner.own_axes, step, p, vacuous, parents=parents
        )
        return build.chained(connective, [*own, take(means, {parts.groups: scope.indexes[Grouping, 0]})])

    sizes = NOTHING if isinstance(reducer, Extreme) else scope.indexes[Grouping, "sizes"]
    whole = Aggregation(scope, parts.aggregate, p, universal=node.kind == "forall", weights=sizes)
    return pointwise(prims.LIKE, whole.result(values, want), LIKE)


def _scopes(
    node: Quantifier,
    outer: Scope,
    member: Variable,
    links: list[Formula],
    others: tuple[list[Formula], list[Formula]],
    labels: Set[str],
    guards: Guards,
) -> tuple[Scope, Scope, Axis] | None:
    terms, title = guards.terms, f"{node.kind} {', '.join(each.name for each in node.variables)}, by groups"
    variables, guard = [each for each in node.variables if each != member], And(tuple(others[0]))
    scope = guards.guard(guards.bind(outer.nested(title), variables, guard), guard)

    def members(around: Scope) -> Scope:
        return guards.guard(
            terms.bind(around.nested(f"{node.kind} {member.name}, in each group"), member),
            And(tuple(others[1])),
        )

    inner = members(scope)
    pairs = [terms.pair(a, b, inner) for a, b in (_sides(link, member) for link in links)]
    left, right = ([terms.unchanged(pair[at]) for pair in pairs] for at in range(2))
    counters = [index for key, index in scope.indexes.items() if isinstance(key, Counter) or key in labels]
    sides = build.axes_of(left), inner.own_axes
    if scope.masks or len(sides[0]) != 1 or not all(isinstance(index, Iota) for index in counters):
        return None
    found = op(ops.GROUPING, guards.keys(scope, left, right, sides))
    parts = {name: at for at, name in enumerate(Grouping._fields)}
    scope, rows = scope.with_axis(
        op(ops.LENGTH, item(found, parts["left"])), listed=True, windows=sides[0][0].windows
    )
    scope = guards.follow(scope, {sides[0][0]: item(found, parts["left"], (rows,))})
    scope = guards.merge(
        scope.with_indexes(
            {
                (Grouping, 0): item(found, parts["left_groups"], (rows,)),
                (Grouping, "sizes"): item(found, parts["sizes"], (rows,)),
            }
        ),
        build.axes_of(scope.parents.values()),
    )
    inner = members(scope)
    (own,) = inner.own_axes
    inner, rows = inner.with_axis(op(ops.LENGTH, item(found, parts["right"])), listed=True)
    inner = guards.follow(inner, {own: item(found, parts["right"], (rows,))})
    inner = inner.with_indexes({(Grouping, 1): item(found, parts["right_groups"], (rows,))})
    return scope, inner, Axis(ROWS.order, item(found, parts["groups"]))


def _free(node: Expression) -> set[Variable]:
    parts = list(descendants(node))
    bound = {variable for part in parts if isinstance(part, Quantifier) for variable in part.variables}
    return {part for part in parts if isinstance(part, Variable)} - bound


def _split(
    formulas: "list[Formula] | tuple[Formula, ...]", member: Variable, labels: Set[Variable] = frozenset()
) -> tuple[list[Formula], list[Formula]] | None:
    """Those without the variable, and those with it and only `labels`; None if some are neither."""
    without = [each for each in formulas if member not in _free(each)]
    alone = [each for each in formulas if _free(each) - labels == {member}]
    return (without, alone) if len(without) + len(alone) == len(formulas) else None


def _sides(condition: Formula, member: Variable) -> tuple[Any, ...]:
    """Of an equality of other variables with that one, theirs first. For any other condition, nothing."""
    if isinstance(condition, Comparison) and condition.operator == "=":
        for a, b in ((condition.left, condition.right), (condition.right, condition.left)):
            if _free(b) == {member} and _free(a) and member not in _free(a):
                return a, b
    return ()


def _varies(conditions: list[Formula]) -> bool:
    return any(isinstance(part, Slot) for each in conditions for part in descendants(each))
