"""Keep: joins and indexes that depend on sizes and relations alone are kept until those change.

    match(E, E), distinct(E[0])    become    memo(E) -> both

There is one memo for each set of sizes and relations, so a new batch size does not redo a graph's joins.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...runtime.tensors.memo import Memo
from ...runtime.truth.aggregators import Custom
from ...runtime.truth.primitives import Trait
from ..ir import operations as ops
from ..ir.build import item, op
from ..ir.nodes import Call, Gather, Input, Iota, Item, Lazy, Map, Node, Op, Parameter, Ravel, Run, Stack, has
from ..ir.traversal import frontier, substitute, walk

Sources = frozenset[Node]


def sources(node: Node, known: dict[Node, Sources | None]) -> Sources | None:
    """The sizes and relations that decide a node, or None if more does."""
    for step in walk([node], lambda step: step not in known):
        if step in known:
            continue
        if has(step, Trait.STABLE):
            known[step] = frozenset([step])
        elif (
            isinstance(step, Input | Parameter | Lazy)
            or has(step, Trait.RANDOM | Trait.OPAQUE)
            or _is_own(step)
        ):
            known[step] = None
        else:
            parts = [known[child] for child in step.inputs]
            known[step] = None if None in parts else frozenset().union(*filter(None, parts))
    return known[node]


def runs_own_operator(node: Node) -> bool:
    """Whether it runs a user's connective, aggregator or grounding, here or in some pieces."""
    value = getattr(node, "value", None)
    is_connective = isinstance(node, Call) or (isinstance(node, Map) and has(node, Trait.OPAQUE))
    return (
        is_connective
        or isinstance(getattr(node, "reducer", value), Custom)
        or getattr(value, "has_parameters", False)
    )


def _is_own(node: Node) -> bool:
    reducer = node.reduction.reducer if isinstance(node, Run) else getattr(node, "value", None)
    return isinstance(reducer, Custom)


def keep_indexes(
    roots: Sequence[Node],
    parameters: Mapping[Node, bool],
    function: Callable[[Sequence[Node], Sequence[Node]], Callable[..., Any]],
) -> list[Node]:
    """`parameters` says which of those of the roots' graph are kept. `function` makes a graph for a memo."""
    known: dict[Node, Sources | None] = {
        node: frozenset([node]) if is_kept else None for node, is_kept in parameters.items()
    }
    kept: dict[Node, tuple[int, Sources]] = {}
    # A memo computes all its results at once, so none has results from both sides of a check.
    phases, checks = {}, 0
    for node in walk(roots, lambda node: node not in parameters):
        phases[node], checks = checks, checks + has(node, Trait.CHECKS)
    given = set(parameters)
    for node in walk(roots, lambda node: node not in parameters and not isinstance(node, Lazy)):
        if node in parameters or has(node, Trait.STABLE):
            given.add(node)
        elif (
            isinstance(node, Op | Item | Call | Stack | Map | Gather | Iota | Ravel | Run)
            and (found := sources(node, known)) is not None
        ):
            kept[node] = phases[node], found
    wanted = [
        node
        for node in frontier(roots, lambda node: node not in kept and node not in parameters)
        if node in kept
    ]
    memos = []
    for group in sorted(dict.fromkeys(kept.values()), key=lambda each: (each[0], len(each[1])), reverse=True):
        results = [node for node in dict.fromkeys(wanted) if kept[node] == group]
        arguments = frontier(results, lambda node: kept.get(node, group) == group and node not in given)  # noqa: B023
        wanted += [node for node in arguments if node in kept]
        memos.append((arguments, results))
    done = {node: node for node in parameters}
    for arguments, results in reversed(memos):
        memo = op(ops.KEPT, Memo(function(arguments, results)), *substitute(arguments, done=done))
        done |= {node: item(memo, at, node.axes) for at, node in enumerate(results)}
    return substitute(roots, done=done)
