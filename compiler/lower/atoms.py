"""Lowering fuzzy atoms: a grounding's whole output is checked and activated once, and atoms index into it."""

from collections.abc import Callable, Sequence

import torch

from fol.syntax.core import Atom, Term, Variable, descendants

from ...runtime.data.subjects import Subject
from ...runtime.execute.reductions import Origin
from ...runtime.truth import primitives as prims
from ...runtime.truth.logs import Side
from ..ir import build
from ..ir import operations as ops
from ..ir.build import const, item, op, pack, pointwise, take
from ..ir.nodes import NOTHING, Axis, Node, Pending
from ..ir.pieces import in_every_piece
from ..ir.traversal import substitute
from ..rewrite.templates import Choice, Counter, Option
from .conditions import Conditions
from .scope import LIKE, InRun, Scope, conjunction
from .terms import Pooled, Terms

# From a grounding's output and the side that is wanted, to the values that atoms pick from.
Activation = Callable[[Node, Subject, Side], Node]


class Atoms:
    def __init__(self, terms: Terms, activation: Activation, absent: Callable[[Side], float]) -> None:
        """`absent` gives the value of an atom outside the relation that it is `on`."""
        self.conditions = Conditions(terms)
        self.terms, self.inputs, self._activation, self._absent = terms, terms.inputs, activation, absent
        self.tables: dict[str, Node] = {}
        self._outputs: dict[Node, None] = {}
        self._uses: dict[str, dict[tuple[Node, Origin], None]] = {}
        self._guarded: set[str] = set()

    def atom(self, atom: Atom, scope: Scope, side: Side) -> Node:
        symbol, subject = self.inputs.symbols[atom.symbol], self.inputs.subject(atom.symbol)
        if symbol.role != "family":
            return self._look_up(atom.symbol, atom.arguments, None, scope, side)
        *arguments, label = atom.arguments
        by_value = getattr(label, "domain", None) != atom.symbol
        index = self.terms.index(label, scope, build.node_of(symbol.size), subject, by_value)
        return self._look_up(atom.symbol, arguments, index, scope, side)

    def choice(self, choice: Choice, scope: Scope, side: Side) -> Node:
        kinds: dict[tuple[str, bool], set[int | None]] = {}
        for symbol, label, negated in choice.values:
            kinds.setdefault((symbol, negated), set()).add(label)
        if len(kinds) == 1:
            name, label, negated = choice.values[0]
            labels = [option.label or 0 for option in choice.values]
            index = self.terms.by_counters(labels, choice.counters, scope, self.inputs.symbols[name].size)
            return self._look_up(
                name, choice.arguments, None if label is None else index, scope, ~side if negated else side
            )
        parts: list[Node] = []
        along: list[Axis | None] = []
        places: dict[Option, int] = {}
        for (name, negated), found in kinds.items():
            labels = self._members_for(name, sorted(label for label in found if label is not None), scope)
            along.append(Axis((-2, 0), build.node_of(len(labels))) if labels else None)
            parts.append(
                self._look_up(
                    name,
                    choice.arguments,
                    self._members(name, labels, along[-1]),
                    scope,
                    ~side if negated else side,
                )
            )
            places |= {
                Option(name, label, negated): len(places) + at for at, label in enumerate(labels or [None])
            }
        axis = build.members_axis(len(places))
        index = self.terms.by_counters(
            [places[option] for option in choice.values], choice.counters, scope, len(places)
        )
        return take(build.stacked(parts, axis, along), {axis: index})

    def resolved(self, results: Sequence[Node]) -> list[Node]:
        """With what the Pending nodes stand for, now that every atom is lowered."""
        fallback = NOTHING if self._outputs else self.inputs.float_type
        resolved: dict[Node, Node] = {LIKE: op(ops.TRUTH_TYPE, fallback, self.inputs.device, *self._outputs)}
        for name, pending in self.tables.items():
            subject = self.inputs.subject(name)
            table = self._as_floats(self.inputs.table(name), subject)
            if name in self._guarded:
                uses = {use: in_every_piece(use, origin) for use, origin in self._uses[name]}
                resolved[pending] = op(
                    ops.ADMIT_USED, table, subject, build.lazy(uses.values()), axes=table.axes
                )
            else:
                resolved[pending] = _checked(table, subject)
        return substitute(results, done=resolved)

    def _members_for(self, name: str, labels: list[int], scope: Scope) -> list[int]:
        """All members where most are used, which spares a copy and lets batches share the result."""
        size = self.inputs.symbols[name].size or 0
        return list(range(size)) if 2 * len(labels) > size and not scope.is_guarded else labels

    def _members(self, name: str, labels: Sequence[int], axis: Axis | None) -> Node | None:
        if axis is None:
            return None
        return build.iota(axis) if len(labels) == self.inputs.symbols[name].size else const(labels, (axis,))

    def _look_up(
        self, name: str, arguments: Sequence[Term], label: Node | None, scope: Scope, side: Side
    ) -> Node:
        subject, on = self.inputs.subject(name), self.inputs.symbols[name].on
        member = None if on is None else Atom(on, tuple(arguments))
        present = (
            NOTHING if member is None or member in scope.indexes else self.conditions.lower(member, scope)
        )
        if self.inputs.kind(name).form == "callable":
            output = self._call(name, arguments, scope, present)
            source = _checked(self._as_floats(build.node_of(output.pool), subject), subject)
            indexes = [output.rows]
        else:
            source = self._table(name)
            if member is None:
                indexes = [index for index, _ in self.terms.table_indexes(name, arguments, scope)]
            else:
                places = self.conditions.place(member, scope)
                indexes = [places if present is NOTHING else pointwise(prims.PLACE_OR_FIRST, places)]
        indexes = indexes if label is None else [label, *indexes]
        if name in self.tables:
            self._note_use(name, indexes, scope, present)
        value = take(self._activation(source, subject, side), dict(zip(source.axes, indexes, strict=True)))
        return value if present is NOTHING else pointwise(prims.WHERE, present, value, self._absent(side))

    def _call(self, name: str, arguments: Sequence[Term], scope: Scope, present: Node) -> Pooled:
        """A list that is crossed with more is first cut down to what this atom can tell apart."""
        variables = [part for term in arguments for part in descendants(term) if isinstance(part, Variable)]
        axes = build.axes_of(scope.indexes[each.name] for each in variables if each.name in scope.indexes)
        lists = [axis for axis in axes if axis.listed]
        has_runs = any(isinstance(mask.formula, InRun) for mask in scope.masks)
        if self.inputs.mode.traced or len(lists) != 1 or len(axes) < 2 or has_runs or present is not NOTHING:
            return self.terms.call_symbol(name, arguments, scope, present)
        variables += [
            part for mask in scope.masks for part in descendants(mask.formula) if isinstance(part, Variable)
        ]
        names = [
            *(each.name for each in variables),
            *(key for key in scope.indexes if isinstance(key, Counter)),
        ]
        columns = {
            scope.indexes[key]: None
            for key in names
            if key in scope.indexes and lists[0] in scope.indexes[key].axes
        }
        found = op(ops.DISTINCT, pack(columns))
        fewer, axis = scope.with_axis(op(ops.LENGTH, item(found, 0)), listed=True, windows=lists[0].windows)
        fewer = fewer.without_axes({lists[0]: item(found, 0, (axis,))})
        for mask in scope.masks:
            fewer = fewer.masked(mask.formula, self.conditions.lower(mask.formula, fewer), mask.depth)
        output = self.terms.call_symbol(name, arguments, fewer)
        return output._replace(rows=take(output.rows, {axis: item(found, 1, (lists[0],))}))

    def _table(self, name: str) -> Node:
        if name not in self.tables:
            table = self._as_floats(self.inputs.table(name), self.inputs.subject(name))
            self.tables[name] = Pending(table.axes, ("table", name))
        return self.tables[name]

    def _note_use(self, name: str, indexes: Sequence[Node], scope: Scope, present: Node) -> None:
        axes = build.axes_of(indexes)
        needed = conjunction([self.terms.needed(scope, axes), present])
        marks = const([True], dtype=torch.bool) if needed is NOTHING else needed
        use = pack(build.aligned(node, axes) for node in (*indexes, marks))
        self._uses.setdefault(name, {})[use, scope.origin] = None
        if scope.is_guarded:
            self._guarded.add(name)

    def _as_floats(self, output: Node, subject: Subject) -> Node:
        members = () if subject.size is None else (build.members_axis(subject.size),)
        floats = op(ops.AS_FLOATS, output, subject, axes=(*members, *output.axes))
        self._outputs[floats] = None
        return floats


def _checked(output: Node, subject: Subject) -> Node:
    return op(ops.CHECK_TRUTHS, output, subject, axes=output.axes) if subject.validate else output
