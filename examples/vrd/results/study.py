"""All the runs behind the results page. Each is kept on disk, so an interrupted study resumes."""

import signal
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

import torch

from ..data.loading import read_json, write_text
from ..data.scenes import Dataset
from ..logic.rule_set import RuleSet, built_in_rules
from . import experiment
from .experiment import Metrics
from .rows import Run

Finished = dict[Run, Metrics]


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


def _run_one(job: tuple[Run, Dataset, RuleSet, Path]) -> tuple[Run, Metrics]:
    each, dataset, rules, path = job
    metrics, _ = experiment.measure(*experiment.train(each.settings, dataset, rules), dataset)
    write_text(path, metrics.model_dump_json(indent=2))
    return each, metrics


def run(
    runs: Sequence[Run],
    dataset: Dataset,
    folder: Path,
    workers: int,
    rules: RuleSet | None = None,
    ontology: RuleSet | None = None,
) -> Iterator[Finished]:
    """Gives all the finished runs: first those that `folder` holds, if any, then after each new one."""
    folder.mkdir(parents=True, exist_ok=True)
    rule_sets = {False: rules or built_in_rules()} | ({True: ontology} if ontology else {})
    inputs = {key: _fingerprint(dataset, each) for key, each in rule_sets.items()}

    def path_of(each: Run) -> Path:
        digest = sha256(inputs[each.ontology] + each.settings.model_dump_json().encode()).hexdigest()
        return folder / f"{each.settings.model}-{digest[:16]}.json"

    form = "the metrics of a run; delete the file to repeat that run"
    finished = {each: read_json(path_of(each), Metrics, form) for each in runs if path_of(each).exists()}
    if finished:
        yield finished
    pending = [(r, dataset, rule_sets[r.ontology], path_of(r)) for r in runs if r not in finished]
    if pending:
        with get_context("spawn").Pool(workers, _start_worker) as pool:
            for each, metrics in pool.imap_unordered(_run_one, pending):
                finished = finished | {each: metrics}
                yield finished


class Spread(NamedTuple):
    mean: float
    deviation: float  # the sample standard deviation over the seeds; 0 for one seed
    seeds: int


def spread(values: Iterable[float]) -> Spread | None:
    known = list(values)
    return Spread(fmean(known), stdev(known) if len(known) > 1 else 0.0, len(known)) if known else None


class Findings:
    """Finished runs, grouped into rows that differ in their seed only."""

    def __init__(self, finished: Finished) -> None:
        self.runs = list(finished.values())
        self.beside_papers = all(metrics.comparable_with_papers for metrics in self.runs)
        self._rows: dict[Run, list[Metrics]] = defaultdict(list)
        for each, metrics in finished.items():
            self._rows[each.changed(seed=0, steps=None)].append(metrics)

    def of(self, row: Run) -> list[Metrics]:
        return self._rows.get(row, [])

    def _by_seed(self, row: Run, metric: str, way: str | None) -> dict[int, float]:
        tables = {r.settings.seed: r.other_recalls.get(way, {}) if way else r.recalls for r in self.of(row)}
        return {seed: found for seed, table in tables.items() if (found := table.get(metric)) is not None}

    def recall(self, row: Run, metric: str, way: str | None = None) -> Spread | None:
        """`way` names one of the runs' other recalls."""
        return spread(self._by_seed(row, metric, way).values())

    def lead(self, row: Run, other: Run, metric: str, way: str | None = None) -> Spread | None:
        """Seed by seed, as a seed gives all rows the same labels."""
        ours, theirs = self._by_seed(row, metric, way), self._by_seed(other, metric, way)
        return spread(ours[seed] - theirs[seed] for seed in ours if seed in theirs)
