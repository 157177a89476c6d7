"""The least true instances of a quantifier, tile by tile."""

from math import prod
from typing import Any

import torch
from torch import Tensor

from ..tensors.indexing import ravel, unravel, windows
from .reductions import Reduction
from .tiling import cut, extents

EXCLUDED = 2.0


def least(
    reduction: Reduction, sizes: tuple[int, ...], _parents: None, count: int, *inputs: Any
) -> list[Tensor]:
    """The `count` smallest values, and their row-major places among the reduced axes, which come last."""
    split, device = reduction.shape.reduced[0], reduction.device
    count = min(count, prod(sizes[split:]))
    best = torch.full((*sizes[:split], count), EXCLUDED + 1, dtype=torch.float64, device=device)
    places = best.new_zeros(best.shape, dtype=torch.long)
    for window in windows(sizes, reduction.plan(sizes, None, inputs).tile or sizes) if count else ():
        shape, rows = extents(window), tuple(window[:split])
        values, passes, _ = reduction.body(*shape, *cut(inputs, reduction.layouts, window))
        values = (values if passes is None else values.where(passes, EXCLUDED)).expand(shape).flatten(split)
        values, found = values.topk(min(count, values.shape[-1]), largest=False)
        indexes = [
            index + part.start
            for index, part in zip(unravel(found, shape[split:]), window[split:], strict=True)
        ]
        best[rows], order = torch.cat([best[rows], values], -1).topk(count, largest=False)
        places[rows] = torch.cat([places[rows], ravel(indexes, sizes[split:])], -1).gather(-1, order)
    return [best, places]
