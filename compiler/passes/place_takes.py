"""Place: indexing becomes the cheapest of a view, a selection and a gather of whole rows.

T[member k, row x * n + y]    becomes    gather(T viewed as [members, x, y], k)
"""

from collections.abc import Sequence
from math import prod

from ..ir import build
from ..ir import operations as ops
from ..ir.build import op
from ..ir.nodes import Axes, Axis, Const, Gather, Iota, Node, Ravel, Take
from ..ir.traversal import substitute


def place_takes(roots: Sequence[Node]) -> list[Node]:
    return substitute(roots, lambda node: _place(node) if isinstance(node, Take) else node)


def _place(node: Take) -> Node:
    # The indexed axes get names that no index can have.
    names = {axis: Axis((3, at), axis.size) for at, axis in enumerate(node.taken)}
    source = build.renamed(node.source, tuple(names.get(axis, axis) for axis in node.source.axes))
    source, indexes = _simplify(source, dict(zip(names.values(), node.indexes, strict=True)))
    groups = _connected(indexes)
    views = {
        group[0]: indexes[group[0]].axes[0]
        for group in groups
        if len(group) == 1 and isinstance(indexes[group[0]], Iota)
    }
    source = build.renamed(source, tuple(views.get(axis, axis) for axis in source.axes))
    for group in sorted(
        (group for group in groups if group[0] not in views), key=lambda group: _growth(group, indexes)
    ):
        dim = source.axes.index(group[0])
        before, after = source.axes[:dim], tuple(axis for axis in source.axes[dim:] if axis not in group)
        source = build.aligned(source, (*before, *group, *after))
        chosen = [indexes[axis] for axis in group]
        source = Gather((*before, *build.axes_of(chosen), *after), source, tuple(chosen), dim)
    return build.aligned(source, node.axes)


def _simplify(source: Node, indexes: dict[Axis, Node]) -> tuple[Node, dict[Axis, Node]]:
    """Selects at constant indexes, and splits an axis whose index was made of several unlike ones."""
    pending, result, fresh = list(indexes.items()), {}, 0
    while pending:
        axis, index = pending.pop()
        dim = source.axes.index(axis)
        before, after = source.axes[:dim], source.axes[dim + 1 :]
        if isinstance(index, Ravel) and len(index.columns) == 1:
            pending.append((axis, index.indexes[0]))
        elif isinstance(index, Ravel) and len({column.axes for column, _ in index.columns}) > 1:
            parts = tuple(Axis((4, fresh + at)) for at in range(len(index.columns)))
            fresh += len(parts)
            source = op(
                ops.SPLIT_AXIS,
                source,
                dim,
                *[size for _, size in index.columns],
                axes=(*before, *parts, *after),
            )
            pending += zip(parts, [column for column, _ in index.columns], strict=True)
        elif not index.axes and (
            isinstance(index, Const) or (isinstance(index, Ravel) and not index.columns)
        ):
            position = index.values[0] if isinstance(index, Const) else 0
            source = op(ops.SELECT, source, dim, position, axes=(*before, *after))
        else:
            result[axis] = index
    return source, {axis: result[axis] for axis in source.axes if axis in result}


def _connected(indexes: dict[Axis, Node]) -> list[Axes]:
    """Axes whose indexes share an axis must be gathered together."""
    groups: list[list[Axis]] = []
    for axis, index in indexes.items():
        touching = [
            group for group in groups if any(set(indexes[other].axes) & set(index.axes) for other in group)
        ]
        groups = [group for group in groups if group not in touching]
        groups.append(
            [other for other in indexes if other == axis or any(other in group for group in touching)]
        )
    return [tuple(group) for group in groups]


def _growth(group: Axes, indexes: dict[Axis, Node]) -> int:
    """Picking few members goes before the rows, and picking more than there are goes after."""
    members = build.fixed_size(group[0])
    picks = [build.fixed_size(axis) for axis in build.axes_of(indexes[axis] for axis in group)]
    if members is None or None in picks:
        return 0
    return 1 if prod(filter(None, picks)) > members else -1
