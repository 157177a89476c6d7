"""What the formulas of a knowledge base show about its symbols."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain

from fol.syntax import core
from fol.syntax.knowledge import Symbol

Signature = tuple[str | None, ...]


def signatures(symbols: Mapping[str, Symbol], formulas: Iterable[core.Formula]) -> dict[str, Signature]:
    """Each argument's domain: the declared one, or else the only one that is ever passed there."""
    passed: dict[tuple[str, int], set[str | None]] = defaultdict(set)
    for node in chain.from_iterable(map(core.descendants, formulas)):
        if isinstance(node, core.Atom | core.Apply):
            name = node.symbol if isinstance(node, core.Atom) else node.function
            for place, argument in enumerate(node.arguments):
                is_individual = isinstance(argument, core.Variable | core.Individual)
                passed[name, place].add(argument.domain if is_individual else None)  # type: ignore[attr-defined]

    def only(domains: set[str | None]) -> str | None:
        return next(iter(domains)) if len(domains) == 1 else None

    return {
        name: tuple(domain or only(passed[name, place]) for place, domain in enumerate(symbol.signature))
        for name, symbol in symbols.items()
    }
