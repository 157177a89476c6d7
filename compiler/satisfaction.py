"""Lowering a whole theory: each axiom's truth, and sat over them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch

from fol.compiler import build
from fol.compiler.aggregation import Aggregation, opposite, refined
from fol.compiler.build import NOTHING, const, op, pointwise, take
from fol.compiler.formulas import Formulas
from fol.compiler.ir import Axis, Map, Node
from fol.compiler.passes.batch_axioms import Batch, may_be_left_out
from fol.compiler.scope import Scope
from fol.runtime import inputs, logs, quantifiers
from fol.runtime.aggregators import Custom, Extreme, Mean
from fol.syntax.knowledge import Axiom


class _Part(NamedTuple):
    """The values of some axioms."""

    node: Node
    axis: Axis | None  # None for one axiom
    places: list[int]


def lower_theory(axioms: Sequence[Axiom], batches: Sequence[Batch], formulas: Formulas) -> list[Node]:
    """The truths, sat, the loss, and in log space the logarithms of the first two."""
    in_log, setting = formulas.in_log, formulas.inputs.setting
    parts, counted = [], []
    for batch in batches:
        scope = formulas.terms.batch_scope(batch)
        formulas.quantifiers.sample(batch.formula, batch.statement.sample if setting.sampling else None)
        node = formulas.lower(batch.formula, scope)
        parts.append(_Part(node, scope.axes[0] if scope.axes else None, batch.places))
        if not setting.validate and may_be_left_out(batch.statement):
            weight = formulas.inputs.scalar(batch.statement.weight or 0.0)
            node = op(inputs.unless_left_out, node, weight, axes=node.axes)
        counted.append(parts[-1]._replace(node=node))
    truths, errors = _side_by_side(counted, formulas)
    (axis,), rule = truths.node.axes, formulas.semantics.sat
    weights = _weights([axioms[place] for place in truths.places], axis, formulas)
    if len(axioms) == 1 and weights is NOTHING and not isinstance(rule.reducer, Custom):
        sat = counted[0].node
    else:
        scope = Scope(axioms[0].statement.span, ("all", "sat"), (axis,))
        aggregation = Aggregation(scope, rule, formulas.inputs.scalar(rule.p), True, weights=weights)
        sat = aggregation.result(lambda falsity: (errors if falsity else truths).node, False, precise=True)
    ordered, _, places = _side_by_side(parts, formulas)[0]
    if places != sorted(places):
        ordered = take(ordered, {axis: const(build.inverse(places), (axis,))})
    if in_log:
        linear = [
            pointwise(torch.exp, ordered),
            pointwise(torch.exp, sat),
            pointwise(logs.one_minus_exp, sat),
        ]
        return [*linear, ordered, sat]
    return [ordered, sat, opposite(sat, in_log)]


def _side_by_side(parts: Sequence[_Part], formulas: Formulas) -> tuple[_Part, _Part]:
    """All the truths, and their opposites."""
    in_log = formulas.in_log
    plain: list[_Part] = []
    dual: list[_Part] = []  # truths that are 1 minus an error, which is known more exactly
    for part in parts:
        is_dual = isinstance(part.node, Map) and part.node.function is quantifiers.refined_complement
        (dual if is_dual else plain).append(part)

    def opposites(parts: Sequence[_Part]) -> list[_Part]:
        return [part._replace(node=opposite(part.node, in_log)) for part in parts]

    plain = [_joined(plain)] if len(plain) > 1 else plain
    errors = _joined(opposites(plain + dual))
    # One check tells if any truth is near 0 and needs its own. Across ranks, each must be checked by all.
    if len(dual) > 1 and not formulas.inputs.setting.distributed:
        each = _joined(dual)
        dual = [each._replace(node=refined(_joined(opposites(dual)).node, each.node, in_log))]
    return _joined(plain + dual), errors


def _joined(parts: Sequence[_Part]) -> _Part:
    places = [place for part in parts for place in part.places]
    axis = Axis((0, 0), build.node_of(len(places)))
    return _Part(
        build.stacked([part.node for part in parts], axis, [part.axis for part in parts]), axis, places
    )


def _weights(axioms: Sequence[Axiom], axis: Axis, formulas: Formulas) -> Node:
    """NOTHING if the weights make no difference."""
    sizes = Counter(axiom.statement for axiom in axioms)
    names = list(dict.fromkeys(statement.weight for statement in sizes if isinstance(statement.weight, str)))
    share_of = {
        statement: (
            1.0 if statement.weight is None or isinstance(statement.weight, str) else statement.weight
        )
        / (1 if statement.each else size)
        for statement, size in sizes.items()
    }
    reducer, shares = formulas.semantics.sat.reducer, set(share_of.values())
    if not names and 0 not in shares:
        scale_free = isinstance(reducer, Mean | Custom)
        if shares == {1} or isinstance(reducer, Extreme) or (len(shares) == 1 and scale_free):
            return NOTHING
    unit = (max(shares) or 1) if reducer.averages else 1
    weights = const([share_of[axiom.statement] / unit for axiom in axioms], (axis,), torch.float64)
    if names:
        owners = [
            names.index(weight) + 1 if isinstance(weight := axiom.statement.weight, str) else 0
            for axiom in axioms
        ]
        named = map(formulas.inputs.scalar, names)
        weights = op(
            inputs.axiom_weights, weights, const(owners, (axis,)), reducer.averages, *named, axes=(axis,)
        )
    must_be_equal = isinstance(reducer, Custom) and not reducer.averages
    if must_be_equal or 0 in shares or (names and formulas.inputs.setting.validate):
        return op(inputs.check_weights, weights, axioms[0].statement.span, must_be_equal, axes=(axis,))
    return weights
