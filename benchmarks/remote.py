"""Contestants that run in processes of their own.

Such a process prints a line when it has loaded, and waits. On the next line of its input it takes its
first steps, and prints the fields of a `Start`. Then for each number on its input it prints the time of
that many steps.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import nan
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy
from torch import Tensor

HERE = Path(__file__).parent


class Start(NamedTuple):
    loss: float
    seconds: float
    # How far three steps raise the process's peak memory.
    megabytes: float = nan
    # Of building the workload, which includes `fol.compile`.
    building_seconds: float = nan


class Remote:
    def __init__(self, name: str, process: subprocess.Popen[str]) -> None:
        self._name, self._process, self._answers = name, process, iter(process.stdout or ())

    def wait_until_loaded(self) -> None:
        self._answer()

    def start(self) -> Start:
        return Start(*self._ask("start"))

    def timer(self, count: int) -> float:
        return self._ask(count)[0]

    def finish(self) -> None:
        self._process.communicate()

    def _ask(self, request: object) -> list[float]:
        print(request, file=self._process.stdin, flush=True)
        return [float(word) for word in self._answer().split()]

    def _answer(self) -> str:
        if not (answer := next(self._answers, "")):
            raise SystemExit(f"{self._name} failed; its error is above")
        return answer


@contextmanager
def _launched(name: str, command: list[str], **environment: str) -> Iterator[Remote]:
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={**os.environ, **environment}
    ) as process:
        yield Remote(name, process)


@contextmanager
def under_tensorflow(
    python: str, function: str, arrays: Mapping[str, Tensor], xla: bool = False
) -> Iterator[Remote]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "arrays.npz")
        numpy.savez(
            path, allow_pickle=False, **{name: array.detach().cpu().numpy() for name, array in arrays.items()}
        )
        command = [
            python,
            "-P",
            str(HERE / "tensorflow_peers.py"),
            function,
            str(path),
            "xla" if xla else "traced",
        ]
        with _launched(f"the TensorFlow peer `{function}`", command) as remote:
            yield remote


@contextmanager
def under_checkout(
    checkout: Path, workload: str, contestant: str, device: str, **environment: str
) -> Iterator[Remote]:
    """One contestant of this benchmark's workload, with the fol of `checkout`."""
    command = [sys.executable, "-P", str(HERE / "worker.py"), str(checkout), workload, contestant, device]
    with _launched(f"`{workload}` under {checkout}", command, **environment) as remote:
        yield remote
