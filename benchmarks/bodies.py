"""Random bodies over three variables, and their meaning as plain broadcasting code."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from random import Random

import torch
from torch import Tensor

VARIABLES = "xyz"
ARITIES = {"A": 2, "B": 2, "C": 2, "D": 2, "U": 1}

Connective = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Logic:
    options: Mapping[str, str]
    connectives: Mapping[str, Connective]


@dataclass(frozen=True)
class Literal:
    predicate: str
    arguments: str
    negated: bool

    def __str__(self) -> str:
        return f"{'~' * self.negated}{self.predicate}({', '.join(self.arguments)})"

    def truths(self, tables: Mapping[str, Tensor], logic: Logic) -> Tensor:
        table = tables[self.predicate]
        if len(self.arguments) == 2 and self.arguments[0] > self.arguments[1]:
            table = table.t().contiguous()  # a small copy, which spares the cube a strided read
        table = table[tuple(slice(None) if variable in self.arguments else None for variable in VARIABLES)]
        return 1 - table if self.negated else table


@dataclass(frozen=True)
class Compound:
    connective: str
    left: "Body"
    right: "Body"

    def __str__(self) -> str:
        sides = (f"({side})" if isinstance(side, Compound) else str(side) for side in (self.left, self.right))
        return f" {self.connective} ".join(sides)

    def truths(self, tables: Mapping[str, Tensor], logic: Logic) -> Tensor:
        return logic.connectives[self.connective](
            self.left.truths(tables, logic), self.right.truths(tables, logic)
        )


Body = Literal | Compound


def literals_in(body: Body) -> list[Literal]:
    return [body] if isinstance(body, Literal) else literals_in(body.left) + literals_in(body.right)


def draw_bodies(count: int, generator: Random) -> list[Body]:
    """Each has 3 to 5 different atoms, which mention all three variables."""
    atoms = [
        (name, "".join(over)) for name, arity in ARITIES.items() for over in permutations(VARIABLES, arity)
    ]
    bodies: list[Body] = []
    while len(bodies) < count:
        chosen = generator.sample(atoms, generator.randint(3, 5))
        if {variable for _, over in chosen for variable in over} == set(VARIABLES):
            bodies.append(_joined([Literal(*atom, generator.random() < 0.3) for atom in chosen], generator))
    return bodies


def _joined(literals: Sequence[Literal], generator: Random) -> Body:
    if len(literals) == 1:
        return literals[0]
    cut = generator.randrange(1, len(literals))
    return Compound(
        generator.choice(["&", "|", "->"]),
        _joined(literals[:cut], generator),
        _joined(literals[cut:], generator),
    )


def _yager_or(a: Tensor, b: Tensor) -> Tensor:
    # The lower bound keeps the root's slope finite where both are 0.
    return (a.square() + b.square()).clamp(1e-30, 1).sqrt()


def _logic(options: Mapping[str, str], both: Connective, either: Connective, implies: Connective) -> Logic:
    return Logic(options, {"&": both, "|": either, "->": implies})


def _product_or(a: Tensor, b: Tensor) -> Tensor:
    return a + (1 - a) * b


LOGICS = {
    "product": _logic({"logic": "product"}, torch.mul, _product_or, lambda a, b: 1 - a * (1 - b)),
    "Łukasiewicz": _logic(
        {"logic": "lukasiewicz"},
        lambda a, b: (a - 1 + b).relu(),
        lambda a, b: (a + b).clamp(max=1),
        lambda a, b: (1 - a + b).clamp(max=1),
    ),
    "Gödel": _logic({"logic": "godel"}, torch.minimum, torch.maximum, lambda a, b: torch.maximum(1 - a, b)),
    "Yager": _logic(
        {"logic": "yager(2)"},
        lambda a, b: 1 - _yager_or(1 - a, 1 - b),
        _yager_or,
        lambda a, b: _yager_or(1 - a, b),
    ),
    "Goguen": _logic(
        {"logic": "product", "implies": "goguen"}, torch.mul, _product_or, lambda a, b: (b / a).clamp(max=1)
    ),
}

# From an aggregator to 1 - its value.
LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "pmean_error(2)": lambda truths: (1 - truths).square().mean().sqrt(),
    "mean": lambda truths: 1 - truths.mean(),
    "hmean": lambda truths: 1 - 1 / truths.reciprocal().mean(),
    "gmean": lambda truths: 1 - truths.log().mean().exp(),
    "pmean_error(6)": lambda truths: (1 - truths).pow(6).mean().pow(1 / 6),
    "pmean_error(1.5)": lambda truths: (1 - truths).pow(1.5).mean().pow(1 / 1.5),
    "min": lambda truths: 1 - truths.min(),
}
# One false instance makes these 0, with no gradient or a NaN.
SUNK_BY_ZERO = ("hmean", "gmean", "min")
