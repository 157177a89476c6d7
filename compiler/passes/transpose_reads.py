"""Transpose: moves go back to their table through the transpose of each step by which they were read.

Pullback(T, reads=negate(Gather(T, i)), moves=m)    becomes    scatter(negate(m), T, i)
"""

from collections.abc import Sequence
from functools import reduce

from ...runtime.truth import primitives as prims
from ...runtime.truth.primitives import Primitive
from ..ir import build
from ..ir import operations as ops
from ..ir.build import item, op, pointwise
from ..ir.nodes import Axes, Gather, Map, Node, Op, Pullback, Stack, Static, View
from ..ir.traversal import substitute, walk


def transpose_reads(roots: Sequence[Node]) -> list[Node]:
    return substitute(roots, lambda node: _sent_back(node) if isinstance(node, Pullback) else node)


def _sent_back(node: Pullback) -> Node:
    arriving: dict[Node, list[Node]] = {}
    for read, move in zip(node.reads, node.moves, strict=True):
        arriving.setdefault(read, []).append(move)
    linear = {node.source: None}
    for step in walk(node.reads, lambda step: step is not node.source):
        linear |= {step: None} if any(part in linear for part in step.inputs) else {}

    def total(step: Node) -> Node:
        return reduce(lambda a, b: op(prims.ADD, a, b, axes=step.axes), arriving[step])

    for step in reversed(linear):
        if step in arriving and step is not node.source:
            for source, move in _transposed(step, total(step)):
                arriving.setdefault(source, []).append(move)
    return total(node.source)


def _transposed(node: Node, move: Node) -> list[tuple[Node, Node]]:
    match node:
        case View(source=source):
            kept = tuple(node.axes[node.order.index(dim)] for dim in range(len(source.axes)))
            return [(source, build.renamed(_summed(move, kept), source.axes))]
        case Gather(source=source):
            indexes = [build.aligned(index, build.axes_of(node.indexes)) for index in node.indexes]
            return [(source, op(ops.SCATTER, move, source, node.dim, *indexes, axes=source.axes))]
        case Stack():
            pieces = op(ops.SPLIT_ROWS, node.lengths, move)
            return [(part, item(pieces, at, part.axes)) for at, part in enumerate(node.parts)]
        case Op(primitive=ops.SELECT, operands=(source, dim, Static(value=position))):
            return [(source, op(ops.SCATTER, move, source, dim, build.const([position]), axes=source.axes))]
        case Op(primitive=ops.EXPAND, operands=(source, *_)):
            return [(source, move)]
        case Map(primitive=Primitive(linear_in=int(at))):  # such a primitive is its own transpose
            # Its other operands stay, but what it adds to its argument is no part of the linear map.
            source, others = node.operands[at], [0] * (len(node.operands) - at - 1)
            return [
                (source, _summed(pointwise(node.primitive, *node.operands[:at], move, *others), source.axes))
            ]
    raise NotImplementedError(node)


def _summed(node: Node, axes: Axes) -> Node:
    dims = tuple(at for at, axis in enumerate(node.axes) if axis not in axes)
    kept = tuple(axis for axis in node.axes if axis in axes)
    return build.aligned(op(ops.SUM_OVER, node, dims, axes=kept) if dims else node, axes)
