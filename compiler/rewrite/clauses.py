"""Conjunctive normal form, for the Enhancer."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from itertools import combinations, count, product
from math import comb, prod
from typing import Any, NamedTuple, cast

from fol.errors import Diagnostic, SourceError
from fol.syntax import core
from fol.syntax.core import (
    And,
    Atom,
    Formula,
    Implies,
    Not,
    Or,
    Quantifier,
    Variable,
    descendants,
    map_children,
)
from fol.syntax.knowledge import Axiom, Statement, Symbol

from .count_upwards import by_at_least
from .flatten_connectives import literal_order

MOST_CLAUSES = 64


class Clause(NamedTuple):
    literals: tuple[Formula, ...]
    variables: tuple[Variable, ...] = ()
    guards: tuple[Formula, ...] = ()

    def written(self) -> Formula:
        """As an implication, which reads best and has the same normal form."""
        premises = [literal.operand for literal in self.literals if isinstance(literal, Not)]
        conclusions = [literal for literal in self.literals if not isinstance(literal, Not)]
        if premises and conclusions:
            return self._closed(self.guards, Implies(_chain(And, premises), _chain(Or, conclusions)))
        return self._closed(self.guards, _chain(Or, self.literals))

    def guarded(self, symbols: Mapping[str, Symbol]) -> Formula:
        """With its crisp literals in the guard, where they become joins. Always a Quantifier."""
        guards, fuzzy = list(self.guards), []
        for literal in self.literals:
            atom = literal.operand if isinstance(literal, Not) else literal
            if not _is_fuzzy(atom, symbols):
                guards.append(Not(literal) if literal is atom else atom)
                continue
            fuzzy.append(literal)
            # Outside its relation an atom is false, so its negation satisfies the clause.
            if isinstance(atom, Atom) and literal is not atom and (on := symbols[atom.symbol].on):
                member = Atom(on, atom.arguments[: len(symbols[on].signature)])
                guards += [] if member in guards else [member]
        body = Or(tuple(sorted(fuzzy, key=literal_order)))
        return Quantifier("forall", self.variables, _chain(And, guards) if guards else None, body)

    def canonical(self, symbols: Mapping[str, Symbol]) -> str:
        """Text that does not depend on the names of the variables, or on the order of the literals."""
        clause = self
        for number, variable in enumerate(self.variables):
            clause = _renamed(clause, variable, replace(variable, name=f"#{number}"))
        parts = [sorted(_key(part, symbols) for part in group) for group in clause]
        return json.dumps(parts, ensure_ascii=False)

    def _closed(self, guards: Sequence[Formula], body: Formula) -> Formula:
        guard = _chain(And, guards) if guards else None
        return Quantifier("forall", self.variables, guard, body) if self.variables else body


class NamedClause(NamedTuple):
    name: str
    clause: Clause
    statement: Statement


class _Refusal(Exception):
    pass


def _too_many() -> _Refusal:
    return _Refusal(f"this axiom has more than {MOST_CLAUSES} clauses", "split it, for instance with `for`")


def clauses_of(axioms: Sequence[Axiom], symbols: Mapping[str, Symbol]) -> list[NamedClause]:
    """Clauses that could move nothing are left out. Several of one axiom are `name/1`, `name/2`, ..."""
    found: list[NamedClause] = []
    taken = {axiom.name for axiom in axioms}
    problems: dict[Statement, Diagnostic] = {}
    for axiom in axioms:
        try:
            if isinstance(axiom.statement.weight, str):
                raise _Refusal(
                    "an Enhancer learns its weights, and needs a number to start from", "write `@weight(0.5)`"
                )
            clauses = _Normalizer(symbols).clauses(axiom.formula, True)
        except _Refusal as refusal:
            problems.setdefault(
                axiom.statement, Diagnostic(refusal.args[0], axiom.statement.span, refusal.args[1])
            )
            continue
        clauses = [
            clause for clause in clauses if any(_is_fuzzy(literal, symbols) for literal in clause.literals)
        ]
        for number, clause in enumerate(clauses, 1):
            names = (f"{axiom.name}{'/' * slashes}{number}" for slashes in count(1))
            name = next(name for name in names if name not in taken) if len(clauses) > 1 else axiom.name
            taken.add(name)
            found.append(NamedClause(name, clause, axiom.statement))
    if problems:
        raise SourceError(problems.values())
    return found


class _Normalizer:
    def __init__(self, symbols: Mapping[str, Symbol]) -> None:
        self._symbols = symbols

    def clauses(self, formula: Formula, positive: bool) -> list[Clause]:
        match formula:
            case Not(operand):
                return self.clauses(operand, not positive)
            case And(operands) | Or(operands):
                return self._combine(
                    isinstance(formula, And) == positive, [self.clauses(part, positive) for part in operands]
                )
            case Implies(premise, conclusion):
                return self._combine(
                    not positive, [self.clauses(premise, not positive), self.clauses(conclusion, positive)]
                )
            case core.Iff(left, right):
                other = right if positive else Not(right)
                return self.clauses(And((Implies(left, other), Implies(other, left))), True)
            case core.Truth(value):
                return [] if value == positive else [Clause(())]
            case core.Count("at_least", least, operands):
                # One of every so many holds; or for the negation, fails.
                size = max(len(operands) - least + 1, 0) if positive else least
                if comb(len(operands), size) > MOST_CLAUSES:
                    raise _too_many()
                parts = [self.clauses(operand, positive) for operand in operands]
                return self._combine(True, [self._combine(False, each) for each in combinations(parts, size)])
            case core.Count():
                return self.clauses(by_at_least(formula), positive)
            case Quantifier(counts=(kind, _)):
                raise _Refusal(
                    f"`{kind}` over individuals has no form as clauses",
                    "use this axiom as a loss, with fol.compile, or as a fol.Constraint",
                )
            case Quantifier(kind, variables, guard, body) if (kind == "forall") == positive:
                guards = () if guard is None else (guard,)
                return [
                    Clause(literals, variables + inner, guards + more)
                    for literals, inner, more in self.clauses(body, positive)
                ]
            case Quantifier():
                raise _Refusal(
                    "an `exists` in a positive place, or a negated `forall`, has no form as clauses",
                    "use this axiom as a loss, with fol.compile",
                )
            case core.Exclusive():
                raise _too_many()
            case core.Similar() | core.Detach():
                raise _Refusal(
                    "an Enhancer moves logits, and a fuzzy comparison and `detach` have none",
                    "use this axiom as a loss, with fol.compile",
                )
        return [Clause((formula if positive else Not(formula),))]

    def _combine(self, conjunctive: bool, parts: Sequence[list[Clause]]) -> list[Clause]:
        if (sum if conjunctive else prod)(map(len, parts)) > MOST_CLAUSES:
            raise _too_many()
        if conjunctive:
            return [clause for part in parts for clause in part]
        return [self._disjoin(chosen) for chosen in product(*parts)]

    def _disjoin(self, clauses: Sequence[Clause]) -> Clause:
        literals: list[Formula] = []
        variables: list[Variable] = []
        guards: list[Formula] = []
        for clause in clauses:
            for variable in clause.variables:
                if any(variable.name == other.name for other in variables):  # of a sibling quantifier
                    taken = {*self._symbols, *(other.name for other in (*variables, *_variables_in(clauses)))}
                    names = (re.sub(r"(\w+)", rf"\1_{n}", variable.name) for n in count(2))
                    fresh = replace(variable, name=next(name for name in names if name not in taken))
                    clause = _renamed(clause, variable, fresh)
            literals += clause.literals
            variables += clause.variables
            guards += clause.guards
        return Clause(tuple(literals), tuple(variables), tuple(guards))


def _key(node: Any, symbols: Mapping[str, Symbol]) -> str:
    """Spelled out here, as stored digests must outlast changes to the printer. Members go by their names."""
    if isinstance(node, core.Individual) and (members := symbols[node.domain].members):
        return repr(members[node.row])
    if isinstance(node, core.Expression):
        return type(node).__name__ + _key(
            tuple(getattr(node, f.name) for f in fields(cast(Any, node))), symbols
        )
    return f"({' '.join(_key(part, symbols) for part in node)})" if isinstance(node, tuple) else repr(node)


def _variables_in(clauses: Sequence[Clause]) -> list[Variable]:
    nodes = [node for clause in clauses for part in clause for root in part for node in descendants(root)]
    return [node for node in nodes if isinstance(node, Variable)]


def _renamed(clause: Clause, old: Variable, new: Variable) -> Clause:
    def rename(node: Any) -> Any:
        return new if node == old else map_children(node, rename)

    return Clause(*[tuple(map(rename, group)) for group in clause])


def _is_fuzzy(literal: Formula, symbols: Mapping[str, Symbol]) -> bool:
    atom = literal.operand if isinstance(literal, Not) else literal
    return isinstance(atom, Atom) and symbols[atom.symbol].role != "relation"


def _chain(kind: type[And | Or], operands: Sequence[Formula]) -> Formula:
    return kind(tuple(operands)) if len(operands) > 1 else operands[0]
