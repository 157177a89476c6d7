"""Roll: many operands of one shape in a chain become one aggregation.

    Shirt(x) | Hat(x) | Coat(x) | Tie(x)    becomes    | over c: {Shirt, Hat, Coat, Tie}[c](x)

So a set of 50 classes, or the 4,950 pairs of `at_most_one`, cost a few operations.
"""

from collections.abc import Mapping

from fol.compiler.templates import Fold, make_templates
from fol.syntax.core import And, Atom, Detach, Formula, Iff, Implies, Not, Or, Quantifier
from fol.syntax.knowledge import Symbol

# Fewer operands are faster one by one.
SHORTEST_ROLL = 6


def roll_chains(formula: Formula, symbols: Mapping[str, Symbol]) -> Formula:
    def roll(node: Formula) -> Formula:
        match node:
            case Atom():
                return node
            case And(operands) | Or(operands):
                rolled = tuple([roll(operand) for operand in operands])
                if len(rolled) >= SHORTEST_ROLL:
                    rolled = fold(rolled, type(node) is And)
                return type(node)(rolled) if len(rolled) > 1 else rolled[0]
            case Not(operand) | Detach(operand) if type(operand) is not Atom:
                return type(node)(roll(operand))
            case Implies(left, right) | Iff(left, right):
                return type(node)(roll(left), roll(right))
            case Quantifier():
                return Quantifier(node.kind, node.variables, node.guard, roll(node.body), node.aggregator)
        return node

    def fold(operands: tuple[Formula, ...], conjunctive: bool) -> tuple[Formula, ...]:
        result: list[Formula] = []
        for template in make_templates(operands, symbols):
            if template.counter is not None and len(template.places) >= SHORTEST_ROLL:
                result.append(Fold(conjunctive, template.counter, template.formula))
            else:
                result += [operands[place] for place in template.places]
        return tuple(result)

    return roll(formula)
