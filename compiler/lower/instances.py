"""Lowering the search for each axiom's least true instances."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fol.syntax.core import Atom, Comparison, Formula, Quantifier, Similar, children

from ...runtime.truth.aggregators import Least
from ...runtime.truth.logs import REFINED
from ...runtime.truth.primitives import NOT_BELOW
from ..ir import build
from ..ir import operations as ops
from ..ir.build import item, op, pack, pointwise, take
from ..ir.nodes import Indexes, Map, Node, Take
from ..ir.traversal import walk
from ..options import Semantics
from ..rewrite.batch_axioms import Batch
from ..rewrite.hoist_relations import leading_foralls
from ..rewrite.templates import Choice
from .formulas import Formulas
from .inputs import Inputs
from .scope import conjunction
from .terms import Terms

_FOUND = build.table_axis(0)


def lower_least(count: int, batches: Sequence[Batch], inputs: Inputs, semantics: Semantics) -> list[Node]:
    """For each batch truths, each variable's rows and each atom's truths, for a last axis of instances."""
    formulas = Formulas(Terms(inputs), semantics)
    return formulas.atoms.resolved([_lower(batch, formulas, count) for batch in batches])


def atoms_in(formula: Formula) -> Iterator[Formula]:
    if isinstance(formula, Choice):
        yield replace(formula, values=tuple(option._replace(negated=False) for option in formula.values))
    elif isinstance(formula, Atom | Comparison | Similar | Quantifier):
        yield formula
    else:
        for part in children(formula):
            yield from atoms_in(part) if isinstance(part, Formula) else ()


def _lower(batch: Batch, formulas: Formulas, count: int) -> Node:
    scope = outermost = formulas.terms.batch_scope(batch)
    quantifiers, body = leading_foralls(batch.formula)
    for quantifier in quantifiers:
        scope = formulas.quantifiers.enter(quantifier, scope)
    over = build.ordered(axis for axis in scope.axes if axis not in outermost.axes)
    truths = formulas.truths(body, scope)
    pointers: Indexes = {}
    if over:
        mask = conjunction([mask.node for mask in scope.masks])
        least = scope.reduce(truths, over, Least(False), count, weights=mask)
        truths, places = (item(least, at, (*least.axes, _FOUND)) for at in range(2))
        _, last = scope.with_axis(op(ops.LAST_SIZE, places))
        truths = build.renamed(truths, (*least.axes, last))
        indexes = op(ops.UNRAVEL, places, pack(map(build.size_of, over)))
        pointers = {axis: item(indexes, at, truths.axes) for at, axis in enumerate(over)}
    else:
        _, last = scope.with_axis(build.node_of(1))
    rows = [scope.indexes[variable.name] for quantifier in quantifiers for variable in quantifier.variables]
    details = [*rows, *(formulas.truths(atom, scope) for atom in atoms_in(body))]
    return pack(build.expanded(node, (*outermost.axes, last)) for node in (truths, *_at(details, pointers)))


def _at(nodes: Sequence[Node], pointers: Indexes) -> list[Node]:
    """The nodes at a few instances, without computing them at all the others."""

    def is_open(node: Node) -> bool:
        is_refined = isinstance(node, Map) and node.primitive is REFINED
        return any(axis in pointers for axis in node.axes) and isinstance(node, Map | Take) and not is_refined

    done: dict[Node, Node] = {}
    for node in walk(nodes, is_open):
        if isinstance(node, Map) and is_open(node):
            operands = [done[part] for part in node.operands]
            if node.primitive is ops.BLOCK:  # whose keys would have to be runs of rows
                done[node] = pointwise(NOT_BELOW, pointwise(ops.FIND, *operands), 0)
            else:
                done[node] = pointwise(node.primitive, *operands)
        elif isinstance(node, Take) and is_open(node):
            indexes = {axis: done[index] for axis, index in zip(node.taken, node.indexes, strict=True)}
            done[node] = take(node.source, {**pointers, **indexes})
        else:
            done[node] = take(node, pointers)
    return [done[node] for node in nodes]
