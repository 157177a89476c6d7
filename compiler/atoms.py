"""Lowering fuzzy atoms: a grounding's whole output is checked and activated once, and atoms index into it."""

from collections.abc import Callable, Sequence

import torch

from fol.compiler import build
from fol.compiler.build import NOTHING, const, op, pack, pointwise, take
from fol.compiler.conditions import Conditions
from fol.compiler.ir import Axis, Iota, Node, Pending, make
from fol.compiler.scope import Scope, conjunction
from fol.compiler.templates import Choice, Option
from fol.compiler.terms import Terms
from fol.runtime import indexing, inputs
from fol.runtime.subjects import Subject
from fol.syntax.core import Atom, Term

# From a grounding's output and whether falsities are wanted, to the values that atoms pick from.
Activation = Callable[[Node, Subject, bool], Node]


class Atoms:
    def __init__(
        self, terms: Terms, activation: Activation, absent: Callable[[bool], float], contracts: bool = False
    ) -> None:
        """`absent(falsity)` is the value of an atom outside the relation that it is `on`."""
        self.conditions, self._contracts = Conditions(terms), contracts
        self.terms, self.inputs, self._activation, self._absent = terms, terms.inputs, activation, absent
        self.like = make(Pending, (), (), "like")  # has the type and the device of the truths
        self.tables: dict[str, Node] = {}
        self._outputs: dict[Node, None] = {}
        self._uses: dict[str, dict[Node, None]] = {}
        self._guarded: set[str] = set()

    def atom(self, atom: Atom, scope: Scope, falsity: bool) -> Node:
        symbol, subject = self.inputs.symbols[atom.symbol], self.inputs.subject(atom.symbol)
        if symbol.role != "family":
            return self._look_up(atom.symbol, atom.arguments, None, scope, falsity)
        *arguments, label = atom.arguments
        by_value = getattr(label, "domain", None) != atom.symbol
        index = self.terms.index(label, scope, build.node_of(symbol.size), subject, by_value)
        return self._look_up(atom.symbol, arguments, index, scope, falsity)

    def choice(self, choice: Choice, scope: Scope, falsity: bool) -> Node:
        kinds: dict[tuple[str, bool], set[int | None]] = {}
        for symbol, label, negated in choice.values:
            kinds.setdefault((symbol, negated), set()).add(label)
        if len(kinds) == 1:
            name, label, negated = choice.values[0]
            labels = [option.label or 0 for option in choice.values]
            index = self.terms.by_counters(labels, choice.counters, scope, self.inputs.symbols[name].size)
            return self._look_up(
                name, choice.arguments, None if label is None else index, scope, falsity != negated
            )
        parts: list[Node] = []
        along: list[Axis | None] = []
        places: dict[Option, int] = {}
        for (name, negated), found in kinds.items():
            labels = self._members_for(name, sorted(label for label in found if label is not None), scope)
            along.append(Axis((-2, 0), build.node_of(len(labels))) if labels else None)
            parts.append(
                self._look_up(
                    name, choice.arguments, self._members(name, labels, along[-1]), scope, falsity != negated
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

    def pending(self) -> dict[Node, Node]:
        """What the Pending nodes stand for, now that every atom is lowered."""
        fallback = NOTHING if self._outputs else self.inputs.float_type
        resolved: dict[Node, Node] = {
            self.like: op(inputs.truth_type, fallback, self.inputs.device, *self._outputs)
        }
        for name, pending in self.tables.items():
            subject = self.inputs.subject(name)
            table = self._as_floats(self.inputs.table(name), subject)
            if name in self._guarded:
                resolved[pending] = op(
                    inputs.admit_used, table, subject, build.lazy(self._uses[name]), axes=table.axes
                )
            else:
                resolved[pending] = _checked(table, subject)
        return resolved

    def _members_for(self, name: str, labels: list[int], scope: Scope) -> list[int]:
        """All members where most are used, which spares a copy and lets batches share the result."""
        size = self.inputs.symbols[name].size or 0
        return list(range(size)) if 2 * len(labels) > size and not scope.is_guarded else labels

    def _members(self, name: str, labels: Sequence[int], axis: Axis | None) -> Node | None:
        if axis is None:
            return None
        return build.iota(axis) if len(labels) == self.inputs.symbols[name].size else const(labels, (axis,))

    def _look_up(
        self, name: str, arguments: Sequence[Term], label: Node | None, scope: Scope, falsity: bool
    ) -> Node:
        subject, on = self.inputs.subject(name), self.inputs.symbols[name].on
        member = None if on is None else Atom(on, tuple(arguments))
        present = (
            NOTHING if member is None or member in scope.indexes else self.conditions.lower(member, scope)
        )
        if self.inputs.kind(name) == "callable":
            output = self.terms.call_symbol(name, arguments, scope, present)
            source = _checked(self._as_floats(build.node_of(output.pool), subject), subject)
            indexes = [output.index]
        else:
            source = self._table(name)
            if member is None:
                indexes = [index for index, _ in self.terms.table_indexes(name, arguments, scope)]
            else:
                places = self.conditions.place(member, scope)
                indexes = [places if present is NOTHING else pointwise(torch.clamp_min, places, 0)]
        indexes = indexes if label is None else [label, *indexes]
        if name in self.tables:
            self._note_use(name, indexes, scope, present)
        contracts = self._contracts and _suits_a_product(
            label, indexes[-1] if indexes else NOTHING, subject, scope
        )
        source = members_first(source, subject, copy=not contracts)
        value = take(self._activation(source, subject, falsity), dict(zip(source.axes, indexes, strict=True)))
        return value if present is NOTHING else pointwise(torch.where, present, value, self._absent(falsity))

    def _table(self, name: str) -> Node:
        if name not in self.tables:
            table = self._as_floats(self.inputs.table(name), self.inputs.subject(name))
            self.tables[name] = make(Pending, table.axes, (), ("table", name))
        return self.tables[name]

    def _note_use(self, name: str, indexes: Sequence[Node], scope: Scope, present: Node) -> None:
        axes = build.axes_of(indexes)
        needed = conjunction([self.terms.needed(scope, axes), present])
        marks = const([True], dtype=torch.bool) if needed is NOTHING else needed
        self._uses.setdefault(name, {})[pack(build.aligned(node, axes) for node in (*indexes, marks))] = None
        if scope.is_guarded:
            self._guarded.add(name)

    def _as_floats(self, output: Node, subject: Subject) -> Node:
        members = () if subject.size is None else (build.members_axis(subject.size),)
        floats = op(inputs.as_floats, output, subject, axes=(*members, *output.axes))
        self._outputs[floats] = None
        return floats


def members_first(source: Node, subject: Subject, copy: bool = True) -> Node:
    """In memory too, so that picking a member copies one row."""
    return source if subject.size is None else op(indexing.contiguous, source, copy, axes=source.axes)


def _suits_a_product(label: Node | None, rows: Node, subject: Subject, scope: Scope) -> bool:
    """Whether the atom is likely to go into a matrix product, which is best left the layout that it has."""
    if label is None or len(label.axes) != 1:
        return False
    if any(axis.listed for axis in rows.axes):
        return isinstance(label, Iota) and subject.arity == 1
    return not scope.is_guarded and (build.fixed_size(label.axes[0]) or 0) > (subject.size or 0)


def _checked(output: Node, subject: Subject) -> Node:
    return op(inputs.check_truths, output, subject, axes=output.axes) if subject.validate else output
