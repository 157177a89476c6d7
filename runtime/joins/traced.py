"""Relations in a traced graph, where no size may depend on a value."""

from typing import Any

import torch
from torch import Tensor

from ..data.markers import Tuples
from ..data.subjects import Subject, describe
from ..tensors.shapes import reshaped


def tuples_of(binding: Any, subject: Subject, positions: tuple[int, ...], *sizes: int) -> Tensor:
    """With its repeats. `sizes` are those of the domains at these positions."""
    if isinstance(binding, list | tuple | set | frozenset):
        rows = sorted(binding) if isinstance(binding, set | frozenset) else binding
        if not all(isinstance(row, tuple) for row in rows):
            raise subject.mismatch("a tensor or a list of tuples, to be traced", "a list of something else")
        binding = torch.tensor(rows, dtype=torch.long).view(-1, subject.arity).t()
    index = binding.index if isinstance(binding, Tuples) else binding
    if index.ndim != 2 or index.shape[0] != subject.arity or index.is_floating_point():
        expected = f"an integer tensor [{subject.arity}, tuples] or a bool table, to be traced"
        raise subject.mismatch(expected, describe(index))
    subject.stands_for_any(index.shape[1])
    index = index.to(subject.device, torch.long)
    for position, size in zip(positions, sizes, strict=True) if subject.validate else ():
        subject.require((index[position] >= 0) & (index[position] < size), "rows of its domains")
    return index  # type: ignore[no-any-return]


def first_occurrences(index: Tensor) -> Tensor:
    """For each tuple, whether it is the one that stands for its repeats."""
    return _ranks(_codes(index))[1]


def look_up(index: Tensor, *keys: Tensor) -> Tensor:
    """Where each combination of the keys is among the tuples, or -1."""
    zeros = sum(keys[1:], keys[0]) * 0
    wanted = torch.stack([(key + zeros).reshape(-1) for key in keys]).clamp(-1, (1 << 31) - 2)
    ranks, count = _ranks(_codes(torch.cat([index, wanted], 1)))[0], index.shape[1]
    places = torch.cat([ranks * 0, ranks.new_zeros(1)])
    places = places.scatter(0, ranks[:count], torch.ones_like(index[0]).cumsum(0))
    return reshaped(places.index_select(0, ranks[count:]) - 1, zeros.shape)


def _codes(index: Tensor) -> Tensor:
    codes = index[0]
    for position in range(1, int(index.shape[0])):
        codes = _ranks(codes)[0] if position > 1 else codes
        codes = codes * (1 << 31) + index[position]
    return codes


def _ranks(codes: Tensor) -> tuple[Tensor, Tensor]:
    ordered, order = codes.sort()
    is_new = (ordered != torch.cat([ordered.new_full((1,), -1), ordered])[:-1]).long()
    return is_new.scatter(0, order, is_new.cumsum(0)), is_new.scatter(0, order, is_new) > 0


def length_without_repeats(index: Tensor, subject: Subject) -> int:
    if subject.validate:
        subject.require(first_occurrences(index), "no repeats, as a table has a row for each tuple")
    return index.shape[1]


def members(index: Tensor, size: int) -> Tensor:
    """A relation of one argument, as a table."""
    return index.new_zeros(size).scatter(0, index[0], torch.ones_like(index[0])) > 0
