"""Lowering formulas to truths or to falsities, whichever is wanted, so that 1 - v is never rounded twice.

`negated` says that an odd number of `~` stand above a formula, and `falsity` that the number wanted is the
falsity of that negation. Together they decide which side is computed; `falsity` alone says that a result near
0 is only ever subtracted from 1 again, and needs no relative accuracy.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

import torch

from fol.compiler import build
from fol.compiler.aggregation import opposite
from fol.compiler.atoms import Atoms
from fol.compiler.bindings import UNBOUND
from fol.compiler.build import op, pointwise
from fol.compiler.conditions import Conditions
from fol.compiler.inputs import Inputs
from fol.compiler.ir import Node
from fol.compiler.options import Semantics
from fol.compiler.quantifiers import Quantifiers
from fol.compiler.scope import Scope
from fol.compiler.templates import Choice, Fold
from fol.compiler.terms import Terms
from fol.compiler.usage import SIMILAR
from fol.runtime import activations, edges, logics, logs, terms
from fol.runtime.logics import Connective, Logic
from fol.runtime.subjects import Subject
from fol.syntax import core
from fol.syntax.core import Formula


class Formulas:
    def __init__(self, inputs: Inputs, semantics: Semantics, twin: "Formulas | None" = None) -> None:
        """With a `twin` in log space, this gives the gradients that are missing there."""
        self.inputs, self.semantics, self.in_log = inputs, semantics, semantics.in_log
        self._twin = twin
        self.terms: Terms = twin.terms if twin else Terms(inputs)
        self._plain: dict[Node, Node] = {}
        self.atoms = Atoms(
            self.terms,
            self._activate,
            lambda falsity: logs.crisp(falsity, self.in_log),
            contracts="multiplicative" in semantics.logic.laws,
        )
        self.conditions = Conditions(self.terms)
        self.quantifiers = Quantifiers(self.terms, semantics)

    def lower(self, formula: Formula, scope: Scope, negated: bool = False, falsity: bool = False) -> Node:
        return scope.remember(
            (negated, falsity), formula, lambda: self._lower(formula, scope, negated, falsity)
        )

    def results(self, lower: Callable[["Formulas"], list[Node]]) -> list[Node]:
        """What `lower` gives: truths, and in log space perhaps the logarithms of the first of them."""
        results = lower(self)
        if not self._plain:
            return results
        truths, held = list(self._plain), list(self._plain.values())
        linear = build.lazy(lower(Formulas(self.inputs, self.semantics.linear(), self)), parameters=held)
        arguments = (*map(build.pack, (results, truths, held)), linear, self.inputs.setting.distributed)
        return [build.item(op(edges.with_edges, *arguments), at) for at in range(len(results))]

    def truths(self, formula: Formula, scope: Scope) -> Node:
        """As plain numbers, whatever the space."""
        node = self.lower(formula, scope)
        return pointwise(torch.exp, node) if self.in_log else node

    def _lower(self, formula: Formula, scope: Scope, negated: bool, falsity: bool) -> Node:
        flipped = negated != falsity
        logic = self.semantics.logic
        match formula:
            case core.Not(operand):
                return self.lower(operand, scope, not negated, falsity)
            case Choice():
                return self.atoms.choice(formula, scope, flipped)
            case core.Atom(name) if self.inputs.symbols[name].role != "relation":
                if flipped and falsity and self._picks_from_softmax(formula):
                    return opposite(self.atoms.atom(formula, scope, False), self.in_log)
                return self.atoms.atom(formula, scope, flipped)
            case core.Atom() | core.Comparison() | core.Truth():
                holds = self.conditions.lower(formula, scope)
                holds = build.at_source(torch.logical_not, holds) if flipped else holds
                number = build.at_source(torch.Tensor.to, holds, self.atoms.like)
                return build.at_source(logs.to_log, number) if self.in_log else number
            case core.Similar(left, right):
                return self._similar(left, right, scope, flipped)
            case core.Detach(operand):
                return pointwise(torch.detach, self.lower(operand, scope, negated, falsity))
            case core.Quantifier() | Fold():

                def body(formula: Formula, inner: Scope, of_falsities: bool) -> Node:
                    return self.lower(formula, inner, negated, of_falsities != negated)

                return self.quantifiers.lower(formula, scope, body, flipped, precise=not falsity)
            case core.Iff(left, right):
                return self.lower(
                    core.And((core.Implies(left, right), core.Implies(right, left))), scope, negated, falsity
                )
            case core.Implies(premise, conclusion):
                implication = self.semantics.implication
                if isinstance(implication, Logic) and (not flipped or "de_morgan" in implication.laws):
                    sides = [
                        self.lower(premise, scope, not negated, falsity),
                        self.lower(conclusion, scope, negated, falsity),
                    ]
                    return self._chain(implication, flipped, sides)
                if not flipped and not isinstance(implication, Logic):
                    return self._connect(
                        implication, self.lower(premise, scope), self.lower(conclusion, scope)
                    )
            case core.And(operands) | core.Or(operands) if not flipped or "de_morgan" in logic.laws:
                nodes = [self.lower(operand, scope, negated, falsity) for operand in operands]
                return self._chain(logic, isinstance(formula, core.And) != flipped, nodes)
        return opposite(self.lower(formula, scope), self.in_log)

    def _picks_from_softmax(self, atom: core.Atom) -> bool:
        """With a label from the data, one complement for each row does for one for each member."""
        is_softmax = self.inputs.subject(atom.symbol).activation == "softmax"
        return is_softmax and getattr(atom.arguments[-1], "domain", None) != atom.symbol

    def _chain(self, logic: Logic, conjunctive: bool, nodes: Sequence[Node]) -> Node:
        if {"commutative", "associative"} <= logic.laws:
            # The narrow operands first, so that the fewest steps have the full size.
            nodes = sorted(nodes, key=lambda node: (len(node.axes), [axis.order for axis in node.axes]))
        if {"additive", "de_morgan"} <= logic.laws and not self.in_log:
            first = build.at_source(torch.sub, nodes[0], len(nodes) - 1) if conjunctive else nodes[0]
            total = reduce(lambda a, b: pointwise(torch.add, a, b), nodes[1:], first)
            return pointwise(logics.at_least_zero if conjunctive else logics.at_most_one, total)
        connective = logic.conjunction if conjunctive else logic.disjunction
        if conjunctive and "multiplicative" in logic.laws:
            connective = torch.mul
        return reduce(lambda a, b: self._connect(connective, a, b), nodes)

    def _connect(self, connective: Connective, a: Node, b: Node) -> Node:
        if connective in logics.LOG_FORMS:
            return pointwise(logics.LOG_FORMS[connective] if self.in_log else connective, a, b)
        if self.in_log:
            return pointwise(logics.through_linear, a, b, connective)
        return pointwise(operator.call, connective, a, b)

    def _similar(self, left: core.Term, right: core.Term, scope: Scope, flipped: bool) -> Node:
        if self.inputs.kind(SIMILAR) != UNBOUND:
            return self.atoms.atom(core.Atom(SIMILAR, (left, right)), scope, flipped)
        a, b = self.terms.pair(left, right, scope, True, self.inputs.float_type)
        logarithm = pointwise(
            terms.negative_distance, a, b, self.inputs.float_type, self.inputs.subject(SIMILAR), terms=2
        )
        steps: dict[tuple[bool, bool], Callable[..., torch.Tensor]] = {
            (False, False): torch.exp,
            (False, True): logs.one_minus_exp,
            (True, True): logs.log_complement,
        }
        step = steps.get((self.in_log, flipped))
        return logarithm if step is None else pointwise(step, logarithm)

    def _activate(self, source: Node, subject: Subject, falsity: bool) -> Node:
        if subject.activation is None and (self.in_log or self._twin):
            source = self._plain.setdefault(source, op(edges.held_at_edges, source, axes=source.axes))
        if self._twin:
            source = op(torch.Tensor.to, source, torch.float64, axes=source.axes)
        for step in activations.STEPS[subject.activation, self.in_log, falsity]:
            source = op(step, source, axes=source.axes)
        return source
