"""Finding each axiom's least true instances."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from fol.syntax import KnowledgeBase, show
from fol.syntax.core import Formula, Variable
from fol.syntax.knowledge import Symbol
from fol.syntax.limits import retry_if_deep

from ..driver.driver import Driver
from ..driver.tables import Tabular
from ..lower.instances import atoms_in, lower_least
from ..options import Semantics
from ..pipeline import Task
from ..rewrite.batch_axioms import batch_axioms
from ..rewrite.hoist_relations import leading_foralls
from ..rewrite.usage import Usage
from ..setting import Mode


@dataclass(frozen=True)
class Instance:
    truth: float
    individuals: dict[str, int | str]  # for each variable a row, or a name if it has one
    atoms: dict[str, float]  # an inner quantifier counts as one atom


class Violations(Tabular, dict[str, list[Instance]]):
    """For each axiom's name its least true instances, the worst first."""

    def table(self) -> tuple[Sequence[str], Iterable[Sequence[str]]]:
        ranked = sorted(
            ((name, instance) for name, found in self.items() for instance in found),
            key=lambda entry: entry[1].truth,
        )
        return ("axiom", "truth", "instance", "atoms"), [
            (
                name,
                f"{instance.truth:.4f}",
                ", ".join(
                    f"{variable}={individual}" for variable, individual in instance.individuals.items()
                ),
                "  ".join(f"{atom}={truth:.3f}" for atom, truth in instance.atoms.items()),
            )
            for name, instance in ranked
        ]


class ViolationFinder:
    @retry_if_deep
    def __init__(
        self, knowledge: KnowledgeBase, symbols: Mapping[str, Symbol], semantics: Semantics, k: int
    ) -> None:
        self._axioms, self._symbols = knowledge.axioms, symbols
        self._batches = batch_axioms(knowledge.axioms, symbols, enabled=True, vary_guards=False)
        usage = Usage([batch.formula for batch in self._batches], symbols, semantics.exponents)
        self._driver = Driver(
            Task(self._batches, usage, semantics, partial(lower_least, k), lists_instances=True)
        )

    def find(self, bindings: Mapping[str, Any], validate: bool) -> Violations:
        with torch.no_grad():
            results = self._driver.run(bindings, Mode(validate))
        found = Violations((axiom.name, []) for axiom in self._axioms)
        for batch, result in zip(self._batches, results, strict=True):
            columns = [column.reshape(len(batch.places), column.shape[-1]).tolist() for column in result]
            for place, *own in zip(batch.places, *columns, strict=True):
                axiom = self._axioms[place]
                found[axiom.name] = self._instances(axiom.formula, zip(*own, strict=True))
        return found

    def _instances(self, formula: Formula, rows: Iterable[Sequence[Any]]) -> list[Instance]:
        quantifiers, body = leading_foralls(formula)
        variables = [variable for quantifier in quantifiers for variable in quantifier.variables]
        atoms = [show(atom, self._symbols) for atom in atoms_in(body)]
        return [
            Instance(
                truth,
                {
                    variable.name: self._individual(variable, row)
                    for variable, row in zip(variables, rest, strict=False)
                },
                dict(zip(atoms, rest[len(variables) :], strict=True)),
            )
            for truth, *rest in rows
            if not truth > 1  # such are the instances that a guard excludes
        ]

    def _individual(self, variable: Variable, row: int) -> int | str:
        members = self._symbols[variable.domain].members
        return members[row] if members else row
