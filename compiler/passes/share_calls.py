"""Share: all the uses of a callable become one call, over the union of the tuples that they need.

    ride(x, y), ride(y, x), ride(x, x)    become    T = ride(all x, all y);  T, T transposed, T's diagonal

If no use needs every combination, the distinct tuples are listed at run time. A function that a guard
reads is called in rounds, as the guard decides what else is needed; no tuple is in two rounds.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, cast

from ...runtime.execute.reductions import Origin
from ...runtime.limits import Limits
from ..ir import build
from ..ir import operations as ops
from ..ir.build import ROWS, item, op, pack
from ..ir.nodes import NOTHING, Axis, Call, Const, Iota, Node, Output, Ravel, Site
from ..ir.pieces import free_windows, in_every_piece
from ..ir.traversal import substitute, walk
from ..setting import Mode

LAST_ROUND = 1 << 30


def _columns(use: Site) -> list[tuple[Node, Node]]:
    """Indexes and their bounds, seen through the calls that have made their arguments in full."""
    return [column for pair in zip(use.indexes, use.bounds, strict=True) for column in _flatten(*pair)]


class _Served(NamedTuple):
    output: Node
    known: Node  # the tuples so far
    full: Site | None  # the use whose instances are the rows, if there is one


def share_calls(roots: Sequence[Node], limits: Limits, enabled: bool, mode: Mode) -> list[Node]:
    depth: dict[Node, int] = {}
    rounds: dict[int, dict[Hashable, list[Site]]] = {}
    sites = [node for node in walk(roots) if isinstance(node, Site)]
    needed_first = set(walk(part for site in sites for part in site.inputs))
    for node in walk(roots):
        depth[node] = max([depth[child] for child in node.inputs], default=0) + isinstance(node, Site)
        if isinstance(node, Site):
            at = (
                depth[node]
                if node.subject.role in ("function", "relation") or node in needed_first
                else LAST_ROUND
            )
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
            apart = mode.in_pieces and not (uses[0].subject.in_rounds or free_windows(pack(pools)))
            if mode.traced:
                for site, use in zip(sites, uses, strict=True):
                    done[Output((ROWS,), site)], done[site] = _serve_traced(use, uses, limits)
                continue
            served[key], positions = _serve(uses, pools, served.get(key), limits, apart)
            for site, position in zip(sites, positions, strict=True):
                done[site], done[Output((ROWS,), site)] = position, served[key].output
    return substitute(roots, done=done)


def _call(use: Site, limits: Limits, shape: Iterable[Any], arguments: Iterable[Node]) -> Node:
    batch = pack([pack(shape), use.recipes, *arguments])
    return item(Call((), use.callee, (batch,), use.subject, limits), 0, (ROWS,))


def _serve(
    uses: Sequence[Site], pools: Sequence[Node], earlier: _Served | None, limits: Limits, in_pieces: bool
) -> tuple[_Served, list[Node]]:
    served = earlier or _serve_in_full(uses, limits)
    if served is not None and served.full is not None:
        positions = [_place(use, served.full) for use in uses]
        if all(positions):
            return served, list(filter(None, positions))
    known = NOTHING if earlier is None else earlier.known
    found = _in_pieces(uses, known, limits) if in_pieces else _at_once(uses, known)
    arguments = [op(ops.PICKED, *pair) for pair in zip(pools, found.keys, strict=True)]
    output = _call(uses[0], limits, [op(ops.LENGTH, found.keys[0])], arguments)
    if earlier is not None:
        output = op(ops.EXTEND, earlier.output, output, axes=(ROWS,))
    return _Served(output, found.known, None), found.positions


def _serve_traced(use: Site, uses: Sequence[Site], limits: Limits) -> tuple[Node, Node]:
    """The output and the use's places in it. Leaving a tuple out would take a look at the values."""
    served = _serve_in_full(uses, limits)
    if served and served.full and (places := _place(use, served.full)):
        return served.output, places
    if len(use.indexes) == 1 and use.bounds[0] is not NOTHING:
        rows = build.rows_of(use.pools[0], build.iota(Axis((1, 0), use.bounds[0])))
        return _call(use, limits, use.bounds, [rows]), use.indexes[0]
    axes = use.axes or (Axis((1, 0), build.node_of(1)),)
    keys = op(ops.BROADCAST_SIZES, *(build.aligned(index, axes) for index in use.indexes))
    sizes = {axis: item(keys, at) for at, axis in enumerate(axes)}
    arguments = [build.aligned(value, axes) for value in map(build.rows_of, use.pools, use.indexes)]
    places = build.ravel([(Iota((axis,), sizes[axis]), sizes[axis]) for axis in use.axes])
    return _call(use, limits, sizes.values(), arguments), places


