"""Lowering `@sample`: a quantifier's own axes become one list of draws."""

from dataclasses import replace

from fol.syntax.core import Quantifier

from ..ir import build
from ..ir import operations as ops
from ..ir.build import item, op, pack
from ..ir.nodes import NOTHING, Axes, Node, Parameter
from .lists import Lists
from .scope import Scope, Trial


def sampled(lists: Lists, node: Quantifier, outer: Scope, scope: Scope, draws: int) -> Scope:
    """From the scope of all the instances."""
    scope = _drawn(lists, scope, draws)
    if not scope.windows:
        return scope
    # Each piece draws its own, and the sample is drawn from those.
    (groups,) = scope.parents.values() or [build.const([0])]
    columns = [groups, *(scope.indexes[variable.name] for variable in node.variables), scope.repeats]
    drawn = op(
        ops.SAMPLE_OF_PIECES, scope.pieces(build.expanded(each, scope.own_axes) for each in columns), draws
    )
    fresh = replace(outer.nested(scope.origin.title), level=scope.level, domains=scope.domains)
    fresh, axis = fresh.with_axis(op(ops.LENGTH, item(drawn, 0)), listed=True)
    groups, *rows, repeats = (item(drawn, at, (axis,)) for at in range(len(columns)))
    fresh = fresh.with_indexes({each.name: row for each, row in zip(node.variables, rows, strict=True)})
    return replace(fresh, repeats=repeats).without_axes(dict.fromkeys(scope.parents, groups))


def _drawn(lists: Lists, scope: Scope, draws: int) -> Scope:
    parents, inputs = scope.parents, lists.inputs
    axes = tuple(sorted(scope.own_axes, key=lambda axis: axis not in build.axes_of(parents.values())))
    segments, groups = build.node_of(None), build.node_of(1)
    # Only the axis of a batch of axioms lies outside an outermost quantifier.
    for outer, index in scope.outer.items():
        if parents or outer in scope.own_mask.axes:
            segments, groups, axes = index, build.size_of(outer), axes if parents else (outer, *axes)
    guard, *shared = _as_function(lists, scope, axes) if scope.masks else [NOTHING]
    sizes = pack(map(build.size_of, axes))
    drawn = op(
        ops.SAMPLING, draws, sizes, segments, groups, guard, inputs.device, inputs.limits, scope.span, *shared
    )
    scope, axis = scope.with_axis(op(ops.LENGTH, item(drawn, 0)), listed=True)
    scope = replace(scope, repeats=item(drawn, -1, (axis,)))
    return scope.without_axes({old: item(drawn, at, (axis,)) for at, old in enumerate(axes)})


def _as_function(lists: Lists, scope: Scope, axes: Axes) -> list[Node]:
    """The masks, as a function from combinations to the places that pass; then what it shares."""
    count = Parameter((), ("candidates", scope.own_mask))
    trial = Trial(replace(scope, masks=()))
    # As indexes, the old axes follow the candidates through every filter.
    scope = replace(scope, trial=trial).with_indexes({old: build.iota(old) for old in scope.axes})
    scope, axis = scope.with_axis(count, listed=True)
    indexes = {old: Parameter((axis,), at) for at, old in enumerate(axes)}
    scope = lists.as_one_list(lists.follow(scope.with_indexes({count: build.iota(axis)}), indexes))
    return [build.lazy([scope.indexes[count]], parameters=[count, *indexes.values()]), *trial.shared]
