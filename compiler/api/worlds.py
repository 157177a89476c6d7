"""What a Constraint gives: the distribution over the assignments that obey its rules."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from math import inf, prod
from typing import Any, NamedTuple, NoReturn, ParamSpec, TypeVar, cast

import torch
from torch import Tensor

from fol.errors import BindingError, ConflictError, LimitError
from fol.syntax.knowledge import Axiom, Symbol
from fol.syntax.limits import retry_if_deep

from ...runtime.circuits.circuit import UNKNOWN, Form, Segment
from ...runtime.circuits.evaluation import Evaluator
from ...runtime.circuits.rows import by_variable, finite_scores, values_of
from ...runtime.tensors.devices import moved
from ...runtime.tensors.reading import is_traced
from ..circuits.effort import TooHard
from ..circuits.library import Library, Question
from ..circuits.solver import Solution
from ..driver.bindings import gather_bindings
from .labels import read_labels

MOST_NAMED = 5

P = ParamSpec("P")
T = TypeVar("T")


class Rules(NamedTuple):
    axioms: Sequence[Axiom]
    symbols: Mapping[str, Symbol]
    library: Library
    solver_seconds: float


class _Mode(NamedTuple):
    values: dict[str, Tensor]
    is_proven: Tensor


def outside_graphs(method: Callable[P, T]) -> Callable[P, T]:
    """torch.compile cannot follow a search, and a deep formula may need more stack for it."""
    eager = retry_if_deep(method)

    @wraps(method)
    def run(*arguments: P.args, **more: P.kwargs) -> T:
        if not is_traced():
            return eager(*arguments, **more)
        from ..driver.traced import refuse_in_one_graph

        refuse_in_one_graph("a Constraint")
        # As a decorator, `disable` would import all of torch.compile.
        return cast(T, torch.compiler.disable(eager)(*arguments, **more))

    return run


class Worlds:
    """Each member is computed when first asked. With independent rows, each has an entry for every row."""

    def __init__(
        self,
        rules: Rules,
        question: Question,
        inputs: Tensor,
        gates: Tensor,
        has_rows: bool,
        home: torch.device,
    ) -> None:
        self._rules, self._question, self._layout = rules, question, question.layout
        self._inputs, self._gates, self._home = inputs, gates, home
        self.batch_shape = inputs.shape[:has_rows]
        self._answers: dict[Any, Any] = {}

    @property
    def log_holds(self) -> Tensor:
        """log P(all axioms hold). Its negative is the semantic loss."""
        return self._once("log_holds", lambda: self._floats(*self._count(Evaluator.log_totals)))

    @property
    def marginals(self) -> dict[str, Tensor]:
        """For each table, its atoms' probabilities given the rules."""

        def compute() -> dict[str, Tensor]:
            parts = list(by_variable(self._layout, self._possible(*self._count(Evaluator.marginals))))
            # Autograd lets no piece of a split be edited in place.
            return {
                each.name: self._shaped(part.clone() if len(parts) > 1 else part, each.shape)
                for each, part in parts
            }

        return self._once("marginals", compute)

    @property
    def mode(self) -> dict[str, Tensor]:
        """The likeliest assignment that obeys the rules: bools, or for a softmax family labels."""
        return self._once("mode", self._mode, is_differentiable=False).values

    @property
    def mode_is_proven(self) -> Tensor:
        """False where a solver ran out of time. That row's mode is valid, but a likelier one may exist."""
        return self._once("mode", self._mode, is_differentiable=False).is_proven

    def sample(self) -> dict[str, Tensor]:
        """A new draw, in the form of `mode`."""
        return self._assignment(self._possible(*self._count(Evaluator.sample)))

    def log_prob(self, labels: Mapping[str, Any] | None = None, /, **more: Any) -> Tensor:
        """log P(labels, given the rules). A label of -100 is summed out, and so is a table without labels."""
        given = dict(gather_bindings(labels, more, self._rules.symbols))
        own = [self._labels(each, given) for each in self._layout.segments]
        for name in given:
            message = f"`{name}` is no table of these worlds, so it takes no labels"
            raise BindingError(
                message, self._rules.symbols[name].span, "bind crisp data when calling the rules"
            )
        (totals,) = self._count(Evaluator.log_totals)
        totals = self._possible(totals, totals)
        logs = self._count(Evaluator.log_totals, torch.cat(own, 1))[0] - totals if own else totals * 0
        # Rounding may pass 0, and an impossible row must send nothing back.
        logs = (logs - logs.detach().clamp(min=0)).masked_fill(logs == -inf, -inf)
        return self._floats(logs)

    def __repr__(self) -> str:
        tables = ", ".join(f"{each.name}: {list(each.shape)}" for each in self._layout.segments)
        return f"<Worlds: {f'{len(self._inputs):,} rows' if self.batch_shape else 'one world'} of {tables}>"

    def _once(self, name: str, compute: Callable[[], T], is_differentiable: bool = True) -> T:
        key = name, is_differentiable and torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        if key not in self._answers:
            self._answers[key] = compute()
        answer: T = self._answers[key]
        return answer

    def _labels(self, segment: Segment, given: dict[str, Any]) -> Tensor:
        """Takes its labels out of those given."""
        device, flat = self._inputs.device, (len(self._inputs), prod(segment.choices))
        if segment.name not in given:
            return torch.full(flat, UNKNOWN, device=device)
        count, symbol = (
            segment.width if segment.form is Form.SOFTMAX else 2,
            self._rules.symbols[segment.name],
        )
        shape = (*self.batch_shape, *segment.choices)
        return read_labels(given.pop(segment.name), symbol, device, count, shape, UNKNOWN).reshape(flat)

    @outside_graphs
    def _count(self, ask: Callable[..., tuple[Tensor, ...]], *labels: Tensor) -> tuple[Tensor, ...]:
        """From one circuit for all rows; failing that, from one for each kind of row."""
        library, inputs = self._rules.library, self._inputs
        if shared := library.evaluator(self._question):
            return ask(shared, self._layout, inputs, self._gates, *labels)
        groups: dict[tuple[bool, ...], list[int]] = {}
        for row, gates in enumerate(self._gates.tolist()):
            groups.setdefault(tuple(gates), []).append(row)
        found, groups = [], groups or {(False,) * self._question.gates: []}
        for gates, rows in groups.items():
            if not (own := gates and library.evaluator(self._question, gates)):
                break
            found.append(ask(own, self._layout, *(each[rows] for each in (inputs, self._gates, *labels))))
        if len(found) < len(groups):
            raise LimitError(
                "these rules are too hard to count exactly: their circuit would be larger than max_size",
                help="`holds` still works, and `mode` can try a solver. "
                "To count, pick fewer `axioms`, or raise max_size",
            )
        order = inputs.new_tensor(
            [row for rows in groups.values() for row in rows], dtype=torch.long
        ).argsort()
        return tuple(torch.cat(parts)[order] for parts in zip(*found, strict=True))

    @outside_graphs
    def _mode(self) -> _Mode:
        is_proven = torch.ones(len(self._inputs), dtype=torch.bool)
        if shared := self._rules.library.evaluator(self._question):
            scores, values = shared.mode(self._layout, self._inputs, self._gates)
            if _has_impossible(scores):  # truths of exactly 0 or 1 must give way to the rules
                values = self._possible(*shared.mode(*finite_scores(self._layout, self._inputs), self._gates))
        else:
            values = self._solved(is_proven)
        return _Mode(self._assignment(values), self._shaped(is_proven, ()))

    def _solved(self, is_proven: Tensor) -> Tensor:
        layout, scores = finite_scores(self._layout, self._inputs)
        atoms = torch.zeros_like(scores, dtype=torch.bool)
        for (segment, part), (_, own) in zip(
            by_variable(layout, scores), by_variable(layout, atoms), strict=True
        ):
            own.scatter_(
                -1, part.argmax(-1, keepdim=True), True if segment.form is Form.SOFTMAX else part > 0
            )
        broken = self._question.blueprint.broken(torch.cat([atoms, self._gates], 1), len(self._rules.axioms))
        for row in broken.any(1).nonzero()[:, 0].tolist():
            solution = self._best(row, scores[row])
            atoms[row], is_proven[row] = torch.from_numpy(solution.atoms), solution.is_proven_best
        if not is_proven.all():
            warnings.warn(
                "a mode obeys the rules but is not proven the likeliest, as the solver ran out of time: "
                "`mode_is_proven` says where, and solver_seconds gives it longer",
                RuntimeWarning,
                stacklevel=1,
            )
        return values_of(layout, atoms)

    def _best(self, row: int, scores: Tensor) -> Solution:
        try:
            solver = self._rules.library.solver(self._question)
        except TooHard:
            raise LimitError(
                "one world of these rules has too many atoms and instances for max_size, even for a solver",
                help="`holds` still works. Pick fewer `axioms`, or raise max_size",
            ) from None
        try:
            solution = solver.best(
                scores.cpu().numpy(), self._gates[row].tolist(), self._rules.solver_seconds
            )
        except TooHard:
            message = f"within max_size, no assignment was found that obeys the rules{self._in_row(row)}"
            raise LimitError(message, help="there may be none; raise max_size to search further") from None
        return solution or self._refuse(row)

    def _possible(self, totals: Tensor, answer: Tensor) -> Tensor:
        if _has_impossible(totals):
            self._refuse(int(totals.argmin()))
        return answer

    def _refuse(self, row: int) -> NoReturn:
        try:
            conflict = self._rules.library.solver(self._question).conflict(self._gates[row].tolist())
        except TooHard:
            conflict = list(range(len(self._rules.axioms)))
        if conflict is None:
            raise ConflictError(
                f"every assignment that obeys the rules{self._in_row(row)} has probability 0",
                help="truths of exactly 0 or 1, or infinite logits, rule them out; bind finite logits",
            )
        axioms = [self._rules.axioms[at] for at in conflict]
        names = ", ".join(f"`{axiom.name}`" for axiom in axioms[:MOST_NAMED])
        more = f" and {len(axioms) - MOST_NAMED:,} more" * (len(axioms) > MOST_NAMED)
        fault = "cannot hold together" if len(axioms) > 1 else "cannot hold"
        raise ConflictError(
            f"no assignment obeys the rules{self._in_row(row)}: {names}{more} {fault}",
            axioms[0].statement.span,
        )

    def _in_row(self, row: int) -> str:
        return f" in row {row}" if self.batch_shape else ""

    def _assignment(self, values: Tensor) -> dict[str, Tensor]:
        parts = zip(self._layout.segments, values.split(self._layout.counts or 1, 1), strict=False)
        return {
            each.name: self._shaped(part if each.form is Form.SOFTMAX else part != 0, each.choices)
            for each, part in parts
        }

    def _floats(self, logs: Tensor) -> Tensor:
        return self._shaped(logs.to(self._inputs.dtype), ())

    def _shaped(self, values: Tensor, shape: Sequence[int]) -> Tensor:
        shape = (*self.batch_shape, *shape)
        values = values if values.shape == shape else values.reshape(shape)
        return values if values.device == self._home else moved(values, self._home)


def _has_impossible(logs: Tensor) -> bool:
    return len(logs) > 0 and logs.min().item() == -inf
