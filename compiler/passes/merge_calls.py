"""Merge: the calls of one grounding become one, so that a network gets all their rows as one batch.

Digit(s.a), Digit(s.b)    become    split(Digit(concatenate(s.a, s.b)))
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import cast

from ...runtime.data.subjects import Subject
from ..ir.build import item
from ..ir.nodes import Call, Item, Node
from ..ir.traversal import substitute, walk


def merge_calls(roots: Sequence[Node]) -> list[Node]:
    roots = list(roots)
    while together := _mergeable(roots):
        first, batches = together[0], [call.batches for call in together]
        merged = Call((), first.callee, sum(batches, ()), first.subject, first.limits)
        starts = dict(zip(together, accumulate(map(len, batches), initial=0), strict=False))
        uses = [node for node in walk(roots) if isinstance(node, Item) and node.sequence in starts]
        done: dict[Node, Node] = {
            use: item(merged, starts[cast(Call, use.sequence)] + use.position, use.axes) for use in uses
        }
        roots = substitute(roots, done=done)
    return roots


def _mergeable(roots: Sequence[Node]) -> list[Call]:
    """Some calls of one grounding, none of which needs the output of another."""
    by_callee: dict[tuple[Subject, Node], list[Call]] = {}
    for node in walk(roots):
        if isinstance(node, Call):
            by_callee.setdefault((node.subject, node.callee), []).append(node)
    for found in by_callee.values():
        while len(found) > 1:
            first = [call for call in found if set(found).isdisjoint(walk(call.inputs))]
            if len(first) > 1:
                return first
            found = [call for call in found if call not in first]
    return []
