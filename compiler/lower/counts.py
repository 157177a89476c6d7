"""Counting instances, as far as possible without going through them.

forall x, y where x != y    has    (x, y) - (x, y where x = y)    instances
"""

from collections.abc import Sequence
from dataclasses import replace

import torch

from fol.syntax.core import And, Atom, Comparison, Formula, Not, Variable, descendants

from ...runtime.truth import primitives as prims
from ...runtime.truth.aggregators import Total
from ..ir import build
from ..ir import operations as ops
from ..ir.build import item, op, pointwise
from ..ir.nodes import NOTHING, Axes, Node
from .guards import Guards
from .scope import InRun, Scope

# Each negation doubles the joins.
MOST_NEGATIONS = 3
_ONE = build.const([1.0], dtype=torch.float64)


def mass_of(scope: Scope, weights: Node = NOTHING, exact: bool = False) -> Node:
    """The sum of the weights of a scope's own instances. A mask's may contract, unless it must be `exact`."""
    axes, masks = scope.own_axes, [mask for mask in scope.masks if mask.depth == scope.depth]
    run = masks[0].formula if len(masks) == 1 else None
    # A share is a mean of truths, which stops at 1.
    exact = exact or weights is not NOTHING or isinstance(run, InRun)
    if isinstance(run, InRun) and run.axis in axes and run.axis not in weights.axes:
        gaps = pointwise(prims.SUBTRACT, scope.indexes[run, "last"], scope.indexes[run, "first"])
        weights = build.chained(prims.MULTIPLY, [pointwise(prims.ADD, gaps, 1), weights])
        axes = tuple(axis for axis in axes if axis != run.axis)
    else:
        weights = build.chained(prims.MULTIPLY, [scope.own_mask, weights])
    lists = build.axes_of(scope.parents.values())
    dense = tuple(axis for axis in axes if axis not in lists)
    scope = replace(scope, origin=scope.origin._replace(title="count"))
    mass = _ONE if weights is NOTHING else pointwise(prims.WIDEN, weights)
    if over := tuple(axis for axis in dense if axis in weights.axes):
        mass = scope.reduce(mass, over, Total(False)) if exact else scope.share(weights, over)
    mass = _times(mass, tuple(axis for axis in dense if not (exact and axis in over)))
    return scope.reduce(mass, lists, Total(False), parents=scope.parents) if lists else mass


def count_instances(
    guards: Guards,
    outer: Scope,
    variables: Sequence[Variable],
    conditions: Sequence[Formula],
    negations: int = MOST_NEGATIONS,
) -> Node:
    for at in reversed(range(len(conditions) if negations and not guards.inputs.mode.traced else 0)):
        before, after = conditions[:at], conditions[at + 1 :]
        if positive := _joined_opposite(conditions[at], guards):
            counts = [
                count_instances(guards, outer, variables, [*before, *own, *after], negations - 1)
                for own in ([], [positive])
            ]
            return pointwise(prims.SUBTRACT, *counts)
        if not guards.is_harmless(conditions[at]):
            break  # the conditions before it may protect it
    guard = And(tuple(conditions)) if conditions else None
    scope = guards.bind(replace(outer.nested("count"), visits_all=False, only_counts=True), variables, guard)
    scope = scope if guard is None else guards.guard(scope, guard)
    count = mass_of(scope, exact=True)
    return item(op(ops.SUMMED_PIECES, scope.pieces([count])), 0, count.axes) if scope.windows else count


def _joined_opposite(condition: Formula, guards: Guards) -> Formula | None:
    if len({part for part in descendants(condition) if isinstance(part, Variable)}) < 2:
        return None
    match condition:
        case Comparison("!=", left, right):
            return Comparison("=", left, right)
        case Not(Comparison("=") as positive):
            return positive
        case Not(Atom(name) as positive) if guards.inputs.is_sparse(name):
            return positive
    return None


def _times(number: Node, axes: Axes) -> Node:
    return build.chained(prims.MULTIPLY, [number, *map(build.size_of, axes)])
