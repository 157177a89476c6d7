"""Lowering guards. One lists the instances that pass it, and nothing of the size of their product exists.

    forall x, y, z where E(x, y) & E(y, z) & x != z

lists E's tuples for (x, y), matches them with E's tuples on y, and keeps those with x != z. The three axes
become one. A condition on several axes that lists nothing, such as `x != y` alone, stays a mask.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from math import inf, prod

from fol.syntax.core import Atom, Comparison, Formula, Individual, Or, Variable

from ...runtime import thresholds
from ...runtime.truth import primitives as prims
from ..ir import build
from ..ir import operations as ops
from ..ir.build import item, op, pack, pointwise
from ..ir.nodes import NOTHING, Axes, Indexes, Iota, Node, Parameter
from ..rewrite.flatten_connectives import conjuncts
from ..rewrite.templates import Slot
from .conditions import Conditions
from .scope import Scope, Trial, conjunction
from .terms import Terms


class Guards:
    def __init__(self, lowering: Terms, enabled: bool) -> None:
        self.terms, self.inputs, self.enabled = lowering, lowering.inputs, enabled
        self.conditions = Conditions(lowering)

    def guard(self, scope: Scope, guard: Formula, has_light_body: bool = False) -> Scope:
        conditions = list(conjuncts(guard))
        if not self.enabled:
            for condition in conditions:
                scope = scope.masked(condition, self.conditions.lower(condition, scope))
            return scope
        # What cannot fail may go first; the rest keeps its order, as `&` protects what is to its right.
        safe = [condition for condition in conditions if self._is_safe_join(condition)]
        rest = [condition for condition in conditions if not self._is_safe_join(condition)]
        while safe:
            best = min(safe, key=lambda condition: self._urgency(condition, scope))
            safe.remove(best)
            scope = self._restrict(scope, best)
        for condition in rest:
            if has_light_body and condition is rest[-1] and self._is_cheap_mask(condition, scope):
                scope = scope.masked(condition, self.conditions.lower(condition, scope))
            else:
                scope = self._restrict(scope, condition)
        return self.merge(scope, build.axes_of(scope.parents.values()))

    def merge(self, scope: Scope, axes: Axes) -> Scope:
        """One list of all the combinations of these axes."""
        if len(axes) < 2:
            return scope
        sizes = pack(map(build.size_of, axes))
        return self._list(
            scope, axes, op(ops.CROSSING, sizes, self.inputs.device, self.inputs.limits, scope.span)
        )

    def sample(self, scope: Scope, draws: int) -> Scope:
        parents = scope.parents
        axes = tuple(sorted(scope.own_axes, key=lambda axis: axis not in build.axes_of(parents.values())))
        segments, groups = build.node_of(None), build.node_of(1)
        # Only the axis of a batch of axioms lies outside an outermost quantifier.
        for outer, index in scope.outer.items():
            if parents or outer in scope.own_mask.axes:
                segments, groups, axes = index, build.size_of(outer), axes if parents else (outer, *axes)
        guard, *shared = self._as_function(scope, axes) if scope.masks else [NOTHING]
        drawn = op(
            ops.SAMPLING,
            draws,
            pack(map(build.size_of, axes)),
            segments,
            groups,
            guard,
            self.inputs.device,
            self.inputs.limits,
            scope.span,
            *shared,
        )
        scope, axis = scope.with_axis(op(ops.LENGTH, item(drawn, 0)), listed=True)
        scope = replace(scope, repeats=item(drawn, -1, (axis,)))
        return scope.without_axes({old: item(drawn, at, (axis,)) for at, old in enumerate(axes)})

    def _as_function(self, scope: Scope, axes: Axes) -> list[Node]:
        """The masks, as a function from combinations to the places that pass; then what it shares."""
        count = Parameter((), ("candidates", scope.own_mask))
        trial = Trial(replace(scope, masks=()))
        # As indexes, the old axes follow the candidates through every filter.
        scope = replace(scope, trial=trial).with_indexes({old: build.iota(old) for old in scope.axes})
        scope, axis = scope.with_axis(count, listed=True)
        indexes = {old: Parameter((axis,), at) for at, old in enumerate(axes)}
        scope = self.follow(scope.with_indexes({count: build.iota(axis)}), indexes)
        if scope.masks:
            scope = self.filter(replace(scope, masks=()), build.expanded(scope.own_mask, scope.own_axes))
        return [build.lazy([scope.indexes[count]], parameters=[count, *indexes.values()]), *trial.shared]

    def _is_cheap_mask(self, condition: Formula, scope: Scope) -> bool:
        """Whether it matches each instance's value with so few labels that trying all beats a join."""
        if not (isinstance(condition, Comparison) and condition.operator == "="):
            return False
        sides = self.terms.pair(condition.left, condition.right, scope)
        sizes = [[build.fixed_size(axis) or inf for axis in side.axes] for side in sides]
        is_small = any(own and prod(own) <= thresholds.MASKED_LABELS for own in sizes)
        return (
            is_small and all(sizes) and set(scope.axes) == set(build.axes_of(sides)) and not scope.is_guarded
        )

    def _restrict(self, scope: Scope, condition: Formula) -> Scope:
        if isinstance(condition, Atom) and self._has_tuples(condition):
            keys = self.conditions.relation_keys(condition, scope)
            return self._join(scope, self.inputs.relation(condition.symbol), keys, condition)
        if isinstance(condition, Or) and (variables := self._union_variables(condition)):
            keys = [scope.indexes[variable.name] for variable in variables]
            return self._join(scope, self._union(condition, variables, scope), keys, condition)
        if isinstance(condition, Comparison) and condition.operator == "=":
            left, right = self.terms.pair(condition.left, condition.right, scope)
            if left.axes and right.axes and set(left.axes).isdisjoint(right.axes):
                return self._match(scope, [self.terms.unchanged(left)], [self.terms.unchanged(right)])
        node = self.conditions.lower(condition, scope)
        # A callable is expected to keep few.
        if (
            isinstance(condition, Atom)
            and len(node.axes) > 1
            and self.inputs.kind(condition.symbol).form == "callable"
        ):
            return self.filter(scope, node)
        return self._mask_or_filter(scope, condition, node, scope.depth)

    def _join(self, scope: Scope, relation: Node, keys: Sequence[Node], name: Hashable) -> Scope:
        axes = build.axes_of(keys)
        if len(axes) < 2 and not (len(keys) == 1 and isinstance(keys[0], Iota)):
            places = pointwise(ops.FIND, relation, *keys)
            holds = pointwise(prims.NOT_BELOW, places, 0)
            if axes:
                return self.filter(scope.with_indexes({name: places}), holds)
        scope, tuples = scope.with_axis(op(ops.LENGTH, relation), listed=True)
        # Kept among the indexes, columns and keys follow every change of axes.
        columns = {("column", at): op(ops.COLUMN, relation, at, axes=(tuples,)) for at in range(len(keys))}
        scope = scope.with_indexes(
            {name: build.iota(tuples), **columns, **{("key", at): key for at, key in enumerate(keys)}}
        )
        pending = list(range(len(keys)))
        while pending:
            first = min(pending, key=lambda at: isinstance(scope.indexes["key", at], Iota))
            group = [
                at for at in pending if scope.indexes["key", at].axes == scope.indexes["key", first].axes
            ]
            pending = [at for at in pending if at not in group]
            scope = self._equate(
                scope, *([scope.indexes[side, at] for at in group] for side in ("key", "column"))
            )
        return scope

    def _equate(self, scope: Scope, keys: Sequence[Node], columns: Sequence[Node]) -> Scope:
        if len(keys) == 1 and isinstance(keys[0], Iota) and keys[0].axes != columns[0].axes:
            return self.follow(scope, {keys[0].axes[0]: columns[0]})
        if keys[0].axes and set(keys[0].axes).isdisjoint(columns[0].axes):
            return self._match(scope, keys, columns)
        equal = [pointwise(prims.EQUAL, key, column) for key, column in zip(keys, columns, strict=True)]
        return self.filter(scope, conjunction(equal))

    def _match(self, scope: Scope, left: Sequence[Node], right: Sequence[Node]) -> Scope:
        a, b = left[0].axes, right[0].axes
        matched = op(ops.MATCHING, pack(left), len(a), pack(right), len(b), self.inputs.limits, scope.span)
        return self._list(scope, (*a, *b), matched)

    def filter(self, scope: Scope, holds: Node) -> Scope:
        return self._list(scope, holds.axes, op(ops.PASSING, holds))

    def _mask_or_filter(self, scope: Scope, condition: Formula, node: Node, depth: int) -> Scope:
        if self.enabled and len(node.axes) == 1 and node.axes[0] in scope.own_axes:
            return self.filter(scope, node)
        return scope.masked(condition, node, depth)

    def _list(self, scope: Scope, axes: Axes, pointers: Node) -> Scope:
        scope, axis = scope.with_axis(op(ops.LENGTH, item(pointers, 0)), listed=True)
        return self.follow(scope, {old: item(pointers, at, (axis,)) for at, old in enumerate(axes)})

    def follow(self, scope: Scope, pointers: Indexes) -> Scope:
        masks, scope = scope.masks, scope.without_axes(pointers)
        for mask in masks:
            scope = self._mask_or_filter(
                scope, mask.formula, self.conditions.lower(mask.formula, scope), mask.depth
            )
        return scope

    def _union(self, condition: Or, variables: Sequence[Variable], scope: Scope) -> Node:
        branches = []
        for branch in condition.operands:
            inner = Scope(scope.origin).nested()
            for variable in variables:
                inner = self.terms.bind(inner, variable)
            inner = self.guard(inner, branch)
            inner = self.merge(inner, inner.axes)
            branches.append(pack(inner.indexes[variable.name] for variable in variables))
        return op(ops.UNION, *branches)

    def _union_variables(self, condition: Or) -> list[Variable] | None:
        """The variables, if every branch joins relations over just the same ones."""
        found = []
        for branch in condition.operands:
            atoms = [atom for atom in conjuncts(branch) if isinstance(atom, Atom) and self._has_tuples(atom)]
            arguments = [argument for atom in atoms for argument in atom.arguments]
            variables = [argument for argument in arguments if isinstance(argument, Variable)]
            if len(atoms) < len(list(conjuncts(branch))) or len(variables) < len(arguments):
                return None
            found.append(sorted(set(variables), key=lambda variable: variable.name))
        return found[0] if all(variables == found[0] for variables in found) else None

    def _has_tuples(self, atom: Atom) -> bool:
        return bool(atom.arguments) and self.inputs.is_listed(atom.symbol)

    def _is_safe_join(self, condition: Formula) -> bool:
        if isinstance(condition, Atom):
            plain = all(
                isinstance(argument, Variable | Individual | Slot) and argument.domain
                for argument in condition.arguments
            )
            return plain and self._has_tuples(condition)
        return isinstance(condition, Or) and self._union_variables(condition) is not None

    def _urgency(self, condition: Formula, scope: Scope) -> tuple[bool, int]:
        """Relations that touch a list go first, so that no two lists are crossed."""
        arguments = condition.arguments if isinstance(condition, Atom) else ()
        axes = build.axes_of(filter(None, [self.terms.rows(argument, scope) for argument in arguments]))
        if any(axis.listed for axis in axes):
            return False, len(axes)
        return True, -len(axes)
