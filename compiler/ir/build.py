"""Constructors for IR nodes, which work out their axes."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any, cast

import torch

from ...runtime.tensors.room import Windows
from ...runtime.truth.primitives import Primitive
from . import operations as ops
from .nodes import (
    NOTHING,
    Axes,
    Axis,
    Const,
    Indexes,
    Iota,
    Item,
    Lazy,
    Map,
    Node,
    Op,
    Pack,
    Ravel,
    Stack,
    Static,
    Take,
    View,
    Window,
)


def node_of(value: Any) -> Node:
    return value if isinstance(value, Node) else Static((), value, type(value))


def table_axis(position: int) -> Axis:
    return Axis((2, position))


def members_axis(count: int) -> Axis:
    return Axis((-1, 0), node_of(count))


ROWS = table_axis(0)


def ordered(axes: Iterable[Axis]) -> Axes:
    return tuple(sorted(set(axes), key=lambda axis: axis.order))


def axes_of(nodes: Iterable[Node]) -> Axes:
    return ordered(axis for node in nodes for axis in node.axes)


def windows_of(axes: Iterable[Axis]) -> Windows:
    return tuple(sorted({name for axis in axes for name in axis.windows}))


def can_outgrow(axes: Axes) -> bool:
    """Whether a tensor with these axes can be larger than the inputs: it is along a list, or a product."""
    own = [axis for axis in axes if axis.order[0] in (0, 1) and axis.size is not None]
    return len(own) > 1 or any(axis.listed for axis in own)


def window_of(index: Node) -> Window | None:
    """The window, if the index is just its rows."""
    is_rows = isinstance(index, Op) and index.primitive is ops.ROWS_IN
    return cast(Window, index.inputs[0]) if is_rows else None


def size_of(axis: Axis) -> Node:
    return node_of(axis.size)


def fixed_size(axis: Axis) -> int | None:
    return int(axis.size.value) if isinstance(axis.size, Static) else None


def inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


def const(values: Iterable[float], axes: Axes = (), dtype: torch.dtype = torch.long) -> Node:
    return Const(axes, tuple(values), dtype)


def pack(items: Iterable[Any]) -> Node:
    return Pack((), tuple(map(node_of, items)))


def lazy(results: Iterable[Node], axes: Axes = (), parameters: Sequence[Node] = ()) -> Node:
    return Lazy(axes, tuple(parameters), tuple(results))


def op(primitive: Primitive, *operands: Any, axes: Axes = ()) -> Node:
    return Op(axes, primitive, tuple(map(node_of, operands)))


def item(sequence: Node, position: int, axes: Axes = ()) -> Node:
    return Item(axes, sequence, position)


def pointwise(primitive: Primitive, *operands: Any) -> Node:
    nodes = tuple(map(node_of, operands))
    return Map(axes_of(nodes), primitive, nodes)


def chained(primitive: Primitive, operands: Iterable[Node]) -> Node:
    """Of those that are not NOTHING, or NOTHING if there are none."""
    present = [node for node in operands if node is not NOTHING]
    return reduce(partial(pointwise, primitive), present) if present else NOTHING


def at_source(primitive: Primitive, node: Node, *settings: Any) -> Node:
    """A pointwise primitive of one node, applied before any indexing multiplies its size."""
    if not isinstance(node, Take):
        return pointwise(primitive, node, *settings)
    return take(
        pointwise(primitive, node.source, *settings), dict(zip(node.taken, node.indexes, strict=True))
    )


def iota(axis: Axis) -> Node:
    return Iota((axis,), size_of(axis))


def ravel(columns: Sequence[tuple[Node, Node]]) -> Node:
    indexes = tuple(index for index, _ in columns)
    return Ravel(axes_of(indexes), indexes, tuple(size for _, size in columns))


def take(source: Node, indexes: Indexes) -> Node:
    chosen = {axis: indexes[axis] for axis in source.axes if axis in indexes}
    if all(isinstance(index, Iota) and index.axes == (axis,) for axis, index in chosen.items()):
        return source
    if isinstance(source, Iota):
        return chosen[source.axes[0]]
    used = axes_of(chosen.values())
    chosen = {axis: chosen.get(axis) or iota(axis) for axis in source.axes if axis in chosen or axis in used}
    axes = ordered([*used, *(axis for axis in source.axes if axis not in chosen)])
    return Take(axes, source, tuple(chosen.values()), tuple(chosen))


def rows_of(pool: Node, rows: Node) -> Node:
    """Without a pool, the rows are their own values."""
    return rows if pool is NOTHING else take(pool, {ROWS: rows})


def aligned(node: Node, axes: Axes) -> Node:
    """The node with these axes in this order; those that it lacks have size 1."""
    if node.axes == axes:
        return node
    return View(axes, node, tuple(node.axes.index(axis) if axis in node.axes else None for axis in axes))


def renamed(node: Node, axes: Axes) -> Node:
    return node if node.axes == axes else View(axes, node, tuple(range(len(axes))))


def expanded(node: Node, axes: Axes) -> Node:
    if set(node.axes) == set(axes):
        return aligned(node, axes)
    return op(ops.EXPAND, aligned(node, axes), *map(size_of, axes), axes=axes)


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
    return Stack((axis, *rest), tuple(rows), lengths)
