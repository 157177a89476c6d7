"""Changing a scope's axes for lists of the combinations that pass some condition."""

from collections.abc import Sequence
from dataclasses import replace

from fol.syntax.core import Formula

from ...runtime.joins.lists import Runs
from ...runtime.tensors.room import Finding
from ...runtime.truth import primitives as prims
from ..ir import build
from ..ir import operations as ops
from ..ir.build import ROWS, item, op, pack, pointwise, take
from ..ir.nodes import Axes, Indexes, Node, Op
from .conditions import Conditions
from .scope import InRun, Scope
from .terms import Terms


class Lists:
    def __init__(self, terms: Terms, enabled: bool) -> None:
        """Unless `enabled`, conditions stay masks."""
        self.terms, self.inputs, self.enabled = terms, terms.inputs, enabled
        self.conditions = Conditions(terms)

    def merge(self, scope: Scope, axes: Axes) -> Scope:
        """One list of all the combinations of these axes."""
        if len(axes) < 2:
            return scope
        sizes = pack(map(build.size_of, axes))
        return self.listed(scope, axes, op(ops.CROSSING, sizes, self.inputs.device, build.windows_of(axes)))

    def filter(self, scope: Scope, holds: Node) -> Scope:
        return self.listed(scope, holds.axes, op(ops.PASSING, holds, build.windows_of(holds.axes)))

    def as_one_list(self, scope: Scope) -> Scope:
        """Without masks, and with one axis of its own."""
        if scope.masks:
            scope = self.filter(replace(scope, masks=()), build.expanded(scope.own_mask, scope.own_axes))
        return self.merge(scope, scope.own_axes)

    def mask_or_filter(self, scope: Scope, condition: Formula, depth: int) -> Scope:
        node = self.conditions.lower(condition, scope)
        if (
            self.enabled
            and not self.inputs.mode.traced
            and len(node.axes) == 1
            and node.axes[0] in scope.own_axes
        ):
            return self.filter(scope, node)
        return scope.masked(condition, node, depth)

    def listed(self, scope: Scope, axes: Axes, pointers: Node, windows: Sequence[int] = ()) -> Scope:
        names = tuple(sorted({*windows, *build.windows_of(axes)}))
        scope, axis = scope.with_axis(op(ops.LENGTH, item(pointers, 0)), listed=True, windows=names)
        return self.follow(scope, {old: item(pointers, at, (axis,)) for at, old in enumerate(axes)})

    def follow(self, scope: Scope, pointers: Indexes) -> Scope:
        masks, scope = scope.masks, scope.without_axes(pointers)
        for mask in masks:
            scope = self.mask_or_filter(scope, mask.formula, mask.depth)
        return scope

    def keys(self, scope: Scope, left: Sequence[Node], right: Sequence[Node], sides: Sequence[Axes]) -> Node:
        columns = [
            pack(build.aligned(key, axes) for key in side)
            for side, axes in zip((left, right), sides, strict=True)
        ]
        sizes = [pack(map(build.size_of, axes)) for axes in sides]
        windows = tuple(
            build.windows_of(axes) if build.can_outgrow(axes) and not any(map(_is_column, side)) else None
            for side, axes in zip((left, right), sides, strict=True)
        )
        return op(ops.KEYS, *columns, *sizes, windows, scope.span)

    def partners(self, scope: Scope, left: Sequence[Node], right: Sequence[Node]) -> Node:
        if len(right) == 1 and _is_column(right[0]) and scope.in_pieces:  # its index serves all the pieces
            return op(ops.PARTNERS_IN_COLUMN, *left, *right[0].inputs)
        return op(
            ops.EQUAL_PARTNERS, self.keys(scope, left, right, (build.axes_of(left), build.axes_of(right)))
        )

    def match(
        self,
        scope: Scope,
        left: Sequence[Node],
        right: Sequence[Node],
        in_runs: bool,
        loose: Finding | None = None,
    ) -> Scope:
        """The combinations at which the keys are equal."""
        a, b = build.axes_of(left), build.axes_of(right)
        if in_runs:
            return self.in_runs(scope, self.partners(scope, left, right), a, b)
        matched = op(ops.MATCHING, self.keys(scope, left, right, (a, b)), build.windows_of((*a, *b)), loose)
        return self.listed(scope, (*a, *b), matched)

    def in_runs(self, scope: Scope, partners: Node, left: Axes, right: Axes) -> Scope:
        """The pairs as a list of runs, and an axis along each run, so that loops make the pairs."""
        windows = build.windows_of((*left, *right))
        runs = op(ops.RUNS, partners, windows, self.inputs.limits if scope.visits_all else None, scope.span)
        parts = {name: item(runs, at) for at, name in enumerate(Runs._fields)}
        scope, each = scope.with_axis(op(ops.LENGTH, parts["firsts"]), listed=True, windows=windows)
        scope, along = scope.with_axis(parts["width"], windows=windows)
        firsts, lasts = (item(runs, Runs._fields.index(name), (each,)) for name in ("firsts", "lasts"))
        run, places = InRun(along), pointwise(prims.ADD, firsts, build.iota(along))
        pointers = {axis: item(parts["left"], at, (each,)) for at, axis in enumerate(left)}
        # What fills up a run repeats its last pair, so it needs nothing that no instance needs.
        repeating = {ROWS: pointwise(prims.LESSER, places, lasts)}
        pointers |= {
            axis: take(item(parts["right"], at, (ROWS,)), repeating) for at, axis in enumerate(right)
        }
        scope = scope.with_indexes({(run, "first"): firsts, (run, "last"): lasts, (run, "place"): places})
        return self.follow(scope.masked(run, self.conditions.lower(run, scope)), pointers)

    def without_runs(self, scope: Scope, axes: Axes) -> Scope:
        """With plain lists for the runs along any of these axes, which are about to be joined again."""
        for mask in scope.masks:
            is_own_run = isinstance(mask.formula, InRun) and mask.formula.axis in scope.own_axes
            if is_own_run and not set(mask.node.axes).isdisjoint(axes):
                others = tuple(each for each in scope.masks if each is not mask)
                return self.without_runs(self.filter(replace(scope, masks=others), mask.node), axes)
        return scope


def _is_column(node: Node) -> bool:
    return isinstance(node, Op) and node.primitive is ops.COLUMN
