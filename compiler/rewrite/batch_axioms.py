"""Batch: axioms of one shape become one formula with an axis that runs over them.

forall x, y: ride(x, y) -> ~Dog(x)
forall a, b: wear(a, b) -> Person(a)    become    forall x, y: {ride, wear}[k](x, y) -> {~Dog, Person}[k](x)
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from fol.syntax.core import Formula
from fol.syntax.knowledge import Axiom, Statement, Symbol

from .templates import Counter, Template, make_templates


class Batch(NamedTuple):
    formula: Formula
    counter: Counter | None
    places: list[int]  # of its axioms
    statement: Statement  # of the first
    title: str


def batch_axioms(
    axioms: Sequence[Axiom],
    symbols: Mapping[str, Symbol],
    enabled: bool,
    vary_guards: bool = True,
    zero: Collection[float | str] = (),
) -> list[Batch]:
    """Axioms with a weight among `zero` are kept apart from those that count."""
    by_sample: dict[Hashable, list[int]] = {}
    for place, axiom in enumerate(axioms):
        by_sample.setdefault((axiom.statement.sample, axiom.statement.weight in zero), []).append(place)
    batches = []
    for places in by_sample.values():
        formulas = [axioms[place].formula for place in places]
        if enabled:
            templates = make_templates(formulas, symbols, vary_guards)
        else:
            templates = [Template(formula, None, [at]) for at, formula in enumerate(formulas)]
        for formula, counter, members in templates:
            first = axioms[places[members[0]]]
            title = first.name if counter is None else f"{first.name} and {len(members) - 1:,} more"
            batches.append(Batch(formula, counter, [places[at] for at in members], first.statement, title))
    return batches