class _Demand(NamedTuple):
    known: Node
    keys: list[Node]  # of the new tuples
    positions: list[Node]  # of each use's tuples among the known


def _at_once(uses: Sequence[Site], known: Node) -> _Demand:
    bounds, count = {bound for use in uses for bound in use.bounds}, len(uses[0].indexes)
    bound = bounds.pop() if count == len(bounds) == 1 else NOTHING
    demand = op(ops.DEMAND, known, pack(pack(_wanted(use)) for use in uses), bound, ())
    return _Demand(
        item(demand, 0),
        [item(item(demand, 1), at) for at in range(count)],
        [item(item(demand, 2), at, use.axes) for at, use in enumerate(uses)],
    )


def _in_pieces(uses: Sequence[Site], known: Node, limits: Limits) -> _Demand:
    """One pass through the pieces finds the tuples. Each piece later looks its own up."""
    subject = uses[0].subject
    origin = Origin(subject.span, "", f"tuples of {subject}")
    wanted = [
        in_every_piece(op(ops.MAKE_ROOM, build.windows_of(use.axes), *_wanted(use)), origin) for use in uses
    ]
    known = op(ops.KNOWN, known, pack(wanted), pack(pack(use.bounds) for use in uses), subject, limits)

    def positions(use: Site) -> Node:
        if len(use.bounds) > 1 or use.bounds[0] is NOTHING:
            return build.pointwise(ops.PLACE_AMONG, known, *use.indexes)
        table = op(ops.PLACES_AMONG, known, *use.bounds, subject.device, axes=(ROWS,))
        return build.rows_of(table, *use.indexes)

    keys = [op(ops.KNOWN_COLUMN, known, at) for at in range(len(uses[0].indexes))]
    return _Demand(known, keys, list(map(positions, uses)))


def _wanted(use: Site) -> list[Node]:
    return [*_keys(use), NOTHING if use.needed is NOTHING else build.aligned(use.needed, use.axes)]


def _whole(index: Node) -> Node:
    """With all the rows in the place of a window's."""
    if isinstance(index, Ravel):
        return build.ravel([(_whole(each), size) for each, size in index.columns])
    window = build.window_of(index)
    if window is None or index.axes[0].listed:
        return index
    return build.iota(Axis(index.axes[0].order, window.size))


def _serve_in_full(uses: Sequence[Site], limits: Limits) -> _Served | None:
    """A call on the instances of a use that needs every combination, if there is one."""

    def covers(index: Node, bound: Node) -> bool:
        return (isinstance(index, Iota) and index.size is bound) or (
            isinstance(index, Const) and not index.axes
        )

    def widened(use: Site) -> Site:
        indexes = tuple(map(_whole, use.indexes))
        fields = (
            use.callee,
            use.needed,
            use.pools,
            indexes,
            use.bounds,
            use.recipes,
            use.subject,
            use.origins,
        )
        return Site(build.axes_of(indexes), *fields)

    candidates = [
        use
        for use in map(widened, uses)
        if use.needed is NOTHING and all(covers(*column) for column in _columns(use))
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
