"""The reference connectives, on float64 scalars."""

import operator
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from fol.errors import OptionError
from fol.testing.reference.watch import ONE, ZERO, Watch, at_most_one, crisp, is_sure

COUNTS = {"at_least": operator.ge, "at_most": operator.le, "exactly": operator.eq}
Binary = Callable[[Tensor, Tensor], Tensor]


def complement(a: Tensor) -> Tensor:
    return crisp(a is ZERO) if is_sure(a) else 1 - a


class Connectives:
    """The connectives of one logic. The same operands give the same object, which makes ties harmless."""

    def __init__(self, logic: Any, implies: Any, watch: Watch) -> None:
        self._watch, self._name = watch, logic
        self.negate = cache(complement)
        conjoin, disjoin, implication = self._logic(logic)
        self.conjoin, self.disjoin = cache(conjoin), cache(disjoin)
        self.imply = cache(self._implication(implies or implication))

    def count(self, kind: str, count: int, truths: list[Tensor]) -> Tensor:
        # A logic of the user's need not conjoin even 0 and 1 classically.
        if all(map(is_sure, truths)) and (kind != "exactly" or isinstance(self._name, str)):
            return crisp(COUNTS[kind](sum(truth is ONE for truth in truths), count))
        if self._name == "product":
            chances = [ONE]  # of each count so far
            for truth in truths:
                pairs = zip([ZERO, *chances], [*chances, ZERO], strict=True)
                chances = [fewer * truth + as_many * (1 - truth) for fewer, as_many in pairs]
            return at_most_one(
                sum((each for at, each in enumerate(chances) if COUNTS[kind](at, count)), ZERO + 0)
            )
        least, more = self._at_least(count, truths), self._at_least(count + 1, truths)
        if kind == "exactly":
            return self.conjoin(least, self.negate(more)) if count else self.negate(more)
        return least if kind == "at_least" else self.negate(more)

    def _at_least(self, count: int, truths: list[Tensor]) -> Tensor:
        if not 0 < count <= len(truths):
            return crisp(count == 0)
        if self._name == "lukasiewicz":
            excess = torch.stack(truths).sum() - count + 1
            self._watch.kink(excess)
            return self._watch.capped(excess.relu())
        ordered = sorted(truths, key=Tensor.item, reverse=True)
        self._watch.least(ordered[:count])
        return self._watch.greatest(ordered[count - 1 :])

    def _logic(self, logic: Any) -> tuple[Binary, Binary, Binary | None]:
        if not isinstance(logic, str):
            return logic.conjunction, logic.disjunction, logic.implication
        if logic == "product":
            return _product, _probabilistic_sum, None
        if logic == "godel":
            return self._minimum, self._maximum, None
        if logic == "lukasiewicz":
            return _dual(self._bounded_sum), self._bounded_sum, None
        if match := re.fullmatch(r"yager\((.+)\)", logic):
            disjoin = self._yager(float(match[1]))
            return _dual(disjoin), disjoin, None
        raise OptionError(f"there is no logic `{logic}`")

    def _implication(self, implies: str | Binary | None) -> Binary:
        if callable(implies):
            return implies
        known: dict[str | None, Binary] = {
            None: lambda a, b: self.disjoin(self.negate(a), b),
            "reichenbach": lambda a, b: _probabilistic_sum(self.negate(a), b),
            "lukasiewicz": lambda a, b: self._bounded_sum(self.negate(a), b),
            "kleene_dienes": lambda a, b: self._maximum(self.negate(a), b),
            "godel": self._godel,
            "goguen": self._goguen,
        }
        if implies not in known:
            raise OptionError(f"there is no implication `{implies}`")
        return known[implies]

    def _minimum(self, a: Tensor, b: Tensor) -> Tensor:
        return self._watch.least([a, b])

    def _maximum(self, a: Tensor, b: Tensor) -> Tensor:
        return self._watch.greatest([a, b])

    def _bounded_sum(self, a: Tensor, b: Tensor) -> Tensor:
        if is_sure(a) and is_sure(b):
            return crisp(a is ONE or b is ONE)
        total = self._watch.capped(a + b)
        return ONE if a is ONE or b is ONE else total

    def _yager(self, p: float) -> Binary:
        def disjoin(a: Tensor, b: Tensor) -> Tensor:
            if a is ZERO or b is ZERO:
                other = b if a is ZERO else a
                self._watch.kink(other)
                return self._bounded_sum(other, ZERO)
            if a is ONE or b is ONE:
                # (1 + b^p)^(1/p) can round to 1, and there the cap has its kink.
                self._watch.kink(a**p + b**p - 1)
                return ONE
            for operand in (a, b) if p < 2 else (a + b,):
                (self._watch.jump if p < 1 else self._watch.kink)(operand)
            return self._watch.capped((a**p + b**p) ** (1 / p))

        return disjoin

    def _godel(self, a: Tensor, b: Tensor) -> Tensor:
        if a is b or a is ZERO or b is ONE:
            return ONE
        self._watch.jump(a - b)
        return ONE if a <= b else b

    def _goguen(self, a: Tensor, b: Tensor) -> Tensor:
        if a is b or a is ZERO or b is ONE:
            self._watch.kink(b - a)
            return ONE
        self._watch.jump(a)
        self._watch.kink(a - b)
        if b.item() > a.item() + self._watch.margin or a == 0:
            return ONE
        return ZERO if b is ZERO else at_most_one(b / a)


def _product(a: Tensor, b: Tensor) -> Tensor:
    if a is ZERO or b is ZERO:
        return ZERO
    return ONE if a is ONE and b is ONE else a * b


def _probabilistic_sum(a: Tensor, b: Tensor) -> Tensor:
    if a is ONE or b is ONE:
        return ONE
    return ZERO if a is ZERO and b is ZERO else at_most_one(a + b - a * b)


def _dual(disjoin: Binary) -> Binary:
    return lambda a, b: complement(disjoin(complement(a), complement(b)))
