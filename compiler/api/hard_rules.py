"""A Constraint's axioms, and the way from bindings to their blueprint."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fol.errors import Diagnostic, SourceError
from fol.syntax.core import Atom, Degree, Formula, Similar, Variable, descendants
from fol.syntax.knowledge import Axiom, KnowledgeBase, Statement, Symbol
from fol.syntax.limits import retry_if_deep

from ...runtime.data.checks import statement_weights
from ...runtime.data.subjects import Subject
from ...runtime.tensors.devices import CPU
from ..circuits.blueprint import Blueprint
from ..circuits.library import Library
from ..driver.bindings import classify
from ..driver.driver import Driver
from ..lower.blueprints import lower_blueprint
from ..options import Options, Semantics
from ..pipeline import Task, simplify
from ..rewrite.batch_axioms import Batch, batch_axioms
from ..rewrite.separate_rows import classical, first_domain, fuzzy_atoms, mentions, separate_rows
from ..rewrite.usage import Usage
from ..setting import Mode
from .sources import named_axioms
from .worlds import Rules

_SEMANTICS = Semantics(Options(optimize={"flatten", "roll", "batch", "join", "share", "tile"}))


class Reading(NamedTuple):
    rules: Rules
    has_rows: bool
    blueprint: Blueprint
    gates: Tensor
    tables: dict[str, Tensor]
    home: torch.device


class HardRules:
    """All that follows from the knowledge base. A copy or a pickle works it out again."""

    @retry_if_deep
    def __init__(
        self, knowledge: KnowledgeBase, names: Sequence[str] | None, max_size: int, seconds: float
    ) -> None:
        self._settings = knowledge, names, max_size, seconds
        self._knowledge, self._symbols, self._max_size = knowledge, knowledge.symbols, max_size
        chosen = [axiom for axiom in named_axioms(knowledge.axioms, names) if axiom.statement.weight != 0]
        _refuse_degrees(chosen, knowledge.symbols)
        self.axioms = [replace(axiom, formula=classical(axiom.formula)) for axiom in chosen]
        self._weights: dict[Statement, list[str]] = {}  # the names of the axioms of each that has a named one
        for axiom in knowledge.axioms:
            if isinstance(axiom.statement.weight, str):
                self._weights.setdefault(axiom.statement, []).append(axiom.name)
        self.library, self._seconds = Library(max_size), seconds
        self._plans = lru_cache(16)(self._plan)

    def read(self, bindings: Mapping[str, Any], tables: Collection[str]) -> Reading:
        zero = frozenset(name for each in self._weights for name in self._without_weight(each, bindings))
        rules, has_rows, names, driver = self._plans(frozenset(tables), zero)
        (blueprint, gates, values, _), home = driver.run_in_place(bindings, Mode(validate=True))
        return Reading(rules, has_rows, blueprint, gates, dict(zip(names, values, strict=True)), home)

    def _without_weight(self, statement: Statement, bindings: Mapping[str, Any]) -> list[str]:
        symbol, names = self._symbols[str(statement.weight)], self._weights[statement]
        _, value = classify(bindings.get(symbol.name, 1), symbol)
        subject = Subject(symbol.name, symbol.role, symbol.span, CPU)
        return list(compress(names, (statement_weights(value, subject, len(names), CPU) == 0).tolist()))

    @retry_if_deep
    def _plan(self, bound: frozenset[str], zero: frozenset[str]) -> tuple[Rules, bool, list[str], Driver]:
        symbols, axioms = (
            self._symbols,
            [axiom for axiom in self.axioms if axiom.name not in zero],
        )
        atoms = {atom for axiom in axioms for atom in fuzzy_atoms(axiom.formula, symbols)}
        idle = sorted(bound - {atom.symbol for atom in atoms})
        domains = {first_domain(atom, symbols) for atom in atoms}.union(*map(self._first_domains, idle))
        domain = domains.pop() if len(domains) == 1 else None
        parts: list[Any] = (
            [separate_rows(axiom.formula, domain, symbols) for axiom in axioms] if domain else [None]
        )
        if None in parts:
            domain, parts = None, [[axiom.formula] for axiom in axioms]
        batches = self._batches(axioms, parts, has_rows=domain is not None)
        firsts = (Variable("#row", domain),) if domain else ()
        usage = Usage(
            [*(batch.formula for batch in batches), *(Atom(name, firsts) for name in idle)], symbols
        )
        names = sorted({*bound, *(atom.symbol for atom in atoms)})
        lower = partial(lower_blueprint, names, domain, self._max_size)
        task = Task(batches, usage, _SEMANTICS, lower, has_budget=False)
        return Rules(axioms, symbols, self.library, self._seconds), domain is not None, names, Driver(task)

    def _first_domains(self, name: str) -> set[str | None]:
        """Of a table that no chosen axiom reads, by its signature or by the other axioms."""
        atoms = [
            atom for axiom in self._knowledge.axioms for atom in fuzzy_atoms(axiom.formula, self._symbols)
        ]
        own = [atom for atom in atoms if atom.symbol == name] or [Atom(name, ())]
        return {first_domain(atom, self._symbols) for atom in own}

    def _batches(
        self, axioms: Sequence[Axiom], parts: Sequence[Sequence[Any]], has_rows: bool
    ) -> list[Batch]:
        """Their places are those of the axioms. One with an index that depends on the row stays by itself."""
        groups: dict[bool, list[tuple[int, Axiom]]] = {True: [], False: []}
        for place, (axiom, own) in enumerate(zip(axioms, parts, strict=True)):
            for part in own:
                is_plain = not (has_rows and self._picks_by_row(part, part.variables[0].name))
                formula = simplify(part, self._symbols, _SEMANTICS) if is_plain else part
                groups[is_plain].append(
                    (place, Axiom(axiom.name, formula, Statement(axiom.name, axiom.statement.span)))
                )
        return [
            batch._replace(places=[group[at][0] for at in batch.places])
            for is_plain, group in groups.items()
            for batch in batch_axioms([axiom for _, axiom in group], self._symbols, enabled=is_plain)
        ]

    def _picks_by_row(self, formula: Formula, row: str) -> bool:
        return any(
            mentions(term, row) for atom in fuzzy_atoms(formula, self._symbols) for term in atom.arguments[1:]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return HardRules, self._settings


def _refuse_degrees(axioms: Sequence[Axiom], symbols: Mapping[str, Symbol]) -> None:
    found: dict[Statement, tuple[str, str]] = {}
    for axiom in axioms:
        for node in descendants(axiom.formula):
            if type(node) is Similar:
                found[axiom.statement] = f"`{node.operator}`", "compare with `=` or `<`"
            elif type(node) is Degree and any(fuzzy_atoms(node.formula, symbols)):
                found[axiom.statement] = "a truth as a number", "count with `at_least` or `at_most`"
    if found:
        raise SourceError(
            Diagnostic(
                f"{what} is a matter of degree, and a Constraint's axioms either hold or do not",
                statement.span,
                f"{advice}, or leave this axiom out with `axioms=[...]`",
            )
            for statement, (what, advice) in found.items()
        )
