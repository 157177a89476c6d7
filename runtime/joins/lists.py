"""Listing the instances that pass a guard. A list is one index vector for each axis that it replaces."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from fol.errors import Span

from .. import thresholds
from ..data.values import paired_components
from ..limits import Limits
from ..tensors.indexing import Value, unravel
from ..tensors.keys import encode_both, sort
from ..tensors.room import Finding, Found, Windows, ask, borrow, current_room, held

# With as much again for making it.
BYTES_PER_INDEX = 16


def passing(mask: Tensor, windows: Windows | None = None) -> tuple[Tensor, ...]:
    """Without `windows`, the list is an input and takes no room."""
    if windows is None:
        return mask.nonzero().t().contiguous().unbind()
    if mask.numel() > thresholds.SMALLEST_ROOM >> 5:
        ask(int(mask.count_nonzero()) * mask.ndim * BYTES_PER_INDEX, windows)
    return held(passing(mask), windows)


def crossing(sizes: Sequence[int], device: torch.device, windows: Windows) -> list[Tensor]:
    ask(prod(sizes) * len(sizes) * BYTES_PER_INDEX, windows)
    return held(unravel(torch.arange(prod(sizes), device=device), sizes), windows)


class Partners(NamedTuple):
    """For each left position, the right ones that it joins: `order[start : start + count]`."""

    counts: Tensor
    starts: Tensor
    order: Tensor
    left_shape: Sequence[int]
    right_shape: Sequence[int]


class Keys(NamedTuple):
    """Two sides that are to be equal, each with a flat column for each component."""

    left: list[Tensor]
    right: list[Tensor]
    left_shape: Sequence[int]
    right_shape: Sequence[int]


def keys(
    left: Sequence[Value],
    right: Sequence[Value],
    left_shape: Sequence[int],
    right_shape: Sequence[int],
    windows: Sequence[Windows | None],
    span: Span,
) -> Keys:
    """Each value broadcasts to its side's shape. A side with windows needs room for its search."""
    for shape, names in zip((left_shape, right_shape), windows, strict=True):
        if names is not None:
            ask(prod(shape) * 2 * BYTES_PER_INDEX, names)
    found = Keys([], [], left_shape, right_shape)
    for left_key, right_key in zip(left, right, strict=True):
        for pair in paired_components(left_key, len(left_shape), right_key, len(right_shape), span):
            for columns, side, shape in zip(found[:2], pair, found[2:], strict=True):
                columns += side.expand(*shape, -1).reshape(prod(shape), side.shape[-1]).unbind(1)
    return found


def grouped(left: Tensor, right: Tensor, bound: int, shapes: Keys) -> Partners:
    """Of codes below the bound."""
    borrow(2 * BYTES_PER_INDEX * (len(left) + len(right)))
    sizes = right.bincount(minlength=bound)
    counts, starts = (each.index_select(0, left) for each in (sizes, sizes.cumsum(0) - sizes))
    return Partners(counts, starts, sort(right, bound)[1], shapes.left_shape, shapes.right_shape)


def equal_partners(both: Keys) -> Partners:
    return grouped(*encode_both(both.left, both.right), both)


def matching(both: Keys, windows: Windows, loose: Finding | None) -> Sequence[Tensor]:
    """The pairs of a left and a right position at which all the keys are equal.

    With a finding, there is a better plan if a large share of all pairs are among them.
    """
    left, right, left_shape, right_shape = both
    if len(left) == 1 and len(left[0]) * len(right[0]) <= thresholds.MATCH_BY_SORTING:
        equal = left[0].view(*left_shape, *[1] * len(right_shape)) == right[0].view(right_shape)
        return passing(equal, windows)
    partners, combinations = equal_partners(both), len(left[0]) * len(right[0])
    is_large = loose is not None and combinations > thresholds.MASKED_COMBINATIONS
    if is_large and int(partners.counts.sum()) > 2 * thresholds.MASKED_SHARE * combinations:
        raise Found(loose)
    return pairs(partners, windows)


