"""A checked knowledge base."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from fol.errors import Diagnostic, Span
from fol.syntax.core import Formula, Variable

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
