"""Evaluating a quantifier piece by piece. No piece's intermediates outlive it, in either pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ..kernels.shortcuts import Partial
from ..tensors.indexing import Window, map_value, windows
from ..tensors.recomputing import Job, Port, flattened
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
        found, restore = flattened(inputs)
        leaves = [leaf if 0 in leaf.stride() else leaf.contiguous() for each in found for leaf in each]
        layouts = [layout for each, layout in zip(found, self.layouts, strict=True) for _ in each]

        def evaluate(window: Window, pieces: Sequence[Tensor]) -> list[Tensor]:
            values, mass = self.evaluate(extents(window), restore(pieces))
            return [values, torch.as_tensor(mass).detach().to(values).expand_as(values)]

        corner = [slice(0, 1)] * len(self.sizes)
        sample = evaluate(corner, [piece.detach() for piece in cut(leaves, layouts, corner)])[0]
        shape = list(self.sizes)
        for axis in self.reduced:  # a list in segments, which is never cut, gives several
            shape[axis] = sample.shape[axis] * -(-self.sizes[axis] // self.tile[axis])
        result = Port(self._place, shape, sample.dtype, sample.device)
        ports = [Port.of(leaf, partial(_parts, layout)) for leaf, layout in zip(leaves, layouts, strict=True)]
        is_long = prod(self.sizes) > LONGEST_RUN * prod(self.tile)
        job = Job(evaluate, partial(windows, self.sizes, self.tile), is_long, ports, [result, result])
        if sample.requires_grad:
            # The user's own operator has parameters, which only torch's slower recomputation can reach.
            job = replace(job, evaluate=partial(checkpoint, evaluate, use_reentrant=False))
        partials, masses = job.run(leaves) if sample.requires_grad else job.recomputed(leaves)
        return partials, masses.detach()

    def _place(self, window: Window) -> tuple[slice, ...]:
        """Where a tile's partial aggregates go."""
        place = list(window)
        for axis in self.reduced:
            ordinal = window[axis].start // self.tile[axis]
            place[axis] = slice(None) if self.tile[axis] == self.sizes[axis] else slice(ordinal, ordinal + 1)
        return tuple(place)
