"""Joins on inequalities: the right side is sorted by one value, and each left row finds its range in it."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from fol.errors import Span

from .. import thresholds
from ..data.values import as_tensor, one_number_each
from ..tensors.indexing import Value
from ..tensors.keys import encode_both
from ..tensors.room import Finding, Found, borrow
from .lists import BYTES_PER_INDEX, Keys, Partners, grouped

TRIED = 1 << 12


@torch.no_grad()
def partners_in_range(
    equal: Keys, value: Value, bounds: Sequence[tuple[bool, bool, Sequence[Any]]], span: Span
) -> Partners:
    """A bound says whether it turns true as the value rises, whether it needs single numbers, and its steps.

    A step is an operation on the way from the value to the comparison, the value's position among its
    operands, and the others. The search takes those very steps, so it rounds as the formula does.
    """
    left_shape, right_shape = equal.left_shape, equal.right_shape

    def numbers(operand: Any, rank: int, is_exact: bool) -> Tensor:
        if not is_exact and isinstance(operand, Tensor) and operand.ndim > rank:
            operand = operand.flatten(rank)[..., 0]
        return one_number_each(as_tensor(operand, "a comparison", span), "a comparison", span, rank)

    values = numbers(value, len(right_shape), any(is_exact for _, is_exact, _ in bounds))
    values = values.expand(right_shape).reshape(-1)
    if equal.left:
        left, right, bound = encode_both(equal.left, equal.right)
    else:
        left, right = (values.new_zeros(prod(shape), dtype=torch.long) for shape in equal[2:])
        bound = 1
    borrow(4 * BYTES_PER_INDEX * (len(left) + len(right)))
    values, order = values.sort(stable=True)
    # NaN is in no range, so it goes to a group of its own.
    partners = grouped(left, right[order].masked_fill_(values.isnan(), bound), bound + 1, equal)
    values, order = values[partners.order], order[partners.order]
    low, high = partners.starts, partners.starts + partners.counts
    for rises, is_exact, steps in bounds if len(values) and len(left) else ():
        taken = [
            (function, position, numbers(other, len(left_shape), is_exact), settings)
            for function, position, (other, *settings) in steps
        ]
        # inf - inf fails every comparison, even at the end of the range where the others pass.
        if any(other.isinf().any() for _, _, other, _ in taken[:-1]):
            low = _first(values, low, high, partial(_is_lost, taken, left_shape, -1), False)
            high = _first(values, low, high, partial(_is_lost, taken, left_shape, 1), True)
        turn = _first(values, low, high, partial(_after, taken, left_shape), rises)
        low, high = (turn, high) if rises else (low, turn)
    return Partners(high - low, low, order, left_shape, right_shape)


def _first(
    values: Tensor, start: Tensor, stop: Tensor, test: Callable[[Tensor], Tensor], wanted: bool
) -> Tensor:
    """In each range, the place from which the test of the values gives what is wanted."""
    for _ in range(int((stop - start).max()).bit_length()):
        middle = (start + stop) >> 1
        tried = values.index_select(0, middle.clamp(max=len(values) - 1))
        is_past = (test(tried) == wanted) | (start == stop)
        start, stop = torch.where(is_past, start, middle + 1), torch.where(is_past, middle, stop)
    return start


def _after(steps: Sequence[Any], shape: Sequence[int], values: Tensor) -> Tensor:
    values = values.view(shape)
    for function, position, other, settings in steps:
        values = function(*((other, values) if position else (values, other)), *settings)
    return values.reshape(-1)


def _is_lost(steps: Sequence[Any], shape: Sequence[int], sign: int, values: Tensor) -> Tensor:
    """Whether a value of that sign turns into NaN before it is compared."""
    return _after(steps[:-1], shape, values).isnan() & (values * sign > 0)


def probe(
    sizes: Sequence[int], device: torch.device, mask: Callable[..., Sequence[Tensor]], finding: Finding
) -> None:
    """Tries a large mask on some combinations, and has it joined instead if few of them pass."""
    if prod(sizes) > thresholds.MASKED_COMBINATIONS:
        generator = torch.Generator().manual_seed(0)
        tried = [
            torch.randint(size, (TRIED,), generator=generator, device="cpu").to(device) for size in sizes
        ]
        if mask(*tried)[0].double().mean() < thresholds.MASKED_SHARE:
            raise Found(finding)
