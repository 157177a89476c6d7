"""Evaluating a quantifier piece by piece. No piece's intermediates outlive it, in either pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from math import prod
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ..kernels.shortcuts import Partial
from ..tensors.indexing import Window, map_value, tensors, windows
from ..tensors.reading import free_to_read
from ..tensors.sums import LONGEST_RUN

# For each axis of an input, the quantifier's axis that it runs along, or None.
Layout = tuple[int | None, ...]


def extents(window: Window) -> list[int]:
    return [part.stop - part.start for part in window]


def cut(inputs: Sequence[Any], layouts: Sequence[Layout], window: Window) -> list[Any]:
    """The parts of the inputs that a tile reads."""
    return [
        map_value(itemgetter(_parts(layout, window)), value) if layout else value
        for value, layout in zip(inputs, layouts, strict=True)
    ]


def _parts(layout: Layout, window: Window) -> tuple[slice, ...]:
    return tuple([slice(None) if axis is None else window[axis] for axis in layout])


@dataclass(frozen=True)
class Tiling:
    evaluate: Callable[[Sequence[int], Sequence[Any]], Partial]  # of a tile's sizes and inputs
    sizes: Sequence[int]
    tile: Sequence[int]
    reduced: tuple[int, ...]
    layouts: Sequence[Layout]

    def partials(self, inputs: Sequence[Any]) -> tuple[Tensor, Tensor]:
        """Aggregates and masses, with one entry for each tile along the reduced axes."""
        leaves, layouts, restore = _flattened(inputs, self.layouts)

        def evaluate(window: Window, pieces: Sequence[Tensor]) -> list[Tensor]:
            values, mass = self.evaluate(extents(window), restore(pieces))
            return [values, torch.as_tensor(mass).detach().to(values).expand_as(values)]

        corner = [slice(0, 1)] * len(self.sizes)
        sample = evaluate(corner, [piece.detach() for piece in cut(leaves, layouts, corner)])[0]
        shape = list(self.sizes)
        for axis in self.reduced:  # a list in segments, which is never cut, gives several
            shape[axis] = sample.shape[axis] * -(-self.sizes[axis] // self.tile[axis])
        result = _Port(self._place, shape, sample.dtype, sample.device)
        ports = [
            _Port(partial(_parts, layout), leaf.shape, leaf.dtype, leaf.device)
            for leaf, layout in zip(leaves, layouts, strict=True)
        ]
        job = _Job(evaluate, self.sizes, self.tile, ports, [result, result])
        if sample.requires_grad:
            # The user's own operator has parameters, which only torch's slower recomputation can reach.
            job = replace(job, evaluate=partial(checkpoint, evaluate, use_reentrant=False))
        partials, masses = job.run(leaves) if sample.requires_grad else _Tiled.apply(job, *leaves)
        return partials, masses.detach()

    def _place(self, window: Window) -> tuple[slice, ...]:
        """Where a tile's partial aggregates go."""
        place = list(window)
        for axis in self.reduced:
            ordinal = window[axis].start // self.tile[axis]
            place[axis] = slice(None) if self.tile[axis] == self.sizes[axis] else slice(ordinal, ordinal + 1)
        return tuple(place)


def _flattened(
    inputs: Sequence[Any], layouts: Sequence[Layout]
) -> tuple[list[Tensor], list[Layout], Callable[[Sequence[Tensor]], list[Any]]]:
    """autograd only sees tensors that are passed one by one. The function puts pieces back."""
    is_value = [isinstance(value, Tensor | dict | tuple | list) for value in inputs]
    found = [
        (leaf if 0 in leaf.stride() else leaf.contiguous(), layout)
        for value, layout in compress(zip(inputs, layouts, strict=True), is_value)
        for leaf in tensors(value)
    ]

    def restore(pieces: Sequence[Tensor]) -> list[Any]:
        rest = iter(pieces)
        pairs = zip(inputs, is_value, strict=True)
        return [map_value(lambda _: next(rest), value) if split else value for value, split in pairs]

    return [leaf for leaf, _ in found], [layout for _, layout in found], restore


class _Port(NamedTuple):
    """A tensor that every tile reads, or adds to, a part of."""

    part: Callable[[Window], tuple[slice, ...]]
    shape: Sequence[int]
    dtype: torch.dtype
    device: torch.device


@dataclass(frozen=True)
class _Job:
    """A sum over tiles. So is its gradient, and therefore every derivative stays within the budget."""

    evaluate: Callable[[Window, Sequence[Tensor]], Sequence[Tensor | None]]
    sizes: Sequence[int]
    tile: Sequence[int]
    inputs: Sequence[_Port]
    outputs: Sequence[_Port]

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        is_long = prod(self.sizes) > LONGEST_RUN * prod(self.tile)
        totals = [
            torch.zeros(port.shape, dtype=torch.float64 if is_long else port.dtype, device=port.device)
            for port in self.outputs
        ]
        for window in windows(self.sizes, self.tile):
            pieces = [tensor[port.part(window)] for tensor, port in zip(inputs, self.inputs, strict=True)]
            for total, port, piece in zip(totals, self.outputs, self.evaluate(window, pieces), strict=True):
                if piece is not None:
                    total[port.part(window)].add_(piece)
        return [total.to(port.dtype) for total, port in zip(totals, self.outputs, strict=True)]

    def gradient(self, wanted: Sequence[int], seeded: Sequence[int]) -> "_Job":
        """From the inputs and the gradients of the `seeded` outputs, to those of the `wanted` inputs."""
        count = len(self.inputs)

        def evaluate(window: Window, pieces: Sequence[Tensor]) -> Sequence[Tensor | None]:
            again, seeds = torch.is_grad_enabled(), pieces[count:]
            if not again and all(free_to_read(seed) and not seed.any() for seed in seeds):
                return [None] * len(wanted)  # as for all tiles but one under min and max
            own = [piece if again else piece.detach() for piece in pieces[:count]]
            with torch.enable_grad():
                for at in wanted:
                    own[at] = own[at].view_as(own[at]).requires_grad_()
                results = self.evaluate(window, own)
            pairs = [(results[at], seed) for at, seed in zip(seeded, seeds, strict=True)]
            live = [(result, seed) for result, seed in pairs if result is not None and result.requires_grad]
            if not live:
                return [None] * len(wanted)
            roots, slopes = zip(*live, strict=True)
            tracked = [own[at] for at in wanted]
            return torch.autograd.grad(roots, tracked, slopes, create_graph=again, allow_unused=True)

        inputs = [*self.inputs, *(self.outputs[at] for at in seeded)]
        return _Job(evaluate, self.sizes, self.tile, inputs, [self.inputs[at] for at in wanted])


class _Tiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: _Job, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.job = job
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs)
        return tuple(job.run(inputs))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        wanted = [at for at, needed in enumerate(ctx.needs_input_grad[1:]) if needed]
        seeds = {at: gradient for at, gradient in enumerate(gradients) if gradient is not None}
        found = _Tiled.apply(ctx.job.gradient(wanted, list(seeds)), *ctx.saved_tensors, *seeds.values())
        return None, *map(dict(zip(wanted, found, strict=True)).get, range(len(ctx.job.inputs)))
