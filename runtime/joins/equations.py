"""The solutions of one linear equation over integers, as paths through layers, without listing them.

A layer has an edge for each partial sum and value of its variable that some solution uses. For two numbers
that add up to a total, the partial sums are the carries.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import gcd
from typing import Any, NamedTuple

import numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from fol.errors import BindingError, LimitError, Span

from ..limits import Limits

LARGEST_SUM, MOST_SOLUTIONS = 1 << 62, 1e280
# The bytes for each edge that is tried, and how many may be tried for each value that a factor has.
BYTES_PER_EDGE, EDGES_PER_VALUE = 64, 64

Integers = NDArray[numpy.int64]


class Layer(NamedTuple):
    """For each edge: its target's place, its value's place, its two ends, and the paths that lead to it."""

    rows: Tensor
    values: Tensor
    sources: Tensor
    destinations: Tensor  # in the last layer, the rows again
    paths: Tensor
    width: int  # how many destinations there are


class _Edges(NamedTuple):
    rows: Integers
    values: Integers
    sources: Integers
    destinations: Integers


def solve(
    targets: Tensor, coefficients: Sequence[int], domains: Sequence[Tensor], limits: Limits, span: Span
) -> list[Layer]:
    """For each target, the ways for the coefficients times a value of each domain to add up to it."""
    terms = [
        [factor * value for value in each.tolist()]
        for factor, each in zip(coefficients, domains, strict=True)
    ]
    if sum(max(map(abs, own), default=0) for own in terms) >= LARGEST_SUM:
        message = "the terms of this equation can add up to 2^62 or more, which overflows"
        raise BindingError(message, span, "split it into equations with smaller coefficients")
    lows = [min(own, default=0) for own in terms]
    steps = [numpy.array(own, numpy.int64) - low for own, low in zip(terms, lows, strict=True)]
    wanted = targets.reshape(-1).cpu().numpy()
    rows = numpy.flatnonzero(abs(wanted.astype(float)) <= LARGEST_SUM if all(terms) else [])
    remaining = wanted[rows] - sum(lows)
    most = limits.memory_budget // BYTES_PER_EDGE + EDGES_PER_VALUE * len(wanted) * sum(map(len, terms))
    # Small coefficients first suit digits. Large ones first suit those that have no common divisor.
    if (edges := _search(rows, remaining, steps, most)) is None:
        if (backwards := _search(rows, remaining, steps[::-1], most)) is None:
            raise LimitError(
                f"this equation has too many partial sums: over {most:,} would be tried",
                span,
                "use coefficients with common divisors, fewer variables, or a larger memory_budget",
            )
        edges = [
            each._replace(sources=each.destinations, destinations=each.sources) for each in backwards[::-1]
        ]
    layers = list(_with_paths(edges, len(wanted), span))
    lengths, widths = _evened([len(each[0]) for each in layers]), _evened([each[-1] for each in layers])
    found = []
    for (*indexes, paths, _), length, width in zip(layers, lengths, widths, strict=True):
        # The spare edges repeat the last one, and no path leads to them.
        places = numpy.arange(length).clip(max=len(paths) - 1)
        arrays = [*(each[places] for each in indexes), paths[places] * (places == numpy.arange(length))]
        found.append(Layer._make([*(torch.from_numpy(each).to(targets.device) for each in arrays), width]))
    return found


def _with_paths(layers: Sequence[_Edges], count: int, span: Span) -> Iterator[tuple[Any, ...]]:
    """The fields of each Layer, as arrays."""
    reaching: NDArray[Any] = numpy.ones(count)
    for at, (rows, values, sources, destinations) in enumerate(layers, 1):
        sources, destinations = rows if at == 1 else sources, rows if at == len(layers) else destinations
        reaching = numpy.bincount(destinations, paths := reaching[sources].astype(float))
        if reaching.max(initial=0) > MOST_SOLUTIONS:
            raise LimitError(f"this equation has over {MOST_SOLUTIONS:g} solutions, too many to weigh", span)
        yield rows, values, sources, destinations, paths, len(reaching)


def _evened(sizes: list[int]) -> list[int]:
    """One round size for all, if that costs little. Otherwise each new batch would need a plan of its own."""
    step = 1 << max(0, max(sizes).bit_length() - 3)
    common = -(-max(sizes) // step) * step
    return [common] * len(sizes) if common * len(sizes) <= 4 * sum(sizes) else sizes


def _search(rows: Integers, remaining: Integers, steps: Sequence[Integers], most: int) -> list[_Edges] | None:
    """Keeps the remainders that the later steps could make up, by their range and their common divisor."""
    later = steps[:0:-1]
    reaches = [*accumulate((int(each.max(initial=0)) for each in later), initial=0)][::-1]
    divisors = [*accumulate((int(numpy.gcd.reduce(each)) for each in later), gcd, initial=0)][::-1]
    found = []
    for own, reach, divisor in zip(steps, reaches, divisors, strict=True):
        order = own.argsort(kind="stable")
        starts = own.searchsorted(numpy.maximum(remaining, reach) - reach, sorter=order)
        counts = own.searchsorted(remaining, "right", order) - starts
        if (most := most - int(counts.sum())) < 0:
            return None
        sources = numpy.arange(len(counts)).repeat(counts)
        values = order[numpy.arange(len(sources)) + (starts + counts - counts.cumsum())[sources]]
        left = remaining[sources] - own[values]
        kept = numpy.flatnonzero(left % max(divisor, 1) == 0)
        kept = kept[numpy.lexsort((left[kept], rows[sources[kept]]))]
        left, sources, rows = left[kept], sources[kept], rows[sources[kept]]
        is_new = numpy.ones(len(kept), bool)
        is_new[1:] = (left[1:] != left[:-1]) | (rows[1:] != rows[:-1])
        found.append(_Edges(rows, values[kept], sources, is_new.cumsum() - 1))
        rows, remaining = rows[is_new], left[is_new]
    return _completed(found)


def _completed(layers: list[_Edges]) -> list[_Edges]:
    """Without the edges that lead to no solution."""
    for at in reversed(range(len(layers) - 1)):
        edges, following = layers[at : at + 2]
        is_live = numpy.zeros(edges.destinations.max(initial=-1) + 1, bool)
        is_live[following.sources] = True
        if not is_live.all():
            kept, renamed = is_live[edges.destinations], is_live.cumsum() - 1
            edges = _Edges(*(each[kept] for each in edges))
            layers[at] = edges._replace(destinations=renamed[edges.destinations])
            layers[at + 1] = following._replace(sources=renamed[following.sources])
    return layers
