"""A sum of powers of one flat chain, tile by tile, in place, with a hand-written backward pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from .. import thresholds
from ..tensors.indexing import Window, windows
from ..tensors.reading import extremes
from ..tensors.sums import LONGEST_RUN, has_long_run
from ..truth import logics
from ..truth.aggregators import Exponent
from ..truth.means import plain_number, power, sum_of_squares
from .shortcuts import TRUSTED, Cost, Footprint, Partial, Shortcut, Sums, conclude, has_empty

# "above" is max(0, sum) and "below" is min(1, sum).
Chain = Literal["above", "below", "product", "minimum", "maximum"]
_pass_where_positive = torch.ops.aten.threshold_backward


@dataclass(frozen=True, eq=False)
class Fusion(Shortcut):
    """The operands are the leaves and the masks, with the space's rank, then an index for each pick."""

    chain: Chain
    picks: tuple[int | None, ...]  # for each leaf, the axis along which an index picks from it
    leaves: tuple[Footprint, ...]
    masks: int

    def __str__(self) -> str:
        return "fused"

    @property
    def tile_tensors(self) -> int:
        return 2 * len(self.picks) + 2

    def allows(self, p: Exponent) -> bool:
        return not getattr(p, "requires_grad", False) and bool(
            abs(plain_number(p)) >= 1 and (p > 0 or not self.masks)
        )

    def cost(self, sizes: Sequence[int]) -> Cost:
        # Leaves are copied for a gradient, and at most once more into their layout.
        return Cost(
            prod(sizes) * len(self.picks) + thresholds.FUSION_SETUP,
            prod(sizes),
            2 * sum(leaf.at(sizes) for leaf in self.leaves),
        )

    def aggregate(
        self, sizes: Sequence[int], inputs: Sequence[object], p: Exponent, vacuous: float, tile: int
    ) -> Partial | None:
        p = plain_number(p)
        operands = self.operands(*sizes, *inputs)
        count = len(self.picks)
        if has_empty(operands):
            return None
        own_type = reduce(torch.promote_types, [leaf.dtype for leaf in operands[:count]])
        drifts = prod(sizes) > LONGEST_RUN * tile or any(map(has_long_run, operands[count + self.masks :]))
        dtype = torch.float64 if drifts else own_type
        leaves = [leaf.to(dtype).contiguous() for leaf in operands[:count]]
        masks = [mask.to(leaves[0]) for mask in operands[count : count + self.masks]]
        indexes = iter(operands[count + self.masks :])
        picks = [
            None if axis is None else _Pick(axis, next(indexes).to(leaves[0].device)) for axis in self.picks
        ]
        job = _Job(self.chain, sizes, _tile(sizes, tile), self.reduced, picks, masks)
        sums: Tensor = _SumPowers.apply(job, p, torch.is_grad_enabled(), *leaves)
        low, high = (1.0, 1.0) if sums.is_meta else extremes(sums)
        floor, ceiling = TRUSTED[dtype]
        if not high < ceiling:
            return None
        if low <= floor and p > 1:  # a sum of 0 is right if the plain values add up to 0 too
            with torch.no_grad():
                if ((sums <= floor) & (_SumPowers.apply(job, 1.0, False, *leaves) > 0)).any():
                    return None
        return conclude(Sums(sums, job.mass(), own_type, low, high), p, self.reducer, vacuous)


class _Pick(NamedTuple):
    axis: int
    rows: Tensor


class _Tile(NamedTuple):
    window: Window
    parts: list[Tensor]  # of the leaves
    prefixes: list[Tensor]  # the chain up to each leaf, where the backward pass needs it
    values: Tensor
    mask: Tensor | None


