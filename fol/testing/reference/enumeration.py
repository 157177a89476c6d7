"""The reference for `fol.Constraint`: every assignment is written out and tried."""

from collections.abc import Collection, Mapping
from functools import reduce
from itertools import product
from math import inf, prod
from typing import Any

import torch
from torch import Tensor

from fol.errors import LimitError
from fol.syntax import Sets, SourceLike, core, read
from fol.testing.reference.atoms import Assignment, substitute
from fol.testing.reference.connectives import COUNTS
from fol.testing.reference.interpreter import Interpreter
from fol.testing.reference.watch import ONE
from fol.testing.reference.world import World, pick, unmarked

MOST_WORLDS = 1 << 16
UNKNOWN = -100

Variable = tuple[str, tuple[int, ...]]  # a coin, or the pick of a softmax: a table and a place in it


class Enumeration:
    """One distribution over all the tables, in float64, so rows are not told apart.

    The variables that no axiom reads are not enumerated. `stable` is as for `Reference`.
    """

    def __init__(
        self,
        source: SourceLike,
        bindings: Mapping[str, Any],
        *,
        axioms: Collection[str] | None = None,
        sets: Sets | None = None,
    ) -> None:
        knowledge = read(source, sets)
        unbound = {name: 1 for name, symbol in knowledge.symbols.items() if symbol.role == "weight"}
        world = World(
            knowledge.symbols, [axiom.formula for axiom in knowledge.axioms], {**unbound, **bindings}
        )
        self._interpreter, self._read = Interpreter(world), dict[Variable, None]()
        fuzzy = [name for name in bindings if knowledge.symbols[name].role in ("predicate", "family")]
        self._softmax = {name for name in fuzzy if getattr(bindings[name], "softmax", None) is True}
        self._chances = {name: _chances(bindings[name]) for name in fuzzy}
        formulas = [
            axiom.formula
            for axiom, weight in zip(knowledge.axioms, world.weights(knowledge.axioms), strict=True)
            if weight != 0 and (axioms is None or axiom.name in axioms or axiom.statement.name in axioms)
        ]
        self._rules, self._values = core.And((core.Truth(True), *formulas)), dict[Variable, Tensor]()
        self._obeyed({})  # notes which variables are read
        sizes = [self._chances[name].shape[-1] for name, _ in self._read]
        if prod(sizes) > MOST_WORLDS:
            raise LimitError(f"the reference tries {MOST_WORLDS:,} assignments at most, not {prod(sizes):,}")
        every = torch.tensor(list(product(*map(range, sizes))), dtype=torch.long)
        obeyed = self._obeyed(dict(zip(self._read, every.T, strict=True))).expand(len(every))
        self._worlds = dict(zip(self._read, every[obeyed].T, strict=True))
        self._weights = torch.ones(int(obeyed.sum()), dtype=torch.float64)
        for (name, place), values in self._worlds.items():
            self._weights = self._weights * self._chances[name][place][values]
        self.is_satisfiable, self.stable = bool(obeyed.any()), self._interpreter.watch.stable

    @property
    def log_holds(self) -> Tensor:
        return _log(self._weights.sum())

    @property
    def marginals(self) -> dict[str, Tensor]:
        found = {name: chances.clone() for name, chances in self._chances.items()}
        for (name, place), values in self._worlds.items():
            shares = [self._weights[values == value].sum() for value in range(found[name].shape[-1])]
            found[name][place] = torch.stack(shares) / self._weights.sum()
        return {name: table if name in self._softmax else table[..., 1] for name, table in found.items()}

    @property
    def best(self) -> Tensor:
        """What `log_prob` gives for a mode."""
        free = [
            self._chances[name][place].max()
            for name, place in self._variables()
            if (name, place) not in self._read
        ]
        return _log(reduce(torch.mul, free, self._weights.max() / self._weights.sum()))

    def log_prob(self, labels: Mapping[str, Tensor]) -> Tensor:
        weights = self._weights
        for name, place in self._variables():
            if name in labels and (label := int(labels[name][place])) != UNKNOWN:
                values = self._worlds.get((name, place))
                weights = weights * (self._chances[name][place][label] if values is None else values == label)
        return _log(weights.sum() / self._weights.sum()) if weights.any() else _log(weights.sum())

    def holds(self, labels: Mapping[str, Tensor]) -> bool:
        return bool(self._obeyed({(name, place): labels[name][place].long() for name, place in self._read}))

    def _variables(self) -> list[Variable]:
        return [
            (name, place)
            for name, each in self._chances.items()
            for place in product(*map(range, each.shape[:-1]))
        ]

    def _obeyed(self, values: dict[Variable, Tensor]) -> Tensor:
        self._values = values
        return self._holds(self._rules, {})

    def _holds(self, formula: core.Formula, assignment: Assignment) -> Tensor:
        atoms = self._interpreter.atoms
        match formula:
            case core.Not(operand):
                return ~self._holds(operand, assignment)
            case core.Exclusive():
                return self._holds(formula.pairs(), assignment)
            case core.Detach(operand):
                return self._holds(operand, assignment)
            case core.And(operands) | core.Or(operands):
                return _fold(
                    isinstance(formula, core.And), [self._holds(each, assignment) for each in operands]
                )
            case core.Implies(premise, conclusion):
                return ~self._holds(premise, assignment) | self._holds(conclusion, assignment)
            case core.Iff(left, right):
                return self._holds(left, assignment) == self._holds(right, assignment)
            case core.Quantifier(kind, variables, guard, body):
                instances = self._interpreter.instances(variables, guard, assignment)
                parts = [self._holds(body, each) for each in instances]
                return _count(*formula.counts, parts) if formula.counts else _fold(kind == "forall", parts)
            case core.Count(_, _, operands):
                return _count(*formula.counts, [self._holds(each, assignment) for each in operands])
            case _ if atoms.is_crisp(formula):
                return torch.tensor(atoms.truth(substitute(formula, assignment)) is ONE)
            case core.Atom(name):
                if (entry := atoms.locate(substitute(formula, assignment))) is None:
                    return torch.tensor(False)
                pick(self._chances[name], entry, f"`{name}`")
                place, value = (entry[:-1], entry[-1]) if name in self._softmax else (entry, 1)
                self._read[name, place] = None
                return self._values.get((name, place), torch.tensor(0)) == value
        raise ValueError(f"this neither holds nor fails: {formula}")


def _chances(binding: Any) -> Tensor:
    """With a last axis for a variable's values."""
    table = torch.as_tensor(unmarked(binding), dtype=torch.float64)
    if unmarked(binding) is binding:
        return torch.stack([1 - table, table], -1)
    return table.softmax(-1) if binding.softmax else torch.stack([-table, table], -1).sigmoid()


def _fold(conjunctive: bool, parts: list[Tensor]) -> Tensor:
    return reduce(torch.logical_and if conjunctive else torch.logical_or, parts, torch.tensor(conjunctive))


def _count(kind: str, count: int, parts: list[Tensor]) -> Tensor:
    return torch.as_tensor(COUNTS[kind](sum(part.long() for part in parts), count))


def _log(chance: Tensor) -> Tensor:
    return chance.log() if chance > 0 else chance * 0 - inf
