"""Lowering formulas to truths or to falsities, whichever is wanted. Negation ends at the atoms."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from fol.syntax import core
from fol.syntax.core import Formula

from ...runtime.data.subjects import Subject
from ...runtime.truth import activations, exclusions, logics, logs
from ...runtime.truth import primitives as prims
from ...runtime.truth.aggregators import Extreme, Product, Reducer, Sum
from ...runtime.truth.logics import Connective, Logic
from ...runtime.truth.logs import Side
from ...runtime.truth.primitives import Primitive, Trait
from ..ir import build
from ..ir import operations as ops
from ..ir.build import op, pointwise
from ..ir.nodes import Axis, Node
from ..options import Semantics
from ..rewrite.roll_chains import roll_chains
from ..rewrite.templates import Choice, Fold, make_templates
from ..rewrite.usage import SIMILAR
from ..rewrite.write_out_pairs import write_out_pairs
from ..setting import UNBOUND
from .aggregation import Want, opposite
from .atoms import Atoms
from .conditions import Conditions
from .counting import counted, is_short, one_by_one, simpler
from .quantifiers import Quantifiers
from .scope import LIKE, Scope
from .terms import Terms

# A primitive that takes a whole chain holds all its operands at once in torch.
MOST_OPERANDS = 5
# By the aggregator that a chain of `&` equals.
_NO_TWO = {Product: exclusions.BY_PRODUCTS, Sum: exclusions.BY_SUMS, Extreme: exclusions.BY_EXTREMES}


class Formulas:
    def __init__(self, terms: Terms, semantics: Semantics, is_twin: bool = False) -> None:
        """A twin gives, in linear space, the gradients that log space lacks."""
        self.terms, self.inputs, self.semantics, self.in_log = (
            terms,
            terms.inputs,
            semantics,
            semantics.in_log,
        )
        self.atoms = Atoms(terms, self._activate, lambda side: side.crisp(False, self.in_log))
        self.conditions, self.quantifiers = Conditions(terms), Quantifiers(terms, semantics)
        self.plain: dict[Node, Node] = {}  # outputs that are no logits, and the same held at 0 and 1
        self._is_twin = is_twin

    def lower(self, formula: Formula, scope: Scope, want: Want = Want()) -> Node:  # noqa: B008
        return scope.remember(want, formula, lambda: self._lower(formula, scope, want))

    def truths(self, formula: Formula, scope: Scope) -> Node:
        """As plain numbers, whatever the space."""
        node = self.lower(formula, scope)
        return pointwise(prims.EXP, node) if self.in_log else node

    def _lower(self, formula: Formula, scope: Scope, want: Want) -> Node:
        logic, wants_truth = self.semantics.logic, want.side is Side.TRUTH
        match formula:
            case core.Not(operand):
                return self.lower(operand, scope, want.under_not())
            case Choice():
                return self.atoms.choice(formula, scope, want.side)
            case core.Atom(name) if self.inputs.symbols[name].role != "relation":
                if want == Want(Side.FALSITY, precise=False) and self._picks_from_softmax(formula):
                    return opposite(self.atoms.atom(formula, scope, Side.TRUTH), self.in_log)
                return self.atoms.atom(formula, scope, want.side)
            case core.Atom() | core.Comparison() | core.Truth():
                holds = self.conditions.lower(formula, scope)
                number = build.at_source(
                    prims.LIKE, holds if wants_truth else build.at_source(prims.NOT, holds), LIKE
                )
                return build.at_source(logs.TO_LOG, number) if self.in_log else number
            case core.Similar():
                return self._similar(formula, scope, want.side)
            case core.Count() | core.Quantifier(counts=(_, _)) if other := scope.remember(
                "simpler", formula, lambda: simpler(formula, self.semantics)
            ):
                return self.lower(other, scope, want)
            case core.Count():
                return self._count(formula, scope, want.side)
            case core.Detach(operand):
                return pointwise(prims.DETACH, self.lower(operand, scope, want))
            case core.Quantifier() | Fold():
                return self.quantifiers.lower(formula, scope, want, self.lower)
            case core.Exclusive():
                return self._exclusive(formula, scope, want)
            case core.Iff(left, right):
                return self.lower(
                    core.And((core.Implies(left, right), core.Implies(right, left))), scope, want
                )
            case core.Implies(premise, conclusion):
                implication = self.semantics.implication
                if isinstance(implication, Logic) and (wants_truth or "de_morgan" in implication.laws):
                    sides = [
                        self.lower(premise, scope, want.under_not()),
                        self.lower(conclusion, scope, want),
                    ]
                    return self._chain(implication, sides, conjunctive=not wants_truth)
                if wants_truth and not isinstance(implication, Logic):
                    return self._connect(
                        implication, self.lower(premise, scope), self.lower(conclusion, scope)
                    )
            case core.And(operands) | core.Or(operands) if wants_truth or "de_morgan" in logic.laws:
                nodes = [self.lower(operand, scope, want) for operand in operands]
                return self._chain(logic, nodes, conjunctive=isinstance(formula, core.And) == wants_truth)
        return opposite(self.lower(formula, scope), self.in_log)

    def _exclusive(self, formula: core.Exclusive, scope: Scope, want: Want) -> Node:
        semantics = self.semantics
        no_two = _NO_TWO[type(semantics.chains[True].reducer)] if semantics.chains else None
        if no_two is None or (self.inputs.mode.traced and Trait.DYNAMIC in no_two.traits):
            reason = "torch.compile" if no_two else f"the logic {semantics.logic}"
            pairs = scope.remember("pairs", formula, lambda: write_out_pairs(formula, scope.span, reason))
            return self.lower(roll_chains(pairs, self.inputs.symbols) if no_two else pairs, scope, want)
        truths, falsities = (self._side_by_side(formula, scope, side) for side in (Side.TRUTH, Side.FALSITY))
        operands = truths
        if not self.inputs.mode.traced:
            sizes = map(build.size_of, truths.axes)
            operands = op(ops.THEN, op(exclusions.ASK, build.windows_of(truths.axes), *sizes), truths)
        sides = op(no_two, operands, falsities, self.in_log)
        return build.item(sides, int(want.side is Side.FALSITY), truths.axes[1:])

    def _count(self, formula: core.Count, scope: Scope, side: Side) -> Node:
        def operands(wanted: Side) -> list[Node]:
            return [self.lower(each, scope, Want(wanted)) for each in formula.operands]

        def reduced(reducer: Reducer, wanted: Side, none: float) -> Node:
            values = self._side_by_side(formula, scope, wanted)
            return scope.nested(formula.kind).reduce(values, values.axes[:1], reducer, vacuous=none)

        if is_short(formula):
            return one_by_one(formula, side, self.semantics, operands)
        return counted(formula, side, self.semantics, reduced)

    def _side_by_side(self, formula: core.Exclusive | core.Count, scope: Scope, side: Side) -> Node:
        """The operands along a first axis, in some order. Those of one shape are lowered as one."""
        operands, symbols = formula.operands, self.inputs.symbols
        parts, along = [], []
        for body, counter, _ in scope.remember(
            "templates", formula, lambda: make_templates(operands, symbols)
        ):
            inner = scope if counter is None else self.terms.bind(scope.nested(), counter)
            parts.append(self.lower(body, inner, Want(side)))
            along.append(None if counter is None else inner.axes[-1])
        return build.stacked(parts, Axis((0, -1), build.node_of(len(operands))), along)

    def _picks_from_softmax(self, atom: core.Atom) -> bool:
        """With a label from the data, one complement for each row does for one for each member."""
        is_softmax = self.inputs.subject(atom.symbol).activation == "softmax"
        return is_softmax and getattr(atom.arguments[-1], "domain", None) != atom.symbol

    def _chain(self, logic: Logic, nodes: Sequence[Node], conjunctive: bool) -> Node:
        if {"commutative", "associative"} <= logic.laws:
            # The narrow operands first, so that the fewest steps have the full size.
            nodes = sorted(nodes, key=lambda node: (len(node.axes), [axis.order for axis in node.axes]))
        if {"additive", "de_morgan"} <= logic.laws and not self.in_log:
            first = build.at_source(prims.SUBTRACT, nodes[0], len(nodes) - 1) if conjunctive else nodes[0]
            total = build.chained(prims.ADD, [first, *nodes[1:]])
            return pointwise(logics.AT_LEAST_ZERO if conjunctive else logics.AT_MOST_ONE, total)
        if "multiplicative" in logic.laws and (conjunctive or "de_morgan" in logic.laws):
            logic = logics.PRODUCT
        connective = logic.conjunction if conjunctive else logic.disjunction
        step = (
            MOST_OPERANDS if isinstance(connective, Primitive) and Trait.VARIADIC in connective.traits else 1
        )
        rest = [nodes[at : at + step] for at in range(1, len(nodes), step)]
        return reduce(lambda total, more: self._connect(connective, total, *more), rest, nodes[0])

    def _connect(self, connective: Connective, *operands: Any) -> Node:
        if not isinstance(connective, Primitive) or (self.in_log and connective.in_log is None):
            connective, operands = logics.OWN_CONNECTIVE, (connective, *operands)
        return pointwise(connective.in_log if self.in_log and connective.in_log else connective, *operands)

    def _similar(self, formula: core.Similar, scope: Scope, side: Side) -> Node:
        left, right = (formula.left, formula.right)[:: -1 if formula.operator == "~>=" else 1]
        is_bound = formula.operator != "~="
        if not is_bound and self.inputs.kind(SIMILAR) != UNBOUND:
            return self.atoms.atom(core.Atom(SIMILAR, (left, right)), scope, side)
        floats = self.inputs.float_type
        a, b = self.terms.pair(left, right, scope, shielded=True, floats=floats)
        logarithm = pointwise(ops.NEGATIVE_DISTANCE, a, b, is_bound, floats, self.inputs.subject(SIMILAR))
        if self.in_log:
            return logarithm if side is Side.TRUTH else pointwise(logs.LOG_COMPLEMENT, logarithm)
        return pointwise(prims.EXP if side is Side.TRUTH else logs.ONE_MINUS_EXP, logarithm)

    def _activate(self, source: Node, subject: Subject, side: Side) -> Node:
        if subject.activation is None and (self.in_log or self._is_twin):
            source = self.plain.setdefault(source, op(ops.HELD_AT_EDGES, source, axes=source.axes))
        for step in (prims.WIDEN,) * self._is_twin + activations.STEPS[subject.activation, side][self.in_log]:
            source = pointwise(step, source) if step.scalar_form else op(step, source, axes=source.axes)
        return source
