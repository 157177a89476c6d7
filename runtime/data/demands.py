"""The distinct tuples of arguments that the instances need from a grounding."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fol.errors import LimitError

from ..limits import SURELY_FITS, Limits, must_fit
from ..tensors.indexing import ravel, unravel
from ..tensors.keys import distinct, sorted_distinct
from ..tensors.room import Windows, ask, held
from .subjects import Subject

# The index vectors that finding the distinct tuples takes, besides the keys.
SCRATCH = 4


class Demand(NamedTuple):
    known: list[Tensor]  # every tuple so far, as one vector per argument
    new: list[Tensor]  # the tail of those, which no earlier call has seen
    positions: list[Tensor]  # for each use, where its tuples are among the known


def demand(
    known: Sequence[Tensor] | None, uses: Sequence[Sequence[Any]], bound: int | None, windows: Windows
) -> Demand:
    """Each use is its keys, and last which of them are needed, or None for all. They broadcast.

    `bound` is the size of the pool, if there is one argument.
    """
    if known is None and bound is not None and all(needed is None for _, needed in uses):
        keys = [key for key, _ in uses]
        marks = keys[0].new_zeros(bound if bound <= sum([key.numel() for key in keys]) else 0)
        for key in keys if len(marks) else ():
            marks.index_fill_(0, key.reshape(-1), 1)
        if len(marks) and marks.all():  # every row is needed, and stays where it is
            rows = [torch.arange(bound, device=marks.device)]
            return Demand(rows, rows, keys)
    shapes = [_shape(use) for use in uses]
    parts = [] if known is None else [[key.reshape(-1) for key in torch.broadcast_tensors(*known)]]
    seen = len(parts[0][0]) if parts else 0
    ask(8 * (seen + sum(map(prod, shapes))) * (len(uses[0]) - 1 + SCRATCH), windows)
    found = list(map(_needed, uses))
    parts += [keys for keys, _ in found]
    columns = [torch.cat(column) for column in zip(*parts, strict=True)] if len(parts) > 1 else parts[0]
    firsts, places = distinct(columns)
    columns = [column.index_select(0, firsts) for column in columns]
    pieces = places.split([len(part[0]) for part in parts])[known is not None :]
    positions = [
        (piece if chosen is None else piece.new_zeros(prod(shape)).index_copy_(0, chosen, piece)).view(shape)
        for piece, shape, (_, chosen) in zip(pieces, shapes, found, strict=True)
    ]
    held([columns, positions], windows)
    return Demand(columns, [column[seen:] for column in columns] if seen else columns, positions)


def _shape(use: Sequence[Any]) -> tuple[int, ...]:
    sizes = zip(*[key.shape for key in use[:-1]], strict=True)
    return tuple([max(each) if all(each) else 0 for each in sizes])


def _needed(use: Sequence[Any]) -> tuple[list[Tensor], Tensor | None]:
    """The keys that are needed, and their places among all."""
    *keys, needed = use
    shape = _shape(use)
    chosen = None if needed is None else needed.expand(shape).reshape(-1).nonzero().squeeze(1)
    flat = [key.expand(shape).reshape(-1) for key in keys]
    return flat if chosen is None else [key.index_select(0, chosen) for key in flat], chosen


def make_room(windows: Windows, *use: Any) -> Sequence[Any]:
    """A piece's part of a use, once there is room to go through it."""
    ask(8 * prod(_shape(use)) * len(use), windows)
    return use


class _Level(NamedTuple):
    """As many arguments as fit into one code, after the place of those before them."""

    lows: Sequence[int]
    sizes: Sequence[int]  # the first is the number of codes of the level before
    codes: Tensor  # in order


