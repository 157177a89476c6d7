"""Rewrites that hold in classical logic, or look harmless, and are wrong here."""

from dataclasses import fields, replace

from fol.syntax.core import And, Atom, Detach, Expression, Implies, Not, Or, Quantifier


def implication_as_disjunction(node):
    if isinstance(node, Implies):
        return Or((Not(node.premise), node.conclusion))
    return node


def exists_as_not_forall_not(node):
    if isinstance(node, Quantifier) and node.kind == "exists" and node.aggregator is None:
        return Not(replace(node, kind="forall", body=Not(node.body)))
    return node


def forall_over_conjunction(node):
    if isinstance(node, Quantifier) and node.kind == "forall" and isinstance(node.body, And):
        return And(tuple(replace(node, body=operand) for operand in node.body.operands))
    return node


def guarded_mean_as_nested_means(node):
    if isinstance(node, Quantifier) and node.guard and len(node.variables) > 1:
        inner = replace(node, variables=node.variables[1:])
        return replace(node, variables=node.variables[:1], guard=None, body=inner)
    return node


def guard_as_premise(node):
    if isinstance(node, Quantifier) and node.kind == "forall" and isinstance(node.guard, Atom):
        return replace(node, guard=None, body=Implies(node.guard, node.body))
    return node


def arguments_in_one_order(node):
    if isinstance(node, Atom) and node.symbol in ("R", "S"):
        return replace(node, arguments=tuple(sorted(node.arguments, key=repr)))
    return node


def detach_as_identity(node):
    return node.operand if isinstance(node, Detach) else node


def everywhere(rewrite, node):
    if isinstance(node, tuple):
        return tuple(everywhere(rewrite, item) for item in node)
    if not isinstance(node, Expression):
        return node
    return rewrite(
        replace(node, **{f.name: everywhere(rewrite, getattr(node, f.name)) for f in fields(node)})
    )


def plant(rewrite, knowledge):
    axioms = tuple(replace(axiom, formula=everywhere(rewrite, axiom.formula)) for axiom in knowledge.axioms)
    return replace(knowledge, axioms=axioms)
