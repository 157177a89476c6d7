"""Merge: a network that runs on several domains or columns gets their rows as one batch, if they are few.

Digit(s.a), Digit(s.b)    become    split(Digit(concatenate(s.a, s.b)))
"""

from collections.abc import Sequence

from fol.compiler.build import item, op, pack
from fol.compiler.ir import Literal, Node, Op, rewrite, walk
from fol.runtime import calls


def merge_calls(roots: Sequence[Node]) -> list[Node]:
    by_symbol: dict[tuple[Node, ...], list[Node]] = {}
    for node in walk(roots):
        # One call of a function may feed another, but nothing that is called reads a truth.
        if isinstance(node, Op) and node.function is calls.call:
            subject = node.inputs[1]
            if isinstance(subject, Literal) and subject.value.role in ("predicate", "family"):
                by_symbol.setdefault(node.inputs[:3], []).append(node)
    done: dict[Node, Node] = {}
    for shared, found in by_symbol.items():
        if len(found) > 1:
            outputs = op(calls.call_together, *shared, *(pack(node.inputs[3:]) for node in found))
            done |= {node: item(outputs, at, node.axes) for at, node in enumerate(found)}
    return rewrite(roots, done=done)
