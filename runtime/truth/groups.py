"""Which values an aggregator combines: those along some axes, or those of one segment of a list."""

from math import prod
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..tensors.reading import is_traced
from ..tensors.sums import add_up, pick

Combination = Literal["sum", "prod", "amin", "amax"]
# The gradient would be shared with a starting value that ties, so none may.
_STARTS = {"prod": 1.0, "amin": 2.0**127, "amax": -(2.0**127)}


class Groups(NamedTuple):
    """Results keep the values' rank: size 1 along `dims`, or with `segments`, `size` along the one dim."""

    dims: tuple[int, ...]
    mass: float | Tensor  # the sum of each group's weights
    weights: Tensor | None = None  # of the values' rank; 0 leaves a value out
    segments: Tensor | None = None  # the group of each position along the dim
    size: int = 1

    def combine(self, values: Tensor, how: Combination) -> Tensor:
        """An empty segment gives 0, or 1 under `prod`."""
        if self.segments is not None:
            (dim,) = self.dims
            if how == "sum":
                return add_up(values, dim, self.segments, self.size)
            shape = (*values.shape[:dim], self.size, *values.shape[dim + 1 :])
            index = self.segments.view(-1, *[1] * (values.ndim - dim - 1)).expand_as(values)
            combined = values.new_full(shape, _STARTS[how]).scatter_reduce(dim, index, values, how)
            return combined if how == "prod" else combined.masked_fill(combined == _STARTS[how], 0)
        if how == "prod":
            for dim in self.dims:
                values = values.prod(dim, keepdim=True)
            return values
        for dim in self.dims if how != "sum" and is_traced() else ():  # a later input may be empty
            values = pad(values, [0, 0] * (values.ndim - dim - 1) + [0, 1], value=_STARTS[how])
        result: Tensor = getattr(values, how)(self.dims, keepdim=True)
        return result

    def spread(self, results: Tensor) -> Tensor:
        """Each group's result, at the places of its values."""
        return results if self.segments is None else pick(results, self.dims[0], self.segments)

    def total(self, values: Tensor) -> Tensor:
        return self.combine(values if self.weights is None else values * self.weights, "sum")

    def average(self, values: Tensor, if_empty: float = 0.0) -> Tensor:
        total = self.total(values)
        if not isinstance(self.mass, Tensor):
            return total / self.mass
        empty = (self.mass == 0).to(total.dtype)
        return (total + empty * if_empty if if_empty else total) / (self.mass + empty)

    def fill(self, values: Tensor, neutral: float) -> Tensor:
        """The values, with `neutral` for those that are left out."""
        if self.weights is None:
            return values
        # Truths are finite, and arithmetic is several times faster than torch.where.
        kept = self.weights.detach().sign().to(values.dtype)
        return values * kept if neutral == 0 else torch.addcmul((1 - kept) * neutral, values, kept)


def group(
    values: Tensor,
    dims: tuple[int, ...],
    weights: Tensor | None = None,
    segments: Tensor | None = None,
    size: int = 1,
) -> Groups:
    shape = values.shape
    if weights is not None:
        weights = weights.to(values)
    if segments is not None:
        segments = segments.to(values.device)
        along = [length if dim in dims else 1 for dim, length in enumerate(shape)]
        each = values.new_ones(along) if weights is None else weights * values.new_ones(along)
        groups = Groups(dims, 0, weights, segments, size)
        return groups._replace(mass=groups.combine(each, "sum"))
    if weights is None:
        count = prod([shape[dim] for dim in dims])
        return Groups(dims, values.new_ones(()) * count if is_traced() else count)
    if is_traced():
        return Groups(dims, (weights + torch.zeros_like(values)).sum(dims, keepdim=True), weights)
    repeats = prod([shape[dim] for dim in dims if weights.shape[dim] == 1])
    mass = weights.sum(dims, keepdim=True)
    return Groups(dims, mass if repeats == 1 else mass * repeats, weights)
