"""All the runs behind the results page. Each is kept on disk, so an interrupted study resumes."""

import signal
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

import torch

from . import experiment
from .best import FULL_RATE
from .experiment import Metrics
from .loading import read_json, write_text
from .model import Settings
from .rule_set import RuleSet, built_in_rules
from .scenes import Dataset

SHARES = (0.01, 0.05, 0.25, 1.0)
MAIN_ROWS = [Settings(model=m, rules=rules) for m in ("best", "ltn", "nios") for rules in (True, False)]
FREQUENCY = Settings(model="frequency", rules=False)
ABLATION_ROWS = [
    Settings(model="ltn", aggregator=aggregator, joint_features=joint, rules=rules)
    for aggregator in ("min", "hmean")
    for joint, rules in product((False, True), repeat=2)
]


def share_rows(share: float) -> dict[str, Settings]:
    """The slow learning rate that suits rules holds a bare network back, so that also runs at full rate."""
    return {
        "with rules": Settings(model="best", label_share=share),
        "no rules": Settings(model="best", label_share=share, rules=False),
        "no rules, full rate": Settings(
            model="best", label_share=share, rules=False, rate=FULL_RATE if share < 1 else None
        ),
    }


def plan(seeds: int, steps: int | None) -> list[Settings]:
    """Every run, the most important first."""
    shares = [row for share in SHARES for row in share_rows(share).values()]
    rows = [*share_rows(SHARES[0]).values(), FREQUENCY, *MAIN_ROWS, *shares, *reversed(ABLATION_ROWS)]
    return [
        row.model_copy(update={"seed": s, "steps": steps})
        for row in dict.fromkeys(rows)
        for s in range(seeds)
    ]


def _fingerprint(dataset: Dataset, rules: RuleSet) -> bytes:
    """Of the data and the rules, so that a kept run never stands in for one on others."""
    digest = sha256(dataset.origin.encode())
    for scene in (*dataset.train, *dataset.test, *(dataset.detections or ())):
        for array in (scene.boxes, scene.labels, scene.confidences, scene.triples):
            digest.update(array.tobytes())
    digest.update(repr((dataset.vocabulary, rules.texts)).encode())
    return digest.digest()


def _start_worker() -> None:
    torch.set_num_threads(1)
    # On an interrupt the parent ends the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _run_one(job: tuple[Settings, Dataset, RuleSet, Path]) -> Metrics:
    settings, dataset, rules, path = job
    metrics, _ = experiment.measure(*experiment.train(settings, dataset, rules), dataset)
    write_text(path, metrics.model_dump_json(indent=2))
    return metrics


def run(
    runs: Sequence[Settings], dataset: Dataset, folder: Path, workers: int, rules: RuleSet | None = None
) -> Iterator[list[Metrics]]:
    """Gives all the finished runs: first those that `folder` holds, if any, then after each new one."""
    folder.mkdir(parents=True, exist_ok=True)
    rules = rules or built_in_rules()
    inputs = _fingerprint(dataset, rules)
    paths = {
        s: folder / f"{s.model}-{sha256(inputs + s.model_dump_json().encode()).hexdigest()[:16]}.json"
        for s in runs
    }
    form = "the metrics of a run; delete the file to repeat that run"
    finished = [read_json(path, Metrics, form) for path in paths.values() if path.exists()]
    if finished:
        yield finished
    pending = [(settings, dataset, rules, path) for settings, path in paths.items() if not path.exists()]
    if pending:
        with get_context("spawn").Pool(workers, _start_worker) as pool:
            for metrics in pool.imap_unordered(_run_one, pending):
                finished = [*finished, metrics]
                yield finished


class Spread(NamedTuple):
    mean: float
    deviation: float  # the sample standard deviation over the seeds; 0 for one seed
    seeds: int


def spread(values: Iterable[float | None]) -> Spread | None:
    known = [value for value in values if value is not None]
    return Spread(fmean(known), stdev(known) if len(known) > 1 else 0.0, len(known)) if known else None


class Findings:
    """Finished runs, grouped into rows that differ in their seed only."""

    def __init__(self, runs: Sequence[Metrics]) -> None:
        self.runs = runs
        self._rows: dict[Settings, list[Metrics]] = defaultdict(list)
        for metrics in runs:
            self._rows[metrics.settings.model_copy(update={"seed": 0, "steps": None})].append(metrics)

    def of(self, row: Settings) -> list[Metrics]:
        return self._rows.get(row, [])

    def recall(self, row: Settings, metric: str) -> Spread | None:
        return spread(metrics.recalls.get(metric) for metrics in self.of(row))
