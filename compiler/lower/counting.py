"""Lowering `at_least`, `at_most` and `exactly`, over operands and over individuals."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import cast

from fol.syntax import core
from fol.syntax.core import AggregatorSpec, Count, Formula, Quantifier

from ...runtime.truth import logics
from ...runtime.truth import primitives as prims
from ...runtime.truth.aggregators import Reducer, Total
from ...runtime.truth.counting import EITHER, Chance, Ranked
from ...runtime.truth.logs import Side
from ...runtime.truth.primitives import Primitive
from ..ir import build
from ..ir.build import pointwise
from ..ir.nodes import Node
from ..options import Semantics
from ..rewrite.count_upwards import by_at_least

# Up to this many steps, operands are counted one by one, which loops can do.
MOST_STEPS = 48

# Of a reducer, the side of the values that it takes, and its result for none.
Reduced = Callable[[Reducer, Side, float], Node]


def simpler(node: Count | Quantifier, semantics: Semantics) -> Formula | None:
    """The same in other words, if it is not `at_least` of two or more, or a chance of an exact count."""
    kind, count = cast(tuple[str, int], node.counts)
    is_chance = kind == "exactly" and semantics.logic is logics.PRODUCT
    if (kind == "at_least" or is_chance) and isinstance(node, Count) and count > len(node.operands):
        return core.Truth(False)
    if is_chance and count:
        return None
    if kind != "at_least":
        return by_at_least(node)
    if count == 0:
        return core.Truth(True)
    if count == 1 and isinstance(node, Quantifier):
        name = {logics.PRODUCT: "prob_sum", logics.LUKASIEWICZ: "sum"}.get(semantics.logic, "max")
        return replace(node, aggregator=AggregatorSpec(name))  # type: ignore[arg-type]
    return None


def counted(node: Count | Quantifier, side: Side, semantics: Semantics, reduced: Reduced) -> Node:
    (kind, count), in_log = cast(tuple[str, int], node.counts), semantics.in_log
    if semantics.logic is logics.LUKASIEWICZ:
        return _by_sum(reduced(Total(False), Side.TRUTH, 0.0), count, side)
    none = side.crisp(False, in_log)
    if semantics.logic is logics.PRODUCT:
        return reduced(Chance(in_log, count, side, kind == "exactly"), Side.TRUTH, none)
    return reduced(Ranked(in_log, count, side), side, none)


def is_short(node: Count) -> bool:
    size = len(node.operands)
    return size * min(node.count + 1, size - node.count + 1) <= MOST_STEPS


def one_by_one(
    node: Count, side: Side, semantics: Semantics, operands: Callable[[Side], Sequence[Node]]
) -> Node:
    if semantics.logic is logics.LUKASIEWICZ:
        return _by_sum(build.chained(prims.ADD, operands(Side.TRUTH)), node.count, side)
    size, wanted = len(node.operands), side is Side.TRUTH

    def apply(primitive: Primitive, *parts: Node) -> Node:
        return pointwise(cast(Primitive, primitive.in_log) if semantics.in_log else primitive, *parts)

    def both(primitive: Primitive, own: Node, rest: Node | bool, neutral: bool) -> Node | bool:
        return own if rest is neutral else rest if isinstance(rest, bool) else apply(primitive, own, rest)

    @cache
    def value(at: int, missing: int) -> Node | bool:
        """Of the operands from there on, if so many more must hold."""
        if missing > size - at or missing < 0 or (missing == 0 and (node.kind != "exactly" or at == size)):
            return (missing == 0) == wanted
        hit, miss = value(at + 1, missing - 1), value(at + 1, missing)
        if semantics.logic is logics.PRODUCT:
            hit = both(prims.MULTIPLY, operands(Side.TRUTH)[at], hit, True)
            miss = both(prims.MULTIPLY, operands(Side.FALSITY)[at], miss, True)
            return miss if hit is False else both(EITHER, cast(Node, hit), miss, False)
        inner, outer = (logics.MINIMUM, logics.MAXIMUM)[:: 1 if wanted else -1]
        return both(outer, cast(Node, both(inner, operands(side)[at], hit, wanted)), miss, not wanted)

    return cast(Node, value(0, node.count))


def _by_sum(total: Node, count: int, side: Side) -> Node:
    excess = (
        pointwise(prims.SUBTRACT, total, count - 1)
        if side is Side.TRUTH
        else pointwise(prims.SUBTRACT, count, total)
    )
    return pointwise(logics.AT_MOST_ONE, pointwise(logics.AT_LEAST_ZERO, excess))
