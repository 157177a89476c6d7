"""The reference aggregators, on lists of float64 scalars."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fol.errors import OptionError
from fol.syntax.core import AggregatorSpec
from fol.testing.reference.connectives import complement
from fol.testing.reference.watch import ONE, ZERO, Watch, at_most_one, is_sure
from fol.testing.reference.world import World

Weighted = list[tuple[Tensor, Tensor]]  # truths with their weights

_MEANS = {"mean": 1.0, "gmean": 0.0, "hmean": -1.0}


def read_aggregator(option: Any) -> Any:
    """An option's spelling as an `AggregatorSpec`. A user's own aggregator stays as it is."""
    if not isinstance(option, str):
        return option
    if option in _MEANS:
        return AggregatorSpec("pmean", _MEANS[option])
    match: Any = re.fullmatch(r"(min|max|prod|prob_sum|sum)|(pmean|pmean_error)\(\s*(.+?)\s*\)", option)
    if not match:
        raise OptionError(f"there is no aggregator `{option}`")
    if match[1]:
        return AggregatorSpec(match[1])
    return AggregatorSpec(match[2], match[3] if match[3].isidentifier() else float(match[3]))


class Aggregation:
    def __init__(self, world: World, watch: Watch) -> None:
        self._world, self._watch = world, watch

    def __call__(self, how: Any, values: list[Tensor], weights: Sequence[Tensor] | None = None) -> Tensor:
        """Aggregate at least one value. Weights, if given, are above 0."""
        weights = weights or [ONE] * len(values)
        if not isinstance(how, AggregatorSpec):
            extra = [torch.stack(list(weights))] if "weighted" in how.laws else []
            truth: Tensor = how.reduce(torch.stack(values), *extra)
            return truth
        terms = list(zip(values, weights, strict=True))
        errors = [(complement(value), weight) for value, weight in terms]
        match how.name:
            case "min":
                return self._watch.least(values)
            case "max":
                return self._watch.greatest(values)
            case "prod":
                return self._product(terms)
            case "prob_sum":
                return complement(self._product(errors))
            case "sum":
                return self._sum(terms)
        assert how.exponent is not None
        p = self._world.number(how.exponent)
        if how.name == "pmean":
            return self._power_mean(terms, p)
        return complement(self._power_mean(errors, p))

    def _sum(self, terms: Weighted) -> Tensor:
        if all(is_sure(value) and weight is ONE for value, weight in terms):
            return ONE if any(value is ONE for value, _ in terms) else ZERO
        return self._watch.capped(_total([weight * value for value, weight in terms]))

    def _product(self, terms: Weighted) -> Tensor:
        if any(value is ZERO for value, _ in terms):
            return ZERO
        result = ONE
        for value, weight in terms:
            if value is not ONE:
                result = result * self._power(value, weight)
        return result

    def _power_mean(self, terms: Weighted, p: Tensor) -> Tensor:
        if all(value is ONE for value, _ in terms):
            return ONE
        count = _total([weight for _, weight in terms])
        rest = [(value, weight / count) for value, weight in terms if value is not ZERO]
        if not rest or (p <= 0 and len(rest) < len(terms)):
            for value, _ in rest:  # several zeros share a gradient
                self._watch.kink(value)
            return ZERO
        if p == 0:
            self._watch.kink(p)
            return self._product(rest)
        # Dividing by the value that dominates keeps high powers within range.
        scale = (max if p > 0 else min)((value for value, _ in rest), key=Tensor.item)
        if p != 1:
            self._watch.kink(scale)
            for value, _ in rest:
                self._watch_power(value, p)
        if p == 1 or scale == 0:
            return at_most_one(_total([share * value for value, share in rest])) if p > 0 else scale
        scale = scale.detach()
        mean = _total([share * (value / scale) ** p for value, share in rest]) ** (1 / p)
        return at_most_one(scale * mean)

    def _power(self, value: Tensor, exponent: Tensor) -> Tensor:
        self._watch_power(value, exponent)
        return value**exponent

    def _watch_power(self, value: Tensor, exponent: Tensor) -> None:
        if exponent < 1:
            self._watch.jump(value)
        elif 1 < exponent < 2 or exponent.requires_grad:
            self._watch.kink(value)


def _total(values: list[Tensor]) -> Tensor:
    return sum(values[1:], values[0])
