"""Separate: if every axiom speaks of one individual at a time, that variable moves to the front.

    forall t, s where t > 0: I(s, t) -> B(s, t - 1)    becomes    forall s: forall t where t > 0: ...

The rows of the tables are then independent worlds.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from fol.syntax.core import (
    And,
    Atom,
    Detach,
    Expression,
    Formula,
    Implies,
    Not,
    Or,
    Quantifier,
    Variable,
    descendants,
    map_children,
)
from fol.syntax.knowledge import FUZZY, Symbol


def classical(formula: Any) -> Any:
    """Without `detach` and the aggregators that do not count, which say nothing of whether it holds."""
    if isinstance(formula, Detach):
        return classical(formula.operand)
    if not isinstance(formula, Formula) or isinstance(formula, Atom):
        return formula
    node = map_children(formula, classical)
    return replace(node, aggregator=None) if isinstance(node, Quantifier) and not node.counts else node


def fuzzy_atoms(formula: Formula, symbols: Mapping[str, Symbol]) -> Iterator[Atom]:
    return (
        node for node in descendants(formula) if type(node) is Atom and symbols[node.symbol].role in FUZZY
    )


def first_domain(atom: Atom, symbols: Mapping[str, Symbol]) -> str | None:
    """The domain along the first axis of its table."""
    symbol = symbols[atom.symbol]
    if not symbol.signature or symbol.on is not None:
        return None
    domain = symbol.signature[0] or getattr(atom.arguments[0] if atom.arguments else None, "domain", None)
    return domain if domain and symbols[domain].role == "domain" else None


def mentions(node: Expression, variable: str | None) -> bool:
    return any(type(part) is Variable and part.name == variable for part in descendants(node))


def separate_rows(formula: Formula, domain: str, symbols: Mapping[str, Symbol]) -> list[Quantifier] | None:
    """Conjuncts `forall s in domain: ...` whose fuzzy atoms all begin with s; None if it has no such form."""
    firsts = {atom.arguments[0] for atom in fuzzy_atoms(formula, symbols)}
    match formula:
        case Quantifier("forall", variables, guard, body):
            for row in variables:
                if (row.domain, row.among) == (domain, None) and firsts <= {row}:
                    rest = tuple(variable for variable in variables if variable != row)
                    inner = Quantifier("forall", rest, guard, body) if rest or guard else body
                    return [Quantifier("forall", (row,), None, inner)]
            parts = separate_rows(body, domain, symbols)
            return parts and [replace(part, body=replace(formula, body=part.body)) for part in parts]
        case And(operands):
            found = [separate_rows(operand, domain, symbols) for operand in operands]
            return None if None in found else [part for parts in found for part in parts or ()]
        case Not(Not(operand)):
            return separate_rows(operand, domain, symbols)
        case Not(Quantifier("exists", variables, guard, body, None)):
            return separate_rows(Quantifier("forall", variables, guard, Not(body)), domain, symbols)
        case Not(Or(operands)):
            return separate_rows(And(tuple(map(Not, operands))), domain, symbols)
        case Not(Implies(premise, conclusion)):
            return separate_rows(And((premise, Not(conclusion))), domain, symbols)
    return None if firsts else [Quantifier("forall", (Variable("#row", domain),), None, formula)]
