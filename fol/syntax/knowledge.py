"""A checked knowledge base."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import Any, Literal, TypeVar

from fol.errors import Diagnostic, Span
from fol.syntax import tree
from fol.syntax.core import (
    Apply,
    Atom,
    Constant,
    Expression,
    Formula,
    Individual,
    Variable,
    children,
    descendants,
    leading_foralls,
)
from fol.syntax.names import COUNTS

_Node = TypeVar("_Node")

Role = Literal["domain", "predicate", "family", "relation", "function", "constant", "weight", "exponent"]
FUZZY = ("predicate", "family")  # the roles whose atoms have truths between 0 and 1
Element = str | tuple[str, ...]  # of a set


@dataclass(frozen=True, slots=True)
class Symbol:
    """Something that can be bound from Python. `Thing` is one if a variable ranges over it."""

    name: str
    role: Role
    span: Span  # the first use in an axiom, else the declaration
    signature: tuple[str | None, ...] = ()  # a domain or family per argument, a family's label aside
    size: int | None = None  # of a family, or of a domain with named individuals
    members: tuple[str, ...] = ()  # their names, if they have any
    on: str | None = None
    tuples: tuple[tuple[int, ...], ...] | None = None  # of a listed relation: rows, in the order given


@dataclass(frozen=True, slots=True, eq=False)
class Statement:
    """An axiom statement as written: one axiom, or with `for` any number."""

    name: str
    span: Span  # of the formula
    weight: float | str | None = None
    each: bool = False
    sample: int | None = None  # then each axiom's formula is a Quantifier
    fixed: bool = False


@dataclass(frozen=True, slots=True)
class Axiom:
    name: str
    formula: Formula
    statement: Statement
    # Of its `for`, in the order of the names. A label without a name is its position.
    values: tuple[str | int, ...] = field(default=(), compare=False)

    @property
    def variables(self) -> tuple[str, ...]:
        """Those of its leading `forall`s."""
        return tuple(each.name for outer in leading_foralls(self.formula)[0] for each in outer.variables)

    @property
    def atoms(self) -> list[tuple[str, tuple[str | None, ...]]]:
        """Each one's symbol, and for each argument the name of the variable, or None for another term."""
        return [
            (node.symbol, tuple(each.name if isinstance(each, Variable) else None for each in node.arguments))
            for node in descendants(self.formula)
            if isinstance(node, Atom)
        ]


@dataclass(frozen=True, slots=True)
class Query:
    head: tuple[Variable, ...]
    formula: Formula
    symbols: Mapping[str, Symbol]  # the knowledge base's, and any that the query introduces
    span: Span


@dataclass
class Namespace:
    """What each name means. Names share one space, but a domain may have a member's name."""

    symbols: dict[str, Symbol] = field(default_factory=dict)
    members: dict[str, Individual] = field(default_factory=dict)  # labels and named individuals
    sets: dict[str, tuple[Element, ...]] = field(default_factory=dict)
    definitions: dict[str, tree.Declaration] = field(default_factory=dict)
    declared: dict[str, Span] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)  # by an axiom
    faulty: set[str] = field(default_factory=set)  # already reported, so that their uses stay quiet
    written: frozenset[str] = frozenset()  # every name in the sources
    # Names that an expansion can bring under a quantifier, where no variable may hide them.
    reserved: set[str] = field(default_factory=set)

    def count_of(self, node: tree.Phrase) -> int | None:
        """The 2 of `at_least(2, ...)`. A source may have a symbol of its own with such a name."""
        if not isinstance(node, tree.Call) or node.name.text not in COUNTS or node.name.text in self.declared:
            return None
        first, *operands = node.arguments or [None]
        return (
            first.value
            if isinstance(first, tree.Numeral) and isinstance(first.value, int) and operands
            else None
        )

    def is_family(self, name: str) -> bool:
        return name in self.symbols and self.symbols[name].role == "family"


@dataclass(frozen=True, eq=False, repr=False)
class KnowledgeBase:
    """What `fol.parse` and `fol.load` give. `str` of it is source that means the same."""

    symbols: Mapping[str, Symbol]
    axioms: tuple[Axiom, ...]  # in source order
    warnings: tuple[Diagnostic, ...]
    statements: tuple[tree.Assertion | tree.Declaration, ...] = ()  # includes and Python's sets written in
    namespace: Namespace | None = None  # for queries

    @property
    def sets(self) -> Mapping[str, tuple[Element, ...]]:
        """Those of the source and of Python."""
        return MappingProxyType(self.namespace.sets if self.namespace else {})

    def mentions(self, axiom: Axiom) -> frozenset[str]:
        """The names of the symbols, labels and individuals in it, once its `def`s and sets are expanded."""
        names: set[str] = set()
        for node in descendants(axiom.formula):
            match node:
                case Atom(name) | Apply(name) | Constant(name) | Variable(domain=name):
                    names.add(name)
                case Individual(domain, row):
                    names.update(self.symbols[domain].members[row : row + 1])
            if isinstance(node, Variable) and (members := self.symbols[node.domain].members):
                names.update(members if node.among is None else map(members.__getitem__, node.among))
        return frozenset(names)

    def __str__(self) -> str:
        return "".join(f"{statement}\n" for statement in self.statements)

    def __repr__(self) -> str:
        return f"<KnowledgeBase: {len(self.axioms)} axioms, {len(self.symbols)} symbols>"

    def __reduce__(self) -> tuple[Callable[..., KnowledgeBase], tuple[object, ...]]:
        # pickle and deepcopy recurse, but stop at what they have seen. So they get deep nodes first.
        formulas: list[Expression] = [axiom.formula for axiom in self.axioms]
        deep = [
            *_deepest_first(formulas, children),
            *_deepest_first(tree.expressions(self.statements), tree.children),
        ]
        return _restore, (deep, *(getattr(self, each.name) for each in fields(self)))


def _restore(_deep_nodes: object, *values: Any) -> KnowledgeBase:
    return KnowledgeBase(*values)


def _deepest_first(roots: Iterable[_Node], parts: Callable[[_Node], Iterable[_Node]]) -> list[_Node]:
    """The nodes at every tenth level below the roots."""
    level, depth, found = list(roots), 0, []
    while level:
        depth += 1
        level = list({id(part): part for node in level for part in parts(node)}.values())
        if depth % 10 == 0:
            found += level
    return found[::-1]
