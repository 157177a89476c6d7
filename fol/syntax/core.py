"""Checked formulas: what the checker gives to the compiler and to the reference interpreter.

Every name is resolved and all sugar is gone: `def`, `for`, sets, `xor`, `exactly_one`, a short
`at_most_one` and paired rows. Nodes compare by structure.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cache
from itertools import combinations
from operator import is_not
from typing import Any, Literal, TypeVar

CountKind = Literal["at_least", "at_most", "exactly"]
_Node = TypeVar("_Node", bound="Expression")


class Expression:
    __slots__ = ()


class Term(Expression):
    __slots__ = ()


class Formula(Expression):
    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Variable(Term):
    """A bound variable. No quantifier binds a name that is already in scope.

    A variable over labels has its family as `domain`, and `among` lists its positions if it ranges over a
    set. `among` likewise lists the rows of a set of named individuals. Paired rows `(a, b) in D` are one
    variable named `(a, b)` with `columns` 2, of which `a` and `b` are the fields 0 and 1.
    """

    name: str
    domain: str
    among: tuple[int, ...] | None = None
    columns: int | None = None


@dataclass(frozen=True, slots=True)
class Individual(Term):
    """A named individual, or a label: then `domain` is its family and `row` its position."""

    domain: str
    row: int


@dataclass(frozen=True, slots=True)
class Constant(Term):
    name: str


@dataclass(frozen=True, slots=True, eq=False)
class Number(Term):
    value: int | float

    # 1 and 1.0 are different terms: only the first can index a table.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Number) and repr(self.value) == repr(other.value)

    def __hash__(self) -> int:
        return hash(self.value)


@dataclass(frozen=True, slots=True)
class Apply(Term):
    function: str
    arguments: tuple[Term, ...]


@dataclass(frozen=True, slots=True)
class Field(Term):
    """`record.key`, or with an integer key a column of paired rows."""

    record: Term
    key: str | int


@dataclass(frozen=True, slots=True)
class Index(Term):
    """`vector[position]`: a component of a tensor, or with a literal position an item of a tuple."""

    vector: Term
    position: Term


@dataclass(frozen=True, slots=True)
class Arithmetic(Term):
    """Unary minus is `0 - operand`, and a negative literal is a `Number`."""

    operator: Literal["+", "-", "*", "/", "//", "%"]
    left: Term
    right: Term


@dataclass(frozen=True, slots=True)
class Row(Term):
    """The row number of a variable or named individual. `x = y` in one domain is `row(x) = row(y)`."""

    individual: Term


@dataclass(frozen=True, slots=True)
class DetachTerm(Term):
    operand: Term


@dataclass(frozen=True, slots=True)
class Degree(Term):
    """A formula's truth, as a number."""

    formula: Formula


@dataclass(frozen=True, slots=True)
class Truth(Formula):
    value: bool


@dataclass(frozen=True, slots=True)
class Atom(Formula):
    """A predicate, relation or family, applied. A family's last argument is always its label."""

    symbol: str
    arguments: tuple[Term, ...]


@dataclass(frozen=True, slots=True)
class Comparison(Formula):
    """A crisp comparison of values."""

    operator: Literal["=", "!=", "<", "<=", ">", ">="]
    left: Term
    right: Term


@dataclass(frozen=True, slots=True)
class Similar(Formula):
    """A fuzzy comparison."""

    left: Term
    right: Term
    operator: Literal["~=", "~<=", "~>="] = "~="


@dataclass(frozen=True, slots=True)
class Not(Formula):
    operand: Formula


@dataclass(frozen=True, slots=True)
class And(Formula):
    """Two or more operands, folded from the left."""

    operands: tuple[Formula, ...]


@dataclass(frozen=True, slots=True)
class Or(Formula):
    """Two or more operands, folded from the left."""

    operands: tuple[Formula, ...]


@dataclass(frozen=True, slots=True)
class Implies(Formula):
    premise: Formula
    conclusion: Formula


@dataclass(frozen=True, slots=True)
class Iff(Formula):
    left: Formula
    right: Formula


@dataclass(frozen=True, slots=True)
class Exclusive(Formula):
    """`at_most_one` of operands that are too many to write out their pairs."""

    operands: tuple[Formula, ...]

    def pairs(self) -> And:
        return And(tuple([Not(And(pair)) for pair in combinations(self.operands, 2)]))


@dataclass(frozen=True, slots=True)
class Count(Formula):
    kind: CountKind
    count: int
    operands: tuple[Formula, ...]

    @property
    def counts(self) -> tuple[CountKind, int]:
        return self.kind, self.count


@dataclass(frozen=True, slots=True)
class Detach(Formula):
    operand: Formula


@dataclass(frozen=True, slots=True)
class AggregatorSpec:
    """`mean`, `gmean` and `hmean` are spelled out as `pmean`. A string exponent is bound from Python."""

    name: Literal["pmean", "pmean_error", "min", "max", "prod", "prob_sum", "sum"] | CountKind
    exponent: float | str | None = None  # or the count


@dataclass(frozen=True, slots=True)
class Quantifier(Formula):
    """A guard has fuzzy atoms only inside a Degree. Only `exists` has an aggregator that counts."""

    kind: Literal["forall", "exists"]
    variables: tuple[Variable, ...]
    guard: Formula | None
    body: Formula
    aggregator: AggregatorSpec | None = None

    @property
    def counts(self) -> tuple[CountKind, int] | None:
        match self.aggregator:
            case AggregatorSpec("at_least" | "at_most" | "exactly" as kind, int(count)):
                return kind, count
        return None


@cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind))


def children(node: Expression) -> list[Expression]:
    """The direct subexpressions in field order, a quantifier's variables among them.

    A node is any dataclass under `Expression`. A tuple in it holds only expressions, or none.
    """
    kind: type = type(node)
    found = []
    for name in _field_names(kind):
        value = getattr(node, name)
        if isinstance(value, Expression):
            found.append(value)
        elif type(value) is tuple and value and isinstance(value[0], Expression):
            found += value
    return found


def map_children(node: _Node, function: Callable[[Any], Expression]) -> _Node:
    """The node with `function` of each of its `children` in that child's place; itself if none changes."""
    kind: type = type(node)
    values, changed = {}, False
    for name in _field_names(kind):
        old = new = getattr(node, name)
        if isinstance(old, Expression):
            new = function(old)
            changed = changed or new is not old
        elif type(old) is tuple and old and isinstance(old[0], Expression):
            new = tuple(map(function, old))
            changed = changed or any(map(is_not, new, old))
        values[name] = new
    return type(node)(**values) if changed else node


def descendants(node: Expression) -> Iterator[Expression]:
    """The node and all below it, in pre-order, however deep."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(children(node))


def leading_foralls(formula: Formula) -> tuple[list[Quantifier], Formula]:
    quantifiers = []
    while isinstance(formula, Quantifier) and formula.kind == "forall":
        quantifiers.append(formula)
        formula = formula.body
    return quantifiers, formula
