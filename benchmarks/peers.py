"""Forward and backward of each workload: fol against its peers."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.catalogue import WORKLOADS, contest_of
from benchmarks.figures import at_least, at_most, milliseconds, times
from benchmarks.measuring import check_agreement, check_loss, fastest_forms, in_turns, timer_of
from benchmarks.remote import under_checkout, under_tensorflow
from benchmarks.workload import (
    BATCHED,
    BY_HAND,
    COMPILED,
    FOL,
    FOREIGN,
    KENN,
    LTNTORCH,
    RELEASE,
    WRITTEN,
    Plain,
    Workload,
    form_of,
)

PEERS = (WRITTEN, BATCHED, FOREIGN, COMPILED)
GROUPS = {LTNTORCH: (WRITTEN, BATCHED), KENN: (FOREIGN,), RELEASE: (RELEASE,)}


@dataclass
class Outcome:
    workload: Workload
    seconds: dict[str, float]

    @property
    def gain(self) -> float | None:
        return self.gain_over(*PEERS)

    @property
    def over_hand(self) -> float:
        return self.seconds[FOL] / self.seconds[BY_HAND]

    def gain_over(self, *contestants: str) -> float | None:
        """Over the fastest of those that ran."""
        return min(
            (self.seconds[name] / self.seconds[FOL] for name in contestants if name in self.seconds),
            default=None,
        )


def measure(name: str, device: str, tensorflow: str | None, release: Path | None, compiled: bool) -> Outcome:
    contest = contest_of(name, device)
    with ExitStack() as stack:
        remotes = {}
        if tensorflow and contest.foreign:
            remotes[FOREIGN] = stack.enter_context(under_tensorflow(tensorflow, *contest.foreign))
            if KENN not in WORKLOADS[name].gains:  # KENN2's graph has operations for every clause
                with_xla = under_tensorflow(tensorflow, *contest.foreign, xla=True)
                remotes[form_of(FOREIGN, "XLA")] = stack.enter_context(with_xla)
        if release:
            remotes[RELEASE] = stack.enter_context(under_checkout(release, name, FOL, device))
        if compiled:
            torch.compiler.reset()  # workloads share functions, and would pay for each other's guards
            contest = contest.with_plain(Plain.compiled)
        loss = check_agreement(contest)
        timers = {
            label: timer_of(step, contest) for label, step in (contest.steps | contest.yardsticks).items()
        }
        for label, remote in remotes.items():
            remote.wait_until_loaded()
            check_loss(label, remote.start().loss, loss)
            timers[label] = remote.timer
        return Outcome(WORKLOADS[name], fastest_forms(in_turns(timers)))


def speed_table(outcomes: Sequence[Outcome]) -> list[list[str]]:
    contestants = [FOL, *PEERS, BY_HAND, RELEASE]
    return [["Workload", *contestants]] + [
        [outcome.workload.title, *(milliseconds(outcome.seconds.get(name)) for name in contestants)]
        for outcome in outcomes
    ]


def compiled_table(outcomes: Sequence[Outcome]) -> list[list[str]]:
    """Where `torch.compile` is the only peer."""
    contestants = [FOL, COMPILED, BY_HAND]
    return [["Workload", *contestants, "Gain over the peer"]] + [
        [
            outcome.workload.title,
            *(milliseconds(outcome.seconds.get(name)) for name in contestants),
            at_least(outcome.gain, outcome.workload.target),
        ]
        for outcome in outcomes
    ]


def ratio_table(outcomes: Sequence[Outcome]) -> list[list[str]]:
    return [
        ["Workload", "Gain over the fastest peer", "Gain over the release", "Time over hand-written torch"]
    ] + [
        [
            f"`{outcome.workload.name}`",
            at_least(outcome.gain, outcome.workload.target),
            at_least(outcome.gain_over(RELEASE), outcome.workload.gains.get(RELEASE, 1)),
            at_most(outcome.over_hand, 1),
        ]
        for outcome in outcomes
    ]


def further_targets(outcomes: Sequence[Outcome]) -> list[list[str]]:
    rows = [["Ratio", "Measured"]]
    for outcome in outcomes:
        workload, seconds = outcome.workload, outcome.seconds
        for group, target in workload.gains.items():
            figure = at_least(outcome.gain_over(*GROUPS[group]), target)
            rows.append([f"`{workload.name}`: gain over {group}", figure or "not measured"])
        for yardstick, limit in workload.limits.items():
            rows.append(
                [
                    f"`{workload.name}`: time over {yardstick}",
                    at_most(seconds[FOL] / seconds[yardstick], limit),
                ]
            )
    return rows


def worst(outcomes: Sequence[Outcome]) -> str:
    slowest = max(outcomes, key=lambda outcome: outcome.over_hand)
    text = (
        f"The worst time over hand-written torch is {times(slowest.over_hand)} (`{slowest.workload.name}`)."
    )
    if gains := [(each.gain, each.workload.name) for each in outcomes if each.gain and each.workload.target]:
        gain, name = min(gains)
        text += f" The worst gain that has a target is {times(gain)} (`{name}`)."
    return text
