"""Orient: the plain mean is the same on either side, so it takes the one on which its body is a product.

forall[mean] x, y: ~A(x) | B(y)    becomes    forall[pmean_error(1)] x, y: ~A(x) | B(y)
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fol.syntax.core import AggregatorSpec, And, Formula, Implies, Not, Or, Quantifier, map_children

from ...runtime.truth.aggregators import Mean
from ..options import Semantics
from .batch_axioms import Batch


def orient_means(batches: Sequence[Batch], semantics: Semantics) -> Sequence[Batch]:
    def visit(old: Any) -> Any:
        node = map_children(old, visit) if isinstance(old, Formula) else old
        if not isinstance(node, Quantifier):
            return node
        reducer, _, p = semantics.aggregate(node)
        body, negated = (node.body.operand, True) if isinstance(node.body, Not) else (node.body, False)
        if not (isinstance(reducer, Mean) and p == 1 and isinstance(body, And | Or | Implies)):
            return node
        return replace(
            node,
            aggregator=AggregatorSpec("pmean" if isinstance(body, And) != negated else "pmean_error", 1.0),
        )

    if "multiplicative" not in semantics.logic.laws:
        return batches
    return [batch._replace(formula=visit(batch.formula)) for batch in batches]
