"""Contract, for the aggregators that an einsum cannot do: each variable is reduced where it occurs.

    max over x, y, z of min(A(x, y), B(y, z))
    becomes max over y of min(max over x of A, max over z of B)

An extreme moves into any monotone connective, and a power mean into a product.
"""

from collections.abc import Callable
from functools import reduce

import torch

from fol.compiler import build
from fol.compiler.ir import Axes, Literal, Map, Node
from fol.compiler.kernel import operands
from fol.runtime import logics, logs, quantifiers
from fol.runtime.aggregators import Extreme, Mean, Reducer

_CLAMPS = (logics.at_least_zero, logics.at_most_one)
_MONOTONE = (torch.add, torch.mul, logs.add_logs, logics.minimum, logics.maximum, logics.probabilistic_sum)


def eliminate_variables(
    body: Node, over: Axes, reducer: Reducer, p: Node, vacuous: float, aggregate: Callable[[Node, Axes], Node]
) -> Node:
    """`aggregate(node, axes)` is the plain reduction, over every combination."""
    if isinstance(reducer, Extreme):
        allowed: tuple[object, ...] = _MONOTONE + _CLAMPS
    elif isinstance(reducer, Mean) and isinstance(p, Literal) and p.value == 0:
        allowed = (logs.add_logs if reducer.in_log else torch.mul,)
    else:
        return aggregate(body, over)

    def narrowed(node: Node) -> Node | None:
        if not isinstance(node, Map) or node.function not in allowed:
            return None
        if node.function in _CLAMPS:
            inner = narrowed(node.inputs[0])
            return inner and build.pointwise(node.function, inner)

        def combine(parts: list[Node]) -> Node:
            return reduce(lambda a, b: build.pointwise(node.function, a, b), parts)

        parts, left = operands(node, node.function), [axis for axis in over if axis in node.axes]
        while left:
            users = min(
                ([part for part in parts if axis in part.axes] for axis in left),
                key=lambda users: len(build.axes_of(users)),
            )
            if len(build.axes_of(users)) == len(node.axes):
                return None
            parts = [part for part in parts if part not in users]
            own = tuple(axis for axis in left if axis not in build.axes_of(parts))
            parts.append(aggregate(combine(users), own))
            left = [axis for axis in left if axis not in own]
        return combine(parts)

    result = narrowed(body) if len(over) > 1 else None
    if result is None:
        return aggregate(body, over)
    return build.pointwise(quantifiers.unless_empty, result, vacuous, *map(build.size_of, over))
