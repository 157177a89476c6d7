"""Searching for a small world in which two formulas differ."""

from dataclasses import dataclass
from random import Random
from typing import Any

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample

from fol.syntax import Sets, parse
from fol.testing.reference.interpreter import evaluate
from fol.testing.strategies.bindings import bindings

_TRUTHS = st.sampled_from([0.0, 1.0, 0.5, 0.25, 0.75, 0.125, 0.875])


@dataclass(frozen=True)
class Counterexample:
    bindings: dict[str, Any]
    left: float
    right: float

    def __str__(self) -> str:
        lines = [f"  {name} = {value!r}" for name, value in self.bindings.items()]
        return "\n".join([f"{self.left:.6g} against {self.right:.6g} where", *lines])


def find_counterexample(
    left: str,
    right: str,
    declarations: str = "",
    *,
    sets: Sets | None = None,
    attempts: int = 300,
    **options: Any,
) -> Counterexample | None:
    """Bindings that give two closed formulas different truths, shrunk to few individuals and round truths.

    None means that `attempts` worlds of up to three individuals a domain showed no difference, which is no
    proof. The options are those of `evaluate`. The same call gives the same answer.
    """
    knowledge = parse(f"{declarations}\n({left}\n)\n({right}\n)\n", sets)

    def compare(bound: dict[str, Any]) -> Counterexample | None:
        reference = evaluate(knowledge, bound, **options)
        a, b = reference.truths[-2:].tolist()
        return Counterexample(bound, a, b) if abs(a - b) > 1e-6 else None

    worlds = bindings(knowledge, sizes=st.sampled_from([1, 2, 3, 0]), forms=("table",), truths=_TRUTHS)
    settings = hypothesis.settings(max_examples=attempts, database=None, deadline=None)
    try:
        return hypothesis.find(worlds.map(compare), bool, settings=settings, random=Random(0))
    except NoSuchExample:
        return None
