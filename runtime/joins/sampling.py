"""Drawing some of a quantifier's instances, among those that pass its guard."""

from collections.abc import Callable, Iterable, Sequence
from math import prod

import torch
from torch import Tensor

from fol.errors import Span

from ..limits import Limits
from ..tensors.indexing import unravel
from ..tensors.keys import sort
from .lists import enumerated

# Candidates are put to the guard about this many at a time.
ROUND = 1 << 18
# Random candidates are given up for all in turn, once this share of that many have been tried.
WORTH_TRYING = 0.25

# From the number of candidates and their indexes, to the places of those that pass.
Guard = Callable[..., Sequence[Tensor]]


def sampling(
    draws: int,
    sizes: Sequence[int],
    segments: Tensor | None,
    groups: int,
    guard: Guard | None,
    device: torch.device,
    limits: Limits,
    span: Span,
    *_computed_first: object,
) -> list[Tensor]:
    """`draws` random combinations, or all of them if there are no more; and last, how many each stands for.

    With `segments`, which assigns each position of the first axis to a group, that holds for each group.
    """
    space = _Space(sizes, segments, groups, device)
    if guard is None:
        owners, ordinals = enumerated(space.totals.clamp(max=draws).long())
        indexes, counts = space.at(owners, ordinals, (space.totals > draws)[owners]), space.totals
    else:
        (owners, *indexes), counts = _passing(space, draws, guard, lambda tried: limits.allow(tried, span))
    return [*indexes, (counts / draws).clamp(min=1)[owners]]


class _Space:
    def __init__(self, sizes: Sequence[int], segments: Tensor | None, groups: int, device: torch.device):
        self.sizes, self.groups = sizes, groups
        self._members = (
            torch.tensor(sizes[:1], device=device)
            if segments is None
            else segments.bincount(minlength=groups)
        )
        self._order = None if segments is None else sort(segments, groups)[1]
        self.totals = self._members.double() * float(prod(sizes[1:]))

    def at(self, owners: Tensor, ordinals: Tensor, at_random: Tensor | bool) -> list[Tensor]:
        """For each entry the combination of that ordinal in its owner's group, or else a random one."""
        bounds: list[Tensor | int] = [self._members[owners], *self.sizes[1:]]
        indexes = [] if at_random is True else unravel(ordinals, self.sizes)
        if at_random is not False:
            drawn = [torch.randint(1 << 62, owners.shape, device=owners.device) % bound for bound in bounds]
            pairs = zip(drawn, indexes, strict=False)
            indexes = drawn if at_random is True else [torch.where(at_random, *pair) for pair in pairs]
        if self._order is not None:
            indexes[0] = self._order[indexes[0] + (self._members.cumsum(0) - self._members)[owners]]
        return indexes


def _passing(space: _Space, draws: int, guard: Guard, allow: Callable[[int], None]) -> tuple[Tensor, Tensor]:
    """Rows of owners and of indexes, and for each group about how many combinations pass."""

    def survivors(owners: Tensor, ordinals: Tensor, at_random: bool) -> Tensor:
        indexes = space.at(owners, ordinals, at_random)
        return torch.stack([owners, *indexes])[:, guard(len(owners), *indexes)[0]]

    def tally(found: Tensor) -> Tensor:
        return found[0].bincount(minlength=space.groups)

    totals = space.totals
    found = totals.new_zeros((len(space.sizes) + 1, 0), dtype=torch.long)
    tried, hits = torch.zeros_like(totals), tally(found)
    while (wanting := (hits < draws) & (tried + draws < WORTH_TRYING * totals)).any():
        likely_enough = 1.25 * (draws - hits) * (tried + 1) / (hits + 1) + 16
        counts = likely_enough.clamp(max=max(draws, ROUND // int(wanting.sum()))).long() * wanting
        tried += counts
        allow(int(tried.sum()))
        found = torch.cat([found, survivors(*enumerated(counts), True)], 1)
        hits = tally(found)
    scarce = hits < draws
    allow(total := int((totals * scarce).sum()))
    lengths = (totals * scarce).long()
    ends, listed = lengths.cumsum(0), found[:, :0]
    for start in range(0, total, ROUND):
        places = torch.arange(start, min(start + ROUND, total), device=ends.device)
        owners = torch.searchsorted(ends, places, right=True)
        listed = torch.cat([listed, survivors(owners, places - (ends - lengths)[owners], False)], 1)
    counts = torch.where(scarce, tally(listed), totals * hits / tried)
    shuffled = listed[:, torch.randperm(listed.shape[1], device=ends.device)]
    found = torch.cat([found[:, ~scarce[found[0]]], shuffled], 1)
    order = sort(found[0], space.groups)[1]
    return found[:, order[enumerated(tally(found))[1] < draws]], counts


def sample_of_pieces(pieces: Iterable[Sequence[Tensor]], draws: int) -> list[Tensor]:
    """One sample from those of some pieces: their groups, some indexes, and how many each draw stands for."""
    owners, *indexes, repeats = (torch.cat(column) for column in zip(*pieces, strict=True))
    groups = int(owners.max()) + 1 if len(owners) else 0
    order, members = sort(owners, groups)[1], owners.bincount(minlength=groups)
    counts = repeats.new_zeros(groups).index_add_(0, owners, repeats)
    owners, ordinals = enumerated(members.clamp(max=draws))
    firsts, lasts = (members.cumsum(0) - members)[owners], members.cumsum(0)[owners] - 1
    targets = (counts.cumsum(0) - counts)[owners] + counts[owners] * torch.rand_like(counts[owners])
    drawn = torch.searchsorted(repeats[order].cumsum(0), targets, right=True).clamp(firsts, lasts)
    chosen = order[torch.where(counts[owners] > draws, drawn, firsts + ordinals)]
    return [owners, *(index[chosen] for index in indexes), (counts / draws).clamp(min=1)[owners]]
