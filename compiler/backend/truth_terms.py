"""Truths that stand as numbers, as in `(exists[mean] y: P(y)) >= 0.5`, and which loops may compare."""

from collections.abc import Mapping, Sequence

from ..ir import operations as ops
from ..ir.nodes import Map, Node, Reduce
from ..ir.traversal import walk
from ..passes.cut_region import carriers
from .coverage import Sort, has_scalar_form
from .nests import is_op, pool_of


class TruthTerms:
    def __init__(self, results: Sequence[Node]) -> None:
        nodes, carries = list(walk(results)), carriers(results)
        guards = walk([node.weights for node in nodes if isinstance(node, Reduce)])
        # Torch has picked the groundings' tuples by these, and loops could round a truth to the other side.
        self.in_guards = frozenset(node for node in guards if is_op(node, ops.COMPARE) and node in carries)
        sides = {
            pool_of(side)
            for node in nodes
            if is_op(node, ops.COMPARE, ops.ARITHMETIC, ops.NEGATIVE_DISTANCE)
            for side in node.operands[:2]
        }
        self._tables = {
            side: {node.operands[0] for node in walk([side]) if is_op(node, ops.AS_FLOATS)}
            for side in sides & carries
            if isinstance(side, Reduce) or (isinstance(side, Map) and has_scalar_form(side))
        }

    def sorts(self, known: Mapping[Node, Sort]) -> dict[Node, Sort]:
        """Of the truths whose tables all have one type."""
        found: dict[Node, Sort] = {}
        for truth, tables in self._tables.items():
            types = {sort[0] if isinstance(sort := known.get(table), tuple) else None for table in tables}
            if len(types) == 1 and (dtype := types.pop()) and dtype.is_floating_point:
                found[truth] = dtype, len(truth.axes)
        return found
