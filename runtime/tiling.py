"""Evaluating a quantifier piece by piece. No piece's intermediates outlive it, in either pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

from fol.runtime import costs
from fol.runtime.indexing import map_value, tensors

# For each axis of an input, the quantifier's axis that it runs along, or None.
Layout = tuple[int | None, ...]
Window = Sequence[slice]
# Aggregates, with the rank of the quantifier's space, and the number of instances in each.
Partial = tuple[Tensor, float | Tensor]


def windows(sizes: Sequence[int], tile: Sequence[int]) -> Iterator[Window]:
    steps = zip(sizes, tile, strict=True)
    return product(
        *[[slice(at, min(at + step, size)) for at in range(0, size, step)] for size, step in steps]
    )


def extents(window: Window) -> list[int]:
    return [part.stop - part.start for part in window]


def cut(inputs: Sequence[Any], layouts: Sequence[Layout], window: Window) -> list[Any]:
    """The parts of the inputs that a tile reads."""
    return [
        _cut(value, layout, window) if layout else value
        for value, layout in zip(inputs, layouts, strict=True)
    ]


def _cut(value: Any, layout: Layout, window: Window) -> Any:
    parts = tuple([slice(None) if axis is None else window[axis] for axis in layout])
    return map_value(lambda leaf: leaf[parts], value)


@dataclass(frozen=True)
class Tiling:
    evaluate: Callable[[Sequence[int], Sequence[Any]], Partial]  # of a tile's sizes and inputs
    sizes: Sequence[int]
    tile: Sequence[int]
    reduced: tuple[int, ...]
    layouts: Sequence[Layout]
    room_for_slopes: int  # bytes

    def partials(self, inputs: Sequence[Any]) -> tuple[Tensor, Tensor]:
        """Aggregates and masses, with one entry for each tile along the reduced axes."""
        flat, leaves = self._without_records(inputs)
        tracking = torch.is_grad_enabled()
        if tracking and flat.run([slice(0, 1)] * len(self.sizes), leaves, ())[0][0].requires_grad:
            # The user's own operator has parameters, which only torch's slower recomputation can reach.
            return flat.collect(
                lambda window: checkpoint(
                    flat.evaluate, extents(window), cut(leaves, flat.layouts, window), use_reentrant=False
                )
            )
        results: tuple[Tensor, Tensor] = _Tiled.apply(flat, tracking, *leaves)
        return results

    def collect(self, evaluate: Callable[[Window], Partial]) -> tuple[Tensor, Tensor]:
        results: list[Tensor] = []
        for window in windows(self.sizes, self.tile):
            partial, mass = evaluate(window)
            if not results:
                shape = [
                    partial.shape[axis]
                    if step == size
                    else -(-size // step)
                    if axis in self.reduced
                    else size
                    for axis, (size, step) in enumerate(zip(self.sizes, self.tile, strict=True))
                ]
                results = [partial.new_empty(shape), partial.new_empty(shape)]
            place = self.place(window)
            results[0][place], results[1][place] = partial, mass
        return results[0], results[1]

    def place(self, window: Window) -> tuple[slice, ...]:
        """Where a tile's partial aggregates go."""
        place = list(window)
        for axis in self.reduced:
            ordinal = window[axis].start // self.tile[axis]
            place[axis] = slice(None) if self.tile[axis] == self.sizes[axis] else slice(ordinal, ordinal + 1)
        return tuple(place)

    def run(
        self, window: Window, inputs: Sequence[Any], wanted: Sequence[int]
    ) -> tuple[Partial, list[Tensor]]:
        """One tile, cut off from the inputs' history; and the pieces of the wanted inputs."""
        pieces = [
            piece.detach() if isinstance(piece, Tensor) else piece
            for piece in cut(inputs, self.layouts, window)
        ]
        tracked = [pieces[at].requires_grad_() for at in wanted]
        with torch.set_grad_enabled(bool(wanted) or torch.is_grad_enabled()):
            return self.evaluate(extents(window), pieces), tracked

    def can_keep_slopes(self, inputs: Sequence[Any], wanted: Sequence[int]) -> bool:
        """Whether to differentiate each tile while it is in the cache, and so spare the second evaluation.

        That needs a single aggregate for each tile, and room for all their gradients.
        """
        counts = [-(-size // step) for size, step in zip(self.sizes, self.tile, strict=True)]
        if any(step > 1 for axis, step in enumerate(self.tile) if axis not in self.reduced):
            return False
        copies = [prod(n for axis, n in enumerate(counts) if axis not in self.layouts[at]) for at in wanted]
        return (
            sum(int(inputs[at].nbytes) * n for at, n in zip(wanted, copies, strict=True))
            <= self.room_for_slopes
        )

    def _without_records(self, inputs: Sequence[Any]) -> tuple["Tiling", list[Any]]:
        """autograd only sees tensors that are passed one by one."""
        leaves: list[Any] = []
        layouts: list[Layout] = []
        is_value = [
            bool(layout) or _is_record(value) for value, layout in zip(inputs, self.layouts, strict=True)
        ]
        for value, layout, split in zip(inputs, self.layouts, is_value, strict=True):
            parts = (
                [leaf if 0 in leaf.stride() else leaf.contiguous() for leaf in tensors(value)]
                if split
                else [value]
            )
            leaves += parts
            layouts += [layout] * len(parts)

        def evaluate(sizes: Sequence[int], pieces: Sequence[Any]) -> Partial:
            rest = iter(pieces)
            pairs = zip(inputs, is_value, strict=True)
            return self.evaluate(
                sizes,
                [map_value(lambda _: next(rest), value) if split else next(rest) for value, split in pairs],
            )

        return replace(self, evaluate=evaluate, layouts=layouts), leaves


class _Tiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tiling: Tiling, tracking: bool, *inputs: Any) -> tuple[Tensor, Tensor]:
        wanted = [at for at, needed in enumerate(ctx.needs_input_grad[2:]) if needed and tracking]
        keep = bool(wanted) and tiling.can_keep_slopes(inputs, wanted)
        ctx.tiling, ctx.wanted, ctx.slopes = tiling, wanted, []
        ctx.others = [None if isinstance(value, Tensor) else value for value in inputs]
        ctx.save_for_backward(*[value if isinstance(value, Tensor) else None for value in inputs])

        def evaluate(window: Window) -> Partial:
            (partial, mass), tracked = tiling.run(window, inputs, wanted if keep else ())
            if keep and partial.numel() == 1:
                ctx.slopes.append(_gradients(partial, tracked, torch.ones_like(partial)))
            return partial.detach(), mass

        partials, masses = tiling.collect(evaluate)
        ctx.mark_non_differentiable(masses)
        return partials, masses

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        tiling, wanted = ctx.tiling, ctx.wanted
        inputs = [
            other if saved is None else saved
            for saved, other in zip(ctx.saved_tensors, ctx.others, strict=True)
        ]
        totals = {at: inputs[at].new_zeros(inputs[at].shape) for at in wanted}
        layouts = [tiling.layouts[at] for at in wanted]
        for ordinal, window in enumerate(windows(tiling.sizes, tiling.tile)):
            seed = gradient[tiling.place(window)]
            if costs.free_to_read(seed) and not seed.any():  # as for all tiles but one under min and max
                continue
            if ctx.slopes:
                pieces = [
                    None if slope is None else slope * seed.reshape(()) for slope in ctx.slopes[ordinal]
                ]
            else:
                (partial, _mass), tracked = tiling.run(window, inputs, wanted)
                pieces = list(_gradients(partial, tracked, seed))
            for total, piece in zip(cut(list(totals.values()), layouts, window), pieces, strict=True):
                if piece is not None:
                    total.add_(piece)
        return None, None, *[totals.get(at) for at in range(len(inputs))]


def _gradients(partial: Tensor, tracked: Sequence[Tensor], seed: Tensor) -> Sequence[Tensor | None]:
    if not partial.requires_grad:
        return [None] * len(tracked)
    return torch.autograd.grad(partial, tracked, seed, allow_unused=True)


def _is_record(value: Any) -> bool:
    return isinstance(value, dict | tuple | list)
