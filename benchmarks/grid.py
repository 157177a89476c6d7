"""Logics by aggregators by random bodies: fol against plain torch, and against `torch.compile` of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from random import Random
from statistics import median

import torch
from torch import Tensor

import fol
from benchmarks.bodies import ARITIES, LOGICS, LOSSES, SUNK_BY_ZERO, Body, draw_bodies, literals_in
from benchmarks.figures import at_least, markdown, milliseconds, times
from benchmarks.measuring import check_agreement, fastest_forms, in_turns, timer_of
from benchmarks.workload import COMPILED, FOL, Contest, Plain

PLAIN = "plain torch"
SIZE, BODIES, BODIES_FOR_A_PAIR, COMPILED_CELLS = 200, 12, 2, 14
WORST_TARGET, MEDIAN_TARGET = 15, 5
# Below this, rounding in float32 decides a gradient.
NEARLY_FALSE = 1e-4


@dataclass(frozen=True)
class Cell:
    logic: str
    aggregator: str
    body: Body

    def __str__(self) -> str:
        return f"{self.logic}, `{self.aggregator}`, `{self.body}`"


class Grid:
    def __init__(
        self, seed: int, size: int = SIZE, bodies_for_a_pair: int = BODIES_FOR_A_PAIR, device: str = "cpu"
    ) -> None:
        self.seed, self.size, generator = seed, size, Random(seed)
        source = torch.Generator().manual_seed(seed)
        self._logits = {
            name: torch.randn((size,) * arity, generator=source, device="cpu").to(device).requires_grad_()
            for name, arity in ARITIES.items()
        }
        self.bodies = draw_bodies(BODIES, generator)
        self.cells = self._deal(bodies_for_a_pair, generator)
        self.sample = _balanced_sample(self.cells, generator)

    def contest(self, cell: Cell) -> Contest:
        logic, loss, body, z = (
            LOGICS[cell.logic],
            LOSSES[cell.aggregator],
            cell.body,
            self._logits_of(cell.body),
        )
        theory = fol.compile(f"forall x, y, z in Thing: {body}", forall=cell.aggregator, **logic.options)

        def ours() -> Tensor:
            return theory({name: fol.logits(table) for name, table in z.items()}).loss

        def plain() -> Tensor:
            return loss(body.truths({name: table.sigmoid() for name, table in z.items()}, logic))

        return Contest(list(z.values()), {FOL: ours, PLAIN: plain}, [Plain(plain)])

    def measure(self, cell: Cell, compiled: bool) -> dict[str, float]:
        contest = self.contest(cell)
        if compiled and cell in self.sample:
            torch.compiler.reset()
            contest = contest.with_plain(lambda plain: plain.compiled(["Python"]))
        check_agreement(contest)
        timers = {name: timer_of(step, contest) for name, step in contest.steps.items()}
        return fastest_forms(in_turns(timers, rounds=5, contestant_seconds=0.2))

    def _logits_of(self, body: Body) -> dict[str, Tensor]:
        return {literal.predicate: self._logits[literal.predicate] for literal in literals_in(body)}

    def _deal(self, count: int, generator: Random) -> list[Cell]:
        """For each logic and aggregator, the least used of the bodies that are not degenerate under them."""
        cells: list[Cell] = []
        for logic in LOGICS:
            least = {body: self._least_truth(body, logic) for body in self.bodies}
            # Those with fewer bodies to choose from choose first.
            for aggregator in sorted(LOSSES, key=lambda name: name not in SUNK_BY_ZERO):
                floor = NEARLY_FALSE if aggregator in SUNK_BY_ZERO else -1
                sound = [body for body in self.bodies if floor < least[body] < 1 - NEARLY_FALSE]
                generator.shuffle(sound)
                here, anywhere = (
                    Counter(c.body for c in cells if c.logic == logic),
                    Counter(c.body for c in cells),
                )
                sound.sort(key=lambda body: (here[body], anywhere[body]))
                cells += [Cell(logic, aggregator, body) for body in sound[:count]]
        return cells

    @torch.no_grad()
    def _least_truth(self, body: Body, logic: str) -> float:
        tables = {name: table.sigmoid() for name, table in self._logits_of(body).items()}
        return body.truths(tables, LOGICS[logic]).min().item()


def _balanced_sample(cells: Sequence[Cell], generator: Random) -> list[Cell]:
    """Each next cell is one whose aggregator, logic and body the sample has least of."""
    left, sample, seen = generator.sample(cells, len(cells)), [], Counter[object]()
    for _ in range(min(COMPILED_CELLS, len(cells))):
        cell = min(left, key=lambda cell: (seen[cell.aggregator], seen[cell.logic], seen[cell.body]))
        left.remove(cell)
        sample.append(cell)
        seen.update([cell.aggregator, cell.logic, cell.body])
    return sample


def times_line(seconds: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {milliseconds(value)} ms" for name, value in seconds.items())


def summary(grid: Grid, outcomes: Mapping[Cell, Mapping[str, float]]) -> str:
    over_plain, over_compiled = (
        {cell: seconds[peer] / seconds[FOL] for cell, seconds in outcomes.items() if peer in seconds}
        for peer in (PLAIN, COMPILED)
    )
    totals = [["Gain over", "Cells", "Worst cell", "Median"]]
    worst_cells = []
    for peer, gains, targets in (
        (PLAIN, over_plain, (WORST_TARGET, None)),
        (COMPILED, over_compiled, (None, MEDIAN_TARGET)),
    ):
        if gains:
            figures = map(at_least, (min(gains.values()), median(gains.values())), targets)
            totals.append([peer, str(len(gains)), *figures])
            worst_cells.append(f"The worst cell over {peer} is {min(gains, key=gains.__getitem__)}.")
    by_pair: dict[tuple[str, str], list[float]] = {pair: [] for pair in product(LOGICS, LOSSES)}
    for cell, gain in over_plain.items():
        by_pair[cell.logic, cell.aggregator].append(gain)
    table = [["Least gain over plain torch", *LOGICS]] + [
        [f"`{aggregator}`", *(times(min(by_pair[logic, aggregator], default=None)) for logic in LOGICS)]
        for aggregator in LOSSES
    ]
    heading = f"Seed {grid.seed}: {len({cell.body for cell in outcomes})} bodies, n = {grid.size}."
    return "\n\n".join([heading, markdown(totals), "\n".join(worst_cells), markdown(table)])
