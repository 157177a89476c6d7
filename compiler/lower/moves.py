"""Lowering an Enhancer: literals are read as for a theory, and their moves go back the same way."""

from collections.abc import Sequence

from fol.syntax.core import Atom, Formula, Not, Or, Quantifier

from ...runtime.data.subjects import Subject
from ...runtime.truth import primitives as prims
from ...runtime.truth.activations import SIGMOID
from ...runtime.truth.aggregators import Total
from ...runtime.truth.logics import MAXIMUM
from ...runtime.truth.logs import Side
from ...runtime.truth.moves import AT_LEAST_ONE, FINITE, FLOORED_POWER, LARGEST_LOGIT
from ..ir import build
from ..ir import operations as ops
from ..ir.build import ROWS, op, pointwise, take
from ..ir.nodes import NOTHING, Node, Parameter, Pullback
from ..ir.traversal import walk
from ..options import Semantics
from ..rewrite.batch_axioms import Batch
from ..rewrite.templates import Choice
from .atoms import Atoms
from .guards import Guards
from .inputs import Inputs
from .nesting import AllTerms
from .scope import LIKE, Scope

CLAUSE_WEIGHTS = Parameter((ROWS,), "weights")


def lower_enhancer(
    slots: Sequence[int],
    names: Sequence[str],
    averages: bool,
    is_moderate: bool,
    batches: Sequence[Batch],
    inputs: Inputs,
    semantics: Semantics,
) -> list[Node]:
    """`slots` says where each clause's weight is. The results are the tables with these names.

    For moderate logits `exp` is taken once for each entry of a table, and not for each instance.
    """
    terms = AllTerms(inputs, semantics)
    atoms, guards = Atoms(terms, _signed, lambda _: -10 * LARGEST_LOGIT), Guards(terms, enabled=True)
    powers = Atoms(terms, lambda *read: pointwise(prims.EXP, _signed(*read)), lambda _: 0.0)
    weights = pointwise(prims.LIKE, CLAUSE_WEIGHTS, LIKE)
    entries = Atoms(terms, lambda source, subject, _: _signed(source, subject, Side.TRUTH), lambda _: 0.0)
    moved, visited = _Sums(), _Sums()
    for batch in batches:
        match batch.formula:
            case Quantifier(variables=variables, guard=guard, body=Or(operands)):
                scope = guards.bind(terms.batch_scope(batch).nested("moves"), variables, guard)
                scope = scope if guard is None else guards.guard(scope, guard)
                counters = () if batch.counter is None else (batch.counter,)
                places = terms.by_counters([slots[at] for at in batch.places], counters, scope)
                literals = [_literal(operand, atoms, scope) for operand in operands]
                weight = take(weights, {ROWS: places})
                if is_moderate:
                    moves = _moves_by_powers(
                        [_literal(each, powers, scope) for each in operands], weight, scope
                    )
                else:
                    shares = _moves(literals, build.chained(prims.MULTIPLY, [weight, scope.own_mask]))
                    moves = [
                        _summed(share, literal, scope)
                        for share, literal in zip(shares, literals, strict=True)
                    ]
                moved.add(scope, literals, moves)
                if averages:
                    one = pointwise(
                        prims.LIKE, build.const([1]) if scope.own_mask is NOTHING else scope.own_mask, LIKE
                    )
                    reads = [_literal(operand, entries, scope) for operand in operands]
                    visited.add(
                        scope, reads, [build.expanded(_summed(one, read, scope), read.axes) for read in reads]
                    )
    tables = [_signed(atoms.tables[name], inputs.subject(name), Side.TRUTH) for name in names]
    totals, counts, results = moved.sent_back(tables), visited.sent_back(tables), []
    for name, total, count in zip(names, totals, counts, strict=True):
        if averages:
            total = pointwise(prims.DIVIDE, total, pointwise(AT_LEAST_ONE, pointwise(prims.DETACH, count)))
        if inputs.symbols[name].role == "family":
            total = build.aligned(total, (*total.axes[1:], total.axes[0]))
        results.append(op(ops.MOVED_TABLE, inputs.value(name), total))
    return atoms.resolved(results)


class _Sums:
    """Reads and their moves, in groups that go back together."""

    def __init__(self) -> None:
        self._groups: list[tuple[Scope, list[Node], list[Node]]] = []

    def add(self, scope: Scope, reads: list[Node], moves: list[Node]) -> None:
        if scope.windows or not self._groups or self._groups[-1][0].windows:
            self._groups.append((scope, [], []))
        self._groups[-1][1].extend(reads)
        self._groups[-1][2].extend(moves)

    def sent_back(self, tables: Sequence[Node]) -> list[Node]:
        totals = [_sent_back(tables, *group) for group in self._groups]
        return [
            build.chained(prims.ADD, [each[table] for each in totals if table in each]) for table in tables
        ]


def _sent_back(
    tables: Sequence[Node], scope: Scope, reads: list[Node], moves: list[Node]
) -> dict[Node, Node]:
    """For each table that is read, the sum of its moves."""
    totals: dict[Node, Node] = {}
    for table in tables:
        if own := [at for at, read in enumerate(reads) if table in walk([read])]:
            totals[table] = Pullback(
                table.axes, table, tuple(reads[at] for at in own), tuple(moves[at] for at in own)
            )
    if not scope.windows:
        return totals
    summed = op(ops.SUMMED_PIECES, scope.pieces(totals.values()))
    return {table: build.item(summed, at, table.axes) for at, table in enumerate(totals)}


def _signed(source: Node, _: Subject, side: Side) -> Node:
    logits = pointwise(FINITE, source)
    return logits if side is Side.TRUTH else pointwise(prims.NEGATE, logits)


def _literal(literal: Formula, atoms: Atoms, scope: Scope) -> Node:
    match literal:
        case Choice():
            return atoms.choice(literal, scope, Side.TRUTH)
        case Not(Atom() as atom) | (Atom() as atom):
            return atoms.atom(atom, scope, Side.TRUTH if atom is literal else Side.FALSITY)
    raise NotImplementedError(literal)


def _summed(move: Node, literal: Node, scope: Scope) -> Node:
    """Over the instances that read the same entry for the literal."""
    others = tuple(axis for axis in scope.axes if axis not in literal.axes)
    return scope.reduce(move, others, Total(False)) if others else move


def _moves_by_powers(powers: Sequence[Node], weight: Node, scope: Scope) -> list[Node]:
    # The floor is met only where no literal is there.
    total = pointwise(
        FLOORED_POWER, build.chained(prims.ADD, sorted(powers, key=lambda power: len(power.axes)))
    )
    unit = pointwise(prims.DIVIDE, build.chained(prims.MULTIPLY, [weight, scope.own_mask]), total)
    return [pointwise(prims.MULTIPLY, power, _summed(unit, power, scope)) for power in powers]


def _moves(literals: Sequence[Node], weight: Node) -> list[Node]:
    """The weight times each literal's share of their softmax."""
    if len(literals) == 2:
        first = pointwise(prims.MULTIPLY, weight, pointwise(SIGMOID, pointwise(prims.SUBTRACT, *literals)))
        return [first, pointwise(prims.SUBTRACT, weight, first)]
    peak = build.chained(MAXIMUM, [pointwise(prims.DETACH, literal) for literal in literals])
    powers = [pointwise(prims.EXP, pointwise(prims.SUBTRACT, literal, peak)) for literal in literals]
    unit = pointwise(prims.DIVIDE, weight, build.chained(prims.ADD, powers))
    return [pointwise(prims.MULTIPLY, power, unit) for power in powers]
