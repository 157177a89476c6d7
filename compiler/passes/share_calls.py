"""Share: all the uses of a callable become one call, over the union of the tuples that they need.

    ride(x, y), ride(y, x), ride(x, x)    become    T = ride(all x, all y);  T, T transposed, T's diagonal

If no use needs every combination, the distinct tuples are listed at run time. A function that a guard
reads is called in rounds, as the guard decides what else is needed; no tuple is in two rounds.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, cast

from ...runtime.limits import Limits
from ..ir import build
from ..ir import operations as ops
from ..ir.build import ROWS, item, op, pack
from ..ir.nodes import NOTHING, Axis, Call, Const, Iota, Node, Output, Ravel, Site
from ..ir.traversal import substitute, walk

LAST_ROUND = 1 << 30


def _columns(use: Site) -> list[tuple[Node, Node]]:
    """Indexes and their bounds, seen through the calls that have made their arguments in full."""
    return [column for pair in zip(use.indexes, use.bounds, strict=True) for column in _flatten(*pair)]


class _Served(NamedTuple):
    output: Node
    known: Node  # the tuples so far
    full: Site | None  # the use whose instances are the rows, if there is one


def share_calls(roots: Sequence[Node], limits: Limits, enabled: bool) -> list[Node]:
    depth: dict[Node, int] = {}
    rounds: dict[int, dict[Hashable, list[Site]]] = {}
    for node in walk(roots):
        depth[node] = max([depth[child] for child in node.inputs], default=0) + isinstance(node, Site)
        if isinstance(node, Site):
            at = depth[node] if node.subject.role in ("function", "relation") else LAST_ROUND
            rounds.setdefault(at, {}).setdefault(
                (node.subject, node.origins) if enabled else node, []
            ).append(node)
    done: dict[Node, Node] = {}
    served: dict[Hashable, _Served] = {}
    for _, groups in sorted(rounds.items()):
        for key, sites in groups.items():
            substitute([part for site in sites for part in site.inputs], done=done)
            uses = [cast(Site, site.map_inputs(done.__getitem__)) for site in sites]
            # Later rounds only append to a pool, so the latest holds the rows of all.
            pools = [
                done[max(column, key=depth.__getitem__)]
                for column in zip(*[s.pools for s in sites], strict=True)
            ]
            served[key], positions = _serve(uses, pools, served.get(key), limits)
            for site, position in zip(sites, positions, strict=True):
                done[site], done[Output((ROWS,), site)] = position, served[key].output
    return substitute(roots, done=done)


def _call(use: Site, limits: Limits, shape: Iterable[Any], arguments: Iterable[Node]) -> Node:
    return item(Call((), use.callee, (pack([pack(shape), *arguments]),), use.subject, limits), 0, (ROWS,))


def _serve(
    uses: Sequence[Site], pools: Sequence[Node], earlier: _Served | None, limits: Limits
) -> tuple[_Served, list[Node]]:
    served = earlier or _serve_in_full(uses, limits)
    if served is not None and served.full is not None:
        positions = [_place(use, served.full) for use in uses]
        if all(positions):
            return served, list(filter(None, positions))
    subject = uses[0].subject
    wanted = [
        pack([*_keys(use), NOTHING if use.needed is NOTHING else build.aligned(use.needed, use.axes)])
        for use in uses
    ]
    bounds = {bound for use in uses for bound in use.bounds}
    bound = bounds.pop() if len(pools) == len(bounds) == 1 else NOTHING
    demand = op(
        ops.DEMAND, NOTHING if earlier is None else earlier.known, pack(wanted), bound, subject, limits
    )
    new = Axis((1, 0))
    keys = [item(item(demand, 1), at, (new,)) for at in range(len(pools))]
    output = _call(uses[0], limits, [op(ops.LENGTH, keys[0])], map(build.rows_of, pools, keys))
    if earlier is not None:
        output = op(ops.EXTEND, earlier.output, output, axes=(ROWS,))
    return _Served(output, item(demand, 0), None), [
        item(item(demand, 2), at, use.axes) for at, use in enumerate(uses)
    ]


def _serve_in_full(uses: Sequence[Site], limits: Limits) -> _Served | None:
    """A call on the instances of a use that needs every combination, if there is one."""

    def covers(index: Node, bound: Node) -> bool:
        return (isinstance(index, Iota) and index.size is bound) or (
            isinstance(index, Const) and not index.axes
        )

    candidates = [
        use for use in uses if use.needed is NOTHING and all(covers(*column) for column in _columns(use))
    ]
    if not candidates:
        return None
    full = max(candidates, key=lambda use: len(use.axes))
    axes = full.axes or (Axis((1, 0)),)
    arguments = [build.aligned(value, axes) for value in map(build.rows_of, full.pools, full.indexes)]
    output = _call(full, limits, _sizes(full).values() or [1], arguments)
    return _Served(output, pack(_keys(full)), full)


def _place(use: Site, full: Site) -> Node | None:
    """Where a use finds its values among those of a full one, if they are all there."""
    if len(_columns(use)) != len(_columns(full)):
        return None
    indexes: dict[Axis, Node] = {}
    for (index, bound), (pattern, size) in zip(_columns(use), _columns(full), strict=True):
        if bound is not size or index is not (
            indexes.setdefault(pattern.axes[0], index) if pattern.axes else pattern
        ):
            return None
    return build.ravel([(indexes[axis], size) for axis, size in _sizes(full).items()])


def _sizes(full: Site) -> dict[Axis, Node]:
    sizes = {index.axes[0]: size for index, size in _columns(full) if index.axes}
    return {axis: sizes[axis] for axis in full.axes}


def _keys(use: Site) -> list[Node]:
    return [build.aligned(index, use.axes) for index in use.indexes]


def _flatten(index: Node, bound: Node) -> list[tuple[Node, Node]]:
    if isinstance(index, Ravel):
        return [column for inner in index.columns for column in _flatten(*inner)]
    return [(index, bound)]
