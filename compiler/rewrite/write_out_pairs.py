"""Where no shorter way is known, `at_most_one` of many operands is written out after all."""

from typing import Any

from fol.errors import LimitError, Span
from fol.syntax.core import Atom, Exclusive, Formula, map_children

MOST_OPERANDS = 2500


def write_out_pairs(formula: Any, span: Span, reason: str) -> Any:
    if not isinstance(formula, Formula) or isinstance(formula, Atom):
        return formula
    node = map_children(formula, lambda part: write_out_pairs(part, span, reason))
    if not isinstance(node, Exclusive):
        return node
    if len(node.operands) > MOST_OPERANDS:
        raise LimitError(
            f"{reason} needs each pair of these {len(node.operands):,} operands, "
            f"and takes {MOST_OPERANDS:,} at most",
            span,
            "count with `at_most(1, ...)`, which has other values",
        )
    return node.pairs()
