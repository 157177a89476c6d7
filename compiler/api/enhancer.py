"""Rules as a layer: the knowledge enhancer of the NIoS and KENN papers."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import isfinite
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn

from fol.errors import BindingError, OptionError
from fol.files import atomic_write
from fol.syntax import KnowledgeBase, Sets, SourceLike, declarations, quote, show
from fol.syntax.core import Quantifier
from fol.syntax.knowledge import FUZZY, Axiom, Statement
from fol.syntax.limits import retry_if_deep

from ...runtime.data.markers import Logits
from ...runtime.data.subjects import describe
from ...runtime.loops.routines import is_watched
from ...runtime.tensors.reading import is_traced, is_tracing
from ...runtime.truth.moves import Revivable, is_moderate
from ..driver.bindings import as_tensors, gather_bindings
from ..driver.driver import Driver
from ..driver.explain import explain
from ..driver.tables import Tabular
from ..ir.build import inverse
from ..lower.moves import CLAUSE_WEIGHTS, lower_enhancer
from ..options import Options, Semantics
from ..pipeline import Task
from ..rewrite.batch_axioms import batch_axioms
from ..rewrite.clauses import clauses_of
from ..rewrite.usage import Usage
from ..setting import Mode
from .sources import named_axioms, read_source
from .stored_weights import digests, match


class Weights(Tabular, dict[str, float]):
    """Each clause's weight by its name. As a table, the strongest come first."""

    def table(self) -> tuple[Sequence[str], Iterable[Sequence[str]]]:
        ranked = sorted(self.items(), key=lambda entry: -entry[1])
        return ("clause", "weight"), [(name, f"{weight:.4f}") for name, weight in ranked]


