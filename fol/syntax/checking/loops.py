"""The combinations that a `for` statement makes axioms of."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice, product
from math import prod
from typing import Any

from fol.errors import Span
from fol.syntax import core, tree
from fol.syntax.checking.sets import SetEvaluator, parts, written
from fol.syntax.limits import MAX_AXIOMS, MAX_LOOP_COMPARISONS, Refusal

Positions = tuple[int, ...]  # one in each range
Value = str | core.Individual  # a name, or a label that has none

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "+": operator.add,
    "-": operator.sub,
    "->": operator.le,
    "<->": operator.eq,
    "xor": operator.ne,
}


def too_many_axioms(span: Span) -> Refusal:
    return Refusal(
        f"this goes past the limit of {MAX_AXIOMS:,} axioms after `for`",
        span,
        "a quantifier over the family's labels covers them all in one axiom",
    )


@dataclass(frozen=True, slots=True)
class Range:
    names: tuple[tree.Name, ...]
    rows: Sequence[tuple[Value, ...]]  # a value for each name


@dataclass(frozen=True, slots=True)
class Combinations:
    ranges: list[Range]
    positions: list[Positions]

    @property
    def names(self) -> list[tree.Name]:
        return [name for range_ in self.ranges for name in range_.names]

    def values(self, positions: Positions) -> list[Value]:
        pairs = zip(self.ranges, positions, strict=True)
        return [value for range_, position in pairs for value in range_.rows[position]]


class Loops:
    def __init__(self, sets: SetEvaluator) -> None:
        self.sets = sets
        self.namespace = sets.namespace
        self.report = sets.report
        self._comparisons_left = MAX_LOOP_COMPARISONS

    def combinations(self, loop: tree.Loop, axioms_left: int) -> Combinations | None:
        ranges = self._ranges(loop)
        if ranges is None:
            return None
        total = prod(len(range_.rows) for range_ in ranges)
        if loop.condition is None and total > axioms_left:
            raise too_many_axioms(loop.span)
        candidates = product(*(range(len(range_.rows)) for range_ in ranges))
        if loop.condition is None:
            return Combinations(ranges, list(candidates))
        condition = _Condition(ranges, self.sets)
        passes = condition.formula(loop.condition)
        if condition.failed:
            return None
        self._comparisons_left -= total * max(1, condition.comparisons)
        if self._comparisons_left < 0:
            message = f"this goes past the limit of {MAX_LOOP_COMPARISONS:,} comparisons in `for ... where`"
            raise Refusal(message, loop.span, "list the wanted combinations in a set of tuples")
        positions = list(islice(filter(passes, candidates), axioms_left + 1))
        if len(positions) > axioms_left:
            raise too_many_axioms(loop.span)
        return Combinations(ranges, positions)

    def _ranges(self, loop: tree.Loop) -> list[Range] | None:
        seen = set()
        for name in tree.bound_names(loop.binders):
            if name.text in seen:
                self.report.error(f"this `for` binds `{name.text}` twice", name.span)
            seen.add(name.text)
        ranges, complete = [], True
        for binder in loop.binders:
            assert binder.range
            rows = self._rows(binder.range)
            for pattern in binder.patterns:
                names = tree.names_in(pattern)
                if rows and len(rows[0]) != len(names):
                    example = ", ".join(map(label_of, rows[0]))
                    example = f"({example})" if len(rows[0]) > 1 else example
                    self.report.error(
                        f"`{pattern}` does not match the set's elements, such as `{example}`", pattern.span
                    )
                    complete = False
                ranges.append(Range(names, rows or []))
            complete &= rows is not None
        return ranges if complete else None

    def _rows(self, node: tree.Phrase) -> list[tuple[Value, ...]] | None:
        if isinstance(node, tree.Name) and self.namespace.is_family(node.text):
            family = self.namespace.symbols[node.text]
            if family.size and not family.members:
                if family.size > MAX_AXIOMS:
                    raise too_many_axioms(node.span)
                return [(core.Individual(family.name, row),) for row in range(family.size)]
        elements = self.sets.evaluate(node)
        if elements is None:
            return None
        self.namespace.reserved.update(name for element in elements for name in parts(element))
        return [parts(element) for element in elements]


def label_of(value: Value) -> str:
    """A value as it stands in an axiom's name."""
    return written(value) if isinstance(value, str) else str(value.row)


