"""The instances of one aggregation, as an aggregator's scalar form sees them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Literal, NamedTuple, Protocol

from .scalars import Operand, Scalar, alike, greater, number, where


class Form(NamedTuple):
    """A group's result, and what each instance adds to its derivative by some of that instance's numbers."""

    result: Scalar
    slopes: Sequence[tuple[Scalar, Operand]]

    def then(self, result: Scalar, slope: Scalar) -> "Form":
        """A function of the result, with that derivative."""
        return Form(result, [(operand, slope * each) for operand, each in self.slopes])


class Scanned(NamedTuple):
    state: Sequence[Scalar]  # of a group
    notes: Sequence[Scalar] = ()  # of an instance


# From the state before an instance to that after it.
Step = Callable[[Sequence[Scalar]], Scanned]


class Scan(Protocol):
    def __call__(self, start: Sequence[Scalar], step: Step, *, backwards: bool = False) -> Scanned:
        """Takes each group's instances in turn, and gives its last state. No gradient goes through it."""


@dataclass(frozen=True)
class Instances:
    values: Scalar
    weights: Scalar | None  # numbers, or a mask
    p: Operand
    sign: int  # of p, or 0 if p is near 0. It is known even if p is not.
    count: Scalar | None  # of each group's instances, if they all have as many
    # Adds a pass over the instances, and gives each group's result. No gradient goes through it.
    fold: Callable[[Literal["add", "mul", "max", "min"], Scalar], Scalar]
    # Computes a function of such results once for each group.
    kept: Callable[[Scalar], Scalar]
    # The same for a function of an instance.
    noted: Callable[[Scalar], Scalar]
    scan: Scan
    # Where this fails for a group, the call starts again with `careful`.
    expect: Callable[[Scalar], None]
    careful: bool

    @property
    def mass(self) -> Scalar:
        return self.count.to("f64") if self.count else self.total(number(1, "f32"))

    def weighted(self, term: Operand) -> Scalar:
        """0 for an instance that is left out, whatever the term."""
        scalar = alike(term, self.values)[0] if not isinstance(term, Scalar) else term
        is_graded = self.weights is not None and self.weights.type != "bool"
        return self.masked(scalar * self.weights if is_graded and self.weights else scalar, 0)

    def masked(self, term: Scalar, neutral: float) -> Scalar:
        if self.weights is None:
            return term
        return where(self.weights if self.weights.type == "bool" else self.weights > 0, term, neutral)

    def total(self, term: Scalar) -> Scalar:
        return self.fold("add", self.weighted(term).to("f64"))

    def extreme(self, term: Scalar, largest: bool) -> Scalar:
        return self.fold("max" if largest else "min", self.masked(term, -inf if largest else inf))

    def share_of(self, peak: Scalar) -> Scalar:
        """The slope of a value that is picked from a group. Those that tie share it."""
        ties = self.masked(self.values.equals(peak).to(peak.type), 0)
        return self.kept(1 / greater(self.fold("add", ties), 1)) * ties
