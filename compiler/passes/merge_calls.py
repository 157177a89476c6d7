"""Merge: the calls of one grounding become one, so that a network gets all their rows as one batch.

Digit(s.a), Digit(s.b)    become    split(Digit(concatenate(s.a, s.b)))
"""

from collections.abc import Sequence

from fol.compiler.build import item, op, pack
from fol.compiler.ir import Node, Op, rewrite, walk
from fol.runtime import calls


def merge_calls(roots: Sequence[Node]) -> list[Node]:
    roots = list(roots)
    while (together := _mergeable(roots)) is not None:
        outputs = op(
            calls.call_together, *together[0].inputs[:3], *(pack(node.inputs[3:]) for node in together)
        )
        roots = rewrite(roots, done={node: item(outputs, at, node.axes) for at, node in enumerate(together)})
    return roots


def _mergeable(roots: Sequence[Node]) -> list[Node] | None:
    """Some calls of one grounding, none of which needs the output of another."""
    by_symbol: dict[Node, list[Node]] = {}
    for node in walk(roots):
        if isinstance(node, Op) and node.function is calls.call:
            by_symbol.setdefault(node.inputs[1], []).append(node)
    for found in by_symbol.values():
        while len(found) > 1:
            first = [node for node in found if set(found).isdisjoint(walk(node.inputs))]
            if len(together := [node for node in first if node.inputs[0] is first[0].inputs[0]]) > 1:
                return together
            found = [node for node in found if node is not first[0]]
    return None
