"""Holding values to a bound. torch's versions differ on the gradient of `clamp` there."""

from torch import Tensor


def at_most(values: Tensor, bound: float) -> Tensor:
    """A value at the bound keeps its gradient, and one past it has none."""
    return values.masked_fill(values > bound, bound)


def at_least(values: Tensor, bound: float) -> Tensor:
    return values.masked_fill(values < bound, bound)


def unrounded(values: Tensor, bound: float) -> Tensor:
    """For values that only rounding can take above the bound, and which so keep their gradient."""
    return values - (values.detach() - bound).relu()
