"""The arguments of a call. They are copied out only when the grounding gets them, whole or in chunks."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from ..tensors.indexing import Value, Window, gather, map_value, owned, tensors, unravel, windows
from .demands import KnownColumn
from .values import arithmetic

# An operand's position, or the symbol, float type and span of some arithmetic, and the recipes of its sides.
Recipe = Any


@dataclass(frozen=True)
class Picked:
    """Rows of a pool. Without one, the keys are their own values."""

    pool: Value | None
    keys: Tensor | KnownColumn

    def at(self, rows: Tensor | slice) -> Value:
        return self.keys[rows].clone() if self.pool is None else gather(self.pool, 0, self.keys[rows])


class Batch:
    """Every combination in a shape. Each operand is Picked, or broadcasts to the shape."""

    __slots__ = ("operands", "recipes", "rows", "shape")

    def __init__(self, shape: Sequence[int], recipes: Sequence[Recipe] | None, *operands: Any) -> None:
        """Without `recipes`, the operands are the arguments."""
        self.shape, self.recipes, self.operands, self.rows = shape, recipes, operands, prod(shape)

    @property
    def is_combined(self) -> bool:
        """Whether it can have more rows than the data."""
        return len(self.shape) > 1 or sum([isinstance(each, Picked) for each in self.operands]) > 1

    @property
    def row_bytes(self) -> int:
        return sum(
            leaf.element_size() * prod(leaf.shape[len(self.shape) :])
            for each in self.operands
            for leaf in tensors(each.at(slice(0)) if isinstance(each, Picked) else each)
        )

    def whole(self, copy: bool = True) -> list[Value]:
        """A callable may write to its arguments, which are the user's data, kept, or shared."""
        shape = self.shape
        rows = partial(_copied_rows if copy else _rows, shape)
        return self._arguments(
            [
                each.at(slice(None)) if isinstance(each, Picked) else map_value(rows, each)
                for each in self.operands
            ]
        )

    def chunks(self, rows: int) -> Iterator[Window]:
        """Windows of at most that many rows, which follow one another."""
        tile = [
            max(1, min(size, rows // max(prod(self.shape[at + 1 :]), 1)))
            for at, size in enumerate(self.shape)
        ]
        return windows(self.shape, tile)

    def chunk(self, window: Window) -> "Batch":
        def cut(leaf: Tensor) -> Tensor:
            return leaf[
                tuple(slice(None) if n == 1 else part for n, part in zip(leaf.shape, window, strict=False))
            ]

        operands = [
            each.at(window[0]) if isinstance(each, Picked) else map_value(cut, each) for each in self.operands
        ]
        return Batch([part.stop - part.start for part in window], self.recipes, *operands)

    def sample(self, count: int) -> list[Value]:
        places = torch.randint(self.rows, (count,), generator=torch.Generator().manual_seed(0), device="cpu")
        shape, index = self.shape, tuple(unravel(places, self.shape))

        def pick(leaf: Tensor) -> Tensor:
            return leaf.expand(*shape, *leaf.shape[len(shape) :])[index]

        with torch.no_grad():
            return self._arguments(
                [
                    each.at(places) if isinstance(each, Picked) else map_value(pick, each)
                    for each in self.operands
                ]
            )

    def rows_among(self, other: "Batch") -> Tensor | slice | None:
        """Where its rows are in another batch, if the two have the same in some order."""
        if (tuple(self.shape), self.recipes) != (tuple(other.shape), other.recipes):
            return None
        keys: list[list[Tensor]] = [[], []]
        for pair in zip(self.operands, other.operands, strict=True):
            if all(isinstance(each, Picked) for each in pair):
                keys = [[*known, each.keys[:]] for known, each in zip(keys, pair, strict=True)]
            elif any(isinstance(each, Picked) for each in pair):
                return None
            if not _are_equal(*map(source_of, pair)):
                return None
        if not keys[0]:
            return slice(None)
        (own, ranks), (theirs, others) = (
            torch.stack(each, 1).unique(dim=0, return_inverse=True) for each in keys
        )
        return others.argsort()[ranks] if torch.equal(own, theirs) else None

    def _arguments(self, operands: list[Value]) -> list[Value]:
        return operands if self.recipes is None else [_made(recipe, operands) for recipe in self.recipes]


def source_of(operand: Any) -> Value:
    """The tensors that an operand reads its values from."""
    if not isinstance(operand, Picked):
        return operand
    return () if operand.pool is None else operand.pool


def _made(recipe: Recipe, operands: Sequence[Value]) -> Value:
    if isinstance(recipe, int):
        return operands[recipe]
    symbol, floats, span, *sides = recipe
    a, b = (_made(side, operands) for side in sides)
    return arithmetic(a, b, symbol, floats, span, 1)


def _are_equal(a: Value, b: Value) -> bool:
    return form(a, 0) == form(b, 0) and all(map(torch.equal, tensors(a), tensors(b)))


def _copied_rows(shape: Sequence[int], value: Tensor) -> Tensor:
    features = value.shape[len(shape) :]
    if len(shape) == 1 and value.shape[0] == shape[0]:
        return value.clone()
    return owned(value.expand((*shape, *features))).view(prod(shape), *features)


def _rows(shape: Sequence[int], value: Tensor) -> Tensor:
    if len(shape) == 1 and value.shape[0] == shape[0]:
        return value
    features = value.shape[len(shape) :]
    return value.expand((*shape, *features)).reshape(prod(shape), *features)


def form(value: Value, rank: int) -> Hashable:
    if isinstance(value, Tensor):
        return value.dtype, value.device, value.shape[rank:]
    if isinstance(value, list | tuple):
        return tuple([form(part, rank) for part in value])
    return frozenset((key, form(part, rank)) for key, part in value.items())
