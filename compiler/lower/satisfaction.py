"""Lowering a whole theory: each axiom's truth, and sat over them."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import torch

from fol.errors import Error
from fol.syntax.knowledge import Axiom

from ...runtime.execute.reductions import Origin
from ...runtime.truth import primitives as prims
from ...runtime.truth.aggregators import Custom, Extreme, Mean
from ...runtime.truth.logs import LOSS_OF_LOG, REFINED, Side
from ..ir import build
from ..ir import operations as ops
from ..ir.build import const, op, pointwise, take
from ..ir.nodes import NOTHING, Axis, Map, Node
from ..options import Semantics
from ..rewrite.batch_axioms import Batch
from ..rewrite.sharding import check_sharding
from .aggregation import Aggregation, Want, opposite, refined
from .formulas import Formulas
from .inputs import Inputs
from .nesting import lower_with_formulas
from .scope import Scope


class _Part(NamedTuple):
    """The values of some axioms."""

    node: Node
    axis: Axis | None  # None for one axiom
    places: list[int]


def lower_theory(
    axioms: Sequence[Axiom],
    zero: Collection[float | str],
    batches: Sequence[Batch],
    inputs: Inputs,
    semantics: Semantics,
) -> list[Node]:
    """sat's exponent, the truths, sat, the loss, and in log space the logarithms of the truths and of sat."""
    if not axioms:
        raise Error("this theory has no axioms, so it can only answer queries")
    if inputs.mode.distributed:
        callables = [name for name in inputs.usage.names if inputs.kind(name).form == "callable"]
        check_sharding(batches, semantics.sharded, callables)
    results = lower_with_formulas(partial(_satisfaction, axioms, zero, batches), inputs, semantics)
    return [inputs.scalar(semantics.sat.p), *(op(ops.OWNED, result) for result in results)]


def _satisfaction(
    axioms: Sequence[Axiom], zero: Collection[float | str], batches: Sequence[Batch], formulas: Formulas
) -> list[Node]:
    inputs, aggregate = formulas.inputs, formulas.semantics.sat
    parts, counted = [], []
    for batch in batches:
        scope = formulas.terms.batch_scope(batch)
        node = formulas.lower(batch.formula, scope)
        parts.append(_Part(node, scope.axes[0] if scope.axes else None, batch.places))
        if batch.statement.weight in zero:
            node = pointwise(prims.LEFT_OUT, node)
        counted.append(parts[-1]._replace(node=node))
    sides = _side_by_side(counted, formulas)
    (axis,) = sides[Side.TRUTH].node.axes
    weights = _weights(axioms, sides[Side.TRUTH].places, axis, formulas)
    if len(axioms) == 1 and weights is NOTHING and not isinstance(aggregate.reducer, Custom):
        sat = counted[0].node
    else:
        scope = Scope(Origin(axioms[0].statement.span, "all", "sat"), (axis,))
        aggregation = Aggregation(
            scope, aggregate, inputs.scalar(aggregate.p), universal=True, weights=weights
        )
        sat = aggregation.result(lambda side: sides[side].node, Want())
    truths, _, places = _side_by_side(parts, formulas)[Side.TRUTH]
    if places != sorted(places):
        truths = take(truths, {axis: const(build.inverse(places), (axis,))})
    if not formulas.in_log:
        return [truths, sat, opposite(sat, in_log=False)]
    return [
        pointwise(prims.EXP, truths),
        pointwise(prims.EXP, sat),
        pointwise(LOSS_OF_LOG, sat),
        truths,
        sat,
    ]


def _side_by_side(parts: Sequence[_Part], formulas: Formulas) -> dict[Side, _Part]:
    in_log = formulas.in_log
    plain: list[_Part] = []
    estimated: list[_Part] = []  # truths that are 1 minus an error, which is known more exactly
    for part in parts:
        is_refined = isinstance(part.node, Map) and part.node.primitive is REFINED
        (estimated if is_refined else plain).append(part)

    def opposites(parts: Sequence[_Part]) -> list[_Part]:
        return [part._replace(node=opposite(part.node, in_log)) for part in parts]

    plain = [_joined(plain)] if len(plain) > 1 else plain
    errors = _joined(opposites(plain + estimated))
    # One check tells if any truth is near 0 and needs its own. Across ranks, each must be checked by all.
    if len(estimated) > 1 and not formulas.inputs.mode.distributed:
        each = _joined(estimated)
        estimated = [each._replace(node=refined(_joined(opposites(estimated)).node, each.node, in_log))]
    return {Side.TRUTH: _joined(plain + estimated), Side.FALSITY: errors}


def _joined(parts: Sequence[_Part]) -> _Part:
    places = [place for part in parts for place in part.places]
    axis = Axis((0, 0), build.node_of(len(places)))
    return _Part(
        build.stacked([part.node for part in parts], axis, [part.axis for part in parts]), axis, places
    )


def _weights(in_order: Sequence[Axiom], places: Sequence[int], axis: Axis, formulas: Formulas) -> Node:
    """For the axioms at these places; NOTHING if they make no difference."""
    axioms = [in_order[place] for place in places]
    sizes = Counter(axiom.statement for axiom in axioms)
    names = {statement: statement.weight for statement in sizes if isinstance(statement.weight, str)}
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
        # Each of those statements has a run of weights, after a first weight of 1.
        starts = dict(zip(names, accumulate(map(sizes.__getitem__, names), initial=1), strict=False))
        firsts = {axiom.statement: place for place, axiom in reversed(list(enumerate(in_order)))}
        owners = [
            starts[each] + place - firsts[each] if (each := in_order[place].statement) in names else 0
            for place in places
        ]
        inputs = formulas.inputs
        named = [
            op(
                ops.STATEMENT_WEIGHTS,
                inputs.binding(name),
                inputs.subject(name),
                sizes[statement],
                inputs.device,
            )
            for statement, name in names.items()
        ]
        weights = op(
            ops.AXIOM_WEIGHTS, weights, const(owners, (axis,)), reducer.averages, *named, axes=(axis,)
        )
    must_be_equal = isinstance(reducer, Custom) and not reducer.averages
    if must_be_equal or 0 in shares or (names and formulas.inputs.mode.validate):
        return op(ops.CHECK_WEIGHTS, weights, axioms[0].statement.span, must_be_equal, axes=(axis,))
    return weights
