"""Cut pieces: all that depends on some windows becomes a program of its own, which runs once for each piece.

    Pieces(w, Reduce(Take(sigmoid(P), rows_in(w))))    becomes    pieces(program(w, T), sigmoid(P))

What does not depend on them stays outside, and is computed once.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, cast

from ..ir import build
from ..ir import operations as ops
from ..ir.build import op, pack, take
from ..ir.nodes import (
    Const,
    Extent,
    Iota,
    Lazy,
    Node,
    Pack,
    Parameter,
    Pieces,
    Pullback,
    Ravel,
    Static,
    Take,
    Window,
)
from ..ir.traversal import frontier, substitute, walk
from .cut_region import carriers


class Piece(NamedTuple):
    node: Pieces
    parameters: Sequence[Node]  # the windows first
    results: Sequence[Node]
    truths: Collection[Node]  # those of the parameters that carry them


def cut_pieces(roots: Sequence[Node], plan_of: Callable[[Piece], Any]) -> list[Node]:
    return substitute(roots, lambda node: _cut(node, plan_of) if isinstance(node, Pieces) else node)


def _cut(node: Pieces, plan_of: Callable[[Piece], Any]) -> Node:
    linear = _read_linearly(node.results)
    results = substitute(node.results, lambda step: _narrowed(step, node.windows, linear))
    varying = {
        *node.windows,
        *(each for step in walk(results) if isinstance(step, Lazy) for each in step.parameters),
    }
    dependent = set[Node](node.windows)
    for step in walk(results):
        if not dependent.isdisjoint(step.inputs):
            dependent.add(step)
    # What a function does with its own parameters goes wherever the function does.
    for step in walk(results):
        is_closed = isinstance(step, Lazy) and step not in dependent
        if not is_closed and not varying.isdisjoint(step.inputs):
            varying.add(step)

    def is_inside(step: Node) -> bool:
        is_free = isinstance(step, Static | Const | Iota | Extent | Ravel | Pack | Lazy | Pullback)
        return step not in node.windows and (is_free or step in varying or linear.get(step, False))

    inputs = [step for step in frontier(results, is_inside) if step not in node.windows]
    done: dict[Node, Node] = {
        step: Parameter(step.axes, ("piece", at)) for at, step in enumerate([*node.windows, *inputs])
    }
    truths = [done[step] for step in carriers(inputs) & set(inputs)]
    piece = Piece(node, list(done.values()), substitute(results, done=done), truths)
    return op(ops.PIECES, plan_of(piece), pack(cast(Window, each).size for each in node.windows), *inputs)


def _read_linearly(roots: Sequence[Node]) -> dict[Node, bool]:
    """The tables that moves go back to, and with True the steps by which they are read."""
    found: dict[Node, bool] = {}
    for node in walk(roots):
        if isinstance(node, Pullback):
            found[node.source] = False
            for step in walk(node.reads):
                found |= (
                    {step: True} if step not in found and not found.keys().isdisjoint(step.inputs) else {}
                )
    return found


def _narrowed(node: Node, windows: Collection[Node], linear: Collection[Node]) -> Node:
    """A table is cut to a window, and not indexed by its rows, so that it can be read as it lies."""
    if not isinstance(node, Take) or node.source in linear:
        return node
    source, indexes = node.source, dict(zip(node.taken, node.indexes, strict=True))
    for at, axis in enumerate(node.source.axes):
        window = build.window_of(indexes[axis]) if axis in indexes else None
        if window in windows and axis.size is None:
            source = op(ops.NARROWED, source, at, window, axes=source.axes)
            indexes[axis] = build.iota(*indexes[axis].axes)
    return take(source, indexes)
