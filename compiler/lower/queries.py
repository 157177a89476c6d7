"""Lowering queries: truths with an axis for each variable of the head."""

from collections.abc import Sequence

from fol.syntax.core import Variable

from ...runtime.execute.reductions import Origin
from ..ir import build
from ..ir import operations as ops
from ..ir.build import op
from ..ir.nodes import Node
from ..options import Semantics
from ..rewrite.batch_axioms import Batch
from .formulas import Formulas
from .guards import Guards
from .inputs import Inputs
from .nesting import AllTerms, lower_with_formulas
from .scope import Scope


def lower_queries(
    heads: Sequence[Sequence[Variable]], batches: Sequence[Batch], inputs: Inputs, semantics: Semantics
) -> list[Node]:
    guards = Guards(AllTerms(inputs, semantics), enabled=False)
    scopes = [
        guards.bind(Scope(Origin(batch.statement.span, title="answer")), head, None)
        for head, batch in zip(heads, batches, strict=True)
    ]
    for head, scope in zip(heads, scopes, strict=True):
        if len(head) > 1 and not inputs.mode.traced:
            sizes = build.pack(map(guards.terms.size, head))
            inputs.first.append(op(ops.ANSWER_FITS, sizes, inputs.device, inputs.limits, scope.span))

    def answers(formulas: Formulas) -> list[Node]:
        found = []
        for scope, batch in zip(scopes, batches, strict=True):
            scope = scope.afresh()  # the other space may have been here
            answer = build.expanded(formulas.truths(batch.formula, scope), scope.axes)
            found.append(op(ops.PLACED_PIECES, scope.pieces([answer])) if scope.windows else answer)
        return found

    return [
        answer if scope.windows else op(ops.OWNED, answer)
        for answer, scope in zip(lower_with_formulas(answers, inputs, semantics), scopes, strict=True)
    ]
