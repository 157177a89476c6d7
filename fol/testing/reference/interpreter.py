"""The reference interpreter: the meaning of a formula, by loops over its instances."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import torch
from torch import Tensor

from fol import syntax
from fol.errors import BindingError
from fol.syntax import Sets, SourceLike, core
from fol.syntax.knowledge import Axiom
from fol.testing.reference.aggregation import Aggregation, read_aggregator
from fol.testing.reference.atoms import Assignment, AtomEvaluator, substitute
from fol.testing.reference.connectives import COUNTS, Connectives
from fol.testing.reference.watch import ONE, Watch, crisp, is_sure
from fol.testing.reference.world import World


@dataclass(frozen=True)
class Reference:
    """What a knowledge base must evaluate to, in float64.

    `stable` is False if rounding could change the values by much, as beside the jump of Gödel's
    implication. `smooth` is False then too, and also if it could change the gradients, as at a tie of `min`.
    """

    sat: Tensor
    truths: Tensor
    names: tuple[str, ...]
    stable: bool
    smooth: bool


@dataclass(frozen=True)
class Answer:
    """What a query must evaluate to: one axis per variable of its head. The flags are `Reference`'s."""

    truths: Tensor
    stable: bool
    smooth: bool


def evaluate(
    source: SourceLike, bindings: Mapping[str, Any], *, sets: Sets | None = None, **options: Any
) -> Reference:
    """Evaluate a knowledge base as a theory in `eval()` mode does, so `@sample` has no effect.

    The options are `Interpreter`'s.
    """
    knowledge = syntax.read(source, sets)
    syntax.require_positive_weight(knowledge)
    world = World(knowledge.symbols, [axiom.formula for axiom in knowledge.axioms], bindings)
    interpreter = Interpreter(world, **options)
    truths = [interpreter.truth(axiom.formula, {}) for axiom in knowledge.axioms]
    sat = interpreter.sat(knowledge.axioms, truths)
    names = tuple(axiom.name for axiom in knowledge.axioms)
    return Reference(sat.clone(), _stack(truths), names, interpreter.watch.stable, interpreter.watch.smooth)


def query(
    source: SourceLike, text: str, bindings: Mapping[str, Any], *, sets: Sets | None = None, **options: Any
) -> Answer:
    """Evaluate what `Theory.query` takes."""
    knowledge = syntax.read(source, sets)
    syntax.require_positive_weight(knowledge)
    asked = syntax.parse_query(knowledge, text)
    world = World(asked.symbols, [asked.formula, *(axiom.formula for axiom in knowledge.axioms)], bindings)
    interpreter = Interpreter(world, **options)
    truths = [interpreter.truth(asked.formula, each) for each in interpreter.instances(asked.head, None, {})]
    shape = [len(interpreter.rows(variable)) for variable in asked.head]
    return Answer(_stack(truths).reshape(shape), interpreter.watch.stable, interpreter.watch.smooth)


def _stack(truths: list[Tensor]) -> Tensor:
    return torch.stack(truths) if truths else torch.empty(0, dtype=torch.float64)


