"""The circuits and solvers of one set of rules: made when first needed, and kept while they fit."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from threading import RLock
from typing import Any, NamedTuple, TypeVar

from ...runtime.circuits.circuit import Form, Layout
from ...runtime.circuits.evaluation import Evaluator
from .blueprint import Blueprint
from .effort import Effort, TooHard
from .propositions import Propositions
from .search import smallest_circuit
from .solver import Solver

KEPT_BYTES = 1 << 28
# Roughly, for a ground formula and for an edge with its tables for torch.
BYTES_EACH, BYTES_PER_EDGE = 400, 64

T = TypeVar("T")


class Question(NamedTuple):
    """All that a circuit depends on."""

    blueprint: Blueprint
    layout: Layout
    gates: int

    @property
    def key(self) -> Hashable:
        variables = [(each.form is Form.SOFTMAX, each.shape) for each in self.layout.segments]
        return self.blueprint.digest, self.gates, *variables


class Library:
    def __init__(self, max_size: int) -> None:
        self._max_size, self._lock = max_size, RLock()
        self._kept: dict[Hashable, tuple[Any, int]] = {}  # the last used comes last
        self._bytes = 0

    def evaluator(self, question: Question, gates: Sequence[bool] | None = None) -> Evaluator | None:
        """For all rows, or for those with these gates. None if it is too hard."""
        return self._find((question.key, gates), partial(self._compile, question, gates))

    def solver(self, question: Question) -> Solver:
        def make() -> tuple[Solver, int]:
            propositions, axioms = self._ground(question)
            return Solver(propositions, axioms, self._max_size // 5), BYTES_EACH * len(propositions.nodes)

        return self._find((question.key, "solver"), make)

    def _compile(self, question: Question, gates: Sequence[bool] | None) -> tuple[Evaluator | None, int]:
        try:
            propositions, axioms = self._ground(question)
            propositions = propositions.copy()  # what one row's gates add should not stay
            everything = [formula for formulas in axioms.values() for formula in formulas]
            formulas = propositions.simplified(everything, gates, Effort(2 * self._max_size))
        except TooHard:
            return None, 0
        circuit = smallest_circuit(propositions, formulas, self._max_size)
        return (Evaluator(circuit), BYTES_PER_EDGE * len(circuit.edges)) if circuit else (None, 0)

    def _ground(self, question: Question) -> tuple[Propositions, dict[int, list[int]]]:
        def make() -> tuple[tuple[Propositions, dict[int, list[int]]], int]:
            effort = Effort(2 * self._max_size)
            effort.spend(question.layout.atoms + question.gates)
            propositions = Propositions(question.layout, question.gates)
            axioms = propositions.read(question.blueprint, effort)
            return (propositions, axioms), BYTES_EACH * (len(propositions.nodes) + propositions.columns)

        return self._find((question.key, "ground"), make)

    def _find(self, key: Hashable, make: Callable[[], tuple[T, int]]) -> T:
        with self._lock:
            if (entry := self._kept.pop(key, None)) is None:
                value, size = make()
                entry = value, size + 8192
                self._bytes += entry[1]
                while self._bytes > KEPT_BYTES and self._kept:
                    self._bytes -= self._kept.pop(next(iter(self._kept)))[1]
            self._kept[key] = entry
            found: T = entry[0]
            return found

    def __reduce__(self) -> tuple[Any, ...]:
        return Library, (self._max_size,)
