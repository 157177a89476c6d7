"""A network with rules inside: what `nios` and `best` are made of."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

import fol

from ..data.pairs import Batch, Pairs
from ..data.sampling import Examples
from ..logic.knowledge import Knowledge

CERTAIN = 8.0  # the logit of something that is known


def kind_logits(knowledge: Knowledge) -> Tensor:
    """`[Class, Kind]`."""
    return CERTAIN * (2 * knowledge.kinds - 1)


class Predictor(nn.Module, ABC):
    """Gives each pair a softmax over the predicates, and the chance that it has a predicate at all."""

    kinds: Tensor

    def __init__(self, knowledge: Knowledge, clauses: str | None, initial_weight: float, loss: str) -> None:
        """`clauses` and `loss` name knowledge bases."""
        super().__init__()
        self.knowledge, self._loss = knowledge, loss
        self.rule_files = [clauses] if clauses else []
        self._wanted = knowledge.mentioned(clauses) if clauses else frozenset()
        self._in_loss = knowledge.mentioned(loss)
        self.reverses = any(map(knowledge.reads_reverses, [*self.rule_files, loss]))
        self.enhancer = None
        if clauses and "Rel" in self._wanted:
            self.enhancer = fol.Enhancer(knowledge.base(clauses), initial_weight=initial_weight)
        self.theory = fol.compile(
            knowledge.base(loss), space="log", forall="gmean", sat="prod", sharded=["Region"]
        )

    @abstractmethod
    def base_logits(self, pairs: Pairs, rows: Tensor) -> Tensor:
        """`[rows, Rel + 1]` before any rule; the last column is `Related`."""

    def forward(self, pairs: Pairs, batch: Batch) -> tuple[Tensor, Tensor]:
        """The logits of `Rel` and of `Related` for the batch's rows."""
        logits = self.base_logits(pairs, batch.rows)
        predicates = logits[:, :-1]
        if self.enhancer is not None:
            labels, knowledge = pairs.labels[batch.boxes], self.knowledge
            tables = knowledge.about_boxes(labels, self._wanted - {"Kind"})
            if "Class" in tables:
                tables["Class"] = CERTAIN * (2 * tables["Class"] - 1)
            tables |= {
                "Kind": self.kinds[labels],
                "Layout": pairs.geometry(batch.rows).layout(knowledge.layouts),
            }
            predicates = self.enhancer(tables, Rel=predicates, Pair=fol.tuples(batch.index))["Rel"]
        return predicates, logits[:, -1]

    def loss(self, pairs: Pairs, examples: Examples, **weights: float) -> tuple[Tensor, fol.Result]:
        predicates, related = self(pairs, examples.batch)
        truths = {"Rel": fol.logits(predicates, softmax=True), "Related": fol.logits(related)}
        truths |= self.knowledge.about_boxes(pairs.labels[examples.batch.boxes], self._in_loss)
        if "Layout" in self._in_loss:
            truths["Layout"] = fol.logits(pairs.geometry(examples.batch.rows).layout(self.knowledge.layouts))
        declared = self.knowledge.base(self._loss).symbols
        result = self.theory(
            examples.bindings() | truths | {n: w for n, w in weights.items() if n in declared}
        )
        return -result.log_sat, result

    def probabilities(self, pairs: Pairs, batch: Batch, related: bool) -> Tensor:
        predicates, relatedness = (logits[batch.places] for logits in self(pairs, batch))
        return torch.softmax(predicates, dim=1) * (1 if related else torch.sigmoid(relatedness)[:, None])


def warm_up_and_decay(optimizer: torch.optim.Optimizer, steps: int) -> torch.optim.lr_scheduler.LRScheduler:
    return torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 15, 1) * (1 - step / steps)
    )