class Interpreter:
    """The options are those of `fol.compile` that give formulas their meaning; `space` changes no value.

    `margin` is how near to a kink or a jump counts as being on it.
    """

    def __init__(
        self,
        world: World,
        *,
        logic: Any = "product",
        implies: Any = None,
        forall: Any = "pmean_error(2)",
        exists: Any = "pmean(2)",
        sat: Any = "pmean_error(2)",
        space: str = "linear",
        margin: float = 1e-6,
    ) -> None:
        self.watch = Watch(margin)
        self.atoms = AtomEvaluator(world, self.watch, lambda formula: self.truth(formula, {}))
        self._world = world
        self._logic = Connectives(logic, implies, self.watch)
        self._aggregate = Aggregation(world, self.watch)
        self._defaults = {"forall": read_aggregator(forall), "exists": read_aggregator(exists)}
        self._sat = read_aggregator(sat)

    def truth(self, formula: core.Formula, assignment: Assignment) -> Tensor:
        logic = self._logic
        match formula:
            case core.Not(operand):
                return logic.negate(self.truth(operand, assignment))
            case core.And(operands):
                return reduce(logic.conjoin, (self.truth(operand, assignment) for operand in operands))
            case core.Or(operands):
                return reduce(logic.disjoin, (self.truth(operand, assignment) for operand in operands))
            case core.Implies(premise, conclusion):
                return logic.imply(self.truth(premise, assignment), self.truth(conclusion, assignment))
            case core.Iff(left, right):
                a, b = self.truth(left, assignment), self.truth(right, assignment)
                return logic.conjoin(logic.imply(a, b), logic.imply(b, a))
            case core.Exclusive():
                return self.truth(formula.pairs(), assignment)
            case core.Count(_, _, operands):
                return logic.count(*formula.counts, [self.truth(operand, assignment) for operand in operands])
            case core.Detach(operand):
                truth = self.truth(operand, assignment)
                return truth if is_sure(truth) else truth.detach()
            case core.Quantifier(kind, variables, guard, body, aggregator):
                truths = [self.truth(body, each) for each in self.instances(variables, guard, assignment)]
                if formula.counts:
                    return logic.count(*formula.counts, truths)
                if not truths:
                    return crisp(kind == "forall")
                return self._aggregate(aggregator or self._defaults[kind], truths)
        return self.atoms.truth(substitute(formula, assignment))

    def passes(self, guard: core.Formula, assignment: Assignment) -> bool:
        """Read a guard from left to right, and no further than its outcome needs."""
        match guard:
            case core.Not(operand):
                return not self.passes(operand, assignment)
            case core.And(operands):
                return all(self.passes(operand, assignment) for operand in operands)
            case core.Or(operands):
                return any(self.passes(operand, assignment) for operand in operands)
            case core.Implies(premise, conclusion):
                return not self.passes(premise, assignment) or self.passes(conclusion, assignment)
            case core.Iff(left, right):
                return self.passes(left, assignment) == self.passes(right, assignment)
            case core.Exclusive():
                return self.passes(guard.pairs(), assignment)
            case core.Count(kind, count, operands):
                return bool(
                    COUNTS[kind](sum(self.passes(operand, assignment) for operand in operands), count)
                )
            case core.Quantifier(quantity, variables, condition, body):
                found = [self.passes(body, each) for each in self.instances(variables, condition, assignment)]
                if guard.counts:
                    return bool(COUNTS[guard.counts[0]](sum(found), guard.counts[1]))
                return all(found) if quantity == "forall" else any(found)
            case core.Detach(operand):
                return self.passes(operand, assignment)
        return self.atoms.truth(substitute(guard, assignment)) is ONE

    def rows(self, variable: core.Variable) -> Sequence[int]:
        return range(self._world.size(variable.domain)) if variable.among is None else variable.among

    def instances(
        self, variables: Sequence[core.Variable], guard: core.Formula | None, outer: Assignment
    ) -> Iterator[Assignment]:
        for rows in product(*map(self.rows, variables)):
            chosen = {v.name: core.Individual(v.domain, row) for v, row in zip(variables, rows, strict=True)}
            assignment = {**outer, **chosen}
            if guard is None or self.passes(guard, assignment):
                yield assignment

    def sat(self, axioms: Sequence[Axiom], truths: Sequence[Tensor]) -> Tensor:
        counts = Counter(axiom.statement for axiom in axioms)
        kept, weights = [], []
        for axiom, truth, whole in zip(axioms, truths, self._world.weights(axioms), strict=True):
            statement = axiom.statement
            self.watch.kink(whole)
            if whole > 0:
                kept.append(truth)
                weights.append(whole if statement.each else whole / counts[statement])
        if axioms and not kept:
            raise BindingError(
                "every axiom has the weight 0, so there is nothing to satisfy", axioms[0].statement.span
            )
        return self._aggregate(self._sat, kept, weights) if kept else ONE
