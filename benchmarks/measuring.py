"""Timing contestants in turns, and measuring memory in fresh processes."""

import resource
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from math import ceil
from multiprocessing import get_context
from pathlib import Path
from random import Random
from statistics import median
from typing import Any, TypeVar

import torch

from benchmarks.workload import FOL, Contest, Step, contestant_of

ROUNDS, TURN_SECONDS, SLOW_SECONDS, CONTESTANT_SECONDS = 11, 0.025, 1.0, 0.8

# From a number of steps to the seconds that they take.
Timer = Callable[[int], float]
T = TypeVar("T")


def timer_of(step: Step, contest: Contest) -> Timer:
    def timer(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            for parameter in contest.parameters:
                parameter.grad = None
            loss = step()
            if contest.parameters:
                loss.backward()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - start

    return timer


def in_turns(
    timers: Mapping[str, Timer], rounds: int = ROUNDS, contestant_seconds: float = CONTESTANT_SECONDS
) -> dict[str, float]:
    """The median seconds of one step. Turns spread any drift of the machine over all contestants."""
    once = {name: timer(1) for name, timer in timers.items()}
    samples = {name: [seconds] if seconds > SLOW_SECONDS else [] for name, seconds in once.items()}
    counts, turns = {}, {}
    for name in (name for name in timers if not samples[name]):
        seconds = once[name] if once[name] > 4 * TURN_SECONDS else timers[name](3) / 3
        counts[name] = ceil(TURN_SECONDS / seconds)
        # A slow contestant sits out some rounds.
        share = min(rounds, max(3, int(contestant_seconds / seconds)))
        turns[name] = {at * rounds // share for at in range(share)}
    order = Random(0)
    for turn in range(rounds):
        # Whoever follows a contestant that fills the caches starts slowly, so the order varies.
        for name, count in order.sample(list(counts.items()), len(counts)):
            if turn in turns[name]:
                if len(turns[name]) == rounds:
                    timers[name](count)
                samples[name].append(timers[name](count) / count)
    return {name: median(samples[name]) for name in timers}


def fastest_forms(seconds: Mapping[str, float]) -> dict[str, float]:
    slowest_first = sorted(seconds, key=seconds.__getitem__, reverse=True)
    return {contestant_of(name): seconds[name] for name in slowest_first}


def check_agreement(contest: Contest) -> float:
    """The loss, once every contestant's loss and gradients are found to be fol's."""
    outcomes = {}
    for name, step in contest.steps.items():
        loss = step()
        slopes = torch.autograd.grad(loss, list(contest.parameters)) if contest.parameters else ()
        outcomes[name] = (
            loss.item(),
            torch.cat([loss.new_zeros(0), *(slope.reshape(-1) for slope in slopes)]),
        )
    loss_value, slopes = outcomes[FOL]
    if contest.parameters and not slopes.any():
        raise SystemExit("fol's gradients are all 0, so there is nothing to compare")
    for name, (other_loss, other_slopes) in outcomes.items():
        check_loss(name, other_loss, loss_value)
        if not (other_slopes - slopes).norm() <= 1e-3 * slopes.norm():
            raise SystemExit(f"{name} and fol disagree on the gradients")
    return loss_value


def check_loss(name: str, loss: float, expected: float) -> None:
    # A small loss may come from 1 - sat, with the rounding of a number near 1.
    if not abs(loss - expected) <= 1e-3 * abs(expected) + 1e-6:
        raise SystemExit(f"{name} gives the loss {loss}, and fol {expected}")


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes() -> float:
    """Of this process so far. On Linux, ru_maxrss starts at the parent's peak."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