class Known:
    """Distinct tuples that come piece by piece. Each takes one number, to fit beside the outputs."""

    def __init__(
        self,
        earlier: "Known | Sequence[Tensor] | None",
        uses: Sequence[Iterable[Sequence[Any]]],
        bounds: Sequence[Sequence[int | None]],
        subject: Subject,
        limits: Limits,
    ) -> None:
        """`bounds` has those of each use's keys. The `earlier` tuples keep their places."""
        self._subject, self._limits, self._levels = subject, limits, list[_Level]()
        self._places: Tensor | None = None
        self._table: Tensor | None = None
        self._progress = 1.0  # through the pieces of the present use
        if isinstance(earlier, Known):
            earlier = earlier.keys(earlier.order)
        before = [] if earlier is None else [[key.reshape(-1) for key in torch.broadcast_tensors(*earlier)]]

        def pieces() -> Iterator[Sequence[Tensor]]:
            yield from before
            for use in uses:
                for (piece,) in use:
                    self._progress = getattr(use, "progress", 1.0)
                    yield _needed(piece)[0]

        self._add_levels(pieces, _ranges(pieces, bounds, bool(before)))
        self._new: Tensor | None = None
        if before:
            old = self.find(*before[0])
            self._new = (
                torch.ones_like(self.order, dtype=torch.bool).index_fill_(0, old, False).nonzero()[:, 0]
            )
            self._places = torch.cat([old, self._new]).argsort()

    def __len__(self) -> int:
        """The number of tuples that are not earlier ones."""
        return len(self._levels[-1].codes if self._new is None else self._new)

    @property
    def order(self) -> Tensor:
        codes = self._levels[-1].codes
        return (
            torch.arange(len(codes), device=codes.device) if self._places is None else self._places.argsort()
        )

    def keys(self, ranks: Tensor | slice) -> list[Tensor]:
        found: list[Tensor] = []
        for lows, sizes, codes in reversed(self._levels):
            ranks, *digits = unravel(codes[ranks].long(), sizes)
            found[:0] = [digit + low if low else digit for digit, low in zip(digits, lows, strict=True)]
        return found

    def new_keys(self, rows: Tensor | slice) -> list[Tensor]:
        return self.keys(rows if self._new is None else self._new[rows])

    def find(self, *keys: Tensor) -> Tensor:
        """The places of tuples that are known. Any other gets some place."""
        ranks, _ = self._rank(keys)
        return ranks if self._places is None or not len(self._places) else self._places[ranks]

    def _rank(self, keys: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        """Among the levels so far; and the keys that those do not cover."""
        ranks = keys[0].new_zeros(())
        for lows, sizes, codes in self._levels:
            wanted, keys = _code(ranks, keys, lows, sizes), keys[len(lows) :]
            if self._table is not None:
                return self._table[wanted], keys
            ranks = torch.searchsorted(codes, wanted.to(codes.dtype).contiguous()).clamp_(
                max=max(len(codes) - 1, 0)
            )
        return ranks, keys

    def _add_levels(
        self, pieces: Callable[[], Iterable[Sequence[Tensor]]], ranges: Sequence[tuple[int, int]]
    ) -> None:
        while ranges:
            lows, sizes = list[int](), [max(len(self._levels[-1].codes), 1) if self._levels else 1]
            for low, size in ranges:
                if prod(sizes) * size >= 1 << 62:
                    break
                lows, sizes = [*lows, low], [*sizes, size]
            if not lows:
                message = f"{self._subject} gets integers that lie too far apart to be told apart in pieces"
                raise LimitError(message, self._subject.span, "raise memory_budget")
            codes = (_code(*self._rank(keys), lows, sizes) for keys in pieces())
            self._levels.append(_Level(lows, sizes, self._gathered(codes, prod(sizes))))
            ranges = ranges[len(lows) :]
        found, space = self._levels[0].codes, prod(self._levels[0].sizes)
        if len(self._levels) == 1 and 32 * space <= self._limits.room:
            self._table = found.new_zeros(space, dtype=torch.long)
            self._table[found] = torch.arange(len(found), device=found.device)

    def _gathered(self, pieces: Iterable[Tensor], bound: int) -> Tensor:
        subject, dtype = self._subject, torch.int32 if bound < 1 << 31 else torch.long
        if 2 * bound <= self._limits.room:
            marks = torch.zeros(bound, dtype=torch.bool, device=subject.device)
            for codes in pieces:
                marks.index_fill_(0, codes, True)
            step = max(self._limits.room // 64, 1)
            parts = [(marks[at : at + step].nonzero()[:, 0] + at).to(dtype) for at in range(0, bound, step)]
            return torch.cat(parts)
        parts = [torch.zeros(0, dtype=dtype, device=subject.device)]
        for codes in pieces:
            parts.append(sorted_distinct(codes.to(dtype)))
            if (fresh := sum(map(len, parts[1:]))) > len(parts[0]):
                earlier, parts = len(parts[0]), [sorted_distinct(torch.cat(parts))]
                # If they are many and nearly all new, the pieces to come are taken to bring as many.
                keeps_growing = parts[0].nbytes > SURELY_FITS // 4 and len(parts[0]) - earlier > 0.9 * fresh
                rows = min(int(len(parts[0]) / (self._progress if keeps_growing else 1)), bound)
                what = f"about {rows:,} tuples for {subject}, with its outputs,"
                must_fit(rows * (2 * dtype.itemsize + 8), subject.device, what, subject.span)
        return sorted_distinct(torch.cat(parts))


def _code(ranks: Tensor, keys: Sequence[Tensor], lows: Sequence[int], sizes: Sequence[int]) -> Tensor:
    digits = [(key - low).clamp_(0, size - 1) for key, low, size in zip(keys, lows, sizes[1:], strict=False)]
    return ravel([ranks, *digits], sizes) if sizes[0] > 1 else ravel(digits, sizes[1:])


def _ranges(
    pieces: Callable[[], Iterable[Sequence[Tensor]]], bounds: Sequence[Sequence[int | None]], must_look: bool
) -> list[tuple[int, int]]:
    """For each argument its least key, and the number of keys from there to the greatest."""
    if not must_look and not any(None in each for each in bounds):
        return [(0, max(1, *filter(None, [1, *column]))) for column in zip(*bounds, strict=True)]
    ends = [[[int(end) for end in key.aminmax()] for key in keys] for keys in pieces() if len(keys[0])]
    columns = [[end for pair in column for end in pair] for column in zip(*ends, strict=True)]
    return [(min(each), max(each) - min(each) + 1) for each in columns or [[0]] * len(bounds[0])]


def places_among(known: Known, bound: int, device: torch.device) -> Tensor:
    """For a grounding of one argument, the place of each row of its pool."""
    return known.find(torch.arange(bound, device=device))


@dataclass(frozen=True)
class KnownColumn:
    """One argument's keys for the new tuples, worked out as they are read."""

    known: Known
    position: int

    def __len__(self) -> int:
        return len(self.known)

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        return self.known.new_keys(rows)[self.position]
