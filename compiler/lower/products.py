"""Aggregating a product part by part, as its factors have different variables."""

from dataclasses import replace

from fol.syntax.core import And, Formula, Or

from ...runtime.truth import primitives as prims
from ...runtime.truth.aggregators import Aggregate, Extreme, Mean, Opposite, Reducer, Sum
from ...runtime.truth.logics import PROBABILISTIC_SUM
from ...runtime.truth.logs import Side
from ...runtime.truth.primitives import Primitive
from ..options import Semantics


def as_product(
    body: Formula, aggregate: Aggregate, semantics: Semantics
) -> tuple[tuple[Formula, ...], Aggregate] | None:
    """The factors, and the aggregator on the side on which they multiply, if it moves into a product."""
    reducer = aggregate.reducer
    if not isinstance(reducer, Mean | Sum | Extreme):
        return None
    if not isinstance(body, And | Or):
        return (body,), aggregate
    side = Side.TRUTH if isinstance(body, And) else Side.FALSITY
    if isinstance(reducer, Extreme):  # the least truth is the greatest falsity
        aggregate = Aggregate(replace(reducer, largest=reducer.largest == (side is aggregate.side)), side)
    multiplies = {"multiplicative", "de_morgan"} <= semantics.logic.laws
    return (body.operands, aggregate) if multiplies and aggregate.side is side else None


def operations(reducer: Reducer, is_product: bool) -> tuple[Primitive, Reducer]:
    """What joins the factors, and what aggregates some of them, on the product's side or on the other."""
    in_log = reducer.in_log
    step = Mean(in_log) if isinstance(reducer, Sum) else reducer
    if is_product:
        return prims.ADD if in_log else prims.MULTIPLY, step
    step = replace(step, largest=not step.largest) if isinstance(step, Extreme) else Opposite(in_log, step)
    return (in_log and PROBABILISTIC_SUM.in_log) or PROBABILISTIC_SUM, step
