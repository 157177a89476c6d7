"""Tuples as small integers, so that comparing, counting and looking them up are plain indexing."""

from collections.abc import Sequence

import torch
from torch import Tensor

# A table with an entry per possible code is cheaper than a sort while it is at most this much larger.
SPARSENESS = 8


def encode(columns: Sequence[Tensor]) -> tuple[Tensor, int]:
    """A code per row, equal for equal rows, and a bound on the codes that is not far above their number."""
    length = len(columns[0])
    if length == 0:
        return columns[0].long(), 0
    codes, bound = _digits(columns[0])
    for column in columns[1:]:
        digits, base = _digits(column)
        if bound * base >= 1 << 62:
            codes, bound = _ranks(codes)
        codes, bound = torch.add(digits, codes, alpha=base), bound * base
    return (codes, bound) if bound <= SPARSENESS * length + 4096 else _ranks(codes)


def encode_both(left: Sequence[Tensor], right: Sequence[Tensor]) -> tuple[Tensor, Tensor, int]:
    codes, bound = encode([torch.cat(pair) for pair in zip(left, right, strict=True)])
    return codes[: len(left[0])], codes[len(left[0]) :], bound


def first_rows(codes: Tensor, bound: int) -> Tensor:
    """For each code the first row that has it, or the number of rows if none does."""
    rows = torch.arange(len(codes), device=codes.device)
    return codes.new_full((bound,), len(codes)).scatter_reduce_(0, codes, rows, "amin")


def distinct(columns: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The rows where a tuple first occurs, in order, and each row's place among those."""
    codes, bound = encode(columns)
    first = first_rows(codes, bound).index_select(0, codes)
    is_first = first == torch.arange(len(codes), device=codes.device)
    return is_first.nonzero().squeeze(1), is_first.cumsum(0).index_select(0, first).sub_(1)


def _digits(column: Tensor) -> tuple[Tensor, int]:
    if not column.is_floating_point():
        column = column.long()
        low, high = (int(end) for end in torch.aminmax(column))
        if high - low < 1 << 31:
            return column - low if low else column, high - low + 1
    return _ranks(column)


def _ranks(column: Tensor) -> tuple[Tensor, int]:
    values, ranks = column.detach().unique(return_inverse=True)
    return ranks, len(values)
