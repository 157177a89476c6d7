"""Lowering crisp formulas to bools."""

from functools import reduce

import torch

from fol.compiler.build import const, op, pointwise, take
from fol.compiler.ir import Iota, Node
from fol.compiler.scope import Scope, conjunction
from fol.compiler.terms import Terms
from fol.runtime import relations, terms
from fol.syntax import core
from fol.syntax.core import Formula


class Conditions:
    def __init__(self, lowering: Terms) -> None:
        self._terms, self._inputs = lowering, lowering.inputs

    def relation_keys(self, atom: core.Atom, scope: Scope) -> list[Node]:
        relation, subject = self._inputs.relation(atom.symbol), self._inputs.subject(atom.symbol)
        return [
            self._terms.index(argument, scope, op(relations.table_size, relation, position), subject)
            for position, argument in enumerate(atom.arguments)
        ]

    def place(self, atom: core.Atom, scope: Scope) -> Node:
        """Where the atom's tuple is in its relation, or -1."""
        known = scope.indexes.get(atom)
        return known or pointwise(
            relations.find, self._inputs.relation(atom.symbol), *self.relation_keys(atom, scope)
        )

    def lower(self, formula: Formula, scope: Scope) -> Node:
        return scope.remember("condition", formula, lambda: self._lower(formula, scope))

    def _lower(self, formula: Formula, scope: Scope) -> Node:
        match formula:
            case core.Truth(value):
                return const([value], dtype=torch.bool)
            case core.Comparison(symbol, left, right):
                return pointwise(
                    terms.compare, *self._terms.pair(left, right, scope), symbol, scope.span, terms=2
                )
            case core.Atom(name, arguments) if self._inputs.kind(name) == "callable":
                return self._terms.call_symbol(name, arguments, scope).value
            case core.Atom(name, arguments) if self._inputs.kind(name) == "bools" or not arguments:
                table, columns = self._inputs.table(name), self._terms.table_indexes(name, arguments, scope)
                if not arguments:
                    table = op(torch.Tensor.bool, table)
                return take(
                    table, {axis: index for axis, (index, _) in zip(table.axes, columns, strict=True)}
                )
            case core.Atom(name):
                keys = self.relation_keys(formula, scope)
                if all(isinstance(key, Iota) for key in keys) and len(set(keys)) == len(keys) > 1:
                    return pointwise(relations.block, self._inputs.relation(name), *keys)
                return pointwise(torch.ge, self.place(formula, scope), 0)
            case core.Not(operand):
                return pointwise(torch.logical_not, self.lower(operand, scope))
            case core.Detach(operand):
                return self.lower(operand, scope)
            case core.And(operands):
                # Each operand is lowered under those to its left, which may protect it.
                nodes = []
                for operand in operands:
                    nodes.append(self.lower(operand, scope))
                    scope = scope.masked(operand, nodes[-1])
                return conjunction(nodes)
            case core.Or(operands):
                return reduce(
                    lambda a, b: pointwise(torch.logical_or, a, b),
                    [self.lower(part, scope) for part in operands],
                )
            case core.Implies(premise, conclusion):
                return pointwise(torch.le, self.lower(premise, scope), self.lower(conclusion, scope))
            case core.Iff(left, right):
                return pointwise(torch.eq, self.lower(left, scope), self.lower(right, scope))
        raise NotImplementedError(formula)
