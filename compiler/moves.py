"""Lowering an Enhancer: literals are gathered as for a theory, and their moves go back the same way."""

from collections.abc import Sequence
from functools import reduce

import torch

from fol.compiler import build, pipeline
from fol.compiler.atoms import Atoms, members_first
from fol.compiler.build import NOTHING, item, op, pointwise, take
from fol.compiler.inputs import Inputs
from fol.compiler.ir import Axes, Gather, Input, Map, Node, Op, View, make, walk
from fol.compiler.options import Semantics
from fol.compiler.passes.batch_axioms import Batch
from fol.compiler.passes.join_guards import Joiner
from fol.compiler.scope import Scope
from fol.compiler.templates import Choice
from fol.compiler.terms import Terms
from fol.runtime import boosts, indexing
from fol.runtime.aggregators import Total
from fol.runtime.subjects import Subject
from fol.syntax.core import Atom, Formula, Not, Or, Quantifier

# The clause weights enter the graph under a name that no symbol can have.
WEIGHTS = make(Input, (), (), "\nweights")


def lower_enhancer(
    batches: Sequence[Batch], slots: Sequence[int], names: Sequence[str], inputs: Inputs, semantics: Semantics
) -> pipeline.Program:
    """`slots` says where each clause's weight is. The results are the tables with these names."""
    terms = Terms(inputs)
    atoms = Atoms(terms, _signed, lambda _: -10 * boosts.LARGEST_LOGIT)
    joiner = Joiner(terms, enabled=True)
    weights = op(torch.Tensor.to, WEIGHTS, atoms.like, axes=(build.ROWS,))
    literals: list[Node] = []
    moves: list[Node] = []
    for batch in batches:
        match batch.formula:
            case Quantifier(variables=variables, guard=guard, body=Or(operands)):
                scope = reduce(terms.bind, variables, terms.batch_scope(batch).nested())
                scope = scope if guard is None else joiner.guard(scope, guard)
                counters = () if batch.counter is None else (batch.counter,)
                weight = take(
                    weights,
                    {build.ROWS: terms.by_counters([slots[at] for at in batch.places], counters, scope)},
                )
                signed = [_literal(operand, atoms, scope) for operand in operands]
                literals += signed
                moves += _moves(signed, weight, scope)
    subjects = [(name, inputs.subject(name)) for name in names]
    resolved = pipeline.resolve(
        [
            *literals,
            *moves,
            *(
                _signed(members_first(atoms.tables[name], subject), subject, False)
                for name, subject in subjects
            ),
        ],
        atoms,
        semantics,
    )
    count = len(literals)
    sums = _send_back(resolved[:count], resolved[count : 2 * count], resolved[2 * count :])
    results = [
        op(boosts.moved, inputs.value(name), total, inputs.symbols[name].role == "family")
        for name, total in zip(names, sums, strict=True)
    ]
    return pipeline.finish(results, inputs, semantics, more_parameters=[WEIGHTS])


def _signed(source: Node, _: Subject, negative: bool) -> Node:
    logits = op(boosts.finite, source, axes=source.axes)
    return op(torch.neg, logits, axes=source.axes) if negative else logits


def _literal(literal: Formula, atoms: Atoms, scope: Scope) -> Node:
    match literal:
        case Choice():
            return atoms.choice(literal, scope, False)
        case Not(Atom() as atom) | (Atom() as atom):
            return atoms.atom(atom, scope, atom is not literal)
    raise NotImplementedError(literal)


def _moves(literals: Sequence[Node], weight: Node, scope: Scope) -> list[Node]:
    """For each literal the sum of its moves, with the literal's axes."""
    if scope.own_mask is not NOTHING:
        weight = pointwise(torch.mul, weight, scope.own_mask)
    axes = build.ordered(scope.axes)
    if not any(set(scope.own_axes) <= set(literal.axes) for literal in literals):
        # The instances outnumber every table, so they are summed in tiles.
        firsts = [
            pointwise(boosts.first_move, weight, literal, *literals[:at], *literals[at + 1 :])
            for at, literal in enumerate(literals)
        ]
        others = [tuple(axis for axis in axes if axis not in literal.axes) for literal in literals]
        return [scope.reduce(move, over, Total(False)) for move, over in zip(firsts, others, strict=True)]
    whole = pointwise(boosts.all_moves, weight, *literals)
    return [
        _summed(build.expanded(item(whole, at, whole.axes), axes), literal.axes)
        for at, literal in enumerate(literals)
    ]


def _summed(node: Node, axes: Axes) -> Node:
    dims = tuple(at for at, axis in enumerate(node.axes) if axis not in axes)
    total = (
        op(torch.sum, node, dims, axes=tuple(axis for axis in node.axes if axis in axes)) if dims else node
    )
    return build.aligned(total, axes)


def _send_back(literals: Sequence[Node], moves: Sequence[Node], tables: Sequence[Node]) -> list[Node]:
    """A literal is a linear function of its table, and this applies the transpose of that to its moves."""
    arriving: dict[Node, list[Node]] = {}
    for literal, move in zip(literals, moves, strict=True):
        arriving.setdefault(literal, []).append(move)

    def total(node: Node) -> Node:
        return reduce(lambda a, b: op(torch.add, a, b, axes=node.axes), arriving[node])

    for node in reversed(list(walk(literals, lambda node: node not in tables))):
        if node in arriving and node not in tables:
            for source, move in _transposed(node, total(node)):
                arriving.setdefault(source, []).append(move)
    return [total(table) for table in tables]


def _transposed(node: Node, move: Node) -> list[tuple[Node, Node]]:
    source = node.inputs[0]
    match node:
        case View():
            kept = tuple(node.axes[node.order.index(dim)] for dim in range(len(source.axes)))
            return [(source, build.renamed(_summed(move, kept), source.axes))]
        case Gather():
            indexes = [build.aligned(index, build.axes_of(node.inputs[1:])) for index in node.inputs[1:]]
            return [(source, op(indexing.scatter, move, source, node.dim, *indexes, axes=source.axes))]
        case Op(function=indexing.select):
            position = op(torch.tensor, node.inputs[2])
            return [(source, op(indexing.scatter, move, source, node.inputs[1], position, axes=source.axes))]
        case Op(function=indexing.join_rows):
            pieces = op(indexing.split_rows, source, move)
            return [(part, item(pieces, at, part.axes)) for at, part in enumerate(node.inputs[1:])]
        case Op(function=indexing.expand):
            return [(source, move)]
        case Op(function=torch.neg):
            return [(source, op(torch.neg, move, axes=source.axes))]
        case Map(function=torch.where):
            return [(node.inputs[1], _summed(pointwise(torch.mul, move, source), node.inputs[1].axes))]
    raise NotImplementedError(node)
