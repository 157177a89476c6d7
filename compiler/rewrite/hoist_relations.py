"""Hoist: where a relation in a body is false the body's truth is known, so only its tuples are listed.

    forall x, y: E(x, y) & A(x) -> A(y)    becomes    forall x, y where E(x, y): A(x) -> A(y)

The other instances, which are all true, are then counted in.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fol.syntax.core import (
    And,
    Atom,
    Formula,
    Not,
    Or,
    Quantifier,
    Truth,
    Variable,
    children,
    descendants,
    leading_foralls,
    map_children,
)

from ...runtime.truth.aggregators import Custom
from ..options import Semantics
from ..setting import Mode
from .batch_axioms import Batch
from .flatten_connectives import conjuncts
from .linear_equations import linear_equation

LAWS = frozenset({"commutative", "associative", "monotone", "identity"})


@dataclass(frozen=True, slots=True)
class Hoisted(Quantifier):
    """The instances that fail its guard count too, with the value that it has when there are none."""

    counted: Formula | None = None  # the guard that it had: what fails that does not count


def hoist_relations(
    batches: Sequence[Batch],
    semantics: Semantics,
    is_sparse: Callable[[str], bool],
    spared: Callable[[Batch], Collection[Formula]],
) -> Sequence[Batch]:
    def hoist(batch: Batch) -> Batch:
        kept = set(map(id, spared(batch)))

        def visit(old: Any) -> Any:
            node = map_children(old, visit)
            if not isinstance(node, Quantifier) or id(old) in kept or linear_equation(node):
                return node
            return (
                node if isinstance(semantics.aggregate(node).reducer, Custom) else _hoisted(node, is_sparse)
            )

        return batch._replace(formula=visit(batch.formula))

    return list(map(hoist, batches)) if semantics.logic.laws >= LAWS else batches


def is_spared(sharded: Collection[str], mode: Mode, lists_instances: bool, batch: Batch) -> list[Formula]:
    """The quantifiers whose instances are listed, drawn from or split over ranks, and so must stay."""
    spared: list[Formula] = [*leading_foralls(batch.formula)[0]] if lists_instances else []
    if mode.distributed:
        quantifiers = [node for node in descendants(batch.formula) if isinstance(node, Quantifier)]
        inner = {id(node) for outer in quantifiers for node in descendants(outer.body)}
        outermost = [node for node in quantifiers if id(node) not in inner]
        spared += [node for node in outermost if any(each.domain in sharded for each in node.variables)]
    return [*spared, batch.formula] if mode.sampling and batch.statement.sample else spared


def _hoisted(node: Quantifier, is_sparse: Callable[[str], bool]) -> Quantifier:
    universal = node.kind == "forall"
    chain = Or if universal else And
    guards: list[Formula] = []
    rest: list[Formula] = []
    conditions = list(conjuncts(node.guard)) if node.guard else []
    listed = [set(each.arguments) for each in conditions if isinstance(each, Atom) and is_sparse(each.symbol)]
    for operand in node.body.operands if isinstance(node.body, chain) else (node.body,):
        atom = operand.operand if isinstance(operand, Not) else operand
        decides = isinstance(atom, Atom) and (atom is not operand) == universal and is_sparse(atom.symbol)
        # If the guard lists those variables already, the relation is only looked up.
        if decides and _spans_several(atom, node) and not any(each >= set(children(atom)) for each in listed):
            guards.append(atom)
        else:
            rest.append(operand)
    body = chain(tuple(rest)) if len(rest) > 1 else rest[0] if rest else Truth(not universal)
    guard = And((*guards, *conditions))
    if guards and node.counts:  # what is false adds to no count
        return replace(node, guard=guard, body=body)
    return Hoisted(node.kind, node.variables, guard, body, node.aggregator, node.guard) if guards else node


def _spans_several(atom: Formula, node: Quantifier) -> bool:
    arguments = set(atom.arguments) if isinstance(atom, Atom) else set()
    are_variables = all(isinstance(argument, Variable) for argument in arguments)
    return are_variables and len(arguments) > 1 and not arguments.isdisjoint(node.variables)
