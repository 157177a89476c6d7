"""Rules as a loss on pairs that need no labels."""

from typing import Self

import torch
from torch import Tensor

import fol

from ..data.sampling import Sampler
from ..logic.knowledge import Knowledge
from .predictor import Predictor

PAIRS = 192
IMPOSSIBLE = -1e4  # a logit


class Surprise:
    """The sum of minus the logarithms of some axioms' truths, on random pairs."""

    def __init__(self, knowledge: Knowledge, source: str, counted: list[int]) -> None:
        self.knowledge, self.source, self.counted = knowledge, source, torch.tensor(counted)
        self.theory = fol.compile(knowledge.base(source), space="log", forall="gmean", sharded=["Region"])

    @classmethod
    def of(cls, knowledge: Knowledge, source: str) -> Self | None:
        """Of the axioms about predicates that are not switched off, if they have any choice to make."""
        base = knowledge.base(source)
        counted = [
            at
            for at, axiom in enumerate(base.axioms)
            if axiom.statement.weight != 0 and "Rel" in base.mentions(axiom)
        ]
        return cls(knowledge, source, counted) if counted and sum(knowledge.known_predicates) > 1 else None

    def __call__(self, predictor: Predictor, sampler: Sampler) -> Tensor:
        knowledge, pairs = self.knowledge, sampler.pairs
        batch = sampler.any_pairs(PAIRS, reverses=knowledge.reads_reverses(self.source))
        bindings = knowledge.about_boxes(pairs.labels[batch.boxes], knowledge.mentioned(self.source))
        # A premise that is only nearly true could take the blame for an unlikely conclusion, and the rule
        # would teach little. So each layout is drawn as true or false.
        bindings["Layout"] = pairs.geometry(batch.rows).layout(knowledge.layouts).sigmoid().bernoulli()
        # The rules choose among the predicates that they know, and take nothing from the others.
        predicates = predictor(pairs, batch)[0].where(torch.tensor(knowledge.known_predicates), IMPOSSIBLE)
        result = self.theory(batch.bindings() | bindings, Rel=fol.logits(predicates, softmax=True))
        # A rule that is false whatever the network says must not make the loss infinite.
        total: Tensor = -result.truths[self.counted].clamp(min=1e-30).log().sum()
        return total
