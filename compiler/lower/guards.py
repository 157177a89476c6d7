"""Lowering guards. One lists the instances that pass it, and nothing of the size of their product exists.

    forall x, y, z where E(x, y) & E(y, z) & x != z

lists E's tuples for (x, y), matches them with E's tuples on y, and keeps those with x != z. The three axes
become one. A condition on several axes that lists nothing, such as `x != y` alone, stays a mask.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce
from math import inf, prod

from fol.syntax.core import Atom, Comparison, Formula, Individual, Or, Variable, descendants

from ...runtime import thresholds
from ...runtime.tensors.room import Finding, Windows
from ...runtime.truth import primitives as prims
from ..ir import build
from ..ir import operations as ops
from ..ir.build import op, pack, pointwise
from ..ir.nodes import Axes, Axis, Iota, Node, Parameter
from ..ir.pointing import at_instances
from ..rewrite.flatten_connectives import conjuncts
from ..rewrite.templates import Slot
from .links import Link, cannot_fail, find_link, join
from .lists import Lists
from .scope import Marked, Scope, conjunction


class Guards(Lists):
    def bind(self, scope: Scope, variables: Sequence[Variable], guard: Formula | None) -> Scope:
        """In pieces, a variable gets a window, unless it takes its rows from a relation, which gets one."""
        if not self.inputs.mode.in_pieces:
            return reduce(self.terms.bind, variables, scope)
        joins = [each for each in conjuncts(guard) if self._is_input(each)] if guard and self.enabled else []
        joined = {part for each in joins for part in descendants(each)}
        scope = replace(scope, in_pieces=True)
        for variable in variables:
            if variable not in joined:
                scope = scope.with_window(self.terms.size(variable), variable.name)
            scope = self.terms.bind(scope, variable)
        return scope

    def guard(self, scope: Scope, guard: Formula, has_light_body: bool = False) -> Scope:
        conditions = list(conjuncts(guard))
        if self.inputs.mode.traced:
            scope, conditions = self._join_one(scope, conditions)
        if not self.enabled or self.inputs.mode.traced:
            for condition in conditions:
                scope = scope.masked(condition, self.conditions.lower(condition, scope))
            return scope
        # What cannot fail may go first; the rest keeps its order, as `&` protects what is to its right.
        safe = [condition for condition in conditions if self._is_safe_join(condition)]
        rest = [condition for condition in conditions if not self._is_safe_join(condition)]
        while safe:
            best = min(safe, key=lambda condition: self._urgency(condition, scope))
            together = self._narrowing_one_variable(best, safe, scope)
            scope = self._extend(scope, together) if len(together) > 1 else self._restrict(scope, best)
            safe = [condition for condition in safe if condition != best and condition not in together]
        scope = self._in_order(scope, rest, has_light_body)
        self._probe(scope)
        return self.merge(scope, build.axes_of(scope.parents.values()))

    def _join_one(self, scope: Scope, conditions: list[Formula]) -> tuple[Scope, list[Formula]]:
        """In a traced graph, one relation gives its variables their rows. The other conditions are left."""

        def new_axes(atom: Atom) -> Axes:
            rows = [self.terms.rows(each, scope) for each in atom.arguments]
            return build.axes_of(each for each in rows if isinstance(each, Iota) and not each.axes[0].listed)

        atoms = [each for each in conditions if isinstance(each, Atom) and self._is_safe_join(each)]
        atom = max(atoms, key=lambda each: len(each.arguments), default=None)
        if (
            atom is None
            or atom in scope.indexes
            or any(axis.listed for axis in scope.axes)
            or not new_axes(atom)
        ):
            return scope, conditions
        index = self.inputs.relation(atom.symbol)
        scope, tuples = scope.with_axis(op(ops.LAST_SIZE, index), listed=True)
        scope = scope.with_indexes({atom: build.iota(tuples)})
        marks = [op(ops.FIRST_OCCURRENCES, index, axes=(tuples,))]
        for at, argument in enumerate(atom.arguments):
            key, column = (
                build.node_of(self.terms.rows(argument, scope)),
                op(ops.SELECT, index, 0, at, axes=(tuples,)),
            )
            if isinstance(key, Iota) and isinstance(argument, Variable):
                scope = self.follow(scope, {key.axes[0]: column})
            else:
                marks.append(pointwise(prims.EQUAL, key, column))
        scope = scope.with_indexes({Marked(atom): conjunction(marks)}).masked(
            Marked(atom), conjunction(marks)
        )
        return scope, [each for each in conditions if each != atom]

    def is_harmless(self, condition: Formula) -> bool:
        """Whether it may be tried on any combination: it neither fails nor calls anything."""
        atoms = [part for part in descendants(condition) if isinstance(part, Atom)]
        return cannot_fail(condition) and all(map(self._is_safe_join, atoms))

    def _in_order(self, scope: Scope, rest: list[Formula], has_light_body: bool) -> Scope:
        delayed: list[Formula] = []
        while rest:
            first, used = rest[0], rest[:1]
            if has_light_body and len(rest) == 1 and self._is_cheap_mask(first, scope):
                scope = scope.masked(first, self.conditions.lower(first, scope))
            elif (link := self._link(scope, rest)) is None:
                scope = self._restrict(scope, first)
            elif (plain := self.without_runs(scope, (*link.left, *link.right))) is not scope:
                scope, used = plain, []
            else:
                # An equality that many pairs pass waits for the other joins, or else is cheaper as a mask.
                may_wait = first not in delayed and self._may_wait(link, rest)
                loose = Finding(False, (scope.span, first, may_wait))
                if loose not in self.inputs.mode.findings:
                    in_runs = self.inputs.mode.in_pieces or not scope.visits_all
                    scope = join(self, scope, link, in_runs, loose if may_wait or has_light_body else None)
                    used = link.used
                elif may_wait:
                    rest, used, delayed = [*rest[1:], first], [], [*delayed, first]
                else:
                    scope = self._restrict(scope, first)
            rest = [condition for condition in rest if not any(condition is each for each in used)]
        return scope

    def _link(self, scope: Scope, conditions: Sequence[Formula]) -> Link | None:
        is_sparse = self._is_sparse(scope)
        link = find_link(self, scope, conditions, is_sparse or self.inputs.mode.in_pieces)
        return link if link and (is_sparse or link.is_closed) else None

    def _is_sparse(self, scope: Scope) -> bool:
        return Finding(True, scope.span) in self.inputs.mode.findings

    def _may_wait(self, link: Link, conditions: Sequence[Formula]) -> bool:
        """Whether other conditions, which need no protection, link further variables."""
        others = [_variables(each) for each in conditions if each not in link.used]
        further = {part for each in others if len(each) > 1 for part in each}
        is_last = further <= {part for each in link.used for part in _variables(each)}
        return not is_last and all(map(self.is_harmless, conditions))

    def _probe(self, scope: Scope) -> None:
        """Has each call try whether the masks that could be joins let so few pass that they should be."""
        if self._is_sparse(scope) or self.inputs.mode.in_pieces or self.inputs.mode.traced:
            return
        masks = [
            mask.node
            for mask in scope.masks
            if mask.depth == scope.depth
            and sum(build.fixed_size(axis) is None for axis in mask.node.axes) > 1
            and (find_link(self, scope, [mask.formula], with_bounds=True) or self._links(mask.formula))
        ]
        if masks:
            mask, tried = conjunction(masks), Axis((1, scope.level))
            pointers = {axis: Parameter((tried,), ("tried", at)) for at, axis in enumerate(mask.axes)}
            trial = build.lazy(at_instances([mask], pointers), parameters=list(pointers.values()))
            sizes, finding = pack(map(build.size_of, mask.axes)), Finding(True, scope.span)
            self.inputs.first.append(op(ops.PROBE, sizes, self.inputs.device, trial, finding))

    def _is_cheap_mask(self, condition: Formula, scope: Scope) -> bool:
        """Whether it matches each instance's value with so few labels that trying all beats a join."""
        if not (isinstance(condition, Comparison) and condition.operator == "="):
            return False
        sides = self.terms.pair(condition.left, condition.right, scope)
        sizes = [[build.fixed_size(axis) or inf for axis in side.axes] for side in sides]
        if self._is_sparse(scope) and any(own.count(inf) > 1 for own in sizes):
            return False  # as for `y.t - x.t = 2` in a batch, where the instances are all the pairs
        is_small = any(own and prod(own) <= thresholds.MASKED_LABELS for own in sizes)
        return (
            is_small and all(sizes) and set(scope.axes) == set(build.axes_of(sides)) and not scope.is_guarded
        )

    def _restrict(self, scope: Scope, condition: Formula) -> Scope:
        if isinstance(condition, Atom) and self._has_tuples(condition):
            scope = self.without_runs(scope, build.axes_of(self.conditions.relation_keys(condition, scope)))
            keys = self.conditions.relation_keys(condition, scope)
            return self._join(scope, self.inputs.relation(condition.symbol), keys, condition)
        if isinstance(condition, Or) and (
            self._is_safe_join(condition) or (self._is_sparse(scope) and self._links(condition))
        ):
            variables = _variables(condition)
            scope = self.without_runs(scope, build.axes_of(scope.indexes[each.name] for each in variables))
            keys = [scope.indexes[variable.name] for variable in variables]
            union, windows = self._union(condition, variables, scope)
            return self._join(scope, union, keys, condition, windows)
        node = self.conditions.lower(condition, scope)
        # A callable is expected to keep few.
        if (
            isinstance(condition, Atom)
            and len(node.axes) > 1
            and self.inputs.kind(condition.symbol).form == "callable"
        ):
            return self.filter(scope, node)
        return self.mask_or_filter(scope, condition, scope.depth)

    def _join(
        self, scope: Scope, relation: Node, keys: Sequence[Node], name: Hashable, windows: Windows = ()
    ) -> Scope:
        """With `windows`, the relation is that of one piece already."""
        axes = build.axes_of(keys)
        if len(axes) < 2 and not (len(keys) == 1 and isinstance(keys[0], Iota)):
            places = pointwise(ops.FIND, relation, *keys)
            holds = pointwise(prims.NOT_BELOW, places, 0)
            if axes:
                return self.filter(scope.with_indexes({name: places}), holds)
        size = op(ops.LENGTH, relation)
        if scope.in_pieces and not windows:
            scope = scope.with_window(size)
            window = scope.windows[-1]
            scope, rows = scope.with_rows(window, self.inputs.device, listed=True)
            columns = [op(ops.COLUMN, relation, at, window, axes=rows.axes) for at in range(len(keys))]
        else:
            scope, tuples = scope.with_axis(size, listed=True, windows=windows)
            rows = build.iota(tuples)
            columns = [op(ops.COLUMN, relation, at, axes=rows.axes) for at in range(len(keys))]
        # Kept among the indexes, columns and keys follow every change of axes.
        scope = scope.with_indexes(
            {
                name: rows,
                **{("column", at): each for at, each in enumerate(columns)},
                **{("key", at): key for at, key in enumerate(keys)},
            }
        )
        pending = list(range(len(keys)))
        while pending:
            scope = self.without_runs(scope, scope.indexes[name].axes)
            first = min(pending, key=lambda at: isinstance(scope.indexes["key", at], Iota))
            group = [
                at for at in pending if scope.indexes["key", at].axes == scope.indexes["key", first].axes
            ]
            pending = [at for at in pending if at not in group]
            # A variable that takes the column's rows needs no plain list.
            follows = [at for at in pending if isinstance(scope.indexes["key", at], Iota)]
            scope = self._equate(scope, group)
            for at in follows:
                if self._can_follow(scope, [at]):
                    scope, pending = self._equate(scope, [at]), [each for each in pending if each != at]
        return scope

    def _can_follow(self, scope: Scope, group: Sequence[int]) -> bool:
        key, column = scope.indexes["key", group[0]], scope.indexes["column", group[0]]
        return len(group) == 1 and isinstance(key, Iota) and key.axes[0] not in column.axes

    def _equate(self, scope: Scope, group: Sequence[int]) -> Scope:
        keys, columns = ([scope.indexes[side, at] for at in group] for side in ("key", "column"))
        if self._can_follow(scope, group):
            return self.follow(scope, {keys[0].axes[0]: columns[0]})
        if keys[0].axes and set(keys[0].axes).isdisjoint(columns[0].axes):
            return self.match(scope, keys, columns, self.inputs.mode.in_pieces or scope.only_counts)
        equal = [pointwise(prims.EQUAL, key, column) for key, column in zip(keys, columns, strict=True)]
        return self.filter(scope, conjunction(equal))

    def _narrowing_one_variable(self, best: Formula, joins: Sequence[Formula], scope: Scope) -> list[Atom]:
        """The relations that, like the best, link the tuples of one list to one new variable."""

        def sides(join: Formula) -> tuple[Axes, Node] | None:
            keys = self.conditions.relation_keys(join, scope) if isinstance(join, Atom) else []
            new = [key for key in keys if isinstance(key, Iota) and not key.axes[0].listed]
            old = build.axes_of(key for key in keys if key not in new)
            is_own = len(new) == 1 and new[0].axes[0] in scope.own_axes
            return (old, new[0]) if is_own and old and old[0].listed else None

        found = sides(best)
        return [
            each for each in dict.fromkeys(joins) if isinstance(each, Atom) and found and sides(each) == found
        ]

    def _extend(self, scope: Scope, atoms: Sequence[Atom]) -> Scope:
        scope = self.without_runs(scope, build.axes_of(self.conditions.relation_keys(atoms[0], scope)))
        options, values = [], []
        for atom in atoms:
            relation, keys = self.inputs.relation(atom.symbol), self.conditions.relation_keys(atom, scope)
            (new,) = [at for at, key in enumerate(keys) if isinstance(key, Iota) and not key.axes[0].listed]
            _, tuples = scope.with_axis(op(ops.LENGTH, relation))
            columns = [op(ops.COLUMN, relation, at, axes=(tuples,)) for at in range(len(keys))]
            values.append(columns.pop(new))
            (variable,), old = keys.pop(new).axes, build.axes_of(keys)
            options.append(self.partners(scope, keys, columns))
        most = op(ops.LENGTH, values[0])
        scope = scope.with_window(most) if scope.in_pieces else scope
        window, own = (scope.windows[-1], (scope.level,)) if scope.in_pieces else (op(ops.SLICE, most), ())
        extended = op(ops.EXTENDING, pack(options), pack(values), window, (*build.windows_of(old), *own))
        scope = self.listed(scope, (*old, variable), extended, own)
        places = {atom: self.conditions.place(atom, scope) for atom in atoms}
        holds = conjunction(pointwise(prims.NOT_BELOW, each, 0) for each in places.values())
        return self.filter(scope.with_indexes(places), holds)

    def _union(self, condition: Or, variables: Sequence[Variable], scope: Scope) -> tuple[Node, Windows]:
        """One that may be longer than the inputs covers only the variables' windows."""
        named = {} if self._is_input(condition) else scope.named_windows
        branches, start = [], Scope(scope.origin, named_windows=named).nested()
        start = reduce(self.terms.bind, variables, start)
        for branch in condition.operands:
            inner = self.as_one_list(self.guard(start, branch))
            branches.append(pack(inner.indexes[variable.name] for variable in variables))
        windows = build.windows_of(start.axes)
        return op(ops.UNION, None if self._is_input(condition) else windows, *branches), windows

    def _links(self, condition: Formula) -> bool:
        """Whether it is a union, each of whose branches can be listed by a join."""
        if not isinstance(condition, Or) or not self.is_harmless(condition):
            return False
        if any(isinstance(part, Slot) for part in descendants(condition)):
            return False
        return all(
            any(
                len(_variables(each)) > 1
                and (isinstance(each, Atom) or getattr(each, "operator", "!=") != "!=")
                for each in conjuncts(branch)
            )
            for branch in condition.operands
        )

    def _has_tuples(self, atom: Atom) -> bool:
        return bool(atom.arguments) and self.inputs.is_listed(atom.symbol)

    def _is_input(self, condition: Formula) -> bool:
        """Whether it joins a list that is no longer than the relations are."""
        parts = condition.operands if isinstance(condition, Or) else [condition]
        return self._is_safe_join(condition) and all(isinstance(part, Atom) for part in parts)

    def _is_safe_join(self, condition: Formula) -> bool:
        if isinstance(condition, Atom):
            plain = all(
                isinstance(argument, Variable | Individual | Slot) and argument.domain
                for argument in condition.arguments
            )
            return plain and self._has_tuples(condition)
        if not isinstance(condition, Or):
            return False
        # Every branch joins relations over just the same variables.
        return all(
            _variables(branch) == _variables(condition)
            and all(self._joins_variables(each) for each in conjuncts(branch))
            for branch in condition.operands
        )

    def _joins_variables(self, atom: Formula) -> bool:
        is_listed = isinstance(atom, Atom) and self._has_tuples(atom)
        return is_listed and all(isinstance(each, Variable) for each in getattr(atom, "arguments", ()))

    def _urgency(self, condition: Formula, scope: Scope) -> tuple[bool, int]:
        """Relations that touch a list go first, so that no two lists are crossed."""
        arguments = condition.arguments if isinstance(condition, Atom) else ()
        axes = build.axes_of(filter(None, [self.terms.rows(argument, scope) for argument in arguments]))
        if any(axis.listed for axis in axes):
            return False, len(axes)
        return True, -len(axes)


def _variables(condition: Formula) -> list[Variable]:
    found = {part for part in descendants(condition) if isinstance(part, Variable)}
    return sorted(found, key=lambda variable: variable.name)
