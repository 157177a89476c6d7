"""The syntax tree: a source as written, apart from layout, brackets and the choice of spellings.

Nodes compare by structure, and `str` prints them. Nothing changes a node once it is parsed; they are not
frozen only because frozen dataclasses are several times slower to build.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from fol.errors import Span
from fol.syntax.limits import retry_if_deep
from fol.syntax.names import quote

_ANY, _IFF, _IMPLIES, _XOR, _OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGNED, _PRIMARY = range(12)

# An operator's own strength, and what it needs of its left and right operands.
_STRENGTHS = {
    "<->": (_IFF, _IFF, _IMPLIES),
    "->": (_IMPLIES, _XOR, _IMPLIES),
    "xor": (_XOR, _XOR, _OR),
    **dict.fromkeys(["=", "!=", "<", "<=", ">", ">=", "~=", "~<=", "~>="], (_COMPARISON, _SUM, _SUM)),
    **dict.fromkeys("+-", (_SUM, _SUM, _PRODUCT)),
    **dict.fromkeys(["*", "/", "//", "%"], (_PRODUCT, _PRODUCT, _SIGNED)),
}


@dataclass(slots=True, unsafe_hash=True)
class Node:
    span: Span = field(compare=False, repr=False)

    @retry_if_deep
    def __str__(self) -> str:
        """With ASCII spellings, and only the brackets that are needed."""
        return self._text()

    def _text(self) -> str:
        raise NotImplementedError


@dataclass(slots=True, unsafe_hash=True)
class Phrase(Node):
    """A formula, a term or a set."""

    depth: int = field(compare=False, repr=False, default=0, kw_only=True)  # levels of nesting inside

    def _strength(self) -> int:
        return _PRIMARY

    def _as_operand(self, needed: int) -> str:
        return self._text() if self._strength() >= needed else f"({self._text()})"


@dataclass(slots=True, unsafe_hash=True)
class Name(Phrase):
    text: str

    def _text(self) -> str:
        return quote(self.text)


@dataclass(slots=True, unsafe_hash=True)
class Numeral(Phrase):
    text: str  # the `repr` of the value, so that 1 and 1.0 differ and 1.0 and 1e0 do not

    @property
    def value(self) -> int | float:
        return int(self.text) if self.text.isdigit() else float(self.text)

    def _text(self) -> str:
        return self.text


@dataclass(slots=True, unsafe_hash=True)
class Boolean(Phrase):
    value: bool

    def _text(self) -> str:
        return "true" if self.value else "false"


@dataclass(slots=True, unsafe_hash=True)
class Call(Phrase):
    name: Name
    arguments: tuple[Phrase, ...]

    def _text(self) -> str:
        return f"{self.name._text()}({_list(self.arguments)})"


@dataclass(slots=True, unsafe_hash=True)
class Attribute(Phrase):
    record: Phrase
    key: str

    def _text(self) -> str:
        return f"{self.record._as_operand(_PRIMARY)}.{quote(self.key)}"


@dataclass(slots=True, unsafe_hash=True)
class Subscript(Phrase):
    vector: Phrase
    position: Phrase

    def _text(self) -> str:
        return f"{self.vector._as_operand(_PRIMARY)}[{self.position._text()}]"


@dataclass(slots=True, unsafe_hash=True)
class Unary(Phrase):
    operator: Literal["~", "-"]
    operand: Phrase

    def _strength(self) -> int:
        return _NOT if self.operator == "~" else _SIGNED

    def _text(self) -> str:
        # `~a = b` means `~(a = b)`, but few readers would think so.
        negates_binary = self.operator == "~" and isinstance(self.operand, Binary)
        return self.operator + self.operand._as_operand(_SUM if negates_binary else self._strength())


@dataclass(slots=True, unsafe_hash=True)
class Binary(Phrase):
    operator: str  # in its first ASCII spelling
    left: Phrase
    right: Phrase

    def _strength(self) -> int:
        return _STRENGTHS[self.operator][0]

    def _text(self) -> str:
        _, left, right = _STRENGTHS[self.operator]
        return f"{self.left._as_operand(left)} {self.operator} {self.right._as_operand(right)}"


@dataclass(slots=True, unsafe_hash=True)
class Chain(Phrase):
    operator: Literal["&", "|"]
    operands: tuple[Phrase, ...]

    def _strength(self) -> int:
        return _AND if self.operator == "&" else _OR

    def _text(self) -> str:
        needed = self._strength() + 1
        return f" {self.operator} ".join([operand._as_operand(needed) for operand in self.operands])


@dataclass(slots=True, unsafe_hash=True)
class NameTuple(Node):
    names: tuple[Name, ...]

    def _text(self) -> str:
        return f"({_list(self.names)})"


Pattern = Name | NameTuple


@dataclass(slots=True, unsafe_hash=True)
class Listing(Phrase):
    """A set in braces."""

    elements: tuple[Pattern, ...]

    def _text(self) -> str:
        return f"{{{_list(self.elements)}}}"


@dataclass(slots=True, unsafe_hash=True)
class Binder(Node):
    """The names up to and including one `in`, or those after the last."""

    patterns: tuple[Pattern, ...]
    range: Phrase | None

    def _text(self) -> str:
        return _list(self.patterns) + _clause("in", self.range)


@dataclass(slots=True, unsafe_hash=True)
class Setting(Node):
    """An aggregator such as `pmean(2)`, or an annotation such as `@weight(w)`."""

    name: str
    parameter: Phrase | None

    def _text(self) -> str:
        name = self.name if self.name.startswith("@") and self.name[1:].isalpha() else quote(self.name)
        return f"{name}({self.parameter._text()})" if self.parameter else name


@dataclass(slots=True, unsafe_hash=True)
class Quantification(Phrase):
    kind: Literal["forall", "exists"]
    aggregator: Setting | None
    binders: tuple[Binder, ...]
    guard: Phrase | None
    body: Phrase

    def _strength(self) -> int:
        return _ANY

    def _text(self) -> str:
        aggregator = f"[{self.aggregator._text()}]" if self.aggregator else ""
        guard = f" where {self.guard._as_operand(_IFF)}" if self.guard else ""
        return f"{self.kind}{aggregator} {_list(self.binders)}{guard}: {self.body._text()}"


@dataclass(slots=True, unsafe_hash=True)
class Loop(Node):
    binders: tuple[Binder, ...]
    condition: Phrase | None

    def _text(self) -> str:
        return f"for {_list(self.binders)}{_clause('where', self.condition)}"


@dataclass(slots=True, unsafe_hash=True)
class Assertion(Node):
    annotations: tuple[Setting, ...]
    name: Name | None
    loop: Loop | None
    formula: Phrase

    def _text(self) -> str:
        words = [annotation._text() for annotation in self.annotations]
        words += [f"{part._text()}:" for part in (self.name, self.loop) if part]
        return as_statement(" ".join([*words, self.formula._text()]))


@dataclass(slots=True, unsafe_hash=True)
class Declaration(Node):
    """One declared name: `domain A, B` is two of these."""

    keyword: str
    name: Name
    parameters: tuple[Name, ...] = ()
    on: Name | None = None
    value: Phrase | None = None

    def _text(self) -> str:
        signature = f"({_list(self.parameters)})" if self.parameters or self.on else ""
        value = _clause(":=" if self.keyword == "def" else "=", self.value)
        return f"{self.keyword} {self.name._text()}{signature}{_clause('on', self.on)}{value}"


@dataclass(slots=True, unsafe_hash=True)
class Include(Node):
    path: str

    def _text(self) -> str:
        return f'include "{self.path}"'


@dataclass(slots=True, unsafe_hash=True)
class Question(Node):
    head: tuple[Binder, ...]
    formula: Phrase

    def _text(self) -> str:
        return f"{_list(self.head)}: {self.formula._text()}" if self.head else self.formula._text()


Statement = Assertion | Declaration | Include


def as_statement(formula: str) -> str:
    """A leading minus sign would join the formula to the line above."""
    return f"({formula})" if formula.startswith("-") else formula


def _list(nodes: Iterable[Node]) -> str:
    return ", ".join([node._text() for node in nodes])


def _clause(keyword: str, node: Node | None) -> str:
    return f" {keyword} {node._text()}" if node else ""


def names_in(pattern: Pattern) -> tuple[Name, ...]:
    return (pattern,) if isinstance(pattern, Name) else pattern.names


def bound_names(binders: tuple[Binder, ...]) -> list[Name]:
    return [name for binder in binders for pattern in binder.patterns for name in names_in(pattern)]


def children(node: Phrase) -> tuple[Phrase, ...]:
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
        case Quantification():
            return (node.guard, node.body) if node.guard else (node.body,)
        case Attribute():
            return (node.record,)
        case Subscript():
            return node.vector, node.position
    return ()


def expressions(statements: Iterable[Statement]) -> Iterator[Phrase]:
    """The formulas and sets at the top of some statements."""
    for statement in statements:
        if isinstance(statement, Assertion):
            if loop := statement.loop:
                yield from filter(None, [*(binder.range for binder in loop.binders), loop.condition])
            yield statement.formula
        elif isinstance(statement, Declaration) and statement.value:
            yield statement.value


def free_names(node: Phrase) -> set[str]:
    if isinstance(node, Name):
        return {node.text}
    names = set[str]().union(*map(free_names, children(node)))
    if isinstance(node, Call):
        names.add(node.name.text)
    elif isinstance(node, Quantification):
        names.difference_update(name.text for name in bound_names(node.binders))
        if node.aggregator and node.aggregator.parameter:
            names |= free_names(node.aggregator.parameter)
    return names
