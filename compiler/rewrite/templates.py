"""Templates: one formula that stands for many of one shape, with tables where they differ."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from fol.syntax.core import (
    Atom,
    Expression,
    Formula,
    Index,
    Individual,
    Not,
    Number,
    Quantifier,
    Term,
    Variable,
    children,
    map_children,
)
from fol.syntax.knowledge import Symbol

from .linear_equations import linear_equation


@dataclass(frozen=True, eq=False)
class Counter:
    """A variable over the formulas that a template stands for."""

    size: int


@dataclass(frozen=True, slots=True)
class Slot(Term):
    """An individual of `domain`, or with None a number, for each combination of the counters."""

    domain: str | None
    values: tuple[float, ...] = field(hash=False)
    counters: tuple[Counter, ...]


class Option(NamedTuple):
    symbol: str
    label: int | None
    negated: bool


@dataclass(frozen=True, slots=True)
class Choice(Formula):
    """A fuzzy literal for each combination of the counters, all with the same arguments."""

    values: tuple[Option, ...]
    counters: tuple[Counter, ...]
    arguments: tuple[Term, ...]


@dataclass(frozen=True, slots=True)
class Fold(Formula):
    """The conjunction or disjunction of the body over a counter."""

    conjunctive: bool
    counter: Counter
    body: Formula


class Template(NamedTuple):
    formula: Formula
    counter: Counter | None  # None if it stands for one formula
    places: list[int]  # of its formulas, among those given


def make_templates(
    formulas: Sequence[Formula], symbols: Mapping[str, Symbol], vary_guards: bool = True
) -> list[Template]:
    by_shape: dict[Hashable, list[tuple[int, _Outline]]] = {}
    for place, formula in enumerate(formulas):
        outline = _Outline(formula, symbols)
        by_shape.setdefault(tuple(outline.shape), []).append((place, outline))
        outline.shape.clear()
    templates = []
    for group in by_shape.values():
        for members in _split(group, vary_guards):
            places = [place for place, _ in members]
            if len(members) == 1:
                templates.append(Template(formulas[places[0]], None, places))
                continue
            counter = Counter(len(members))
            columns = zip(*[outline.holes for _, outline in members], strict=True)
            templates.append(Template(_fill(formulas[places[0]], columns, counter, symbols), counter, places))
    return sorted(templates, key=lambda template: template.places[0])


def as_choice(node: Expression, symbols: Mapping[str, Symbol]) -> Choice | None:
    """A fuzzy literal whose label, if it has one, is known, as a choice of one."""
    if type(node) is Choice:
        return node
    atom = node.operand if type(node) is Not else node
    if type(atom) is not Atom:
        return None
    role = symbols[atom.symbol].role
    if role == "predicate":
        return Choice((Option(atom.symbol, None, atom is not node),), (), atom.arguments)
    if role == "family" and type(label := atom.arguments[-1]) is Individual and label.domain == atom.symbol:
        return Choice((Option(atom.symbol, label.row, atom is not node),), (), atom.arguments[:-1])
    return None


_PLAIN = (str, int, bool)


class _Outline:
    """A formula as a shape, in which bound variables are numbered, and the values in its holes."""

    __slots__ = ("_bound", "_symbols", "guard_holes", "holes", "literal_holes", "narrowing_holes", "shape")

    def __init__(self, formula: Formula, symbols: Mapping[str, Symbol]) -> None:
        self.shape: list[object] = []
        self.holes: list[tuple[Any, ...]] = []
        self.literal_holes: list[int] = []
        self.guard_holes: list[int] = []
        self.narrowing_holes: list[int] = []  # they change which tuples a literal is needed on
        self._symbols = symbols
        self._bound: dict[Hashable, int] = {}
        self._read(formula)

    def _read(self, node: Any) -> None:
        kind, shape = type(node), self.shape
        if kind is Variable:
            shape.append(self._bound.get(node.name, node.name))
        elif kind is Individual:
            self._hole((Individual, node.domain), (node.row,))
        elif kind is Number:
            self._hole((Number, type(node.value)), (node.value,))
        elif kind is Slot:
            self._hole((node.domain, type(node.values[0]), self._counters(node)), node.values)
        elif choice := as_choice(node, self._symbols):
            self.literal_holes.append(len(self.holes))
            self._hole((len(choice.arguments), self._counters(choice)), choice.values)
            self._narrowing(choice.arguments)
        elif kind is Quantifier:
            for variable in node.variables:
                self._bound[variable.name] = len(shape)
                shape.append((variable.domain, variable.among, variable.columns))
            shape.append((node.kind, node.aggregator, node.guard is None))
            if node.guard is not None:
                # Solving needs the coefficients as plain numbers.
                shape.append((equation := linear_equation(node)) and equation.coefficients)
                self.guard_holes += self._narrowing([node.guard])
            self._read(node.body)
        elif kind is Fold:
            self._bound[node.counter] = len(shape)
            shape.append((Fold, node.conjunctive, node.counter.size))
            self._read(node.body)
        elif _is_item(node):
            shape.append((Index, node.position))
            self._read(node.vector)
        else:
            parts = children(node)
            settings = [value for name in kind.__match_args__ if type(value := getattr(node, name)) in _PLAIN]
            shape.append((kind, len(parts), *settings))
            for part in parts:
                self._read(part)

    def _hole(self, kind: object, values: tuple[Any, ...]) -> None:
        self.shape.append(kind)
        self.holes.append(values)

    def _counters(self, node: Slot | Choice) -> Hashable:
        return tuple([self._bound.get(counter, counter) for counter in node.counters])

    def _narrowing(self, nodes: Sequence[Expression]) -> range:
        first = len(self.holes)
        for node in nodes:
            self._read(node)
        self.narrowing_holes += range(first, len(self.holes))
        return range(first, len(self.holes))


def _is_item(node: Expression) -> bool:
    """`x[2]` may pick from a tuple, so its position cannot be left open."""
    return type(node) is Index and type(node.position) is Number


def _split(group: list[tuple[int, _Outline]], vary_guards: bool) -> Iterator[list[tuple[int, _Outline]]]:
    """A Choice evaluates each of its symbols for the whole batch, which must not add to a symbol's tuples."""
    first = group[0][1]
    narrows = any(
        outline.holes[at] != first.holes[at] for at in first.narrowing_holes for _, outline in group
    )
    parts: dict[Hashable, list[tuple[int, _Outline]]] = {}
    for member in group:
        holes, key = member[1].holes, []
        if narrows:
            key += [
                tuple((option.symbol, option.negated) for option in holes[at]) for at in first.literal_holes
            ]
            key += [] if vary_guards else [holes[at] for at in first.guard_holes]
        parts.setdefault(tuple(key), []).append(member)
    return iter(parts.values())


def _fill(
    node: Any, columns: Iterator[tuple[Any, ...]], counter: Counter, symbols: Mapping[str, Symbol]
) -> Any:
    def fill(part: Any) -> Any:
        return _fill(part, columns, counter, symbols)

    def table(own: tuple[Counter, ...]) -> tuple[tuple[Any, ...], tuple[Counter, ...]]:
        column = next(columns)
        if column.count(column[0]) == len(column):
            return column[0], own
        return tuple(chain.from_iterable(column)), (counter, *own)

    if isinstance(node, Variable):
        return node
    if isinstance(node, Individual | Number | Slot):
        values, counters = table(getattr(node, "counters", ()))
        return Slot(getattr(node, "domain", None), values, counters) if counters else node
    if choice := as_choice(node, symbols):
        return Choice(*table(choice.counters), tuple(map(fill, choice.arguments)))
    if _is_item(node):
        return Index(fill(node.vector), node.position)
    return map_children(node, fill)
