"""Every count in terms of `at_least`.

exactly(2, a, b, c)    becomes    at_least(2, a, b, c) & ~at_least(3, a, b, c)
"""

from dataclasses import replace
from typing import cast

from fol.syntax.core import AggregatorSpec, And, Count, Formula, Not, Quantifier, Truth


def by_at_least(node: Count | Quantifier) -> Formula:
    def at_least(count: int) -> Formula:
        if count == 0:
            return Truth(True)
        if isinstance(node, Count):
            return Count("at_least", count, node.operands)
        return replace(node, aggregator=AggregatorSpec("at_least", count))

    kind, count = cast(tuple[str, int], node.counts)
    if kind == "at_least":
        return at_least(count)
    no_more = Not(at_least(count + 1))
    return And((at_least(count), no_more)) if kind == "exactly" and count else no_more
