"""Comparisons that link some axes to others, and so can be joined.

    x.c = y.c & x.t < y.t & y.t - x.t < 5

is one join: y is sorted by c and then by t, and each x finds its range there.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from fol.syntax.core import (
    Apply,
    Arithmetic,
    Comparison,
    Degree,
    Formula,
    Index,
    Number,
    Quantifier,
    descendants,
)

from ...runtime.tensors.room import Finding
from ...runtime.truth import primitives as prims
from ..ir import build
from ..ir import operations as ops
from ..ir.build import op, pack
from ..ir.nodes import Axes, Const, Map, Node
from .lists import Lists
from .scope import Scope
from .terms import is_divisor

_SYMBOLS = {primitive: symbol for symbol, primitive in prims.ON_NUMBERS.items()}


class Bound(NamedTuple):
    value: Node  # of the right side
    rises: bool  # the comparison turns true as the value rises
    steps: list[tuple[Map, int]]  # from the value up, each with the value's position among the operands
    is_exact: bool = True  # one from an equality holds for the first component, and the rest is tested later


class Link(NamedTuple):
    left: Axes
    right: Axes
    equal: list[tuple[Node, Node]]
    bounds: list[Bound]
    used: list[Formula]
    to_test: list[Formula]  # of those, the ones that pairs may still fail

    @property
    def is_closed(self) -> bool:
        """Whether it is likely to leave few pairs, without a look at the data."""
        return bool(self.equal) or len({bound.rises for bound in self.bounds}) == 2


def cannot_fail(condition: Formula, beside: Formula | None = None) -> bool:
    """Whether it needs no protection, given that all the terms of the other are evaluated."""
    known = set(descendants(beside)) if beside else set()
    return all(
        part in known
        for part in descendants(condition)
        if isinstance(part, Apply | Degree | Quantifier)
        or (isinstance(part, Index) and not isinstance(part.position, Number))
        or (isinstance(part, Arithmetic) and part.operator in ("%", "//") and not is_divisor(part.right))
    )


def find_link(lists: Lists, scope: Scope, conditions: Sequence[Formula], with_bounds: bool) -> Link | None:
    """Of the first condition, and of the later ones that may join it."""
    first, *later = conditions
    if not isinstance(first, Comparison):
        return None
    later = [each for each in later if isinstance(each, Comparison) and cannot_fail(each, first)]
    sides = _sides(lists, scope, first, with_bounds)
    # A later bound may differ from one axiom of a batch to the next, or with an enclosing variable.
    outer = build.axes_of(scope.outer.values())
    for condition in later if with_bounds else ():
        shared = [axis for axis in lists.conditions.lower(condition, scope).axes if axis in outer]
        wider = [(build.ordered([*a, *shared]), b) for a, b in sides if set(shared).isdisjoint(b)]
        sides = list(dict.fromkeys([*sides, *wider]))
    found = [_gathered(lists, scope, [first, *later], left, right, with_bounds) for left, right in sides]
    links = [link for link in found if link.used and link.used[0] is first]
    return max(links, key=lambda link: (link.is_closed, len(link.used)), default=None)


def join(lists: Lists, scope: Scope, link: Link, in_runs: bool, loose: Finding | None) -> Scope:
    kept = lists.terms.unchanged
    left, right = ([kept(pair[at]) for pair in link.equal] for at in range(2))
    if not link.bounds:
        return lists.match(scope, left, right, in_runs, loose)

    def step(node: Map, position: int) -> Node:
        others = [
            build.aligned(kept(each), link.left) if at < max(node.primitive.terms, 2) else each
            for at, each in enumerate(node.operands)
            if at != position
        ]
        return pack(
            [node.primitive, position, pack([*others, *[len(link.left)] * bool(node.primitive.terms)])]
        )

    bounds = pack(
        pack([bound.rises, bound.is_exact, pack(step(*each) for each in bound.steps)])
        for bound in link.bounds
    )
    keys, value = lists.keys(scope, left, right, (link.left, link.right)), kept(link.bounds[0].value)
    partners = op(ops.PARTNERS_IN_RANGE, keys, build.aligned(value, link.right), bounds, scope.span)
    scope = lists.in_runs(scope, partners, link.left, link.right)
    return reduce(lambda so_far, each: lists.mask_or_filter(so_far, each, scope.depth), link.to_test, scope)


def _sides(lists: Lists, scope: Scope, first: Comparison, with_bounds: bool) -> list[tuple[Axes, Axes]]:
    """The ways to split its axes. Those of the enclosing quantifiers go to the left, if they can."""
    a, b = (side.axes for side in lists.terms.pair(first.left, first.right, scope))
    outer = {*scope.outer, *build.axes_of(scope.outer.values())}
    # In a batch, `y.t - x.t = 2` has the axioms' axis on one side, and would need a key for every pair.
    is_range = with_bounds and min(map(_crossed, (a, b))) == 0 and _crossed((*a, *b)) > 1
    if first.operator == "=" and a and b and set(a).isdisjoint(b) and not is_range:
        return [(b, a) if outer.isdisjoint(a) and not outer.isdisjoint(b) else (a, b)]
    axes = build.ordered([*a, *b])
    if not with_bounds or _crossed(axes) < 2:
        return []
    return [
        (tuple(each for each in axes if each != axis), (axis,)) for axis in axes[::-1] if axis not in outer
    ]


def _crossed(axes: Axes) -> int:
    """How many of them run over the data, and not over labels or axioms."""
    return sum(axis.order[0] > 0 for axis in axes)


def _gathered(
    lists: Lists, scope: Scope, conditions: Sequence[Formula], left: Axes, right: Axes, with_bounds: bool
) -> Link:
    link = Link(left, right, [], [], [], [])
    for condition in conditions:
        node = lists.conditions.lower(condition, scope)
        if not isinstance(node, Map) or not set(right) < set(node.axes) <= {*left, *right}:
            continue
        a, b = sorted(node.operands[:2], key=lambda side: side.axes == right)
        if _symbol(node) == "=" and b.axes == right and set(a.axes) <= set(left):
            link.equal.append((a, b))
        elif (
            with_bounds
            and (bounds := _bounds(node, right))
            and all(known.value is bounds[0].value for known in link.bounds)
        ):
            link.bounds.extend(bounds)
            link.to_test.extend([] if bounds[0].is_exact else [condition])
        else:
            continue
        link.used.append(condition)
    return link


def _symbol(node: Map) -> str | None:
    if node.primitive in (ops.COMPARE, ops.ARITHMETIC):
        return str(getattr(node.operands[2], "value", None))
    return _SYMBOLS.get(node.primitive)


def _bounds(node: Map, right: Axes) -> list[Bound]:
    """No bounds unless one value of the right side occurs, once, and the comparison is monotone in it."""
    if _symbol(node) == "=":
        halves = [
            Map(node.axes, ops.COMPARE, (*node.operands[:2], build.node_of(symbol), *node.operands[3:]))
            if node.primitive is ops.COMPARE
            else Map(node.axes, prims.ON_NUMBERS[symbol], node.operands)
            for symbol in ("<=", ">=")
        ]
        return [bound._replace(is_exact=False) for half in halves for bound in _bounds(half, right)]
    steps, rises, value = list[tuple[Map, int]](), True, node
    while isinstance(value, Map) and (direction := _direction(value, right, is_top=not steps)):
        position, keeps = direction
        steps, rises, value = [(value, position), *steps], rises == keeps, value.operands[position]  # type: ignore[assignment]
    return [Bound(value, rises, steps)] if value.axes == right else []


def _direction(node: Map, right: Axes, is_top: bool) -> tuple[int, bool] | None:
    """The one operand that depends on the right side, and whether the node rises with it."""
    found = [at for at, each in enumerate(node.operands) if not set(right).isdisjoint(each.axes)]
    if len(found) != 1 or found[0] > 1:
        return None
    (at,), symbol = found, _symbol(node)
    if is_top:
        return (at, (symbol in (">", ">=")) == (at == 0)) if symbol in ("<", "<=", ">", ">=") else None
    if symbol in ("+", "-"):
        return at, symbol == "+" or at == 0
    factor = _literal(node.operands[1 - at]) if symbol == "*" or (symbol, at) == ("/", 0) else 0
    return (at, factor > 0) if factor else None


def _literal(node: Node) -> float:
    """A number with its sign, if that is the same in all axioms of a batch. 0 for anything else."""
    if isinstance(node, Map) and node.primitive is ops.CAST_FLOATS:
        node = node.operands[0]
    has_one_sign = isinstance(node, Const) and min(node.values) * max(node.values) > 0
    return node.values[0] if isinstance(node, Const) and has_one_sign else 0
