"""A network with rules inside: what `nios` and `best` are made of."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

import fol

from .knowledge import kinds_of_classes, knowledge_base
from .pairs import Batch, Pairs
from .sampling import Examples

CERTAIN = 8.0  # the logit of something that is known


def kind_logits() -> Tensor:
    """`[Class, Kind]`."""
    return CERTAIN * (2 * kinds_of_classes() - 1)


class Predictor(nn.Module, ABC):
    """Gives each pair a softmax over the predicates, and the chance that it has a predicate at all."""

    kinds: Tensor

    def __init__(self, clauses: str | None, initial_weight: float, loss: str) -> None:
        """`clauses` and `loss` name knowledge bases."""
        super().__init__()
        self.enhancer = (
            fol.Enhancer(knowledge_base(clauses), initial_weight=initial_weight) if clauses else None
        )
        self.theory = fol.compile(
            knowledge_base(loss), space="log", forall="gmean", sat="prod", sharded=["Region"]
        )

    @abstractmethod
    def base_logits(self, pairs: Pairs, rows: Tensor) -> Tensor:
        """`[rows, Rel + 1]` before any rule; the last column is `Related`."""

    def forward(self, pairs: Pairs, batch: Batch) -> tuple[Tensor, Tensor]:
        """The logits of `Rel` and of `Related` for the batch's rows."""
        logits = self.base_logits(pairs, batch.rows)
        predicates = logits[:, :-1]
        if self.enhancer is not None:
            predicates = self.enhancer(
                Rel=predicates,
                Kind=self.kinds[pairs.labels[batch.boxes]],
                Layout=pairs.layout[batch.rows],
                Pair=fol.tuples(batch.index),
            )["Rel"]
        return predicates, logits[:, -1]

    def loss(self, pairs: Pairs, examples: Examples, **weights: float) -> tuple[Tensor, fol.Result]:
        predicates, related = self(pairs, examples.batch)
        truths = {"Rel": fol.logits(predicates, softmax=True), "Related": fol.logits(related)}
        result = self.theory(examples.bindings() | truths | weights)
        return -result.log_sat, result

    def probabilities(self, pairs: Pairs, batch: Batch, related: bool) -> Tensor:
        predicates, relatedness = (logits[batch.places] for logits in self(pairs, batch))
        return torch.softmax(predicates, dim=1) * (1 if related else torch.sigmoid(relatedness)[:, None])


def warm_up_and_decay(optimizer: torch.optim.Optimizer, steps: int) -> torch.optim.lr_scheduler.LRScheduler:
    return torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 15, 1) * (1 - step / steps)
    )
