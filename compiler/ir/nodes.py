"""A node is a value with named axes; equal nodes are one object, so work is never repeated.

A node's tensor has the node's axes in order, and for a term, feature axes after them.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, dataclass_transform
from weakref import WeakValueDictionary

import torch

from ...runtime.data.subjects import Subject
from ...runtime.execute.reductions import Origin, Reduction
from ...runtime.interning import interned
from ...runtime.limits import Limits
from ...runtime.tensors.room import Windows
from ...runtime.truth.aggregators import Reducer
from ...runtime.truth.primitives import Primitive, Trait


@dataclass(frozen=True)
class Axis:
    """Axes are laid out by `order`: labels and batched axioms first, so that gathers copy whole rows."""

    order: tuple[int, int]
    size: Node | None = None  # None for an axis of a table or an output, which is only ever indexed
    listed: bool = False  # it runs over the tuples that a guard lets pass
    windows: Windows = ()  # that its size grows with, the outermost first


Axes = tuple[Axis, ...]
_interned: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


@dataclass_transform(frozen_default=True, eq_default=False)
class _Interning(type):
    """Makes a dataclass whose constructor, given all fields by position, gives the one node that has them."""

    layout: list[tuple[str, Any]]

    def __init__(cls, *definition: Any) -> None:
        made: Any = dataclass(frozen=True, eq=False, repr=False)(cls)
        cls.layout = [(each.name, each.type) for each in fields(made)]

    def __call__(cls, *values: Any) -> Any:
        node = _interned.get(key := (cls, *values))
        if node is None:
            node = interned(_interned, key, super().__call__(*values))
        return node


class Node(metaclass=_Interning):
    axes: Axes

    @cached_property
    def inputs(self) -> Nodes:
        """Every field of type `Node` or `Nodes`, for traversals. All else reads operands by name."""
        groups = [
            (getattr(self, name), kind) for name, kind in type(self).layout if kind in ("Node", "Nodes")
        ]
        return tuple([node for value, kind in groups for node in ((value,) if kind == "Node" else value)])

    def map_inputs(self, function: Callable[[Node], Node]) -> Node:
        if all(function(node) is node for node in self.inputs):
            return self
        mappers: dict[str, Any] = {"Node": function, "Nodes": lambda nodes: tuple(map(function, nodes))}
        values = [
            mappers.get(kind, lambda same: same)(getattr(self, name)) for name, kind in type(self).layout
        ]
        return type(self)(*values)


Nodes = tuple[Node, ...]
Indexes = Mapping[Axis, Node]


class Input(Node):
    """What a symbol is bound to."""

    name: str


class Parameter(Node):
    """An argument that is no symbol: an Enhancer's weights, or one of a Lazy."""

    purpose: Hashable


class Static(Node):
    """A Python value known at compile time."""

    value: Any
    kind: type  # 1, 1.0 and True are equal, and must not be one node


class Const(Node):
    """A tensor known at compile time, in row-major order."""

    values: tuple[float, ...]
    dtype: torch.dtype


class Pack(Node):
    items: Nodes


class Item(Node):
    sequence: Node
    position: int


class Op(Node):
    """A primitive on whole values."""

    primitive: Primitive
    operands: Nodes


class Map(Node):
    """A primitive that works instance by instance on operands that broadcast, and so can run on any tile."""

    primitive: Primitive
    operands: Nodes


class Iota(Node):
    """0, 1, 2, ... along its axis."""

    size: Node


class Extent(Node):
    """The size of an axis, which inside a tile is the tile's."""

    size: Node
    axis: Axis


class Ravel(Node):
    """Row-major positions."""

    indexes: Nodes
    sizes: Nodes

    @property
    def columns(self) -> list[tuple[Node, Node]]:
        return list(zip(self.indexes, self.sizes, strict=True))


class Take(Node):
    """The source, with an index for each of the `taken` axes."""

    source: Node
    indexes: Nodes
    taken: Axes


class View(Node):
    """Axis i is the source's axis `order[i]`, under any name, or for None a new one of size 1."""

    source: Node
    order: tuple[int | None, ...]


class Gather(Node):
    """A Take of adjacent axes from `dim` on, which the indexes' axes replace."""

    source: Node
    indexes: Nodes
    dim: int


class Stack(Node):
    """Parts one after another along the first axis. One of length None lacks that axis, and is one row."""

    parts: Nodes
    lengths: tuple[int | None, ...]


class Reduce(Node):
    """Aggregates the body over the axes of `space` that are `reduced`."""

    body: Node
    weights: Node  # or NOTHING
    segments: Node  # or NOTHING; for each tuple of a list, which result it counts for
    p: Node
    sizes: Nodes  # the Extents of `space`
    parent_sizes: Nodes  # of the axes that the segments stand for
    space: Axes
    reduced: Axes
    graded: bool  # whether the weights are numbers, and not just a mask
    reducer: Reducer
    vacuous: float
    origin: Origin


class Run(Node):
    """A Reduce whose body has become a kernel, which takes the operands."""

    reduction: Reduction
    sizes: Nodes
    parent_sizes: Nodes
    p: Node
    operands: Nodes


class Lazy(Node):
    """A function from the parameters to the results, which are not computed unless it is called."""

    parameters: Nodes
    results: Nodes


class Window(Node):
    """A slice of the rows of a domain or of a relation: those that one piece covers."""

    size: Node  # of the whole
    name: int


class Pieces(Node):
    """The results for each of some pieces, which together cover the windows' wholes once."""

    windows: Nodes
    results: Nodes
    may_split: bool
    origin: Origin


class Pullback(Node):
    """Each read is a linear function of the source. This sums their transposes, each applied to its move."""

    source: Node
    reads: Nodes
    moves: Nodes


class Site(Node):
    """Where in a callable's output one use finds its values. Each argument is an index into a pool."""

    callee: Node
    needed: Node  # which instances are, or NOTHING for all
    pools: Nodes
    indexes: Nodes
    bounds: Nodes
    recipes: Node  # or NOTHING; how arithmetic makes the callable's arguments of these
    subject: Subject
    origins: tuple[Hashable, ...]


class Output(Node):
    """The output, one row per tuple, of the call that serves a Site."""

    site: Node


class Call(Node):
    """A callable's outputs for some batches, each a Pack of the fields of a Batch."""

    callee: Node
    batches: Nodes
    subject: Subject
    limits: Limits


class Pending(Node):
    """A value that depends on all the uses of something, and is filled in when lowering ends."""

    name: Hashable


NOTHING = Static((), None, type(None))


def has(node: Node, traits: Trait) -> bool:
    """Whether the node is a primitive with any of these traits."""
    return isinstance(node, Op | Map) and bool(node.primitive.traits & traits)