def pairs(partners: Partners, windows: Windows) -> Sequence[Tensor]:
    counts, starts, order, left_shape, right_shape = partners
    ask(int(counts.sum()) * (len(left_shape) + len(right_shape)) * BYTES_PER_INDEX, windows)
    owners, ordinals = enumerated(counts)
    others = order.index_select(0, ordinals.add_(starts.index_select(0, owners)))
    del ordinals
    return held([*unravel(owners, left_shape), *unravel(others, right_shape)], windows)


class Grouping(NamedTuple):
    """The positions of either side that have a partner, by the value that they share."""

    left: Tensor
    left_groups: Tensor
    sizes: Tensor  # of their groups, on the right side
    right: Tensor
    right_groups: Tensor
    groups: int


def grouping(both: Keys) -> Grouping:
    left, right, bound = encode_both(both.left, both.right)
    sizes = right.bincount(minlength=bound)
    is_shared = (sizes > 0) & (left.bincount(minlength=bound) > 0)
    names, (rows,), (members,) = is_shared.cumsum(0) - 1, passing(is_shared[left]), passing(is_shared[right])
    left, right = left[rows], right[members]
    return Grouping(rows, names[left], sizes[left].double(), members, names[right], int(is_shared.sum()))


class Runs(NamedTuple):
    """Partners in runs of one width, so that the list has an entry for each run and not for each pair."""

    firsts: Tensor  # places in the right side's order
    lasts: Tensor
    width: int
    left: Sequence[Tensor]  # for each run
    right: Sequence[Tensor]  # for each place


def runs(partners: Partners, windows: Windows, limits: Limits | None, span: Span) -> Runs:
    """With `limits`, all the pairs are going to be visited."""
    counts, starts, order, left_shape, right_shape = partners
    total = int(counts.sum())
    if limits is not None:
        limits.allow(total, span)
        if room := current_room():
            room.pairs = max(room.pairs, total)
    usual, longest = total // max(int(counts.count_nonzero()), 1), int(counts.max()) if total else 1
    # A row's last run is filled up, by a third at the worst.
    width = longest if 3 * longest <= 4 * usual else max(usual // 3, 1)
    each = (counts + (width - 1)) // width
    ask(int(each.sum()) * (len(left_shape) + 2) * BYTES_PER_INDEX, windows)
    owners, ordinals = enumerated(each)
    firsts = ordinals.mul_(width).add_(starts.index_select(0, owners))
    lasts = torch.minimum((starts + counts).index_select(0, owners), firsts + width).sub_(1)
    left = unravel(owners, left_shape)
    held([firsts, lasts, left], windows)
    return Runs(firsts, lasts, width, left, unravel(order, right_shape))


def extending(
    options: Sequence[Partners], values: Sequence[Tensor], window: slice, windows: Windows
) -> Value:
    """One more variable, which several relations narrow: each row tries those of the one that offers fewest.

    That is what makes a join optimal in the worst case. The window is on each row's candidates.
    """
    counts, best = torch.stack([each.counts for each in options]).min(0)
    offsets = counts.new_tensor([0, *(len(each.order) for each in options)]).cumsum(0)
    starts = torch.stack([each.starts for each in options]).gather(0, best[None])[0] + offsets[best]
    candidates = torch.cat([column[each.order] for each, column in zip(options, values, strict=True)])
    counts = (counts - window.start).clamp_(0, window.stop - window.start)
    return pairs(Partners(counts, starts + window.start, candidates, options[0].left_shape, [0]), windows)


def enumerated(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For counts [2, 0, 1]: the owners [0, 0, 2] and the ordinals [0, 1, 0]."""
    owners = torch.repeat_interleave(counts)
    starts = (counts.cumsum(0) - counts).index_select(0, owners)
    return owners, torch.arange(len(owners), device=counts.device).sub_(starts)
