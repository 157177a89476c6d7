"""The reference for `fol.Enhancer`: every instance of every clause is written out and applied in turn."""

from collections.abc import Iterable, Mapping
from itertools import combinations, product
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fol.syntax import Sets, SourceLike, core, read
from fol.testing.reference.atoms import Assignment, substitute
from fol.testing.reference.interpreter import Interpreter
from fol.testing.reference.watch import ONE
from fol.testing.reference.world import World, pick, unmarked


class Literal(NamedTuple):
    symbol: str
    entry: tuple[int, ...]
    sign: int


Clauses = list[list[Literal]]  # no clause is true, and an empty clause is false


def enhance(
    source: SourceLike,
    bindings: Mapping[str, Any],
    initial_weight: float = 0.5,
    *,
    sets: Sets | None = None,
    moves: str = "sum",
) -> dict[str, Tensor]:
    """What a new `fol.Enhancer` must give for these tables of logits, in float64."""
    knowledge = read(source, sets)
    marked = {
        name: SimpleNamespace(
            grounding=unmarked(value), softmax=False
        )  # a truth that is compared is a sigmoid
        for name, value in bindings.items()
        if knowledge.symbols[name].role in ("predicate", "family")
    }
    world = World(knowledge.symbols, [axiom.formula for axiom in knowledge.axioms], {**bindings, **marked})
    interpreter = Interpreter(world)
    inputs = {
        name: torch.as_tensor(unmarked(bindings[name]), dtype=torch.float64)
        for name, symbol in knowledge.symbols.items()
        if symbol.role in ("predicate", "family") and name in bindings
    }
    totals, counts = ({name: torch.zeros_like(table) for name, table in inputs.items()} for _ in range(2))
    for axiom in knowledge.axioms:
        weight = world.number(initial_weight if axiom.statement.weight is None else axiom.statement.weight)
        for clause in filter(None, _clauses(interpreter, axiom.formula, {}, True)):
            signed = [sign * pick(inputs[name], entry, f"`{name}`") for name, entry, sign in clause]
            for (name, entry, sign), share in zip(clause, torch.stack(signed).softmax(0), strict=True):
                totals[name][entry] += weight * sign * share
                counts[name][entry] += moves == "mean"
    return {name: table + totals[name] / counts[name].clamp(min=1) for name, table in inputs.items()}


def _clauses(
    interpreter: Interpreter, formula: core.Formula, assignment: Assignment, positive: bool
) -> Clauses:
    """The conjunctive normal form of a formula, or of its negation."""

    def part(operand: core.Formula, sign: bool = positive) -> Clauses:
        return _clauses(interpreter, operand, assignment, sign)

    both, either = (_conjoin, _disjoin) if positive else (_disjoin, _conjoin)
    match formula:
        case core.Not(operand):
            return part(operand, not positive)
        case core.Exclusive():
            return part(formula.pairs())
        case core.And(operands):
            return both(map(part, operands))
        case core.Or(operands):
            return either(map(part, operands))
        case core.Implies(premise, conclusion):
            return either([part(premise, not positive), part(conclusion)])
        case core.Iff(left, right):
            forward = _disjoin([part(left, False), part(right)])
            return forward + _disjoin([part(left, True), part(right, not positive)])
        case core.Count("at_least", count, operands):
            # One of every so many holds; or for the negation, fails.
            size = max(len(operands) - count + 1, 0) if positive else count
            return _conjoin(_disjoin(map(part, chosen)) for chosen in combinations(operands, size))
        case core.Count(kind, count, operands):
            no_more = core.Not(core.Count("at_least", count + 1, operands))
            return part(
                no_more if kind == "at_most" else core.And((core.Count("at_least", count, operands), no_more))
            )
        case core.Quantifier(kind, variables, guard, body) if (
            kind == "forall"
        ) == positive and not formula.counts:
            instances = interpreter.instances(variables, guard, assignment)
            return _conjoin(_clauses(interpreter, body, each, positive) for each in instances)
        case _ if interpreter.atoms.is_crisp(formula):
            holds = interpreter.atoms.truth(substitute(formula, assignment)) is ONE
        case core.Atom(symbol):
            if (entry := interpreter.atoms.locate(substitute(formula, assignment))) is not None:
                return [[Literal(symbol, entry, 1 if positive else -1)]]
            holds = False
        case _:
            raise ValueError(f"this has no form as clauses: {formula}")
    return [] if holds == positive else [[]]


def _conjoin(parts: Iterable[Clauses]) -> Clauses:
    return [clause for part in parts for clause in part]


def _disjoin(parts: Iterable[Clauses]) -> Clauses:
    return [[literal for clause in chosen for literal in clause] for chosen in product(*parts)]
