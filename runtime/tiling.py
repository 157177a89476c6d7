"""Evaluating a quantifier piece by piece. No piece's intermediates outlive it, in either pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fol.runtime.indexing import map_value, tensors

# For each axis of an input, the quantifier's axis that it runs along, or None.
Layout = tuple[int | None, ...]


def windows(sizes: Sequence[int], tile: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    steps = zip(sizes, tile, strict=True)
    return product(
        *[[slice(at, min(at + step, size)) for at in range(0, size, step)] for size, step in steps]
    )


def cut(value: Any, layout: Layout, window: Sequence[slice]) -> Any:
    """The part of an input that a tile reads."""
    parts = tuple(slice(None) if axis is None else window[axis] for axis in layout)
    return map_value(lambda leaf: leaf[parts], value) if layout else value


@dataclass(frozen=True)
class Tiling:
    """`evaluate(sizes, inputs)` gives a tile's partial aggregates, with the tile's rank, and their masses."""

    evaluate: Callable[[Sequence[int], Sequence[Any]], tuple[Tensor, float | Tensor]]
    sizes: Sequence[int]
    tile: Sequence[int]
    reduced: tuple[int, ...]
    layouts: Sequence[Layout]
    memory_budget: int

    def partials(self, inputs: Sequence[Any]) -> tuple[Tensor, Tensor]:
        """Aggregates and masses, with one entry for each tile along the reduced axes."""
        _keep_freed_tiles()
        leaves: list[Any] = []
        layouts: list[Layout] = []
        for value, layout in zip(inputs, self.layouts, strict=True):
            parts = tensors(value) if layout else [value]
            leaves += [part.contiguous() if layout and 0 not in part.stride() else part for part in parts]
            layouts += [layout] * len(parts)

        def evaluate(sizes: Sequence[int], pieces: Sequence[Any]) -> tuple[Tensor, float | Tensor]:
            rest = iter(pieces)
            values = [
                _refill(value, rest) if layout else next(rest)
                for value, layout in zip(inputs, self.layouts, strict=True)
            ]
            return self.evaluate(sizes, values)

        flat = Tiling(evaluate, self.sizes, self.tile, self.reduced, layouts, self.memory_budget)
        results: tuple[Tensor, Tensor] = _Tiled.apply(flat, torch.is_grad_enabled(), *leaves)
        return results

    def place(self, window: Sequence[slice]) -> tuple[slice, ...]:
        """Where a tile's partial aggregates go."""
        place = list(window)
        for axis in self.reduced:
            ordinal = window[axis].start // self.tile[axis]
            place[axis] = slice(None) if self.tile[axis] == self.sizes[axis] else slice(ordinal, ordinal + 1)
        return tuple(place)

    def cut(self, value: Any, position: int, window: Sequence[slice]) -> Any:
        layout = self.layouts[position]
        return (
            value[tuple(slice(None) if axis is None else window[axis] for axis in layout)]
            if layout
            else value
        )

    def run(
        self, window: Sequence[slice], inputs: Sequence[Any], wanted: Sequence[int]
    ) -> tuple[Tensor, float | Tensor, list[Tensor]]:
        """One tile, tracking gradients for the wanted inputs, whose pieces come last."""
        pieces = [
            self.cut(value.detach() if isinstance(value, Tensor) else value, position, window)
            for position, value in enumerate(inputs)
        ]
        tracked = [pieces[position].requires_grad_() for position in wanted]
        with torch.set_grad_enabled(bool(wanted)):
            return *self.evaluate([part.stop - part.start for part in window], pieces), tracked

    def can_keep_slopes(self, inputs: Sequence[Any], wanted: Sequence[int]) -> bool:
        """Whether to differentiate each tile while it is in the cache, and so spare the second evaluation.

        That needs a single aggregate for each tile, and room for all their gradients.
        """
        counts = [-(-size // step) for size, step in zip(self.sizes, self.tile, strict=True)]
        if any(step > 1 for axis, step in enumerate(self.tile) if axis not in self.reduced):
            return False
        needed = sum(
            inputs[position].nbytes
            * prod(n for axis, n in enumerate(counts) if axis not in self.layouts[position])
            for position in wanted
        )
        return bool(needed <= self.memory_budget // 4)


class _Tiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tiling: Tiling, tracking: bool, *inputs: Any) -> tuple[Tensor, Tensor]:
        wanted = [
            at
            for at, value in enumerate(inputs)
            if tracking and isinstance(value, Tensor) and value.requires_grad
        ]
        keep = bool(wanted) and tiling.can_keep_slopes(inputs, wanted)
        ctx.tiling, ctx.wanted, ctx.slopes = tiling, wanted, []
        ctx.others = [None if isinstance(value, Tensor) else value for value in inputs]
        ctx.save_for_backward(*[value if isinstance(value, Tensor) else None for value in inputs])
        results: list[Tensor] = []
        for window in windows(tiling.sizes, tiling.tile):
            partial, mass, tracked = tiling.run(window, inputs, wanted if keep else ())
            if not results:
                shape = [
                    partial.shape[axis]
                    if step == size
                    else -(-size // step)
                    if axis in tiling.reduced
                    else size
                    for axis, (size, step) in enumerate(zip(tiling.sizes, tiling.tile, strict=True))
                ]
                results = [partial.new_empty(shape), partial.new_empty(shape)]
            if keep and partial.numel() == 1:
                ctx.slopes.append(_gradients(partial, tracked, torch.ones_like(partial)))
            place = tiling.place(window)
            results[0][place], results[1][place] = partial.detach(), mass
        ctx.mark_non_differentiable(results[1])
        return results[0], results[1]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        tiling, wanted = ctx.tiling, ctx.wanted
        inputs = [
            other if saved is None else saved
            for saved, other in zip(ctx.saved_tensors, ctx.others, strict=True)
        ]
        totals = {at: inputs[at].new_zeros(inputs[at].shape) for at in wanted}
        for ordinal, window in enumerate(windows(tiling.sizes, tiling.tile)):
            seed = gradient[tiling.place(window)]
            if ctx.slopes:
                for at, slope in zip(wanted, ctx.slopes[ordinal], strict=True):
                    if slope is not None:
                        tiling.cut(totals[at], at, window).addcmul_(slope, seed.reshape(()))
            else:
                partial, _, tracked = tiling.run(window, inputs, wanted)
                for at, piece in zip(wanted, _gradients(partial, tracked, seed), strict=True):
                    if piece is not None:
                        tiling.cut(totals[at], at, window).add_(piece)
        return None, None, *[totals.get(at) for at in range(len(inputs))]


def _gradients(partial: Tensor, tracked: Sequence[Tensor], seed: Tensor) -> Sequence[Tensor | None]:
    if not partial.requires_grad:
        return [None] * len(tracked)
    return torch.autograd.grad(partial, tracked, seed, allow_unused=True)


def _refill(value: Any, leaves: Iterator[Any]) -> Any:
    return map_value(lambda _: next(leaves), value)


@cache
def _keep_freed_tiles() -> None:
    """glibc returns freed blocks to the system, and every tile would fault its pages in again.

    It stops doing so for sizes up to that of the largest block freed so far, if that is below 32 MiB.
    """
    torch.empty(31 << 20, dtype=torch.uint8)
