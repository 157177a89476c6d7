"""Recall at K, by the rules of the dataset's authors (Lu et al., 2016)."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ..data.scenes import Bools, Floats, Scene

Task = Literal["predicate", "phrase", "relationship"]
TASKS: tuple[Task, ...] = ("predicate", "phrase", "relationship")
CUTOFFS = (50, 100)
MIN_OVERLAP = 0.5
# Percentages by `metric_name`; None where there is no triple to recall.
Recalls = dict[str, float | None]


def metric_name(task: Task, zero_shot: bool, cutoff: int) -> str:
    return f"{task} {'zero-shot' if zero_shot else 'all'} R@{cutoff}"


def recalls(
    task: Task, predicted: Sequence[Scene], truth: Sequence[Scene], unseen: Sequence[Bools]
) -> Recalls:
    """The task's four recalls. Each predicted scene lists its triples best first."""
    overlaps = [_overlaps(task, guess, scene) for guess, scene in zip(predicted, truth, strict=True)]
    zero_shot = [table[:, flags] for table, flags in zip(overlaps, unseen, strict=True)]
    found: Recalls = {}
    for only_unseen, tables in ((False, overlaps), (True, zero_shot)):
        total = sum(table.shape[1] for table in tables)
        ranks = [rank for table in tables for rank in _ranks_of_hits(table)]
        for cutoff in CUTOFFS:
            hits = sum(rank < cutoff for rank in ranks)
            found[metric_name(task, only_unseen, cutoff)] = 100 * hits / total if total else None
    return found


def _ranks_of_hits(overlaps: Floats) -> list[int]:
    """Each prediction in turn takes the free true triple that it overlaps most."""
    free, ranks = overlaps.copy(), []
    for rank in np.flatnonzero((overlaps >= MIN_OVERLAP).any(axis=1)):
        best = free[rank].argmax()
        if free[rank, best] >= MIN_OVERLAP:
            free[:, best] = 0
            ranks.append(int(rank))
    return ranks


def _overlaps(task: Task, predicted: Scene, truth: Scene) -> Floats:
    """`[predictions, true triples]`, 0 where a label differs."""
    kept = max(CUTOFFS)
    parts = zip(_compared_boxes(task, predicted), _compared_boxes(task, truth), strict=True)
    overlap = np.min([_iou(ours[:kept, None], theirs[None]) for ours, theirs in parts], axis=0)
    return np.where((predicted.types[:kept, None] == truth.types[None]).all(axis=2), overlap, 0.0)


def _compared_boxes(task: Task, scene: Scene) -> list[Floats]:
    subjects, objects = scene.boxes[scene.triples[:, 0]], scene.boxes[scene.triples[:, 2]]
    if task == "phrase":
        return [np.hstack([np.minimum(subjects, objects)[:, :2], np.maximum(subjects, objects)[:, 2:]])]
    return [subjects, objects]


def _iou(a: Floats, b: Floats) -> Floats:
    def area(low: Floats, high: Floats) -> Floats:
        return np.asarray((high[..., 2:] - low[..., :2] + 1).clip(min=0).prod(axis=-1))

    shared = area(np.maximum(a, b), np.minimum(a, b))
    return shared / (area(a, a) + area(b, b) - shared)
