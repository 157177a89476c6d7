"""Every ordered pair of boxes of some scenes, as flat tensors that batches are cut from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

import fol

from .geometry import Geometry
from .scenes import Floats, Scene
from .vocabulary import Vocabulary

CONTEXT_FEATURES = 12
ROWS_AT_ONCE = 100_000

Bindings = dict[str, object]


def _scaled(boxes: Floats) -> Floats:
    # The dataset has no picture sizes. A box includes its last pixel, so its area is never 0.
    edges = boxes - np.tile(boxes[:, :2].min(axis=0, initial=0), 2) + (0, 0, 1, 1)
    return np.asarray(edges / np.tile(edges[:, 2:].max(axis=0, initial=1), 2))


def in_groups(scenes: Sequence[Scene]) -> Iterator[Sequence[Scene]]:
    """Runs of scenes, each with about `ROWS_AT_ONCE` pairs."""
    start = rows = 0
    for end, scene in enumerate(scenes, 1):
        rows += len(scene.labels) ** 2
        if rows >= ROWS_AT_ONCE or end == len(scenes):
            yield scenes[start:end]
            start, rows = end, 0


@dataclass(frozen=True)
class Batch:
    rows: Tensor  # of `Pairs`, each once
    boxes: Tensor  # those that the rows mention: the domain `Region`
    index: Tensor  # [2, rows], into `boxes`: the relation `Pair`
    places: Tensor  # where each row that was asked for lies in `rows`

    def bindings(self) -> Bindings:
        return {"Region": len(self.boxes), "Pair": fol.tuples(self.index)}


class Pairs:
    """A scene of n boxes has n² rows here: row `starts[scene] + i * n + j` pairs box i with box j."""

    def __init__(self, scenes: Sequence[Scene]) -> None:
        self._scenes = scenes
        self.boxes = torch.from_numpy(np.concatenate([_scaled(s.boxes) for s in scenes]))
        self.labels = torch.from_numpy(np.concatenate([s.labels for s in scenes]))
        self.confidences = torch.from_numpy(np.concatenate([s.confidences for s in scenes])).float()
        counts = torch.tensor([len(s.labels) for s in scenes])
        self._box_counts, self._first_boxes = counts, counts.cumsum(0) - counts
        self.starts = (counts**2).cumsum(0) - counts**2
        self.scene = torch.repeat_interleave(counts**2)
        # For each box: its scene's boxes, the first of them, and the first row that has it as the subject.
        partners, first = (t.repeat_interleave(counts) for t in (counts, self._first_boxes))
        self._first_rows, self._places = partners.cumsum(0) - partners, torch.arange(len(first)) - first
        self.subject = torch.repeat_interleave(partners)
        self.object = torch.arange(len(self.scene)).add_((first - self._first_rows)[self.subject])
        self.distinct = self.subject != self.object

        triple_counts = torch.tensor([len(s.triples) for s in scenes])
        owner = torch.repeat_interleave(triple_counts)
        subjects, self.predicates, objects = torch.from_numpy(np.concatenate([s.triples for s in scenes])).T
        # Triple t says that `predicates[t]` holds of the row `annotated[t]`.
        self.annotated = self.starts[owner] + subjects * counts[owner] + objects
        self.related = torch.zeros_like(self.distinct).index_fill_(0, self.annotated, True)
        # A picture without triples says nothing about its pairs, so it gives no negative examples.
        self.unrelated = self.distinct & ~self.related & (triple_counts > 0)[self.scene]

    def __len__(self) -> int:
        return len(self.scene)

    def classes(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.labels[self.subject[rows]], self.labels[self.object[rows]]

    def both_confidences(self, rows: Tensor) -> Tensor:
        """`[rows, 2]`."""
        return self.confidences[torch.stack([self.subject[rows], self.object[rows]], dim=1)]

    def reverse(self, rows: Tensor) -> Tensor:
        return self._first_rows[self.object[rows]] + self._places[self.subject[rows]]

    def batch(self, rows: Tensor, *, reverses: bool = False) -> Batch:
        """The given rows without repeats, with their reverses if asked."""
        wanted = torch.cat([rows, self.reverse(rows)]) if reverses else rows
        distinct, places = wanted.unique(return_inverse=True)
        boxes, index = torch.stack([self.subject[distinct], self.object[distinct]]).unique(
            return_inverse=True
        )
        return Batch(distinct, boxes, index, places[: len(rows)])

    def type_counts(self, vocabulary: Vocabulary) -> Tensor:
        """`[Class, Class, Rel]`: how many triples have that subject, object and predicate."""
        counts = torch.zeros(len(vocabulary.classes), len(vocabulary.classes), len(vocabulary.predicates))
        return counts.index_put_((*self.classes(self.annotated), self.predicates), torch.ones(()), True)

    def geometry(self, rows: Tensor) -> Geometry:
        return Geometry(self.boxes[self.subject[rows]], self.boxes[self.object[rows]])

    def census(self, rows: Tensor, classes: int) -> Tensor:
        """`[rows, classes]`: how many boxes of each class the row's picture has."""
        scenes, places = self.scene[rows].unique(return_inverse=True)
        counts = self._box_counts[scenes]
        owner = torch.repeat_interleave(counts)
        boxes = torch.arange(len(owner)) + (self._first_boxes[scenes] - (counts.cumsum(0) - counts))[owner]
        table = torch.zeros(len(scenes), classes)
        return table.index_put_((owner, self.labels[boxes]), torch.ones(()), accumulate=True)[places]

    def context(self, rows: Tensor) -> Tensor:
        """How each box compares with the others of its class as a partner: a shirt has one wearer."""
        return torch.cat([self._standings[rows], self._standings[self.reverse(rows)]], dim=1)

    @cached_property
    def _standings(self) -> Tensor:
        table, start = torch.empty(len(self), CONTEXT_FEATURES // 2), 0
        for group in map(Pairs, in_groups(self._scenes)):
            table[start : (start := start + len(group))] = group._as_subjects()
        return table

    def _as_subjects(self) -> Tensor:
        geometry = self.geometry(torch.arange(len(self)))
        fits = torch.cat([geometry.object_inside, 2 * geometry.iou, -2 * geometry.distance], dim=1).float()
        rivals = (self.labels[self.subject] * len(self.labels) + self.object).unique(return_inverse=True)[1]
        best = _best_of_group(fits, rivals, self.distinct)
        best_of_any_class = _best_of_group(fits[:, ::2], self.object, self.distinct)
        crowd = rivals.bincount()[rivals, None].log()
        return torch.cat([3 * (fits - best), 2 * (fits[:, ::2] - best_of_any_class), crowd], dim=1)


def _best_of_group(values: Tensor, groups: Tensor, competing: Tensor) -> Tensor:
    """For each competing row, the columns' maxima over its group; other rows keep their own values."""
    index = groups[competing, None].expand(-1, values.shape[1])
    best = torch.zeros_like(values).scatter_reduce(0, index, values[competing], "amax", include_self=False)
    return torch.where(competing[:, None], best[groups], values)
