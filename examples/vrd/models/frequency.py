"""The baseline that only counts."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..data.pairs import Pairs
from ..data.scenes import Scene
from ..logic.knowledge import Knowledge
from .model import Model, Settings


class CountingModel(Model):
    """A model that remembers how often training showed each subject class, object class and predicate."""

    counts: Tensor

    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        super().__init__(settings, knowledge)
        classes = len(knowledge.classes)
        self.register_buffer("counts", torch.zeros(classes, classes, len(knowledge.predicates)))


class Frequency(CountingModel):
    """How often the two classes had each predicate, smoothed by the predicates' overall shares."""

    def learn(self, scenes: Sequence[Scene], progress: bool) -> None:
        self.counts = Pairs(scenes).type_counts(self.knowledge.vocabulary)

    def score(self, pairs: Pairs, rows: Tensor, related: bool) -> Tensor:
        smoothed = self.counts[pairs.classes(rows)] + self.counts.sum(dim=(0, 1)) / self.counts.sum()
        return smoothed / smoothed.sum(dim=1, keepdim=True)
