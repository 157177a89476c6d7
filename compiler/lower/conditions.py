"""Lowering crisp formulas to bools."""

import torch

from fol.errors import TracingError
from fol.syntax import core
from fol.syntax.core import Formula

from ...runtime.truth import primitives as prims
from ..ir import build
from ..ir import operations as ops
from ..ir.build import const, op, pointwise, take
from ..ir.nodes import NOTHING, Iota, Node
from .scope import InRun, Marked, Scope, conjunction
from .terms import Terms

COUNTS = {"at_least": prims.NOT_BELOW, "at_most": prims.NOT_ABOVE, "exactly": prims.EQUAL}


class Conditions:
    def __init__(self, lowering: Terms) -> None:
        self._terms, self._inputs = lowering, lowering.inputs

    def relation_keys(self, atom: core.Atom, scope: Scope) -> list[Node]:
        relation, subject = self._inputs.relation(atom.symbol), self._inputs.subject(atom.symbol)
        bounds = [
            NOTHING if self._inputs.mode.traced else op(ops.TABLE_SIZE, relation, position)
            for position in range(len(atom.arguments))
        ]
        pairs = zip(atom.arguments, bounds, strict=True)
        return [self._terms.index(argument, scope, bound, subject) for argument, bound in pairs]

    def place(self, atom: core.Atom, scope: Scope) -> Node:
        """Where the atom's tuple is in its relation, or -1."""
        if known := scope.indexes.get(atom):
            return known
        relation, keys = self._inputs.relation(atom.symbol), self.relation_keys(atom, scope)
        if not self._inputs.mode.traced:
            return pointwise(ops.FIND, relation, *keys)
        of_data = [axis for axis in build.axes_of(keys) if axis.listed or axis.order[0] > 0]
        if len(of_data) > 1 and any(
            axis.listed for axis in of_data
        ):  # it would cross the edges with the rows
            what = f"a join with `{atom.symbol}` beside the one relation that is joined"
            raise TracingError(what, scope.span, "work out the join outside, and bind it as one relation")
        return pointwise(ops.LOOK_UP, relation, *keys)

    def lower(self, formula: Formula, scope: Scope) -> Node:
        return scope.remember("condition", formula, lambda: self._lower(formula, scope))

    def _lower(self, formula: Formula, scope: Scope) -> Node:
        match formula:
            case Marked():
                return scope.indexes[formula]
            case InRun():
                return pointwise(
                    prims.NOT_ABOVE, scope.indexes[formula, "place"], scope.indexes[formula, "last"]
                )
            case core.Truth(value):
                return const([value], dtype=torch.bool)
            case core.Comparison(symbol, left, right):
                operands = self._terms.pair(left, right, scope)
                if self._terms.is_integer(left) and self._terms.is_integer(right):
                    return pointwise(prims.ON_NUMBERS[symbol], *operands)
                return pointwise(ops.COMPARE, *operands, symbol, scope.span)
            case core.Atom(name, arguments) if self._inputs.kind(name).form == "callable":
                return self._terms.call_symbol(name, arguments, scope).value
            case core.Atom(name, arguments) if self._inputs.kind(name).form == "bools" or not arguments:
                table, columns = self._inputs.table(name), self._terms.table_indexes(name, arguments, scope)
                if not arguments:
                    table = op(ops.AS_BOOLS, table)
                return take(
                    table, {axis: index for axis, (index, _) in zip(table.axes, columns, strict=True)}
                )
            case core.Atom(name, arguments) if self._inputs.mode.traced:
                domain = getattr(arguments[0], "domain", None)
                if len(arguments) > 1 or domain is None:
                    return pointwise(prims.NOT_BELOW, self.place(formula, scope), 0)
                table = op(
                    ops.MEMBERS, self._inputs.relation(name), self._inputs.size(domain), axes=(build.ROWS,)
                )
                return build.rows_of(table, build.node_of(self._terms.rows(arguments[0], scope)))
            case core.Atom(name):
                keys = self.relation_keys(formula, scope)
                are_runs = all(isinstance(key, Iota) or build.window_of(key) for key in keys)
                if are_runs and len(set(keys)) == len(keys) > 1:
                    return pointwise(ops.BLOCK, self._inputs.relation(name), *keys)
                return pointwise(prims.NOT_BELOW, self.place(formula, scope), 0)
            case core.Not(operand):
                return pointwise(prims.NOT, self.lower(operand, scope))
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
                return build.chained(prims.OR, [self.lower(part, scope) for part in operands])
            case core.Exclusive(operands):
                return self.lower(core.Count("at_most", 1, operands), scope)
            case core.Count(kind, count, operands):
                ones = [pointwise(prims.WHERE, self.lower(part, scope), 1, 0) for part in operands]
                return pointwise(COUNTS[kind], build.chained(prims.ADD, ones or [const([0])]), count)
            case core.Quantifier():
                return self._terms.holds(formula, scope)
            case core.Implies(premise, conclusion):
                return pointwise(prims.NOT_ABOVE, self.lower(premise, scope), self.lower(conclusion, scope))
            case core.Iff(left, right):
                return pointwise(prims.EQUAL, self.lower(left, scope), self.lower(right, scope))
        raise NotImplementedError(formula)
