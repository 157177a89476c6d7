"""Keep: joins and indexes that depend on sizes and relations alone are kept until those change.

    match(E, E), distinct(E[0])    become    memo(E) -> both

There is one memo for each set of sizes and relations, so a new batch size does not redo a graph's joins.
"""

import operator
from collections.abc import Mapping, Sequence

import torch

from fol.compiler.build import item, op
from fol.compiler.emit import Function
from fol.compiler.ir import (
    Gather,
    Input,
    Iota,
    Lazy,
    Literal,
    Map,
    Node,
    Op,
    Ravel,
    Run,
    frontier,
    rewrite,
    walk,
)
from fol.runtime import logics
from fol.runtime.aggregators import Custom
from fol.runtime.memo import Memo

Sources = frozenset[Node]


def sources(node: Node, known: dict[Node, Sources | None]) -> Sources | None:
    """The sizes and relations that decide a node, or None if more does."""
    for step in walk([node], lambda step: step not in known):
        if step in known:
            continue
        if isinstance(step, Op) and step.stable:
            known[step] = frozenset([step])
        elif isinstance(step, Input | Lazy) or (isinstance(step, Op) and step.random) or _is_users(step):
            known[step] = None
        else:
            parts = [known[child] for child in step.inputs]
            known[step] = None if None in parts else frozenset().union(*filter(None, parts))
    return known[node]


def _is_users(node: Node) -> bool:
    """A user's own operator may have parameters."""
    if isinstance(node, Literal):
        return isinstance(getattr(node.value, "reducer", node.value), Custom)
    return isinstance(node, Map) and node.function in (operator.call, logics.through_linear)


def keep_indexes(roots: Sequence[Node], device: torch.device, parameters: Mapping[Node, bool]) -> list[Node]:
    """`parameters` are those of the function that the roots belong to, and whether each is itself kept."""
    known: dict[Node, Sources | None] = {
        node: frozenset([node]) if is_kept else None for node, is_kept in parameters.items()
    }
    kept: dict[Node, Sources] = {}
    given = set(parameters)
    for node in walk(roots, lambda node: node not in parameters and not isinstance(node, Lazy)):
        if node in parameters or (isinstance(node, Op) and node.stable):
            given.add(node)
        elif (
            isinstance(node, Op | Map | Gather | Iota | Ravel | Run)
            and (found := sources(node, known)) is not None
        ):
            kept[node] = found
    wanted = [
        node
        for node in frontier(roots, lambda node: node not in kept and node not in parameters)
        if node in kept
    ]
    memos = []
    for group in sorted(dict.fromkeys(kept.values()), key=len, reverse=True):
        results = [node for node in dict.fromkeys(wanted) if kept[node] == group]
        arguments = frontier(results, lambda node: kept.get(node, group) == group and node not in given)  # noqa: B023
        wanted += [node for node in arguments if node in kept]
        memos.append((arguments, results))
    done = {node: node for node in parameters}
    for arguments, results in reversed(memos):
        memo = op(
            Memo.run, Memo(Function("indexes", arguments, results, device)), *rewrite(arguments, done=done)
        )
        done |= {node: item(memo, at, node.axes) for at, node in enumerate(results)}
    return rewrite(roots, done=done)
