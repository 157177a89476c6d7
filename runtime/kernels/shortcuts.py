"""A power mean follows from the sum of the powers, and some bodies have a faster way to that sum."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from ..tensors.bounds import at_most, unrounded
from ..truth.aggregators import Exponent, Opposite, Reducer
from ..truth.logs import one_minus_exp, to_log
from ..truth.means import safe_power

# Sums between these bounds have lost nothing that matters to underflow or overflow, nor will their slopes.
TRUSTED = {torch.float32: (1e-20, 1e15), torch.float64: (1e-250, 1e140)}


# Aggregates, with the rank of the quantifier's space, and the number of instances in each.
Partial = tuple[Tensor, float | Tensor]


class Footprint(NamedTuple):
    """A tensor's elements: `factor` times the sizes of some of the quantifier's axes."""

    axes: tuple[int, ...]
    factor: int = 1

    def at(self, sizes: Sequence[int]) -> int:
        return self.factor * prod([sizes[axis] for axis in self.axes])


class Cost(NamedTuple):
    work: int  # in elements of a pointwise operation
    visits: int  # elements that are evaluated one by one
    held: int  # elements in memory


class Sums(NamedTuple):
    """Each with the rank of the quantifier's space."""

    powers: Tensor
    mass: float | Tensor  # the number of instances
    dtype: torch.dtype  # of the truths
    low: float  # the least of the sums
    high: float
    scale: Tensor | None  # by which the truths were divided


@dataclass(frozen=True, eq=False)
class Shortcut:
    operands: Callable[..., Sequence[Tensor]]  # of the kernel's sizes and inputs
    preparation: tuple[Footprint, ...]  # what that function computes
    reduced: tuple[int, ...]
    reducer: Reducer

    def allows(self, p: Exponent) -> bool:
        raise NotImplementedError

    def cost(self, sizes: Sequence[int]) -> Cost:
        raise NotImplementedError

    def aggregate(
        self, sizes: Sequence[int], inputs: Sequence[object], p: Exponent, vacuous: float
    ) -> Partial | None:
        """None if the result cannot be trusted."""
        raise NotImplementedError


def has_empty(operands: Sequence[Tensor]) -> bool:
    """A grounding has no rows if a mask excludes every instance, and only `gather` can index into that."""
    return any(operand.numel() == 0 for operand in operands)


def conclude(sums: Sums, p: Exponent, reducer: Reducer, vacuous: float) -> Partial:
    values, mass = sums.powers, sums.mass
    if isinstance(mass, Tensor):
        values = values + (mass == 0)
    if reducer.averages:
        values = values / (mass.clamp(min=1) if isinstance(mass, Tensor) else mass)
    if isinstance(reducer, Opposite):  # the mean is of 1 - (1 - v)^p
        values = one_minus_exp((-at_most(values, 1 - 2**-53)).log1p() / p)
        values = to_log(values) if reducer.in_log else values
    elif reducer.in_log:
        values = to_log(values) / p
    elif isinstance(p, Tensor) or p != 1:
        values = safe_power(values, 1 / p) if sums.low == 0 else values ** (1 / p)
    if sums.scale is not None:
        values = values + sums.scale if reducer.in_log else values * sums.scale
    if (
        sums.scale is not None
        or reducer.in_log
        or p < 0
        or isinstance(mass, Tensor)
        or sums.high >= (mass if reducer.averages else 1)
    ):
        values = (unrounded if reducer.averages else at_most)(values, 0 if reducer.in_log else 1)
    values = values.to(sums.dtype)
    return values.masked_fill(mass == 0, vacuous) if isinstance(mass, Tensor) else values, mass
