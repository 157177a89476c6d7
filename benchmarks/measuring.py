"""Timing contestants in turns, and measuring memory in fresh processes."""

import resource
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from math import ceil
from multiprocessing import get_context
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy
import torch
from torch import Tensor

from benchmarks.workload import FOL, Contest, Step

ROUNDS, TURN_SECONDS, SLOW_SECONDS = 15, 0.06, 1.0

# From a number of steps to the seconds that they take.
Timer = Callable[[int], float]
T = TypeVar("T")


def timer_of(step: Step, contest: Contest) -> Timer:
    def timer(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            for parameter in contest.parameters:
                parameter.grad = None
            step().backward()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - start

    return timer


def in_turns(timers: Mapping[str, Timer]) -> dict[str, float]:
    """The median seconds of one step. Turns spread any drift of the machine over all contestants."""
    once = {name: timer(1) for name, timer in timers.items()}
    samples = {name: [seconds] for name, seconds in once.items() if seconds > SLOW_SECONDS}
    counts = {name: ceil(TURN_SECONDS / (timers[name](3) / 3)) for name in timers if name not in samples}
    order = Random(0)
    for _ in range(ROUNDS):
        # Whoever follows a contestant that fills the caches starts slowly, so the order varies.
        for name, count in order.sample(list(counts.items()), len(counts)):
            timers[name](count)
            samples.setdefault(name, []).append(timers[name](count) / count)
    return {name: median(samples[name]) for name in timers}


def check_agreement(contest: Contest) -> float:
    """The loss, once every contestant's loss and gradients are found to be fol's."""
    outcomes = {}
    for name, step in contest.steps.items():
        loss = step()
        slopes = torch.cat(
            [slope.reshape(-1) for slope in torch.autograd.grad(loss, list(contest.parameters))]
        )
        outcomes[name] = (loss.item(), slopes)
    loss_value, slopes = outcomes[FOL]
    for name, (other_loss, other_slopes) in outcomes.items():
        check_loss(name, other_loss, loss_value)
        if not (other_slopes - slopes).norm() <= 1e-3 * slopes.norm():
            raise SystemExit(f"{name} and fol disagree on the gradients")
    return loss_value


def check_loss(name: str, loss: float, expected: float) -> None:
    if not abs(loss - expected) <= 1e-3 * abs(expected):
        raise SystemExit(f"{name} gives the loss {loss}, and fol {expected}")


@contextmanager
def foreign_peer(
    python: str, function: str, arrays: Mapping[str, Tensor]
) -> Iterator[tuple[float, float, Timer]]:
    """A TensorFlow peer's loss, the seconds of its first call, and its timer."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "arrays.npz")
        numpy.savez(
            path, allow_pickle=False, **{name: array.detach().cpu().numpy() for name, array in arrays.items()}
        )
        command = [python, "-P", str(Path(__file__).with_name("tensorflow_peers.py")), function, str(path)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            answers = iter(process.stdout or ())

            def timer(count: int) -> float:
                print(count, file=process.stdin, flush=True)
                return float(next(answers))

            if not (answer := next(answers, "")):
                raise SystemExit(f"the TensorFlow peer `{function}` failed; its error is above")
            loss, first_call = map(float, answer.split())
            yield loss, first_call, timer


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes() -> float:
    """Of this process so far. On Linux, ru_maxrss starts at the parent's peak."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