class Enhancer(nn.Module):
    """Moves tables of logits towards satisfying clauses, each with a weight of its own.

    Call it with the tables and the relations, by name; it gives a dict of the tables, enhanced.
    """

    fixed: Tensor

    def __init__(
        self,
        source: SourceLike,
        initial_weight: float = 0.5,
        *,
        axioms: Sequence[str] | None = None,
        moves: Literal["sum", "mean"] = "sum",
        sets: Sets | None = None,
        validate: bool = True,
        memory_budget: int = Options.memory_budget,
    ) -> None:
        super().__init__()
        if not (isinstance(initial_weight, int | float) and isfinite(initial_weight) and initial_weight >= 0):
            raise OptionError(f"initial_weight must be a finite number, at least 0; got {initial_weight!r}")
        if moves not in ("sum", "mean"):
            raise OptionError(f"moves must be sum or mean; got {moves!r}")
        self.knowledge, self.validate = read_source(source, sets), validate
        chosen = tuple(named_axioms(self.knowledge.axioms, axioms))
        options = Options(memory_budget=memory_budget)
        self._compiled = _Clauses(replace(self.knowledge, axioms=chosen), options, moves == "mean")
        starts: dict[bool, list[float]] = {False: [], True: []}
        for _, _, statement in self._compiled.clauses:
            starts[statement.fixed].append(
                float(initial_weight if statement.weight is None else statement.weight)
            )
        # In the order of the clauses. They may sink below 0, and then act as 0.
        self.learned = nn.Parameter(torch.tensor(starts[False]))
        self.register_buffer("fixed", torch.tensor(starts[True]), persistent=False)

    def forward(self, bindings: Mapping[str, Any] | None = None, /, **more: Any) -> dict[str, Tensor]:
        tables, bound = self._bind(bindings, more)
        results = self._compiled.driver_for(tables).run(bound, Mode(self.validate), self._weights())
        return {**tables, **dict(zip(self._compiled.tables, results, strict=True))}

    def explain(self, bindings: Mapping[str, Any] | None = None, /, **more: Any) -> str:
        """The plan for these bindings, as for a theory."""
        tables, bound = self._bind(bindings, more)
        driver = self._compiled.driver_for(tables)
        setting, values = driver.read(bound, Mode(self.validate))
        return explain(driver, setting, [*values, self._weights()])

    @property
    def weights(self) -> Weights:
        values = self._weights().tolist()
        return Weights(
            (clause.name, values[slot])
            for clause, slot in zip(self._compiled.clauses, self._compiled.slots, strict=True)
        )

    def source(self) -> str:
        """The clauses as `.fol` text, with their present weights."""
        lines, digits = [declarations(self.knowledge)], 17 if self.learned.dtype == torch.float64 else 9
        for (name, clause, statement), weight in zip(
            self._compiled.clauses, self.weights.values(), strict=True
        ):
            formula = show(clause.written(), self.knowledge.symbols)
            lines.append(
                f"{'@fixed ' * statement.fixed}@weight({weight:.{digits}g}) {quote(name)}: {formula}"
            )
        return "\n".join(lines) + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `source()` to a file."""
        with atomic_write(path) as file:
            file.write(self.source().encode())

    def extra_repr(self) -> str:
        return f"{len(self._compiled.clauses)} clauses"

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "clauses"] = self._compiled.digests.clone()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Each weight goes to its clause. Without `clauses`, as from version 0.1.0, they go by position."""
        _metadata, _strict, missing, unexpected, _errors = rest
        own, stored = self._compiled.digests, state_dict.pop(prefix + "clauses", None)
        weights = state_dict.get(prefix + "learned")
        if stored is not None and weights is not None and stored.shape == (len(weights), *own.shape[1:]):
            places = match(own, stored)
            names = [clause.name for clause in self._compiled.clauses if not clause.statement.fixed]
            missing += [
                f"{prefix}learned[{name}]" for name, at in zip(names, places, strict=True) if at is None
            ]
            unexpected += [f"{prefix}learned[{at}]" for at in sorted(set(range(len(stored))) - set(places))]
            if None in places:
                weights = torch.cat([weights, self.learned.detach().to(weights)])
            chosen = [len(stored) + at if place is None else place for at, place in enumerate(places)]
            state_dict[prefix + "learned"] = weights[chosen]
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _bind(self, bindings: Any, more: Mapping[str, Any]) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tables; and all bindings, with those marked as logits."""
        symbols = self.knowledge.symbols
        given = gather_bindings(bindings, more, symbols)
        fuzzy = [name for name in given if symbols[name].role in FUZZY]
        tables = {name: self._table(name, given[name]) for name in fuzzy}
        return tables, {**given, **{name: Logits(table, False) for name, table in tables.items()}}

    def _weights(self) -> Tensor:
        # TorchScript cannot save a function with a backward pass of its own.
        learned = self.learned.clamp(min=0) if is_tracing() else Revivable.apply(self.learned)
        return torch.cat([learned, self.fixed]) if len(self.fixed) else learned

    def _table(self, name: str, value: Any) -> Tensor:
        table = as_tensors(value.grounding if isinstance(value, Logits) else value, self.learned.device)
        if not isinstance(table, Tensor) or not table.is_floating_point():
            symbol = self.knowledge.symbols[name]
            message = f"{symbol.role} `{name}`: expected a table of logits, got {describe(value)}"
            raise BindingError(message, symbol.span, "an Enhancer takes a network's output, as floats")
        return table


class _Clauses:
    """All that follows from the knowledge base. A copy or a pickle works it out again."""

    @retry_if_deep
    def __init__(self, knowledge: KnowledgeBase, options: Options, averages: bool) -> None:
        self._knowledge, self._options, self._averages = knowledge, options, averages
        symbols = knowledge.symbols
        self.clauses = clauses_of(knowledge.axioms, symbols)
        axioms = [
            Axiom(name, clause.guarded(symbols), Statement(name, statement.span))
            for name, clause, statement in self.clauses
        ]
        batches = batch_axioms(axioms, symbols, enabled=True)
        order = sorted(range(len(self.clauses)), key=lambda at: self.clauses[at].statement.fixed)
        self.slots = inverse(order)
        usage = Usage([batch.formula for batch in batches], symbols)
        moved = Usage([cast(Quantifier, batch.formula).body for batch in batches], symbols).required
        self.tables = [name for name in usage.names if name in moved and symbols[name].role in FUZZY]
        lowerings = [
            partial(lower_enhancer, self.slots, self.tables, averages, moderate) for moderate in (False, True)
        ]
        self._drivers = [
            Driver(Task(batches, usage, Semantics(options), lower, (CLAUSE_WEIGHTS,), lists_instances=True))
            for lower in lowerings
        ]

    def driver_for(self, tables: Mapping[str, Tensor]) -> Driver:
        may_read = not (is_traced() or is_watched())
        return self._drivers[may_read and all(map(is_moderate, tables.values()))]

    @cached_property
    @retry_if_deep
    def digests(self) -> Tensor:
        return digests(
            [clause for clause in self.clauses if not clause.statement.fixed], self._knowledge.symbols
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _Clauses, (self._knowledge, self._options, self._averages)
