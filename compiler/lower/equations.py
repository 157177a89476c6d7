"""Lowering a quantifier over the solutions of a linear equation, one variable at a time.

    exists[sum] a, b, c where a + b + 10 * c = s.total: A(s, a) & B(s, b) & C(s, c)

If the body is a product with a factor for each variable, solutions that agree on a partial sum share the rest
of their work. Each variable is then one aggregation, over the edges of its layer.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from fol.syntax.core import And, Formula, Or, Quantifier, Variable

from ...runtime.joins.equations import Layer
from ...runtime.truth import primitives as prims
from ...runtime.truth.aggregators import Aggregate, Extreme
from ...runtime.truth.logs import Side
from ..ir import build
from ..ir import operations as ops
from ..ir.build import ROWS, item, op, pack, pointwise, take
from ..ir.nodes import NOTHING, Axis, Node
from ..options import Semantics
from ..rewrite.linear_equations import Equation, linear_equation, variables_in
from .aggregation import Aggregation, Want
from .guards import Guards
from .products import as_product, operations
from .scope import LIKE, Scope


class Factored(NamedTuple):
    equation: Equation
    aggregate: Aggregate  # on the side on which the body is a product
    factors: dict[Variable, list[Formula]]  # from the smallest coefficient up


def factored(node: Quantifier, aggregate: Aggregate, semantics: Semantics) -> Factored | None:
    equation, product = linear_equation(node), as_product(node.body, aggregate, semantics)
    if equation is None or product is None or not isinstance(node.body, And | Or):
        return None
    operands, aggregate = product
    sizes = dict(zip(node.variables, map(abs, equation.coefficients), strict=True))
    factors: dict[Variable, list[Formula]] = {
        variable: [] for variable in sorted(sizes, key=sizes.__getitem__)
    }
    for operand in operands:
        first, *more = variables_in(operand, sizes) or [next(iter(factors))]
        if more:
            return None
        factors[first].append(operand)
    return Factored(equation, aggregate, factors)


def lower_factored(
    node: Quantifier,
    parts: Factored,
    outer: Scope,
    want: Want,
    guards: Guards,
    body: Callable[[Formula, Scope, Want], Node],
) -> Node:
    """Partial results are means in float64, which stay in range however many solutions they stand for."""
    terms, (reducer, side, exponent) = guards.terms, parts.aggregate
    in_log, p, axes = reducer.in_log, terms.inputs.scalar(exponent), build.ordered(outer.axes)
    scopes = {
        each: terms.bind(outer.nested(f"{node.kind} {each.name}, by partial sums"), each)
        for each in parts.factors
    }
    coefficients = dict(zip(node.variables, parts.equation.coefficients, strict=True))
    target = pointwise(ops.WHOLE_NUMBERS, terms.value(parts.equation.target, outer), outer.span)
    layers = op(
        ops.SOLVE,
        terms.unchanged(build.expanded(target, axes)),
        tuple(map(coefficients.__getitem__, scopes)),
        pack(scope.indexes[variable.name] for variable, scope in scopes.items()),
        terms.inputs.limits,
        outer.span,
    )
    steps = [
        (_along_edges(scope, item(layers, at), axes, guards), item(layers, at), parts.factors[variable])
        for at, (variable, scope) in enumerate(scopes.items())
    ]

    def paths(scope: Scope) -> Node:
        return NOTHING if isinstance(reducer, Extreme) else scope.indexes[Layer, "paths"]

    def last_edges(wanted: Side) -> Node:
        """Either side has a pass of its own, as 1 minus the other would round small values away."""
        connective, step = operations(reducer, wanted is side)
        unit = build.const([Side.TRUTH.crisp(wanted is side, in_log)], dtype=torch.float64)
        so_far: Node = NOTHING
        for scope, layer, formulas in steps:
            factors = [pointwise(prims.WIDEN, body(factor, scope, Want(wanted))) for factor in formulas]
            if so_far is not NOTHING:
                factors.append(take(so_far, {so_far.axes[0]: scope.indexes[Layer, "sources"]}))
            values = build.chained(connective, factors or [unit])
            # The last layer's results go to the outer instances instead, below.
            sums = Axis(ROWS.order, item(layer, Layer._fields.index("width")))
            parents, vacuous = {sums: scope.indexes[Layer, "destinations"]}, Side.TRUTH.crisp(False, in_log)
            so_far = scope.reduce(
                values, scope.own_axes, step, p, vacuous, paths(scope), parents, graded=True
            )
        return values

    last = steps[-1][0]
    whole = Aggregation(last, parts.aggregate, p, universal=node.kind == "forall", weights=paths(last))
    return pointwise(prims.LIKE, whole.result(last_edges, want), LIKE)


def _along_edges(scope: Scope, layer: Node, outer: Sequence[Axis], guards: Guards) -> Scope:
    """The outer axes and the variable's become the list of the layer's edges."""
    own = scope.axes[-1]
    scope, edges = scope.with_axis(
        op(ops.LENGTH, item(layer, 0)), listed=True, windows=build.windows_of(outer)
    )
    columns = {(Layer, name): item(layer, at, (edges,)) for at, name in enumerate(Layer._fields[:-1])}
    places = op(ops.UNRAVEL, columns[Layer, "rows"], pack(map(build.size_of, outer)))
    pointers = {axis: item(places, at, (edges,)) for at, axis in enumerate(outer)}
    return guards.follow(scope.with_indexes(columns), {**pointers, own: columns[Layer, "values"]})
