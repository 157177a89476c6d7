"""Share: all the uses of a callable become one call, over the union of the tuples that they need.

    ride(x, y), ride(y, x), ride(x, x)    become    T = ride(all x, all y);  T, T transposed, T's diagonal

If no use needs every combination, the distinct tuples are listed at run time. A function that a guard
reads is called in rounds, as the guard decides what else is needed; no tuple is in two rounds.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from fol.compiler import build
from fol.compiler.build import NOTHING, ROWS, item, op, pack
from fol.compiler.ir import Axis, Const, Iota, Node, Output, Ravel, Site, make, rewrite, walk
from fol.compiler.terms import Pooled
from fol.runtime import calls
from fol.runtime.costs import Limits

LAST_ROUND = 1 << 30


class _Use(NamedTuple):
    site: Site
    callee: Node
    needed: Node
    arguments: list[Pooled]

    @property
    def columns(self) -> list[tuple[Node, Node]]:
        """Indexes and their bounds, seen through the calls that have made their arguments in full."""
        return [column for argument in self.arguments for column in _flatten(argument.index, argument.bound)]


class _Served(NamedTuple):
    output: Node
    known: Node  # the tuples so far
    full: _Use | None  # the use whose instances are the rows, if there is one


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
            uses = [_read(site, rewrite(site.inputs, done=done)) for site in sites]
            # Later rounds only append to a pool, so the latest holds the rows of all.
            pools = [
                uses[max(range(len(sites)), key=lambda at: depth[sites[at].inputs[2 + 3 * n]])]
                .arguments[n]
                .pool
                for n in range(len(sites[0].origins))
            ]
            served[key], positions = _serve(uses, pools, served.get(key), limits)
            for site, position in zip(sites, positions, strict=True):
                done[site], done[make(Output, (ROWS,), (site,))] = position, served[key].output
    return rewrite(roots, done=done)


def _read(site: Site, inputs: Sequence[Node]) -> _Use:
    callee, needed, *rest = inputs
    triples = zip(rest[::3], rest[1::3], rest[2::3], strict=True)
    return _Use(
        site,
        callee,
        needed,
        [Pooled(None if pool is NOTHING else pool, index, bound, None) for pool, index, bound in triples],
    )


def _serve(
    uses: Sequence[_Use], pools: Sequence[Node | None], earlier: _Served | None, limits: Limits
) -> tuple[_Served, list[Node]]:
    served = earlier or _serve_in_full(uses, limits)
    if served is not None and served.full is not None:
        positions = [_place(use, served.full) for use in uses]
        if all(positions):
            return served, list(filter(None, positions))
    subject = uses[0].site.subject
    wanted = [
        pack([*_keys(use), NOTHING if use.needed is NOTHING else build.aligned(use.needed, use.site.axes)])
        for use in uses
    ]
    bounds = {argument.bound for use in uses for argument in use.arguments}
    bound = bounds.pop() if len(pools) == len(bounds) == 1 else NOTHING
    demand = op(
        calls.demand, NOTHING if earlier is None else earlier.known, pack(wanted), bound, subject, limits
    )
    new = Axis((1, 0))
    keys = [item(item(demand, 1), at, (new,)) for at in range(len(pools))]
    arguments = [Pooled(pool, key, NOTHING, None).value for pool, key in zip(pools, keys, strict=True)]
    output = op(
        calls.call, uses[0].callee, subject, limits, pack([op(len, keys[0])]), *arguments, axes=(ROWS,)
    )
    if earlier is not None:
        output = op(calls.extend, earlier.output, output, axes=(ROWS,))
    return _Served(output, item(demand, 0), None), [
        item(item(demand, 2), at, use.site.axes) for at, use in enumerate(uses)
    ]


def _serve_in_full(uses: Sequence[_Use], limits: Limits) -> _Served | None:
    """A call on the instances of a use that needs every combination, if there is one."""

    def covers(index: Node, bound: Node) -> bool:
        return (isinstance(index, Iota) and index.inputs[0] is bound) or (
            isinstance(index, Const) and not index.axes
        )

    candidates = [
        use for use in uses if use.needed is NOTHING and all(covers(*column) for column in use.columns)
    ]
    if not candidates:
        return None
    full = max(candidates, key=lambda use: len(use.site.axes))
    axes = full.site.axes or (Axis((1, 0)),)
    shape = pack(list(_sizes(full).values()) or [1])
    arguments = [build.aligned(argument.value, axes) for argument in full.arguments]
    output = op(calls.call, full.callee, full.site.subject, limits, shape, *arguments, axes=(ROWS,))
    return _Served(output, pack(_keys(full)), full)


def _place(use: _Use, full: _Use) -> Node | None:
    """Where a use finds its values among those of a full one, if they are all there."""
    if len(use.columns) != len(full.columns):
        return None
    indexes: dict[Axis, Node] = {}
    for (index, bound), (pattern, size) in zip(use.columns, full.columns, strict=True):
        if bound is not size or index is not (
            indexes.setdefault(pattern.axes[0], index) if pattern.axes else pattern
        ):
            return None
    return build.ravel([(indexes[axis], size) for axis, size in _sizes(full).items()])


def _sizes(full: _Use) -> dict[Axis, Node]:
    sizes = {index.axes[0]: size for index, size in full.columns if index.axes}
    return {axis: sizes[axis] for axis in full.site.axes}


def _keys(use: _Use) -> list[Node]:
    return [build.aligned(argument.index, use.site.axes) for argument in use.arguments]


def _flatten(index: Node, bound: Node) -> list[tuple[Node, Node]]:
    if isinstance(index, Ravel):
        return [column for inner in index.columns for column in _flatten(*inner)]
    return [(index, bound)]
