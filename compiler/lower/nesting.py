"""Terms and guards that hold whole formulas, and so need all the rest of lowering."""

from collections.abc import Callable

from fol.syntax import core

from ..ir import build
from ..ir import operations as ops
from ..ir.build import op, pointwise
from ..ir.nodes import Node
from ..options import Semantics
from ..rewrite.flatten_connectives import conjuncts
from .conditions import COUNTS
from .counts import count_instances
from .formulas import Formulas
from .guards import Guards
from .inputs import Inputs
from .scope import LIKE, Scope
from .terms import Terms


class AllTerms(Terms):
    def __init__(self, inputs: Inputs, semantics: Semantics) -> None:
        super().__init__(inputs)
        self._semantics = semantics

    def degree(self, term: core.Degree, scope: Scope) -> tuple[Node, Node]:
        def lower() -> tuple[Node, Node]:
            # With atoms of its own, as what it gives may decide which entries the others need.
            formulas = Formulas(self, self._semantics.linear())
            value, like = formulas.atoms.resolved([formulas.lower(term.formula, scope.afresh()), LIKE])
            return value, like

        return scope.remember("degree", term, lower)

    def holds(self, node: core.Quantifier, scope: Scope) -> Node:
        is_universal = node.kind == "forall"
        tested = core.Not(node.body) if is_universal else node.body
        conditions = [*(conjuncts(node.guard) if node.guard else ()), *conjuncts(tested)]
        guards = Guards(self, "join" in self._semantics.passes)
        found = count_instances(guards, scope, node.variables, conditions)
        kind, count = node.counts or (("at_most", 0) if is_universal else ("at_least", 1))
        return pointwise(COUNTS[kind], found, count)


def lower_with_formulas(
    lower: Callable[[Formulas], list[Node]], inputs: Inputs, semantics: Semantics
) -> list[Node]:
    """What `lower` gives: truths, and in log space perhaps the logarithms of the first of them."""
    formulas = Formulas(AllTerms(inputs, semantics), semantics)
    results = lower(formulas)
    if formulas.plain:
        truths, held = list(formulas.plain), list(formulas.plain.values())
        twin = Formulas(formulas.terms, semantics.linear(), is_twin=True)
        parts = (*map(build.pack, (results, truths, held)), build.lazy(lower(twin), parameters=held))
        mended = op(ops.WITH_EDGES, *parts, inputs.mode.distributed)
        results = [build.item(mended, at) for at in range(len(results))]
    return formulas.atoms.resolved(results)
