"""The plan of one aggregation, which running, checking and explaining all read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from .. import thresholds
from ..kernels.shortcuts import Footprint, Shortcut

# A tile's last axis is halved last once it is this short, as short rows defeat vector instructions.
SHORT_ROW = 256


@dataclass(frozen=True, eq=False)
class Shape:
    """What planning needs to know of an aggregation."""

    inputs: tuple[Footprint, ...]
    intermediates: tuple[Footprint, ...]  # the body's, and the aggregator's
    reduced: tuple[int, ...]
    splittable: tuple[int, ...]
    shortcuts: tuple[Shortcut, ...]
    has_inner_quantifier: bool

    def elements(self, sizes: Sequence[int]) -> int:
        # Each intermediate has a gradient too.
        return 2 * sum(tensor.at(sizes) for tensor in self.intermediates)


class Space(NamedTuple):
    elements: int  # in the memory budget
    cache_tile: int | None  # the most instances in a tile, if that is limited


class Plan(NamedTuple):
    shortcut: Shortcut | None
    tile: tuple[int, ...] | None
    visits: int  # instances that are evaluated one by one
    elements: int  # held at the peak

    in_loops: bool = False
    excess: float = 0  # how many budgets it takes, if no tile fits into one

    def __str__(self) -> str:
        tiles = self.tile and "tiles of " + " x ".join(f"{size:,}" for size in self.tile)
        return ", in ".join(map(str, filter(None, (self.shortcut, tiles)))) or (
            "loops" if self.in_loops else "direct"
        )


def make_plan(shape: Shape, sizes: tuple[int, ...], space: Space, offers: Sequence[Shortcut]) -> Plan:
    instances = prod(sizes)
    if offers and instances > thresholds.DIRECT_INSTANCES:
        best = min(offers, key=lambda offer: offer.cost(sizes).work)
        if best.cost(sizes).work < instances * (len(shape.intermediates) + 1):
            return _with_shortcut(shape, sizes, space, best)
    # An inner quantifier tiles itself, and would only be repeated by small outer tiles.
    limit = instances if space.cache_tile is None or shape.has_inner_quantifier else space.cache_tile
    tile = _shrink(shape, sizes, lambda tile: prod(tile) <= limit and shape.elements(tile) <= space.elements)
    held = shape.elements(tile)
    excess = held / max(space.elements, 1) if held > space.elements else 0
    return Plan(None, None if tile == sizes else tile, instances, held, excess=excess)


def _with_shortcut(shape: Shape, sizes: tuple[int, ...], space: Space, shortcut: Shortcut) -> Plan:
    def held(tile: Sequence[int]) -> int:
        prepared = sum(tensor.at(tile) for tensor in shortcut.preparation)
        return shortcut.cost(tile).held + 2 * prepared

    tile = _shrink(shape, sizes, lambda tile: held(tile) <= space.elements)
    count = prod(-(-size // step) for size, step in zip(sizes, tile, strict=True))
    visits = min(prod(sizes), count * shortcut.cost(tile).visits)
    return Plan(shortcut, None if tile == sizes else tile, visits, held(tile))


def _shrink(shape: Shape, sizes: tuple[int, ...], fits: Callable[[Sequence[int]], bool]) -> tuple[int, ...]:
    """Halves the axis that costs the least extra traffic, until the tile fits."""
    kept = Footprint(tuple(axis for axis in range(len(sizes)) if axis not in shape.reduced), 16)

    def traffic(tile: tuple[int, ...]) -> tuple[bool, float]:
        short = tile[-1] < min(SHORT_ROW, sizes[-1])
        return short, sum(tensor.at(tile) for tensor in (*shape.inputs, kept)) / prod(tile)

    tile = sizes
    while 0 not in tile and not fits(tile):
        halves = [
            (*tile[:axis], -(-tile[axis] // 2), *tile[axis + 1 :])
            for axis in shape.splittable
            if tile[axis] > 1
        ]
        if not halves:
            break
        tile = min(halves, key=traffic)
    return tile
