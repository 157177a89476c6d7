"""Join, for a relation in a body: where it is false the body's truth is known, so only its tuples are listed.

    forall x, y: E(x, y) & A(x) -> A(y)    becomes    forall x, y where E(x, y): A(x) -> A(y)

The other instances, which are all true, are then counted in.
"""

from collections.abc import Callable

from fol.syntax.core import And, Atom, Formula, Not, Or, Quantifier, Truth, Variable

LAWS = frozenset({"commutative", "associative", "monotone", "identity"})


def hoist_relations(node: Quantifier, is_sparse: Callable[[str], bool]) -> Quantifier | None:
    """For a flattened quantifier of a logic with the LAWS; None if there is nothing to hoist."""
    universal = node.kind == "forall"
    chain = Or if universal else And
    guards: list[Formula] = []
    rest: list[Formula] = []
    for operand in node.body.operands if isinstance(node.body, chain) else (node.body,):
        atom = operand.operand if isinstance(operand, Not) else operand
        decides = isinstance(atom, Atom) and (atom is not operand) == universal and is_sparse(atom.symbol)
        if decides and _spans_several(atom, node):
            guards.append(atom)
        else:
            rest.append(operand)
    if node.guard is not None or not guards:
        return None
    body = chain(tuple(rest)) if len(rest) > 1 else rest[0] if rest else Truth(not universal)
    return Quantifier(node.kind, node.variables, And(tuple(guards)), body, node.aggregator)


def _spans_several(atom: Formula, node: Quantifier) -> bool:
    arguments = set(atom.arguments) if isinstance(atom, Atom) else set()
    are_variables = all(isinstance(argument, Variable) for argument in arguments)
    return are_variables and len(arguments) > 1 and not arguments.isdisjoint(node.variables)
