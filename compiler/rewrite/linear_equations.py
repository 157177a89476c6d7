"""Reading a guard as one linear equation in its quantifier's variables.

a + 10 * (b - 1) + c = s.total    is    1 a + 10 b + 1 c = s.total + 10
"""

from collections import Counter
from collections.abc import Collection
from functools import reduce
from typing import NamedTuple

from fol.syntax.core import (
    Arithmetic,
    Comparison,
    Expression,
    Number,
    Quantifier,
    Term,
    Variable,
    descendants,
)

# With fewer, a join of the two sides does as well.
FEWEST_VARIABLES = 3


class Equation(NamedTuple):
    coefficients: tuple[int, ...]  # for each variable of the quantifier
    target: Term  # which has none of them
    moved: tuple[Term, ...]  # the terms that stood beside a variable, and are now in the target


def variables_in(node: Expression, variables: Collection[Variable]) -> set[Variable]:
    return {part for part in descendants(node) if type(part) is Variable and part in variables}


def linear_equation(node: Quantifier) -> Equation | None:
    guard, variables = node.guard, node.variables
    if len(variables) < FEWEST_VARIABLES or not (isinstance(guard, Comparison) and guard.operator == "="):
        return None
    coefficients, others, moved = Counter[Variable](), list[Term](), list[Term]()
    pending: list[tuple[Term, int]] = [(guard.left, 1), (guard.right, -1)]
    while pending:
        term, factor = pending.pop()
        match term:
            case Variable() if term in variables:
                coefficients[term] += factor
            case _ if not variables_in(term, variables):
                if abs(factor) >= 1 << 63:
                    return None
                others.append(term if factor == -1 else Arithmetic("*", Number(-factor), term))
                moved += [] if term is guard.left or term is guard.right else [term]
            case Arithmetic("+" | "-" as sign, left, right):
                pending += [(left, factor), (right, factor if sign == "+" else -factor)]
            case Arithmetic("*", Number(int(number)), rest) | Arithmetic("*", rest, Number(int(number))):
                pending.append((rest, factor * number))
            case _:
                return None
    target = reduce(lambda total, term: Arithmetic("+", total, term), others) if others else Number(0)
    return Equation(tuple(coefficients[variable] for variable in variables), target, tuple(moved))
