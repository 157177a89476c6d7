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
from fol.compiler.passes.batch_axioms import Batch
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
    plain: list[_Part] = []
    dual: list[_Part] = []  # truths that are 1 minus an error, which is known more exactly
    for batch in batches:
        scope = formulas.terms.batch_scope(batch)
        formulas.quantifiers.sample(batch.formula, batch.statement.sample if setting.sampling else None)
        part = _Part(
            formulas.lower(batch.formula, scope), scope.axes[0] if scope.axes else None, batch.places
        )
        is_dual = isinstance(part.node, Map) and part.node.function is quantifiers.refined_complement
        (dual if is_dual else plain).append(part)

    def opposites(parts: Sequence[_Part]) -> list[_Part]:
        return [part._replace(node=opposite(part.node, in_log)) for part in parts]

    plain = [_joined(plain)] if len(plain) > 1 else plain
    errors = _joined(opposites(plain + dual))
    # One check tells if any truth is near 0 and needs its own. Across ranks, each must be checked by all.
    if len(dual) > 1 and not setting.distributed:
        each = _joined(dual)
        dual = [each._replace(node=refined(_joined(opposites(dual)).node, each.node, in_log))]
    truths = _joined(plain + dual)
    (axis,), rule = truths.node.axes, formulas.semantics.sat
    weights = _weights([axioms[place] for place in truths.places], axis, formulas)
    if len(axioms) == 1 and weights is NOTHING and not isinstance(rule.reducer, Custom):
        sat = (plain + dual)[0].node
    else:
        scope = Scope(axioms[0].statement.span, ("all", "sat"), (axis,))
        aggregation = Aggregation(scope, rule, formulas.inputs.scalar(rule.p), True, weights=weights)
        sat = aggregation.result(lambda falsity: (errors if falsity else truths).node, False, precise=True)
    ordered = truths.node
    if truths.places != sorted(truths.places):
        ordered = take(ordered, {axis: const(build.inverse(truths.places), (axis,))})
    if in_log:
        return [
            pointwise(torch.exp, ordered),
            pointwise(torch.exp, sat),
            pointwise(logs.one_minus_exp, sat),
            ordered,
            sat,
        ]
    return [ordered, sat, opposite(sat, in_log)]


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
