"""The syntax tree: a source as written, apart from layout, brackets and the choice of spellings.

Nodes compare by structure, and `str` prints them. Nothing changes a node once it is parsed; they are not
frozen only because frozen dataclasses are several times slower to build.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from fol.errors import Span


@dataclass(slots=True, unsafe_hash=True)
class Node:
    span: Span = field(compare=False, repr=False)

    def __str__(self) -> str:
        from fol.syntax.unparse import unparse

        return unparse(self)


@dataclass(slots=True, unsafe_hash=True)
class Expression(Node):
    """A formula, a term or a set."""

    depth: int = field(compare=False, repr=False, default=0, kw_only=True)  # levels of nesting inside


@dataclass(slots=True, unsafe_hash=True)
class Name(Expression):
    text: str


@dataclass(slots=True, unsafe_hash=True)
class Number(Expression):
    text: str  # the `repr` of the value, so that 1 and 1.0 differ and 1.0 and 1e0 do not

    @property
    def value(self) -> int | float:
        return int(self.text) if self.text.isdigit() else float(self.text)


@dataclass(slots=True, unsafe_hash=True)
class Truth(Expression):
    value: bool


@dataclass(slots=True, unsafe_hash=True)
class Call(Expression):
    name: Name
    arguments: tuple[Expression, ...]


@dataclass(slots=True, unsafe_hash=True)
class Field(Expression):
    record: Expression
    key: str


@dataclass(slots=True, unsafe_hash=True)
class Index(Expression):
    vector: Expression
    position: Expression


@dataclass(slots=True, unsafe_hash=True)
class Unary(Expression):
    operator: Literal["~", "-"]
    operand: Expression


@dataclass(slots=True, unsafe_hash=True)
class Binary(Expression):
    operator: str  # in its first ASCII spelling
    left: Expression
    right: Expression


@dataclass(slots=True, unsafe_hash=True)
class Chain(Expression):
    operator: Literal["&", "|"]
    operands: tuple[Expression, ...]


@dataclass(slots=True, unsafe_hash=True)
class NameTuple(Node):
    names: tuple[Name, ...]


Pattern = Name | NameTuple


@dataclass(slots=True, unsafe_hash=True)
class Listing(Expression):
    """A set in braces."""

    elements: tuple[Pattern, ...]


@dataclass(slots=True, unsafe_hash=True)
class Binder(Node):
    """The names up to and including one `in`, or those after the last."""

    patterns: tuple[Pattern, ...]
    range: Expression | None


@dataclass(slots=True, unsafe_hash=True)
class Setting(Node):
    """An aggregator such as `pmean(2)`, or an annotation such as `@weight(w)`."""

    name: str
    parameter: Expression | None


@dataclass(slots=True, unsafe_hash=True)
class Quantifier(Expression):
    kind: Literal["forall", "exists"]
    aggregator: Setting | None
    binders: tuple[Binder, ...]
    guard: Expression | None
    body: Expression


@dataclass(slots=True, unsafe_hash=True)
class Loop(Node):
    binders: tuple[Binder, ...]
    condition: Expression | None


@dataclass(slots=True, unsafe_hash=True)
class Axiom(Node):
    annotations: tuple[Setting, ...]
    name: Name | None
    loop: Loop | None
    formula: Expression


@dataclass(slots=True, unsafe_hash=True)
class Declaration(Node):
    """One declared name: `domain A, B` is two of these."""

    keyword: str
    name: Name
    parameters: tuple[Name, ...] = ()
    on: Name | None = None
    value: Expression | None = None


@dataclass(slots=True, unsafe_hash=True)
class Include(Node):
    path: str


@dataclass(slots=True, unsafe_hash=True)
class Query(Node):
    head: tuple[Binder, ...]
    formula: Expression


Statement = Axiom | Declaration | Include


def names_in(pattern: Pattern) -> tuple[Name, ...]:
    return (pattern,) if isinstance(pattern, Name) else pattern.names


def bound_names(binders: tuple[Binder, ...]) -> list[Name]:
    return [name for binder in binders for pattern in binder.patterns for name in names_in(pattern)]


def children(node: Expression) -> tuple[Expression, ...]:
    """The formulas and terms directly inside a formula or term."""
    match node:
        case Call():
            return node.arguments
        case Binary():
            return node.left, node.right
        case Unary():
            return (node.operand,)
        case Chain():
            return node.operands
        case Quantifier():
            return (node.guard, node.body) if node.guard else (node.body,)
        case Field():
            return (node.record,)
        case Index():
            return node.vector, node.position
    return ()


def expressions(statements: Iterable[Statement]) -> Iterator[Expression]:
    """The formulas and sets at the top of some statements."""
    for statement in statements:
        if isinstance(statement, Axiom):
            if loop := statement.loop:
                yield from filter(None, [*(binder.range for binder in loop.binders), loop.condition])
            yield statement.formula
        elif isinstance(statement, Declaration) and statement.value:
            yield statement.value


def free_names(node: Expression) -> set[str]:
    if isinstance(node, Name):
        return {node.text}
    names = set[str]().union(*map(free_names, children(node)))
    if isinstance(node, Call):
        names.add(node.name.text)
    elif isinstance(node, Quantifier):
        names.difference_update(name.text for name in bound_names(node.binders))
        if node.aggregator and node.aggregator.parameter:
            names |= free_names(node.aggregator.parameter)
    return names
