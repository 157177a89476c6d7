"""A contraction along a list of edges: the sum of a[source] * b[target] is a sparse matrix product."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..tensors.keys import sort
from ..tensors.memo import Memo
from ..tensors.sums import has_long_run
from .contraction import Contraction
from .shortcuts import Cost

# For each edge, what sorting costs, in elements of a pointwise operation.
SORTING = 8


class _Rows(NamedTuple):
    """A sparse matrix of ones: for each row, where its columns start."""

    columns: Tensor
    starts: Tensor


def _matrices(rows: Tensor, columns: Tensor, height: int, width: int) -> tuple[_Rows, _Rows]:
    def compressed(rows: Tensor, columns: Tensor, height: int) -> _Rows:
        lengths = rows.bincount(minlength=height)
        return _Rows(columns.index_select(0, sort(rows, height)[1]), lengths.cumsum(0) - lengths)

    return compressed(rows, columns, height), compressed(columns, rows, width)


@dataclass(frozen=True, eq=False)
class Propagation(Contraction):
    """The space is a batch of axioms and a list. The factors are tables `[axioms, nodes]`, of which the first
    `at_source` are read at one end of each edge, and the rest at the other. Both ends' indexes come last.
    """

    at_source: int
    _memo: Memo = field(default_factory=lambda: Memo(_matrices))
    _hubs: Memo = field(default_factory=lambda: Memo(lambda *ends: any(map(has_long_run, ends))))

    def __str__(self) -> str:
        return "contract along edges"

    def cost(self, sizes: Sequence[int]) -> Cost:
        return Cost(prod(sizes) // 2 + SORTING * sizes[1], prod(sizes), 0)

    def _drifts(self, indexes: Sequence[Tensor], size_of: dict[str, int]) -> bool:
        has_hub: bool = self._hubs.run(*indexes)
        return has_hub

    def _sum(self, powers: Sequence[Tensor], indexes: Sequence[Tensor], size_of: dict[str, int]) -> Tensor:
        a, b = (reduce(torch.mul, end).t() for end in (powers[: self.at_source], powers[self.at_source :]))
        matrices = self._memo.run(*(index.to(a.device) for index in indexes), len(a), len(b))
        arriving: Tensor = _SparseProduct.apply(b, *matrices)
        return (a * arriving).sum(0)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: _Rows, transposed: _Rows) -> Tensor:
        ctx.matrices = transposed, matrix
        return torch.nn.functional.embedding_bag(
            matrix.columns, dense.detach().contiguous(), matrix.starts, mode="sum"
        )

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _SparseProduct.apply(gradient, *ctx.matrices), None, None