class _Condition:
    """Turns the `where` of a `for` into a function of the positions."""

    def __init__(self, ranges: list[Range], sets: SetEvaluator) -> None:
        self.ranges = ranges
        self.report = sets.report
        self.failed = False
        self.comparisons = 0
        self._places = {
            name.text: (axis, column)
            for axis, range_ in enumerate(ranges)
            for column, name in enumerate(range_.names)
        }

    def formula(self, node: tree.Phrase) -> Callable[[Positions], bool]:
        match node:
            case tree.Boolean(value=value):
                self.comparisons += 1
                return lambda _: value
            case tree.Unary(operator="~"):
                operand = self.formula(node.operand)
                return lambda at: not operand(at)
            case tree.Chain():
                operands, join = list(map(self.formula, node.operands)), all if node.operator == "&" else any
                return lambda at: join([operand(at) for operand in operands])
            case tree.Binary(operator="->" | "<->" | "xor"):
                return self._combine(node, self.formula(node.left), self.formula(node.right))
            case tree.Binary(operator="=" | "!=", left=tree.Name() as left, right=tree.Name() as right):
                self.comparisons += 1
                return self._combine(node, self._value(left, right), self._value(right, left))
            case tree.Binary(operator="=" | "!=" | "<" | "<=" | ">" | ">="):
                self.comparisons += 1
                rows = self._common_set(node)
                return self._combine(node, self._position(node.left, rows), self._position(node.right, rows))
        advice = "a condition on individuals belongs to a quantifier: `forall x where ...`"
        return self._fail("the `where` of a `for` can only compare its names", node.span, advice)

    def _combine(
        self, node: tree.Binary, left: Callable[[Positions], object], right: Callable[[Positions], object]
    ) -> Callable[[Positions], Any]:
        apply = _OPERATORS[node.operator]
        return lambda at: apply(left(at), right(at))

    def _fail(self, message: str, span: Span, advice: str | None) -> Callable[[Positions], bool]:
        self.failed = True
        self.report.error(message, span, advice)
        return bool

    def _column(self, name: str) -> list[Value]:
        axis, column = self._places[name]
        return [row[column] for row in self.ranges[axis].rows]

    def _value(self, node: tree.Name, other: tree.Name) -> Callable[[Positions], object]:
        """Equality asks for the same name, which also has a meaning across two sets."""
        if node.text in self._places:
            axis, values = self._places[node.text][0], self._column(node.text)
            return lambda at: values[at[axis]]
        values = self._column(other.text) if other.text in self._places else []
        return (lambda _: node.text) if node.text in values else self._unknown(node, values)

    def _unknown(self, node: tree.Name, values: list[Value]) -> Callable[[Positions], bool]:
        advice = self.report.suggest(node.text, [*self._places, *map(label_of, values)])
        return self._fail(f"`{node.text}` is neither a name of this `for` nor in its set", node.span, advice)

    def _common_set(self, node: tree.Binary) -> list[Value]:
        names = sorted(tree.free_names(node) & self._places.keys())
        columns = [self._column(name) for name in names]
        in_tuple = any(len(self.ranges[self._places[name][0]].names) > 1 for name in names)
        if in_tuple or any(column != columns[0] for column in columns):
            advice = "`=` and `!=` compare any two names"
            self._fail("positions can be compared only within one set of names", node.span, advice)
        return columns[0] if columns else []

    def _position(self, node: tree.Phrase, values: list[Value]) -> Callable[[Positions], object]:
        match node:
            case tree.Name(text=name) if name in self._places:
                return operator.itemgetter(self._places[name][0])
            case tree.Name(text=name) if name in values:
                position = values.index(name)
                return lambda _: position
            case tree.Name():
                return self._unknown(node, values)
            case tree.Numeral(value=number):
                return lambda _: number
            case tree.Binary(operator="+" | "-"):
                self.comparisons += 1
                return self._combine(
                    node, self._position(node.left, values), self._position(node.right, values)
                )
        return self._fail("a position is made of names, numbers, `+` and `-`", node.span, None)
