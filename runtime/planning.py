"""Choosing, at run-time sizes, between evaluating a quantifier whole, contracting it and tiling it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import NamedTuple

from fol.runtime import costs
from fol.runtime.contraction import Contraction

# A tile's last axis is halved last once it is this short, as short rows defeat vector instructions.
SHORT_ROW = 256


class Footprint(NamedTuple):
    """A tensor's elements: `factor` times the sizes of some of the quantifier's axes."""

    axes: tuple[int, ...]
    factor: int = 1

    def at(self, sizes: Sequence[int]) -> int:
        return self.factor * prod([sizes[axis] for axis in self.axes])


@dataclass(frozen=True, eq=False)
class Shape:
    """What planning needs to know of a quantifier."""

    inputs: tuple[Footprint, ...]
    intermediates: tuple[Footprint, ...]  # the body's, and the aggregator's
    reduced: tuple[int, ...]
    splittable: tuple[int, ...]
    contractions: tuple[Contraction, ...]
    has_inner_quantifier: bool

    def elements(self, sizes: Sequence[int]) -> int:
        # Each intermediate has a gradient too.
        return 2 * sum(tensor.at(sizes) for tensor in self.intermediates)


class Plan(NamedTuple):
    contraction: Contraction | None
    tile: tuple[int, ...] | None
    visits: int  # instances that are evaluated one by one
    elements: int  # held at the peak


@lru_cache(maxsize=1024)
def plan(shape: Shape, sizes: tuple[int, ...], room: int, cache_tile: int | None, contract: bool) -> Plan:
    """`room` is the budget in elements. Tiles have at most `cache_tile` instances, if it is given."""
    instances = prod(sizes)
    if contract and shape.contractions and instances > costs.SMALL:
        best = min(shape.contractions, key=lambda contraction: contraction.cost(sizes).work)
        if best.cost(sizes).work < instances * (len(best.factors) + 1):

            def held(tile: Sequence[int]) -> int:
                return 2 * (len(best.factors) + 2) * best.cost(tile).largest

            tile = _shrink(shape, sizes, lambda tile: held(tile) <= room)
            count = prod(-(-size // step) for size, step in zip(sizes, tile, strict=True))
            return Plan(best, None if tile == sizes else tile, count * best.cost(tile).largest, held(tile))
    # An inner quantifier tiles itself, and would only be repeated by small outer tiles.
    limit = instances if cache_tile is None or shape.has_inner_quantifier else cache_tile
    tile = _shrink(shape, sizes, lambda tile: prod(tile) <= limit and shape.elements(tile) <= room)
    return Plan(None, None if tile == sizes else tile, instances, shape.elements(tile))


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
