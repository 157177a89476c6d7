"""Joins on inequalities: the right side is sorted by one value, and each left row finds its range in it."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fol.errors import Span

from .. import thresholds
from ..data.values import one_number_each
from ..tensors.indexing import Value
from ..tensors.keys import encode_both
from ..tensors.room import Replan
from .lists import Keys, Partners, grouped

TRIED = 1 << 12


class Sparse(Replan):
    """The guards of the statement that is its argument should be joined."""


class Step(NamedTuple):
    """An operation on the way from the sorted value to a comparison."""

    function: Callable[..., Tensor]
    position: int  # of the value among the operands
    operands: Sequence[Any]  # the others, which have the left side's axes


@torch.no_grad()
def partners_in_range(
    equal: Keys, value: Value, bounds: Sequence[tuple[bool, Sequence[Any]]], span: Span
) -> Partners:
    """A bound is whether its steps turn from false to true as the value rises, or the reverse; and the steps.

    The search takes the very steps that the formula does, so it agrees with them however they round.
    """
    left_shape, right_shape = equal.left_shape, equal.right_shape
    values = one_number_each(value, "a comparison", span, len(right_shape)).expand(right_shape).reshape(-1)
    if equal.left:
        left, right, bound = encode_both(equal.left, equal.right)
    else:
        left, right = (values.new_zeros(prod(shape), dtype=torch.long) for shape in equal[2:])
        bound = 1
    values, order = values.sort(stable=True)
    # NaN is in no range, so it goes to a group of its own.
    partners = grouped(left, right[order].masked_fill_(values.isnan(), bound), bound + 1, equal)
    values, order = values[partners.order], order[partners.order]
    low, high = partners.starts, partners.starts + partners.counts
    for rises, steps in bounds if len(values) and len(left) else ():
        start, stop = low, high
        for _ in range(int((high - low).max()).bit_length()):
            middle = (start + stop) >> 1
            tried = values.index_select(0, middle.clamp(max=len(values) - 1)).view(left_shape)
            for function, position, others in steps:
                tried = function(*others[:position], tried, *others[position:])
            is_past = (tried.reshape(-1) == rises) | (start == stop)
            start, stop = torch.where(is_past, start, middle + 1), torch.where(is_past, middle, stop)
        low, high = (start, high) if rises else (low, start)
    return Partners(high - low, low, order, left_shape, right_shape)


def prefer_joins(
    sizes: Sequence[int], device: torch.device, mask: Callable[..., Sequence[Tensor]], span: Span
) -> None:
    """Tries a large mask on some combinations, and has it joined instead if few of them pass."""
    if prod(sizes) > thresholds.MASKED_COMBINATIONS:
        generator = torch.Generator().manual_seed(0)
        tried = [
            torch.randint(size, (TRIED,), generator=generator, device="cpu").to(device) for size in sizes
        ]
        if mask(*tried)[0].double().mean() < thresholds.MASKED_SHARE:
            raise Sparse(span)
