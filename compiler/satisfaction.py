"""Lowering a whole theory: each axiom's truth, and sat over them."""

from collections import Counter
from collections.abc import Sequence

import torch

from fol.compiler import build
from fol.compiler.aggregation import Aggregation, opposite, refined
from fol.compiler.build import NOTHING, const, op, pointwise, take
from fol.compiler.formulas import Formulas
from fol.compiler.ir import Axis, Map, Node
from fol.compiler.passes.batch_axioms import Batch
from fol.compiler.scope import Scope
from fol.runtime import inputs, quantifiers, terms
from fol.runtime.aggregators import Custom, Extreme, Mean
from fol.syntax.knowledge import Axiom


def lower_theory(axioms: Sequence[Axiom], batches: Sequence[Batch], formulas: Formulas) -> list[Node]:
    """The truths, sat, the loss, and in log space the logarithms of the first two."""
    in_log, sampling = formulas.in_log, formulas.inputs.setting.sampling
    parts, along = [], []
    for batch in batches:
        scope = formulas.terms.batch_scope(batch)
        formulas.draws = (
            {id(batch.formula): batch.statement.sample} if sampling and batch.statement.sample else {}
        )
        parts.append(formulas.lower(batch.formula, scope))
        along.append(scope.axes[0] if scope.axes else None)
    axis = Axis((0, 0), build.node_of(len(axioms)))
    order = [place for batch in batches for place in batch.places]

    def in_source_order(values: Sequence[Node]) -> Node:
        joined = build.stacked(values, axis, along)
        if order == sorted(order):
            return joined
        return take(joined, {axis: const(build.inverse(order), (axis,))})

    # One check for results near 0 serves all batches, except across ranks, which must all agree on it.
    if all(map(_is_refined, parts)) and not formulas.inputs.setting.distributed:
        careful = in_source_order([part.inputs[1].inputs[0] for part in parts])
        truths = refined(in_source_order([part.inputs[0] for part in parts]), careful, in_log)
    else:
        truths = in_source_order(parts)
    weights = _weights(axioms, axis, formulas)
    if len(axioms) == 1 and weights is NOTHING and not isinstance(formulas.semantics.sat.reducer, Custom):
        sat, truths = parts[0], in_source_order(parts)
    else:
        rule, scope = formulas.semantics.sat, Scope(axioms[0].statement.span, ("all", "sat"), (axis,))
        aggregation = Aggregation(
            scope, rule, formulas.inputs.scalar(rule.p), universal=True, weights=weights
        )
        sat = aggregation.result(
            lambda falsity: opposite(truths, in_log) if falsity else truths, False, precise=True
        )
    if in_log:
        return [
            pointwise(torch.exp, truths),
            pointwise(torch.exp, sat),
            pointwise(terms.one_minus_exp, sat),
            truths,
            sat,
        ]
    return [truths, sat, opposite(sat, in_log)]


def _is_refined(node: Node) -> bool:
    return isinstance(node, Map) and node.function is quantifiers.refined_complement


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
    weights = const([share_of[axiom.statement] for axiom in axioms], (axis,), torch.float64)
    if names:
        owners = [
            names.index(weight) + 1 if isinstance(weight := axiom.statement.weight, str) else 0
            for axiom in axioms
        ]
        named = map(formulas.inputs.scalar, names)
        weights = op(
            inputs.axiom_weights, weights, const(owners, (axis,)), formulas.atoms.like, *named, axes=(axis,)
        )
    must_be_equal = isinstance(reducer, Custom) and not reducer.averages
    if must_be_equal or 0 in shares or (names and formulas.inputs.setting.validate):
        return op(inputs.check_weights, weights, axioms[0].statement.span, must_be_equal, axes=(axis,))
    return weights
