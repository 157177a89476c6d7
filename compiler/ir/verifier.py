"""What must hold of the IR after every pass. The tests check it; a release does not pay for that."""

from collections.abc import Collection, Sequence

from ...runtime.truth.primitives import Primitive
from . import build
from .nodes import NOTHING, Gather, Map, Node, Op, Pullback, Ravel, Reduce, Take, View
from .printer import print_ir
from .traversal import walk


def verify(roots: Sequence[Node], gone: Collection[type[Node]] = ()) -> None:
    """`gone` are the kinds of node that earlier passes have removed."""
    for node in walk(roots):
        if fault := "is left over" if type(node) in gone else _fault(node):
            raise AssertionError(f"the last node {fault}:\n{print_ir([node])}")


def _fault(node: Node) -> str | None:
    if len(set(node.axes)) < len(node.axes):
        return "has an axis twice"
    expected = node.axes
    match node:
        case Op() | Map() if not isinstance(node.primitive, Primitive):
            return "holds something other than a primitive"
        case Map(operands=parts) | Ravel(indexes=parts):
            expected = build.axes_of(parts)
        case Take(source=source):
            if len(node.taken) != len(node.indexes) or not set(node.taken) <= set(source.axes):
                return "indexes axes that its source lacks"
            expected = build.ordered([*build.axes_of(node.indexes), *(set(source.axes) - set(node.taken))])
        case Gather(source=source, dim=dim):
            expected = (
                *source.axes[:dim],
                *build.axes_of(node.indexes),
                *source.axes[dim + len(node.indexes) :],
            )
        case View(source=source, order=order):
            if sorted(dim for dim in order if dim is not None) != list(range(len(source.axes))):
                return "loses or repeats an axis of its source"
        case Reduce():
            if not {*node.body.axes, *node.weights.axes, *node.segments.axes, *node.reduced} <= set(
                node.space
            ):
                return "reads an axis outside its space"
            if node.segments is NOTHING:
                expected = tuple(axis for axis in node.space if axis not in node.reduced)
        case Pullback() if any(a.axes != b.axes for a, b in zip(node.reads, node.moves, strict=True)):
            return "has a move that does not fit its read"
    return None if node.axes == expected else "has other axes than its operands give"
