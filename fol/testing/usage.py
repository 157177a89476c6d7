"""What the formulas of a knowledge base show about its symbols."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from typing import Any

from fol.syntax import core
from fol.syntax.knowledge import Symbol

Signature = tuple[str | None, ...]


def walk(node: Any) -> Iterator[core.Expression]:
    """Every term and formula in a node, or in a tuple of nodes."""
    if isinstance(node, tuple):
        for item in node:
            yield from walk(item)
    elif isinstance(node, core.Expression):
        yield node
        for field in fields(node):  # type: ignore[arg-type]
            yield from walk(getattr(node, field.name))


def signatures(symbols: Mapping[str, Symbol], formulas: Iterable[core.Formula]) -> dict[str, Signature]:
    """Each argument's domain: the declared one, or else the only one that is ever passed there."""
    passed: dict[tuple[str, int], set[str | None]] = defaultdict(set)
    for node in walk(tuple(formulas)):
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
