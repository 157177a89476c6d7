"""The tensor IR. A node is a value with named axes; equal nodes are one object, so work is never repeated.

A node's tensor has the node's axes in order, and for a term, feature axes after them.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import torch

from fol.errors import Span
from fol.runtime.aggregators import Reducer
from fol.runtime.subjects import Subject


@dataclass(frozen=True)
class Axis:
    """Axes are laid out by `order`: labels and batched axioms first, so that gathers copy whole rows."""

    order: tuple[int, int]
    size: Node | None = None  # None for an axis of a table or an output, which is only ever indexed
    listed: bool = False  # it runs over the tuples that a guard lets pass


Axes = tuple[Axis, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    axes: Axes
    inputs: tuple[Node, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Input(Node):
    """What a symbol is bound to."""

    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Literal(Node):
    value: Any
    kind: type  # 1, 1.0 and True are equal, and must not be one node


@dataclass(frozen=True, eq=False, repr=False)
class Const(Node):
    """A tensor known at compile time, in row-major order."""

    values: tuple[float, ...]
    dtype: torch.dtype


@dataclass(frozen=True, eq=False, repr=False)
class Pack(Node):
    """A tuple of the inputs."""


@dataclass(frozen=True, eq=False, repr=False)
class Op(Node):
    """A function of whole values."""

    function: Callable[..., Any]
    random: bool = False
    stable: bool = False  # it gives the very same object, or an equal integer, while its inputs are equal


@dataclass(frozen=True, eq=False, repr=False)
class Map(Node):
    """A function that works instance by instance on inputs that broadcast, and so can run on any tile.

    The first `terms` inputs have feature axes. If there are such, the number of axes is a last argument.
    """

    function: Callable[..., Any]
    terms: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class Iota(Node):
    """0, 1, 2, ... along its axis. The input is the size."""


@dataclass(frozen=True, eq=False, repr=False)
class Extent(Node):
    """The size of an axis, which inside a tile is the tile's."""

    axis: Axis


@dataclass(frozen=True, eq=False, repr=False)
class Ravel(Node):
    """Row-major positions. The inputs are indexes, then as many sizes."""

    @property
    def columns(self) -> list[tuple[Node, Node]]:
        half = len(self.inputs) // 2
        return list(zip(self.inputs[:half], self.inputs[half:], strict=True))


@dataclass(frozen=True, eq=False, repr=False)
class Take(Node):
    """The first input, with each of the `taken` axes indexed by one of the other inputs."""

    taken: Axes


@dataclass(frozen=True, eq=False, repr=False)
class View(Node):
    """Axis i is the input's axis `order[i]`, under any name, or for None a new one of size 1."""

    order: tuple[int | None, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Gather(Node):
    """A Take of adjacent axes from `dim` on, which the indexes' axes replace."""

    dim: int


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Node):
    """Aggregates over the axes of `space` that are `reduced`.

    The inputs are the body, its weights, its segments, the exponent, the sizes of `space`, and the sizes of
    the axes that the segments stand for. Weights, segments and the last may be NOTHING.
    """

    space: Axes
    reduced: Axes
    graded: bool  # whether the weights are numbers, and not just a mask
    reducer: Reducer
    vacuous: float
    span: Span
    title: tuple[str, str]


@dataclass(frozen=True, eq=False, repr=False)
class Run(Node):
    """A Reduce whose body has become a kernel. The inputs are those of `Quantifier.run`."""

    method: Callable[..., Any]


@dataclass(frozen=True, eq=False, repr=False)
class Lazy(Node):
    """A function from the first inputs to the others, which are not computed unless it is called."""

    parameters: int


@dataclass(frozen=True, eq=False, repr=False)
class Site(Node):
    """Where in a callable's output one use finds its values. Share resolves it.

    The inputs are the callable, which instances are needed, and a pool, an index and a bound per argument.
    """

    subject: Subject
    origins: tuple[Hashable, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Output(Node):
    """The output, one row per tuple, of the call that serves the input Site. Share resolves it."""


@dataclass(frozen=True, eq=False, repr=False)
class Pending(Node):
    """A value that depends on all the uses of something, and is filled in once they are known."""

    name: Hashable


AnyNode = TypeVar("AnyNode", bound=Node)
_interned: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


def make(kind: type[AnyNode], *values: Any) -> AnyNode:
    """The one node with these fields, all of which must be given."""
    key = (kind, *values)
    node: AnyNode | None = _interned.get(key)
    if node is None:
        node = _interned[key] = kind(*values)
    return node


def with_inputs(node: Node, inputs: tuple[Node, ...]) -> Node:
    if inputs == node.inputs:
        return node
    return make(type(node), node.axes, inputs, *[getattr(node, field.name) for field in fields(node)[2:]])


def walk(roots: Iterable[Node], enter: Callable[[Node], bool] = lambda _: True) -> Iterator[Node]:
    """Every node once, after its inputs; the inputs of a node are skipped unless `enter` holds for it."""
    seen: set[Node] = set()
    stack = [(node, False) for node in reversed(list(roots))]
    while stack:
        node, finished = stack.pop()
        if finished:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if enter(node):
                stack += [(child, False) for child in reversed(node.inputs)]


def eager(roots: Iterable[Node]) -> Iterator[Node]:
    return walk(roots, lambda node: not isinstance(node, Lazy))


def frontier(roots: Iterable[Node], inside: Callable[[Node], bool]) -> list[Node]:
    """The first nodes that are not inside, seen from the roots."""
    return [node for node in walk(roots, inside) if not inside(node)]


def rewrite(
    roots: Sequence[Node],
    rule: Callable[[Node], Node] = lambda node: node,
    done: dict[Node, Node] | None = None,
) -> list[Node]:
    """Applies the rule from the leaves up. `done` holds replacements to start from, and receives the new."""
    done = {} if done is None else done
    for node in walk(roots, lambda node: node not in done):
        if node not in done:
            done[node] = rule(with_inputs(node, tuple(done[child] for child in node.inputs)))
    return [done[root] for root in roots]


def is_nothing(node: Node) -> bool:
    return isinstance(node, Literal) and node.value is None


Indexes = Mapping[Axis, Node]
