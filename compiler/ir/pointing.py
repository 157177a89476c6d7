"""Nodes at some of their instances, without computing them at all the others."""

from collections.abc import Sequence

from ...runtime.truth.logs import REFINED
from ...runtime.truth.primitives import NOT_BELOW
from . import operations as ops
from .build import pointwise, take
from .nodes import Indexes, Map, Node, Take
from .traversal import walk


def at_instances(nodes: Sequence[Node], pointers: Indexes) -> list[Node]:
    def is_open(node: Node) -> bool:
        is_refined = isinstance(node, Map) and node.primitive is REFINED
        return any(axis in pointers for axis in node.axes) and isinstance(node, Map | Take) and not is_refined

    done: dict[Node, Node] = {}
    for node in walk(nodes, is_open):
        if isinstance(node, Map) and is_open(node):
            operands = [done[part] for part in node.operands]
            if node.primitive is ops.BLOCK:  # whose keys would have to be runs of rows
                done[node] = pointwise(NOT_BELOW, pointwise(ops.FIND, *operands), 0)
            else:
                done[node] = pointwise(node.primitive, *operands)
        elif isinstance(node, Take) and is_open(node):
            indexes = {axis: done[index] for axis, index in zip(node.taken, node.indexes, strict=True)}
            done[node] = take(node.source, {**pointers, **indexes})
        else:
            done[node] = take(node, pointers)
    return [done[node] for node in nodes]
