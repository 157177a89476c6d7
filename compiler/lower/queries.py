"""Lowering queries: truths with an axis for each variable of the head."""

from collections.abc import Sequence
from functools import reduce

from fol.syntax.core import Variable

from ...runtime.execute.reductions import Origin
from ..ir import build
from ..ir import operations as ops
from ..ir.build import op
from ..ir.nodes import Node
from ..options import Semantics
from ..rewrite.batch_axioms import Batch
from .formulas import Formulas, lower_with_formulas
from .inputs import Inputs
from .scope import Scope


def lower_queries(
    heads: Sequence[Sequence[Variable]], batches: Sequence[Batch], inputs: Inputs, semantics: Semantics
) -> list[Node]:
    def answers(formulas: Formulas) -> list[Node]:
        found = []
        for head, batch in zip(heads, batches, strict=True):
            scope = reduce(formulas.terms.bind, head, Scope(Origin(batch.statement.span)))
            found.append(build.expanded(formulas.truths(batch.formula, scope), scope.axes))
        return found

    return [op(ops.OWNED, answer) for answer in lower_with_formulas(answers, inputs, semantics)]
