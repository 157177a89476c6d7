"""Choosing, at run-time sizes, between evaluating a quantifier whole, contracting it and tiling it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import NamedTuple

from fol.runtime import costs
from fol.runtime.shortcuts import Footprint, Shortcut

# A tile's last axis is halved last once it is this short, as short rows defeat vector instructions.
SHORT_ROW = 256


@dataclass(frozen=True, eq=False)
class Shape:
    """What planning needs to know of a quantifier."""

    inputs: tuple[Footprint, ...]
    intermediates: tuple[Footprint, ...]  # the body's, and the aggregator's
    reduced: tuple[int, ...]
    splittable: tuple[int, ...]
    shortcuts: tuple[Shortcut, ...]
    has_inner_quantifier: bool

    def elements(self, sizes: Sequence[int]) -> int:
        # Each intermediate has a gradient too.
        return 2 * sum(tensor.at(sizes) for tensor in self.intermediates)


class Plan(NamedTuple):
    shortcut: Shortcut | None
    tile: tuple[int, ...] | None
    visits: int  # instances that are evaluated one by one
    elements: int  # held at the peak
    inner_tile: int = 0  # instances in the tiles that a shortcut makes itself


@lru_cache(maxsize=1024)
def plan(shape: Shape, sizes: tuple[int, ...], room: int, cache_tile: int | None, p: float | None) -> Plan:
    """`room` is the budget in elements, and without `p` there are no shortcuts.

    Tiles have at most `cache_tile` instances, if it is given.
    """
    instances = prod(sizes)
    offers = [offer for offer in shape.shortcuts if p is not None and offer.allows(p)]
    if offers and instances > costs.SMALL:
        best = min(offers, key=lambda offer: offer.cost(sizes).work)
        if best.cost(sizes).work < instances * (len(shape.intermediates) + 1):
            return _with_shortcut(shape, sizes, room, cache_tile, best)
    # An inner quantifier tiles itself, and would only be repeated by small outer tiles.
    limit = instances if cache_tile is None or shape.has_inner_quantifier else cache_tile
    tile = _shrink(shape, sizes, lambda tile: prod(tile) <= limit and shape.elements(tile) <= room)
    return Plan(None, None if tile == sizes else tile, instances, shape.elements(tile))


def _with_shortcut(
    shape: Shape, sizes: tuple[int, ...], room: int, cache_tile: int | None, shortcut: Shortcut
) -> Plan:
    per_instance = shortcut.tile_tensors
    workspace = min(room // 2, per_instance * min(prod(sizes), cache_tile or room))

    def held(tile: Sequence[int]) -> int:
        return (
            workspace + shortcut.cost(tile).held + 2 * sum(tensor.at(tile) for tensor in shortcut.preparation)
        )

    tile = _shrink(shape, sizes, lambda tile: held(tile) <= room)
    count = prod(-(-size // step) for size, step in zip(sizes, tile, strict=True))
    visits = min(prod(sizes), count * shortcut.cost(tile).visits)
    return Plan(
        shortcut, None if tile == sizes else tile, visits, held(tile), workspace // max(per_instance, 1)
    )


def _shrink(shape: Shape, sizes: tuple[int, ...], fits: Callable[[Sequence[int]], bool]) -> tuple[int, ...]:
    """Halves the axis that costs the least extra traffic, until the tile fits."""
    kept = Footprint(tuple(axis for axis in range(len(sizes)) if axis not in shape.reduced), 16)

    def traffic(tile: tuple[int, ...]) -> tuple[bool, float]:
        short = tile[-1] < min(SHORT_ROW, sizes[-1])
        return short, sum(tensor.at(tile) for tensor in (*shape.inputs, kept)) / prod(tile)

    tile = sizes
    while not fits(tile):
        halves = [
            (*tile[:axis], -(-tile[axis] // 2), *tile[axis + 1 :])
            for axis in shape.splittable
            if tile[axis] > 1
        ]
        if not halves:
            break
        tile = min(halves, key=traffic)
    return tile
