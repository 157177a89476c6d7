"""Flatten: as far as the logic's laws allow, a formula becomes flat chains of literals.

    R(x, y) & A(x) -> ~(B(x) & C(y))    becomes    ~A(x) | ~B(x) | ~C(y) | ~R(x, y)

Rules that were written differently then have one shape, and a Łukasiewicz chain needs one clamp.
"""

from collections.abc import Iterator

from fol.syntax.core import And, Atom, Detach, Formula, Iff, Implies, Not, Or, Quantifier, Variable

from ..options import Semantics


def flatten_connectives(formula: Formula, semantics: Semantics) -> Formula:
    laws = semantics.logic.laws
    is_material = semantics.implication == semantics.logic

    def flatten(node: Formula, negated: bool) -> Formula:
        if type(node) is Not:
            return flatten(node.operand, not negated)
        if type(node) is Atom:
            return Not(node) if negated else node
        if negated and "de_morgan" not in laws:
            return Not(flatten(node, False))
        match node:
            case And(operands) | Or(operands):
                return chain(
                    (type(node) is And) != negated, [flatten(operand, negated) for operand in operands]
                )
            case Implies(premise, conclusion) if is_material:
                return chain(negated, [flatten(premise, not negated), flatten(conclusion, negated)])
            case Implies(left, right) | Iff(left, right):
                node = type(node)(flatten(left, False), flatten(right, False))
            case Detach(operand):
                node = Detach(flatten(operand, False))
            case Quantifier():
                node = Quantifier(
                    node.kind, node.variables, node.guard, flatten(node.body, False), node.aggregator
                )
        return Not(node) if negated else node

    def chain(conjunctive: bool, operands: list[Formula]) -> Formula:
        kind = And if conjunctive else Or
        if "associative" in laws:
            nested, operands = operands, []
            for operand in nested:
                operands += operand.operands if isinstance(operand, kind) else (operand,)
            if "commutative" in laws:
                operands.sort(key=literal_order)
        return kind(tuple(operands))

    return flatten(formula, False)


def literal_order(formula: Formula) -> tuple[float, list[str]]:
    """Literals by their variables, the fewest first; then everything else."""
    atom = formula.operand if type(formula) is Not else formula
    if type(atom) is not Atom:
        return float("inf"), []
    names = [argument.name for argument in atom.arguments if type(argument) is Variable]
    return len(names), names


def conjuncts(guard: Formula) -> Iterator[Formula]:
    match guard:
        case And(operands):
            for operand in operands:
                yield from conjuncts(operand)
        case Not(Not(operand)):
            yield from conjuncts(operand)
        case _:
            yield guard
