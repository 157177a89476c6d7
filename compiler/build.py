"""Constructors for IR nodes, which work out their axes."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from fol.compiler.ir import (
    Axes,
    Axis,
    Const,
    Indexes,
    Iota,
    Lazy,
    Literal,
    Map,
    Node,
    Op,
    Pack,
    Ravel,
    Take,
    View,
    make,
)
from fol.runtime import indexing


def node_of(value: Any) -> Node:
    return value if isinstance(value, Node) else make(Literal, (), (), value, type(value))


NOTHING = node_of(None)


def table_axis(position: int) -> Axis:
    return Axis((2, position))


def members_axis(count: int) -> Axis:
    return Axis((-1, 0), node_of(count))


ROWS = table_axis(0)


def ordered(axes: Iterable[Axis]) -> Axes:
    return tuple(sorted(set(axes), key=lambda axis: axis.order))


def axes_of(nodes: Iterable[Node]) -> Axes:
    return ordered(axis for node in nodes for axis in node.axes)


def size_of(axis: Axis) -> Node:
    return node_of(axis.size)


def fixed_size(axis: Axis) -> int | None:
    return int(axis.size.value) if isinstance(axis.size, Literal) else None


def inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


def const(values: Iterable[float], axes: Axes = (), dtype: torch.dtype = torch.long) -> Node:
    return make(Const, axes, (), tuple(values), dtype)


def pack(items: Iterable[Any]) -> Node:
    return make(Pack, (), tuple(map(node_of, items)))


def lazy(results: Iterable[Node], axes: Axes = (), parameters: Sequence[Node] = ()) -> Node:
    return make(Lazy, axes, (*parameters, *results), len(parameters))


def op(
    function: Callable[..., Any], *inputs: Any, axes: Axes = (), random: bool = False, stable: bool = False
) -> Node:
    return make(Op, axes, tuple(map(node_of, inputs)), function, random, stable)


def item(sequence: Node, position: int, axes: Axes = ()) -> Node:
    return op(operator.getitem, sequence, position, axes=axes)


def pointwise(function: Callable[..., Any], *inputs: Any, terms: int = 0) -> Node:
    nodes = tuple(map(node_of, inputs))
    return make(Map, axes_of(nodes), nodes, function, terms)


def at_source(function: Callable[..., Any], node: Node, *settings: Any) -> Node:
    """A pointwise function of one node, applied before any indexing multiplies its size."""
    if not isinstance(node, Take):
        return pointwise(function, node, *settings)
    source, *indexes = node.inputs
    return take(
        op(function, source, *settings, axes=source.axes), dict(zip(node.taken, indexes, strict=True))
    )


def iota(axis: Axis) -> Node:
    return make(Iota, (axis,), (size_of(axis),))


def ravel(columns: Sequence[tuple[Node, Node]]) -> Node:
    indexes = [index for index, _ in columns]
    return make(Ravel, axes_of(indexes), (*indexes, *[size for _, size in columns]))


def take(source: Node, indexes: Indexes) -> Node:
    chosen = {axis: indexes[axis] for axis in source.axes if axis in indexes}
    if all(isinstance(index, Iota) and index.axes == (axis,) for axis, index in chosen.items()):
        return source
    if isinstance(source, Iota):
        return chosen[source.axes[0]]
    used = axes_of(chosen.values())
    chosen = {axis: chosen.get(axis) or iota(axis) for axis in source.axes if axis in chosen or axis in used}
    axes = ordered([*used, *(axis for axis in source.axes if axis not in chosen)])
    return make(Take, axes, (source, *chosen.values()), tuple(chosen))


def aligned(node: Node, axes: Axes) -> Node:
    """The node with these axes in this order; those that it lacks have size 1."""
    if node.axes == axes:
        return node
    return make(
        View, axes, (node,), tuple(node.axes.index(axis) if axis in node.axes else None for axis in axes)
    )


def renamed(node: Node, axes: Axes) -> Node:
    return node if node.axes == axes else make(View, axes, (node,), tuple(range(len(axes))))


def expanded(node: Node, axes: Axes) -> Node:
    if set(node.axes) == set(axes):
        return aligned(node, axes)
    return op(indexing.expand, aligned(node, axes), *map(size_of, axes), axes=axes)


def stacked(parts: Sequence[Node], axis: Axis, along: Sequence[Axis | None]) -> Node:
    """The parts one after another along `axis`. Each gives its rows `along` an axis, or is one row."""
    rest = ordered(
        other for part, own in zip(parts, along, strict=True) for other in part.axes if other != own
    )
    rows = [
        expanded(part, rest if own is None else (own, *rest)) for part, own in zip(parts, along, strict=True)
    ]
    lengths = tuple(None if own is None else fixed_size(own) for own in along)
    if len(rows) == 1 and along[0] is not None:
        return renamed(rows[0], (axis, *rest))
    return op(indexing.join_rows, lengths, *rows, axes=(axis, *rest))
