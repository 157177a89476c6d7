"""Listing the instances that pass a guard. A list is one index vector for each axis that it replaces."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from fol.errors import Span

from .. import thresholds
from ..data.values import paired_components
from ..limits import Limits
from ..tensors.indexing import Value, unravel
from ..tensors.keys import encode_both, sort


def passing(mask: Tensor) -> tuple[Tensor, ...]:
    return mask.nonzero().t().contiguous().unbind()


def crossing(sizes: Sequence[int], device: torch.device, limits: Limits, span: Span) -> list[Tensor]:
    limits.allow_list(prod(sizes), span)
    return unravel(torch.arange(prod(sizes), device=device), sizes)


def matching(
    left: Sequence[Value], left_rank: int, right: Sequence[Value], right_rank: int, limits: Limits, span: Span
) -> Sequence[Tensor]:
    """The pairs of a left and a right position at which all the keys are equal."""
    left_columns: list[Tensor] = []
    right_columns: list[Tensor] = []
    for left_key, right_key in zip(left, right, strict=True):
        for a, b in paired_components(left_key, left_rank, right_key, right_rank, span):
            left_shape, right_shape = a.shape[:left_rank], b.shape[:right_rank]
            left_columns += a.reshape(prod(left_shape), a.shape[-1]).unbind(1)
            right_columns += b.reshape(prod(right_shape), b.shape[-1]).unbind(1)
    if len(left_columns) == 1 and prod(left_shape) * prod(right_shape) <= thresholds.MATCH_BY_SORTING:
        return passing(
            left_columns[0].view(*left_shape, *[1] * right_rank) == right_columns[0].view(right_shape)
        )
    left_codes, right_codes, bound = encode_both(left_columns, right_columns)
    sizes = right_codes.bincount(minlength=bound)
    partners = sizes.index_select(0, left_codes)
    limits.allow_list(int(partners.sum()), span)
    owners, ordinals = enumerated(partners)
    starts = (sizes.cumsum(0) - sizes).index_select(0, left_codes)
    places = ordinals.add_(starts.index_select(0, owners))
    others = sort(right_codes, bound)[1].index_select(0, places)
    return [*unravel(owners, left_shape), *unravel(others, right_shape)]


def enumerated(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For counts [2, 0, 1]: the owners [0, 0, 2] and the ordinals [0, 1, 0]."""
    owners = torch.repeat_interleave(counts)
    starts = (counts.cumsum(0) - counts).index_select(0, owners)
    return owners, torch.arange(len(owners), device=counts.device).sub_(starts)
