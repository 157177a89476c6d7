"""Finding out what a call would do and hold, from its guards alone."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from fol.syntax.knowledge import FUZZY

from ...runtime.data.batches import Batch
from ...runtime.data.calls import plan_chunks
from ...runtime.data.chunks import guessed_bytes
from ...runtime.execute.pieces import Pieces, Piecewise
from ...runtime.execute.reductions import Work
from ...runtime.truth.exclusions import ASK
from ...runtime.truth.primitives import Primitive
from ..backend.emit import Graph
from ..backend.nests import is_op
from ..ir import build
from ..ir import operations as ops
from ..ir.build import op, pack
from ..ir.nodes import Call, Gather, Map, Node, Op, Static
from ..ir.traversal import eager, walk


class PieceSurvey(NamedTuple):
    """Of the first piece, which stands for all."""

    plan: Piecewise
    work: Sequence[Work]
    pieces: int  # about
    peak: int  # bytes of lists
    inner: Sequence["PieceSurvey"]


def _first_piece(plan: Piecewise, pieces: Pieces) -> PieceSurvey:
    _, work, (_, inner) = next(pieces.found())
    return PieceSurvey(plan, work, round(1 / pieces.progress), pieces.peak, inner)


def _activations(grounding: Any, subject: Any, limits: Any, *calls: Sequence[Any]) -> int:
    batches = [Batch(*fields) for fields in calls]
    chunks = plan_chunks(grounding, subject, limits, batches)
    if chunks is None:
        return sum(batch.rows * guessed_bytes(grounding, batch) for batch in batches if batch.is_combined)
    return chunks.peak(sum(batch.rows for batch in batches))


FIRST_PIECE, ACTIVATIONS = Primitive("first_piece", _first_piece), Primitive("activations", _activations)


class Survey:
    def __init__(
        self, results: Sequence[Node], guards: Sequence[Node], truths: Collection[Node] = ()
    ) -> None:
        """`guards` are evaluated in any case. Nothing else is that needs a grounding's output."""
        self._nodes, allowed = list(eager(results)), set(walk(guards))
        self._unknown = set(truths)
        for node in walk(results):
            is_output = isinstance(node, Call) or is_op(node, ops.RUN_REGION, ops.AS_FLOATS)
            if node not in allowed and (is_output or not self._unknown.isdisjoint(node.inputs)):
                self._unknown.add(node)

    def lists(self) -> Node:
        """The indexes that the call holds. Evaluating them shows how much room they take."""
        known = [node for node in self._nodes if node not in self._unknown]
        read = {part for node in self._nodes if node in self._unknown for part in node.inputs}
        return pack(
            node
            for node in known
            if is_op(node, ASK)
            or (node in read and isinstance(node, Map | Gather) and build.can_outgrow(node.axes))
        )

    def activations(self) -> Node:
        calls = [node for node in self._nodes if isinstance(node, Call) and node.subject.role in FUZZY]
        return pack(
            op(ACTIVATIONS, call.callee, call.subject, call.limits, *call.batches)
            for call in calls
            if self._unknown.isdisjoint(call.inputs)
        )

    def pieces(self) -> Node:
        found = [node for node in self._nodes if is_op(node, ops.MERGED_PIECES, ops.SUMMED_PIECES)]
        return pack(self._of_pieces(cast(Op, node.inputs[0])) for node in found)

    def _of_pieces(self, node: Op) -> Node:
        held, sizes, *inputs = node.operands
        plan = cast(Piecewise, cast(Static, held).value)
        graph = cast(Graph, plan.function)
        windows, given = graph.parameters[: len(plan.names)], graph.parameters[len(plan.names) :]
        _, work = cast(Op, graph.results[0]).operands
        truths = [each for each, source in zip(given, inputs, strict=True) if source in self._unknown]
        inner = Survey(graph.results, [work], truths)
        results = [work, inner.lists(), inner.pieces()]
        used = {
            each: source for each, source in zip(given, inputs, strict=True) if each in set(walk(results))
        }
        sized = replace(plan, function=Graph("sizes", [*windows, *used], results, graph.device, asks=True))
        return op(FIRST_PIECE, plan, op(ops.PIECES, sized, sizes, *used.values()))
