"""Tuples as small integers, so that comparing, counting and looking them up are plain indexing."""

from collections.abc import Sequence
from math import prod

import numpy
import torch
from torch import Tensor

from .indexing import ravel

# A table with an entry per possible code is cheaper than a sort while it is at most this much larger.
SPARSENESS = 8


def encode(columns: Sequence[Tensor]) -> tuple[Tensor, int]:
    """A code per row, equal for equal rows, and a bound on the codes that is not far above their number."""
    codes, bound = _pack(columns)
    if bound <= SPARSENESS * len(codes) + 4096:
        return codes, bound
    ordered, order = sort(codes, bound)
    distinct_codes, ranks = ordered.unique_consecutive(return_inverse=True)
    return torch.empty_like(ranks).scatter_(0, order, ranks), len(distinct_codes)


def sort(codes: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """The codes in order, and the rows that they come from. Equal codes keep their order."""
    shift = len(codes).bit_length()
    if bound << shift >= 1 << 62:
        return codes.sort(stable=True)
    both = _sorted(torch.arange(len(codes), device=codes.device).add_(codes, alpha=1 << shift))
    return both >> shift, both & ((1 << shift) - 1)


def has_repeats(columns: Sequence[Tensor], bounds: Sequence[int] | None = None) -> bool:
    """With `bounds`, each column is known to lie from 0 to below its own."""
    codes, bound = (
        (ravel(columns, bounds), prod(bounds)) if bounds and prod(bounds) < 1 << 62 else _pack(columns)
    )
    ordered = _sorted(codes.int() if bound < 1 << 31 else codes)
    return bool(ordered.diff().count_nonzero() < len(ordered) - 1)


def sorted_distinct(values: Tensor) -> Tensor:
    return torch.unique_consecutive(_sorted(values))  # type: ignore[no-any-return]


def _sorted(values: Tensor) -> Tensor:
    # NumPy sorts with vector instructions, up to ten times faster than torch.
    return torch.from_numpy(numpy.sort(values.numpy())) if values.is_cpu else values.sort().values


def _pack(columns: Sequence[Tensor]) -> tuple[Tensor, int]:
    if len(columns[0]) == 0:
        return columns[0].long(), 0
    codes, bound = _digits(columns[0])
    for column in columns[1:]:
        digits, base = _digits(column)
        if bound * base >= 1 << 62:
            codes, bound = _ranks(codes)
        codes, bound = torch.add(digits, codes, alpha=base), bound * base
    return codes, bound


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
