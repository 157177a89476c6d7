"""Lowering a Constraint: an atom is the number of its column, and a formula a step of a blueprint.

Nothing in a blueprint depends on the row. A condition that does is a gate, which has a column too.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import groupby
from typing import cast

from fol.syntax import core
from fol.syntax.core import Formula, Quantifier, Term
from fol.syntax.knowledge import FUZZY

from ...runtime.data.subjects import Subject
from ...runtime.truth import primitives as prims
from ...runtime.truth.logs import Side
from ..circuits.blueprint import FIRST_COLUMN, Root, Step
from ..ir import build
from ..ir import operations as ops
from ..ir.build import op, pack, pointwise
from ..ir.nodes import NOTHING, Axes, Axis, Node
from ..options import Semantics
from ..rewrite.batch_axioms import Batch
from ..rewrite.count_upwards import by_at_least
from ..rewrite.flatten_connectives import conjuncts
from ..rewrite.separate_rows import mentions
from ..rewrite.templates import Choice, Fold, make_templates
from .atoms import Atoms
from .guards import Guards
from .inputs import Inputs
from .nesting import AllTerms
from .scope import Scope

# A condition is a byte for each combination, so it may be tried on this many times max_size.
TRIED_PER_INSTANCE = 128


def lower_blueprint(
    tables: Sequence[str],
    domain: str | None,
    max_size: int,
    batches: Sequence[Batch],
    inputs: Inputs,
    semantics: Semantics,
) -> list[Node]:
    """The blueprint, the gates, the tables and their checks. With a domain, a batch is `forall row: ...`."""
    lowering = _Lowering(_RowTerms(inputs, semantics), tables, domain, max_size)
    roots = tuple(Root(lowering.axioms(batch), tuple(batch.places)) for batch in batches)
    steps, details = [step for step, _ in lowering.steps], [each for _, each in lowering.steps]
    floats = [op(ops.AS_FLOATS, inputs.table(name), inputs.subject(name)) for name in tables]
    checks = [
        op(ops.CHECK_TRUTHS, table, inputs.subject(name)) for name, table in zip(tables, floats, strict=True)
    ]
    return [
        op(ops.BLUEPRINT, tuple(steps), roots, *details),
        op(ops.JOINED_GATES, inputs.size(domain) if domain else 1, inputs.device, *lowering.gates),
        pack(map(inputs.value, tables)),
        pack([*checks, *lowering.terms.checks]),
    ]


class _RowTerms(AllTerms):
    """Indexes into one row of a table."""

    def __init__(self, inputs: Inputs, semantics: Semantics) -> None:
        super().__init__(inputs, semantics)
        self.row: Axis | None = None
        self.picks: list[tuple[Axis, Node]] = []  # for each index that differs from row to row, an axis
        self.checks: list[Node] = []

    def table_indexes(self, name: str, arguments: Sequence[Term], scope: Scope) -> list[tuple[Node, Node]]:
        if self.row is not None and self.inputs.symbols[name].role in FUZZY:
            arguments = [core.Individual(cast(core.Variable, arguments[0]).domain, 0), *arguments[1:]]
        return super().table_indexes(name, arguments, scope)

    def index(self, term: Term, scope: Scope, bound: Node, subject: Subject, by_value: bool = False) -> Node:
        checked = super().index(term, scope, bound, subject, by_value)
        if self.row not in checked.axes and not any(self.row in mask.node.axes for mask in scope.masks):
            return checked
        if checked is not self.rows(term, scope):
            index = pointwise(ops.INTEGERS, self.value(term, scope), scope.span)
            if self.row not in index.axes:
                # Which instances are needed differs from batch to batch, and must not change the blueprint.
                self.checks.append(op(ops.CALL_IF, op(ops.LEAVES_RANGE, index, bound), build.lazy([checked])))
                return pointwise(ops.INTO_RANGE, index, bound)
        if self.row not in checked.axes or subject.role not in FUZZY:
            return checked
        _, axis = replace(scope, level=scope.level + len(self.picks)).with_axis(bound)
        self.picks.append((axis, checked))
        return build.iota(axis)


class _Lowering:
    def __init__(self, terms: _RowTerms, tables: Sequence[str], domain: str | None, max_size: int) -> None:
        self._inputs, self._has_rows, self._max_size = terms.inputs, domain is not None, max_size
        self.terms = terms
        self._atoms = Atoms(self.terms, self._literals, lambda side: -1 if side is Side.TRUTH else 1)
        self._guards = Guards(self.terms, enabled=True)
        self._variable: str | None = None  # of the row
        self._next_column = build.node_of(FIRST_COLUMN)
        self._columns = {name: self._table_columns(name) for name in tables}
        self.gates: dict[Node, Node] = {}
        self.steps: dict[tuple[Step, Node], int] = {}

    def axioms(self, batch: Batch) -> int:
        scope, formula = self.terms.batch_scope(batch), batch.formula
        if self._has_rows:
            whole = cast(Quantifier, formula)
            scope, self._variable = self.terms.bind(scope, whole.variables[0]), whole.variables[0].name
            self.terms.row, formula = (
                scope.axes[-1],
                replace(whole, variables=()) if whole.guard else whole.body,
            )
        return self._lower(formula, scope, Side.TRUTH)

    def _lower(self, formula: Formula, scope: Scope, side: Side) -> int:
        return scope.remember(side, formula, lambda: self._step(formula, scope, side))

    def _step(self, formula: Formula, scope: Scope, side: Side) -> int:
        is_wanted = side is Side.TRUTH
        match formula:
            case core.Not(operand):
                return self._lower(operand, scope, ~side)
            case core.And(operands) | core.Or(operands):
                parts = [self._lower(operand, scope, side) for operand in operands]
                return self._chain(parts, isinstance(formula, core.And) == is_wanted, scope)
            case core.Implies(premise, conclusion):
                parts = [self._lower(premise, scope, ~side), self._lower(conclusion, scope, side)]
                return self._chain(parts, not is_wanted, scope)
            case core.Iff(left, right):
                # As clauses on either side, so that each may stand alone.
                halves = [
                    self._chain(
                        [self._lower(left, scope, one), self._lower(right, scope, other)], False, scope
                    )
                    for one, other in ((Side.FALSITY, side), (Side.TRUTH, ~side))
                ]
                return self._chain(halves, True, scope)
            case core.Exclusive(operands):
                return self._lower(core.Count("at_most", 1, operands), scope, side)
            case core.Count(counts=(kind, count)) | Quantifier(counts=(kind, count)) if (
                kind != "at_least" or not count
            ):
                return self._lower(by_at_least(formula), scope, side)
            case core.Count(_, count, operands):
                return self._at_least(count, operands, scope, side)
            case Quantifier() | Fold():
                inner = scope.remember("scope", formula, lambda: self._enter(formula, scope))
                is_all = formula.conjunctive if isinstance(formula, Fold) else formula.kind == "forall"
                guards = [mask.node for mask in inner.masks if mask.depth == inner.depth]
                body = self._lower(formula.body, inner, side)
                slack = formula.counts[1] - 1 if isinstance(formula, Quantifier) and formula.counts else 0
                return self._over(body, guards, is_all == is_wanted, inner, scope, slack)
            case Choice():
                return self._leaf(self._atoms.choice(formula, scope, side), scope)
            case core.Atom(name) if self._inputs.symbols[name].role in FUZZY:
                return self._atom(formula, scope, side)
        return self._condition(self._atoms.conditions.lower(formula, scope), scope, is_wanted)

    def _at_least(self, count: int, operands: Sequence[Formula], scope: Scope, side: Side) -> int:
        if count > len(operands):
            return self._lower(core.Truth(False), scope, side)
        first, *others = make_templates(operands, self._inputs.symbols)
        by_row = any(mentions(term, self._variable) for term in _later_arguments(first.formula))
        if others or first.counter is None or by_row:
            parts = tuple(self._lower(operand, scope, side) for operand in operands)
            return self._add(Step(parts, side is Side.FALSITY, slack=count - 1), scope, NOTHING)
        inner = self.terms.bind(scope.nested(), first.counter)
        return self._over(
            self._lower(first.formula, inner, side), (), side is Side.FALSITY, inner, scope, count - 1
        )

    def _atom(self, atom: core.Atom, scope: Scope, side: Side) -> int:
        """`Class(s, s.label)` is `exists c where c = s.label: Class(s, c)`."""
        literals = self._atoms.atom(atom, scope, side)
        picks, self.terms.picks = self.terms.picks, []
        if not picks:
            return self._leaf(literals, scope)
        inner = reduce(
            lambda so_far, pick: so_far.with_axis(build.size_of(pick[0]))[0], picks, scope.nested()
        )
        guards = [pointwise(prims.EQUAL, build.iota(axis), index) for axis, index in picks]
        # Just one instance passes, so `forall` says the same. Its instances stand alone, but on one softmax
        # each would test all the other gates.
        is_one_choice = self._inputs.kind(atom.symbol).activation == "softmax" and not any(
            mentions(term, self._variable) for term in atom.arguments[1:-1]
        )
        conjunctive = not (is_one_choice and side is Side.TRUTH)
        return self._over(self._leaf(literals, inner), guards, conjunctive, inner, scope)

    def _enter(self, node: Quantifier | Fold, outer: Scope) -> Scope:
        if isinstance(node, Fold):
            return self.terms.bind(outer.nested(), node.counter)
        scope = reduce(self.terms.bind, node.variables, outer.nested())
        conditions = () if node.guard is None else conjuncts(node.guard)
        for is_gate, run in groupby(conditions, lambda each: mentions(each, self._variable)):
            guard = core.And(tuple(run))
            if is_gate:
                scope = scope.masked(guard, self._atoms.conditions.lower(guard, scope))
            else:
                scope = self._listed(self._guards.guard(scope, guard))
        return scope

    def _listed(self, scope: Scope) -> Scope:
        """With lists in the place of the masks that are the same for all rows."""
        for mask in scope.masks:
            if mask.node.axes and self.terms.row not in mask.node.axes:
                tried = self._count(mask.node.axes, scope, TRIED_PER_INSTANCE)
                others = replace(scope, masks=tuple(each for each in scope.masks if each is not mask))
                return self._listed(
                    self._guards.filter(others, op(ops.THEN, tried, mask.node, axes=mask.node.axes))
                )
        return scope

    def _over(
        self, body: int, guards: Sequence[Node], conjunctive: bool, inner: Scope, outer: Scope, slack: int = 0
    ) -> int:
        parts = [*(self._condition(guard, inner, not conjunctive) for guard in guards), body]
        owners = build.ravel([(inner.outer[axis], build.size_of(axis)) for axis in self._axes(outer)])
        step = Step((self._chain(parts, not conjunctive, inner),), conjunctive, has_numbers=True, slack=slack)
        return self._add(step, outer, self._flat(owners, inner))

    def _condition(self, holds: Node, scope: Scope, is_wanted: bool) -> int:
        if self.terms.row is None or self.terms.row not in holds.axes:
            literals = pointwise(prims.WHERE, holds, 1, -1)
        else:
            axes = tuple(axis for axis in holds.axes if axis != self.terms.row)
            gates = build.aligned(holds, (self.terms.row, *axes))
            if gates not in self.gates:
                self.gates[gates] = self._new_columns(axes, list(map(build.size_of, axes)))
            literals = self.gates[gates]
        return self._leaf(literals if is_wanted else pointwise(prims.NEGATE, literals), scope)

    def _leaf(self, literals: Node, scope: Scope) -> int:
        return self._add(Step(has_numbers=True), scope, self._flat(literals, scope))

    def _chain(self, parts: Sequence[int], conjunctive: bool, scope: Scope) -> int:
        return parts[0] if len(parts) == 1 else self._add(Step(tuple(parts), conjunctive), scope, NOTHING)

    def _add(self, step: Step, scope: Scope, numbers: Node) -> int:
        return self.steps.setdefault(
            (step, pack([self._count(self._axes(scope), scope), numbers])), len(self.steps)
        )

    def _axes(self, scope: Scope) -> Axes:
        return build.ordered(axis for axis in scope.axes if axis != self.terms.row)

    def _count(self, axes: Axes, scope: Scope, leeway: int = 1) -> Node:
        return op(ops.COUNT_INSTANCES, leeway * self._max_size, scope.span, *map(build.size_of, axes))

    def _flat(self, node: Node, scope: Scope) -> Node:
        axes = self._axes(scope)
        return op(ops.FLATTENED, op(ops.THEN, self._count(axes, scope), build.expanded(node, axes)))

    def _table_columns(self, name: str) -> Node:
        table, subject = self._inputs.table(name), self._inputs.subject(name)
        sizes = [op(ops.AXIS_SIZE, table, at, subject) for at in range(len(table.axes))]
        sizes[: self._has_rows] = [build.node_of(1)] * self._has_rows
        members = () if subject.size is None else (build.members_axis(subject.size),)
        return self._new_columns((*table.axes, *members), [*sizes, *map(build.size_of, members)])

    def _new_columns(self, axes: Axes, sizes: Sequence[Node]) -> Node:
        start, self._next_column = self._next_column, op(ops.AFTER, self._next_column, *sizes)
        return op(ops.NUMBERED, start, self._inputs.device, *sizes, axes=axes)

    def _literals(self, source: Node, subject: Subject, side: Side) -> Node:
        columns = build.aligned(self._columns[subject.name], source.axes)
        return columns if side is Side.TRUTH else pointwise(prims.NEGATE, columns)


def _later_arguments(formula: Formula) -> list[Term]:
    atoms = [part for part in core.descendants(formula) if isinstance(part, core.Atom | Choice)]
    return [term for atom in atoms for term in atom.arguments[1:]]
