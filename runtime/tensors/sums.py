"""Sums that torch takes one term after another, and that in float32 drift when they are long."""

import torch
from torch import Tensor

from .reading import free_to_read, is_traced, is_tracing

# Up to this many terms, such a sum is right to about 5e-5.
LONGEST_RUN = 1 << 12


def has_long_run(index: Tensor) -> bool:
    """Whether so many entries may be equal that what is summed by them needs float64."""
    if is_traced():
        return True
    if len(index) <= LONGEST_RUN:
        return False
    return not free_to_read(index) or int(index.clamp_min(0).bincount().max()) > LONGEST_RUN


def add_up(values: Tensor, dim: int, index: Tensor, size: int) -> Tensor:
    """For each of `size` places along the dim, the sum of the values whose index it is."""
    if values.dtype == torch.float32 and has_long_run(index):
        return add_up(values.double(), dim, index, size).float()
    sums = values.new_zeros((*values.shape[:dim], size, *values.shape[dim + 1 :]))
    if is_traced():  # the older exporter to ONNX loses the repeats of an `index_add`
        along = index.view(-1, *[1] * (values.ndim - dim - 1)).expand_as(values)
        return sums.scatter_add(dim, along, values)
    return sums.index_add_(dim, index, values)


def pick(values: Tensor, dim: int, index: Tensor) -> Tensor:
    """`index_select`, whose gradient is such a sum."""
    is_exported = torch.compiler.is_exporting() or is_tracing()
    if values.requires_grad and values.dtype != torch.float64 and not is_exported and has_long_run(index):
        return values.double().index_select(dim, index).to(values.dtype)
    return values.index_select(dim, index)
