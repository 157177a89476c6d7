"""Finding each axiom's least true instances."""

from collections.abc import Iterable, Mapping, Sequence, Set
from functools import partial
from itertools import count, repeat
from typing import Any, NamedTuple

import torch

from fol.errors import OptionError, did_you_mean
from fol.syntax import KnowledgeBase, show
from fol.syntax.core import Formula, leading_foralls
from fol.syntax.knowledge import Symbol
from fol.syntax.limits import retry_if_deep

from ..driver.driver import Driver
from ..driver.tables import Tabular
from ..lower.instances import atoms_in, lower_least
from ..options import Semantics
from ..pipeline import Task
from ..rewrite.batch_axioms import batch_axioms
from ..rewrite.usage import Usage
from ..setting import Mode


class Instance:
    """One of an axiom's instances. There may be thousands, so its details are put together when read."""

    __slots__ = ("_details", "_place", "truth")

    def __init__(self, truth: float, details: "_Details", place: int) -> None:
        self.truth, self._details, self._place = truth, details, place

    @property
    def individuals(self) -> dict[str, int | str]:
        """For each variable a row, or a name if it has one."""
        legend, values = self._details.at(self._place)
        names = self._details.names
        return {
            name: names[domain][row] if domain in names else row
            for (name, domain), row in zip(legend.variables, values, strict=False)
        }

    @property
    def atoms(self) -> dict[str, float]:
        """An inner quantifier counts as one atom."""
        legend, values = self._details.at(self._place)
        return dict(zip(legend.atoms, values[len(legend.variables) :], strict=True))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Instance) and repr(self) == repr(other)

    def __repr__(self) -> str:
        return f"Instance(truth={self.truth!r}, individuals={self.individuals!r}, atoms={self.atoms!r})"


class _Legend(NamedTuple):
    variables: list[tuple[str, str]]  # each with its domain
    atoms: list[str]


class _Details(NamedTuple):
    legends: Sequence[_Legend]  # of a batch's axioms
    columns: Sequence[Any]  # arrays of each variable's rows, then of each atom's truths
    each: int  # instances for each axiom
    names: Mapping[str, Sequence[Any]]  # of the individuals of some domains

    def at(self, place: int) -> tuple[_Legend, list[Any]]:
        return self.legends[place // self.each], [column.item(place) for column in self.columns]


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
        self._members = {name: symbol.members for name, symbol in symbols.items() if symbol.members}
        self._domains = [name for name, symbol in symbols.items() if symbol.role in ("domain", "family")]
        self._names = [axiom.name for axiom in knowledge.axioms]
        self._batches = batch_axioms(knowledge.axioms, symbols, enabled=True, vary_guards=False)
        self._legends = [
            [_legend(knowledge.axioms[at].formula, symbols) for at in batch.places] for batch in self._batches
        ]
        usage = Usage([batch.formula for batch in self._batches], symbols, semantics.exponents)
        self._driver = Driver(
            Task(self._batches, usage, semantics, partial(lower_least, k), lists_instances=True)
        )

    def find(self, bindings: Mapping[str, Any], validate: bool, given: Any) -> Violations:
        names = self._checked(given)
        with torch.no_grad():
            sizes, *results = self._driver.run(bindings, Mode(validate))
        for domain, size in sizes:
            if domain in names and len(names[domain]) != size:
                raise OptionError(
                    f"names: `{domain}` has {size:,} individuals, but {len(names[domain]):,} names"
                )
        found: list[list[Instance]] = [[]] * len(self._names)
        for batch, legends, (truths, *columns) in zip(self._batches, self._legends, results, strict=True):
            each, flat = truths.shape[-1], truths.reshape(-1).tolist()
            details = _Details(legends, [column.cpu().numpy().copy() for column in columns], each, names)
            instances = list(map(Instance, flat, repeat(details), count()))
            for at, place in enumerate(batch.places):
                found[place] = own = instances[at * each : (at + 1) * each]
                if own and not own[-1].truth <= 1:  # above 1 are the instances that a guard excludes
                    found[place] = [instance for instance in own if not instance.truth > 1]
        return Violations(zip(self._names, found, strict=True))

    def _checked(self, given: Any) -> dict[str, Sequence[Any]]:
        if not isinstance(given, Mapping):
            raise OptionError('names must map domains to lists, as in {"Country": ["Chad", "Peru"]}')
        for domain, names in given.items():
            if domain not in self._domains:
                near = did_you_mean(str(domain), self._domains) or f"there are {', '.join(self._domains)}"
                raise OptionError(f"names: there is no domain `{domain}`; {near}")
            if isinstance(names, str | Mapping | Set) or not isinstance(names, Iterable):
                raise OptionError(f"names: `{domain}` needs a list, with a name for each row")
        lists = {
            domain: each.tolist() if hasattr(each, "tolist") else list(each) for domain, each in given.items()
        }
        return {**self._members, **lists}


def _legend(formula: Formula, symbols: Mapping[str, Symbol]) -> _Legend:
    quantifiers, body = leading_foralls(formula)
    variables = [(each.name, each.domain) for outer in quantifiers for each in outer.variables]
    return _Legend(variables, [show(atom, symbols) for atom in atoms_in(body)])
