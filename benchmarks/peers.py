"""Forward and backward of each workload: fol against its peers."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import ltn
import torch

from benchmarks import crossings, graphs, rule_sets, small_theories
from benchmarks.measuring import (
    check_agreement,
    check_loss,
    foreign_peer,
    in_fresh_process,
    in_turns,
    peak_megabytes,
    timer_of,
)
from benchmarks.workload import BATCHED, BY_HAND, FOL, WRITTEN, Contest, Workload

WORKLOADS = {
    workload.name: workload
    for module in (rule_sets, crossings, graphs, small_theories)
    for workload in module.WORKLOADS
}
FOREIGN = "TensorFlow"


@dataclass
class Outcome:
    workload: Workload
    seconds: dict[str, float]
    first_call: dict[str, float]
    megabytes: dict[str, float]

    @property
    def best_peer(self) -> str | None:
        return self._fastest(WRITTEN, BATCHED, FOREIGN)

    @property
    def best_ltntorch(self) -> str | None:
        return self._fastest(WRITTEN, BATCHED)

    @property
    def gain(self) -> float | None:
        return None if self.best_peer is None else self.seconds[self.best_peer] / self.seconds[FOL]

    @property
    def over_hand(self) -> float:
        return self.seconds[FOL] / self.seconds[BY_HAND]

    def _fastest(self, *names: str) -> str | None:
        return min(
            (name for name in names if name in self.seconds), key=self.seconds.__getitem__, default=None
        )


def contest_of(name: str, device: str) -> Contest:
    torch.manual_seed(0)
    if device != "cpu":  # a default device slows every call of torch a little
        torch.set_default_device(device)
    ltn.device = torch.device(device)
    return WORKLOADS[name].build()


def measure(name: str, device: str, tensorflow: str | None, cold: bool) -> Outcome:
    contest = contest_of(name, device)
    loss = check_agreement(contest)
    timers = {contestant: timer_of(step, contest) for contestant, step in contest.steps.items()}
    outcome = Outcome(WORKLOADS[name], {}, {}, {})
    with ExitStack() as stack:
        if tensorflow and contest.foreign:
            other_loss, outcome.first_call[FOREIGN], timers[FOREIGN] = stack.enter_context(
                foreign_peer(tensorflow, *contest.foreign)
            )
            check_loss(FOREIGN, other_loss, loss)
        outcome.seconds = in_turns(timers)
    for contestant in (FOL, outcome.best_ltntorch) if cold else ():
        if contestant in contest.steps:
            outcome.first_call[contestant], outcome.megabytes[contestant] = in_fresh_process(
                _cold_start, name, contestant, device
            )
    return outcome


def _cold_start(name: str, contestant: str, device: str) -> tuple[float, float]:
    """The seconds of the first step, and how far three steps raise the process's peak memory."""
    contest = contest_of(name, device)
    timer, before = timer_of(contest.steps[contestant], contest), peak_megabytes()
    first_call = timer(1)
    timer(2)
    return first_call, peak_megabytes() - before


def milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def speed_table(outcomes: Sequence[Outcome]) -> list[list[str]]:
    contestants = [FOL, WRITTEN, BATCHED, FOREIGN, BY_HAND]
    return [["Workload", *contestants, "Gain", "Target", "Over hand"]] + [
        [
            outcome.workload.title,
            *(milliseconds(outcome.seconds.get(name)) for name in contestants),
            "" if outcome.gain is None else f"{outcome.gain:.3g}x",
            f"{outcome.workload.target:g}x"
            + (" (missed)" if outcome.gain and outcome.gain < outcome.workload.target else ""),
            f"{outcome.over_hand:.2f}x",
        ]
        for outcome in outcomes
    ]


def cold_table(outcomes: Sequence[Outcome]) -> list[list[str]]:
    def megabytes(outcome: Outcome, name: str | None) -> str:
        return f"{outcome.megabytes[name]:,.0f}" if name in outcome.megabytes else ""

    headings = ["Workload", "First call, fol", "LTNtorch", "TensorFlow", "Memory (MB), fol", "LTNtorch"]
    rows = [headings]
    for outcome in outcomes:
        peer = outcome.best_ltntorch
        times = [milliseconds(outcome.first_call.get(name or "")) for name in (FOL, peer, FOREIGN)]
        rows.append([outcome.workload.name, *times, megabytes(outcome, FOL), megabytes(outcome, peer)])
    return rows


def worst(outcomes: Sequence[Outcome]) -> str:
    gain, name = min((outcome.gain or float("inf"), outcome.workload.name) for outcome in outcomes)
    slowest = max(outcomes, key=lambda outcome: outcome.over_hand)
    return (
        f"The worst gain is {gain:.3g}x (`{name}`), and the worst time over hand-written torch is "
        f"{slowest.over_hand:.2f}x (`{slowest.workload.name}`)."
    )
