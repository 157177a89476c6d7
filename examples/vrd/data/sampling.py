"""Drawing the examples of a training step."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, distributed

import fol

from .pairs import Batch, Bindings, Pairs


@dataclass(frozen=True)
class Examples:
    batch: Batch  # its `places` are those of the annotated pairs, then those of the unrelated ones
    predicates: Tensor  # of the annotated pairs

    def bindings(self) -> Bindings:
        positive, negative = self.batch.index[:, self.batch.places].tensor_split(
            [len(self.predicates)], dim=1
        )
        return self.batch.bindings() | {
            "Annotated": fol.tuples(torch.cat([positive, self.predicates[None]])),
            "Unrelated": fol.tuples(negative),
        }


def _process_share() -> slice:
    """This process's part of a sequence that all processes hold."""
    if distributed.is_available() and distributed.is_initialized():
        return slice(distributed.get_rank(), None, distributed.get_world_size())
    return slice(0, None)


class Sampler:
    """Every process draws the same examples, and keeps its own share of them."""

    def __init__(self, pairs: Pairs, seed: int) -> None:
        self.pairs = pairs
        self.generator = torch.Generator().manual_seed(seed)
        self.unrelated = pairs.unrelated.nonzero()[:, 0]
        self.by_predicate = pairs.predicates.argsort(stable=True)
        self.group_sizes: Tensor = pairs.predicates.unique(return_counts=True)[1][:, None]

    def _below(self, limit: int, count: int) -> Tensor:
        return torch.randint(max(limit, 1), (count if limit else 0,), generator=self.generator)

    def any_triples(self, count: int) -> Tensor:
        return self._below(len(self.pairs.predicates), count)

    def triples_per_predicate(self, count: int) -> Tensor:
        sizes = self.group_sizes
        places = self._below(2**31, len(sizes) * count).view(-1, count) % sizes
        return torch.take(self.by_predicate, sizes.cumsum(0) - sizes + places).flatten()

    def any_pairs(self, count: int, *, reverses: bool = False) -> Batch:
        """Random pairs of two boxes, whatever their labels."""
        rows = self._distinct[self._below(len(self._distinct), count)].unique()
        return self.pairs.batch(rows[_process_share()], reverses=reverses)

    @cached_property
    def _distinct(self) -> Tensor:
        return self.pairs.distinct.nonzero()[:, 0]

    def examples(self, triples: Tensor, negatives: int, *, reverses: bool = False) -> Examples:
        """The given triples, and that many random pairs without an annotation."""
        pairs, own = self.pairs, _process_share()
        triples = triples.unique()[own]
        unrelated = self.unrelated[self._below(len(self.unrelated), negatives)].unique()[own]
        batch = pairs.batch(torch.cat([pairs.annotated[triples], unrelated]), reverses=reverses)
        return Examples(batch, pairs.predicates[triples])
