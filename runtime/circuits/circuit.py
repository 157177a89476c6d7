"""A circuit, and the layout of the row of numbers that it reads."""

from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple, TypeVar

import numpy
from numpy.typing import NDArray

from ..truth.scalars import Scalar

ZERO, ONE = 0, 1
UNKNOWN = -100  # as a label
# The exponent of 0. A product of three such still fits into a float.
LOWEST_EXPONENT = -1e300
# A logit further than this from its rivals would drown all others in a sum. Masks of `finfo.min` are.
LARGEST_GAP = 1e12

Index = TypeVar("Index", int, Scalar)


def leaf(column: Index, holds: bool = True) -> Index:
    """The slot for an atom's or a gate's being true, or false. Gates are the columns after the atoms."""
    return column * 2 + (3 - holds)


class Form(IntEnum):
    TRUTHS = 0
    SIGMOID = 1
    SOFTMAX = 2


class Segment(NamedTuple):
    """One row's part of a table."""

    name: str
    form: Form
    shape: tuple[int, ...]

    @property
    def columns(self) -> int:
        return prod(self.shape)

    @property
    def choices(self) -> tuple[int, ...]:
        """The shape of its variables. Each is a coin, or the pick of one member from a softmax."""
        return self.shape[:-1] if self.form is Form.SOFTMAX else self.shape

    @property
    def width(self) -> int:
        """The columns of one variable."""
        return self.shape[-1] if self.form is Form.SOFTMAX else 1


class Layout:
    def __init__(self, segments: Sequence[Segment]) -> None:
        self.segments, self.forms = tuple(segments), frozenset(each.form for each in segments)
        self.columns = [each.columns for each in segments]
        self.counts = [prod(each.choices) for each in segments]
        self.atoms, self.variables = sum(self.columns), sum(self.counts)
        starts = [0, *accumulate(self.columns)], [0, *accumulate(self.counts)]
        rows = zip(segments, self.counts, *starts, strict=False)
        self.table = numpy.array([(each.form, each.width, *rest) for each, *rest in rows], numpy.int64)


class Circuit:
    """Slots hold 0, 1, the leaves, and then nodes. A node is a sum of edges, each a product of two slots.

    The last node is the probability that the rules hold. A sum's edges exclude each other, a product's slots
    share no variable, and every world's path reads each variable once.
    """

    def __init__(self, first_node: int, starts: NDArray[numpy.int32], edges: NDArray[numpy.int32]) -> None:
        self.first_node, self.starts, self.edges = first_node, starts, edges
        self.slots = first_node + len(starts) - 1

    @cached_property
    def depths(self) -> NDArray[numpy.int64]:
        """Of each slot above the leaves."""
        depths, operands, starts = [0] * self.first_node, self.edges.ravel().tolist(), self.starts.tolist()
        for start, end in pairwise(starts):
            depths.append(1 + max(map(depths.__getitem__, operands[2 * start : 2 * end])))
        return numpy.array(depths, numpy.int64)
