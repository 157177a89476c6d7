"""A checked knowledge base."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from fol.errors import Diagnostic, Span
from fol.syntax import tree
from fol.syntax.core import Formula, Variable, children
from fol.syntax.unparse import unparse_statements

if TYPE_CHECKING:
    from fol.syntax.scope import Scope

_Node = TypeVar("_Node")

Role = Literal["domain", "predicate", "family", "relation", "function", "constant", "weight", "exponent"]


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


@dataclass(frozen=True, slots=True)
class Query:
    head: tuple[Variable, ...]
    formula: Formula
    symbols: Mapping[str, Symbol]  # the knowledge base's, and any that the query introduces
    span: Span


@dataclass(frozen=True, eq=False, repr=False)
class KnowledgeBase:
    """What `fol.parse` and `fol.load` give. `str` of it is source that means the same."""

    symbols: Mapping[str, Symbol]
    axioms: tuple[Axiom, ...]  # in source order
    warnings: tuple[Diagnostic, ...]
    statements: tuple[tree.Axiom | tree.Declaration, ...] = ()  # includes and Python's sets written in
    scope: Scope | None = None  # for queries

    def __str__(self) -> str:
        return unparse_statements(self.statements)

    def __repr__(self) -> str:
        return f"<KnowledgeBase: {len(self.axioms)} axioms, {len(self.symbols)} symbols>"

    def __reduce__(self) -> tuple[Callable[..., KnowledgeBase], tuple[object, ...]]:
        # pickle and deepcopy recurse, but stop at what they have seen. So they get deep nodes first.
        deep = [
            *_deepest_first((axiom.formula for axiom in self.axioms), children),
            *_deepest_first(tree.expressions(self.statements), tree.children),
        ]
        return _restore, (deep, *(getattr(self, field.name) for field in fields(self)))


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
