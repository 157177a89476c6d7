"""Roll: many operands of one shape in a chain become one aggregation.

    Shirt(x) | Hat(x) | Coat(x) | Tie(x)    becomes    | over c: {Shirt, Hat, Coat, Tie}[c](x)

So a set of 50 classes, or the 1,225 pairs of their `at_most_one`, cost a few operations.
"""

from collections.abc import Mapping
from dataclasses import replace

from fol.syntax.core import And, Atom, Formula, Or, Quantifier, map_children
from fol.syntax.knowledge import Symbol

from .templates import Fold, make_templates

# Fewer operands are faster one by one.
SHORTEST_ROLL = 6


def roll_chains(formula: Formula, symbols: Mapping[str, Symbol]) -> Formula:
    def roll(node: Formula) -> Formula:
        if not isinstance(node, Formula) or type(node) is Atom:
            return node
        if isinstance(node, Quantifier):  # a guard is read from the left
            return replace(node, body=roll(node.body))
        node = map_children(node, roll)
        if not isinstance(node, And | Or) or len(node.operands) < SHORTEST_ROLL:
            return node
        rolled = fold(node.operands, type(node) is And)
        return type(node)(rolled) if len(rolled) > 1 else rolled[0]

    def fold(operands: tuple[Formula, ...], conjunctive: bool) -> tuple[Formula, ...]:
        result: list[Formula] = []
        for template in make_templates(operands, symbols):
            if template.counter is not None and len(template.places) >= SHORTEST_ROLL:
                result.append(Fold(conjunctive, template.counter, template.formula))
            else:
                result += [operands[place] for place in template.places]
        return tuple(result)

    return roll(formula)