@dataclass(frozen=True)
class _Job:
    chain: Chain
    sizes: Sequence[int]
    tile: Sequence[int]
    reduced: tuple[int, ...]
    picks: Sequence[_Pick | None]
    masks: Sequence[Tensor]

    @property
    def result_shape(self) -> list[int]:
        return [1 if axis in self.reduced else size for axis, size in enumerate(self.sizes)]

    def mass(self) -> float | Tensor:
        instances = prod([self.sizes[axis] for axis in self.reduced])
        if not self.masks:
            return instances
        spanned = [max(lengths) for lengths in zip(*[mask.shape for mask in self.masks], strict=True)]
        counts = self.masks[0].new_zeros(
            [1 if axis in self.reduced else n for axis, n in enumerate(spanned)], dtype=torch.float64
        )
        for window in windows(spanned, self.tile):
            _cut(counts, window).add_(self._mask(window).sum(self.reduced, keepdim=True))
        return counts * (instances // prod([spanned[axis] for axis in self.reduced]))

    def tiles(self, leaves: Sequence[Tensor]) -> Iterator[_Tile]:
        for window in windows(self.sizes, self.tile):
            parts = [
                _cut(leaf, window)
                if pick is None
                else _cut(leaf, window, pick.axis).index_select(pick.axis, pick.rows[window[pick.axis]])
                for leaf, pick in zip(leaves, self.picks, strict=True)
            ]
            prefixes = [parts[0]]
            if self.chain in ("above", "below"):
                values, is_own = parts[0], self.picks[0] is not None
                for part in parts[1:]:
                    fits = is_own and all(a >= b for a, b in zip(values.shape, part.shape, strict=True))
                    values, is_own = values.add_(part) if fits else values + part, True
                values = values.relu_() if self.chain == "above" else values.clamp_(max=1)
            else:
                connective = {"product": torch.mul, "minimum": torch.minimum, "maximum": torch.maximum}[
                    self.chain
                ]
                for part in parts[1:]:
                    prefixes.append(connective(prefixes[-1], part))
                values = prefixes.pop()
            mask = self._mask(window) if self.masks else None
            yield _Tile(window, parts, prefixes, values if mask is None else values.mul_(mask), mask)

    def add_gradients(
        self, tile: _Tile, p: float, seed: Tensor | None, totals: Sequence[Tensor | None]
    ) -> None:
        """Adds the gradient of the tile's powers, divided by p and times the seed, to each leaf's total."""
        slope = self._slope(tile, p, seed)
        for at in reversed(range(len(totals))):
            part, total = tile.parts[at], totals[at]
            of_part = slope
            if at > 0 and self.chain == "product":
                prefix = tile.prefixes[at - 1]
                of_part, slope = (
                    slope if total is None else slope * prefix,
                    (slope * part).sum_to_size(prefix.shape),
                )
            elif at > 0 and self.chain in ("minimum", "maximum"):
                prefix = tile.prefixes[at - 1]
                lead = prefix - part if self.chain == "minimum" else part - prefix
                of_part = _pass_where_positive.grad_input(slope, lead, 0, grad_input=lead)
                slope = (slope - of_part).sum_to_size(prefix.shape)
            if total is not None:
                of_part, pick = of_part.sum_to_size(part.shape), self.picks[at]
                if pick is None:
                    _cut(total, tile.window).add_(of_part)
                else:
                    _cut(total, tile.window, pick.axis).index_add_(
                        pick.axis, pick.rows[tile.window[pick.axis]], of_part
                    )

    def plain_sums(self, leaves: Sequence[Tensor], p: float) -> Tensor:
        """The same sums by operations that autograd can differentiate twice."""
        parts = [
            leaf if pick is None else leaf.index_select(*pick)
            for leaf, pick in zip(leaves, self.picks, strict=True)
        ]
        connectives: dict[str, logics.Connective] = {
            "product": torch.mul,
            "minimum": logics.MINIMUM,
            "maximum": logics.MAXIMUM,
        }
        values = reduce(connectives.get(self.chain, torch.add), parts)
        if self.chain in ("above", "below"):
            values = logics.AT_LEAST_ZERO(values) if self.chain == "above" else logics.AT_MOST_ONE(values)
        return reduce(torch.mul, self.masks, values**p).sum(self.reduced, keepdim=True)

    def _slope(self, tile: _Tile, p: float, seed: Tensor | None) -> Tensor:
        values = tile.values
        if p == 1:
            slope = torch.ones_like(values) if tile.mask is None else tile.mask.expand_as(values).contiguous()
        else:
            slope = power(values, p - 1)
        if self.chain == "below":
            slope = torch.ops.aten.hardtanh_backward(slope, values, -1.0, 1.0)
        elif self.chain == "above" and p <= 1:  # otherwise the slope at 0 is 0 by itself
            slope = _pass_where_positive(slope, values, 0)
        if seed is None:
            return slope
        seed = _cut(seed, tile.window)
        return slope.mul_(seed) if p not in (1, 2) else slope * seed

    def _mask(self, window: Window) -> Tensor:
        return reduce(torch.mul, [_cut(mask, window) for mask in self.masks])


class _SumPowers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: _Job, p: float, tracking: bool, *leaves: Tensor) -> Tensor:
        ctx.job, ctx.p, ctx.totals, ctx.tiles = job, p, None, None
        ctx.save_for_backward(*leaves)
        tracking = tracking and any(ctx.needs_input_grad)
        sums = leaves[0].new_zeros(job.result_shape, dtype=torch.float64)
        # One sum has one seed, so its gradient can be taken now, while each tile is in the cache.
        if tracking and sums.numel() == 1:
            ctx.totals = _zeros(leaves, ctx.needs_input_grad[3:])
        for tile in job.tiles(leaves):
            powers = (
                sum_of_squares(tile.values, job.reduced)
                if p == 2
                else power(tile.values, p).sum(job.reduced, keepdim=True)
            )
            _cut(sums, tile.window).add_(powers)
            if ctx.totals:
                job.add_gradients(tile, p, None, ctx.totals)
            elif tracking and list(job.tile) == list(job.sizes):
                ctx.tiles = [tile]
        return sums.to(leaves[0].dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        job, p, leaves, needed = ctx.job, ctx.p, ctx.saved_tensors, ctx.needs_input_grad[3:]
        if torch.is_grad_enabled():
            leaves = [leaf.view_as(leaf) for leaf in leaves]  # one tensor may be several leaves
            wanted = [leaf for leaf, is_needed in zip(leaves, needed, strict=True) if is_needed]
            found = iter(torch.autograd.grad(job.plain_sums(leaves, p), wanted, gradient, create_graph=True))
            return None, None, None, *[next(found) if is_needed else None for is_needed in needed]
        seed = gradient * p
        if ctx.totals:
            return None, None, None, *[None if total is None else total * seed for total in ctx.totals]
        totals = _zeros(leaves, needed)
        for tile in ctx.tiles or job.tiles(leaves):
            job.add_gradients(tile, p, seed, totals)
        ctx.tiles = None
        return None, None, None, *totals


def _zeros(leaves: Sequence[Tensor], needed: Sequence[bool]) -> list[Tensor | None]:
    return [
        torch.zeros_like(leaf) if is_needed else None for leaf, is_needed in zip(leaves, needed, strict=True)
    ]


def _cut(tensor: Tensor, window: Window, whole: int | None = None) -> Tensor:
    for axis, (part, length) in enumerate(zip(window, tensor.shape, strict=True)):
        if length > 1 and axis != whole and part.stop - part.start < length:
            tensor = tensor.narrow(axis, part.start, part.stop - part.start)
    return tensor


def _tile(sizes: Sequence[int], most: int) -> list[int]:
    """Whole last axes, so that every part is contiguous."""
    tile, room = [], max(1, most)
    for size in reversed(sizes):
        tile.append(-(-size // -(-size // room)))  # equal steps
        room = max(1, room // size)
    return tile[::-1]
