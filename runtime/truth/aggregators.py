"""Aggregators, and the reducers that compute them in linear and in log space."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from fol.errors import BindingError, OptionError

from ..tensors.bounds import at_least, at_most
from ..tensors.sums import LONGEST_RUN
from .groups import Groups
from .logs import LOG_ZERO, Side, one_minus_exp, to_log
from .means import log_power_mean, power_mean, safe_power

AGGREGATOR_LAWS = frozenset({"weighted", "decomposable"})
Exponent = float | Tensor


@dataclass(frozen=True)
class Aggregator:
    """Your own aggregator. `reduce(values)` aggregates the last axis, which is never empty.

    `laws` may hold "weighted" (it is called as `reduce(values, weights)`, and an integer weight acts as that
    many repeats) and "decomposable" (aggregating the aggregates of parts, weighted by the parts' sizes if it
    is weighted, gives the aggregate of the whole), which lets it run in tiles and across ranks.
    """

    name: str
    reduce: Callable[..., Tensor]
    laws: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        object.__setattr__(self, "laws", known_laws(self.laws, AGGREGATOR_LAWS))

    def __str__(self) -> str:
        return self.name


def known_laws(laws: frozenset[str], known: frozenset[str]) -> frozenset[str]:
    if unknown := sorted(set(laws) - known):
        raise OptionError(f"unknown law {unknown[0]!r}; the laws are {', '.join(sorted(known))}")
    return frozenset(laws)


@dataclass(frozen=True)
class Reducer:
    """Reduces groups of truths, or of their logarithms. An empty group gives some finite number."""

    in_log: bool

    @property
    def averages(self) -> bool:
        """Whether the result for a part counts by the part's size when parts are merged."""
        return False

    @property
    def decomposable(self) -> bool:
        return True

    def reduce(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True)
class Mean(Reducer):
    @property
    def averages(self) -> bool:
        return True

    def reduce(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        return log_power_mean(values, groups, p) if self.in_log else power_mean(values, groups, p)


@dataclass(frozen=True)
class Extreme(Reducer):
    largest: bool

    def reduce(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        # Beyond every truth, so that an excluded value takes no share of the gradient in a tie.
        if self.largest:
            return groups.combine(groups.fill(values, 1e6 * LOG_ZERO if self.in_log else -1), "amax")
        return groups.combine(groups.fill(values, 3), "amin")


@dataclass(frozen=True)
class Product(Reducer):
    def reduce(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        if self.in_log:
            return at_least(groups.total(values), LOG_ZERO)
        factors = values if groups.weights is None else safe_power(values, groups.weights)
        if prod([values.shape[dim] for dim in groups.dims]) > LONGEST_RUN:
            factors = factors.double()
        return groups.combine(factors, "prod").to(values.dtype)


@dataclass(frozen=True)
class Sum(Reducer):
    def reduce(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        if self.in_log:
            mass = torch.as_tensor(groups.mass, dtype=values.dtype, device=values.device)
            return at_most(log_power_mean(values, groups, 1) + to_log(mass), 0)
        return at_most(groups.total(values), 1)


@dataclass(frozen=True)
class Total(Reducer):
    """A plain sum, of numbers that need not be truths."""

    def reduce(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        return groups.total(values)


@dataclass(frozen=True)
class Least(Reducer):
    """Stands for `least`, which finds values and does not reduce them. Its exponent is how many."""


@dataclass(frozen=True)
class Opposite(Reducer):
    """1 - inner(1 - v), by way of logarithms in float64, for results so small that 1 - v rounds them away."""

    inner: Reducer

    @property
    def averages(self) -> bool:
        return self.inner.averages

    def reduce(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        if not self.in_log:
            return self._linear(values.double(), groups, p).to(values.dtype)
        # Far below 1 the function is homogeneous, so values can be lifted into the range of floats.
        logs = groups.fill(values.double(), LOG_ZERO)
        lift = (-60 - groups.combine(logs.detach(), "amax")).clamp(min=0)
        lifted = at_most(logs + groups.spread(lift), 0).exp()
        return (to_log(self._linear(lifted, groups, p)) - lift).to(values.dtype)

    def _linear(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        logs = log_of_rest(values, p)
        if not self.inner.averages:
            return one_minus_exp(groups.total(logs))
        return one_minus_exp(log_power_mean(logs, groups, p, fine=True))


def log_of_rest(values: Tensor, p: Exponent) -> Tensor:
    """log(1 - v) in float64, finite in value and slope at v = 1. Below p = 1 that stand-in would show."""
    logs = torch.log1p(values * -(1 - 2**-53))
    return logs.masked_fill(values >= 1, LOG_ZERO) if p < 1 else logs


@dataclass(frozen=True)
class Custom(Reducer):
    aggregator: Aggregator

    @property
    def averages(self) -> bool:
        return "weighted" in self.aggregator.laws

    @property
    def decomposable(self) -> bool:
        return "decomposable" in self.aggregator.laws

    def reduce(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        last = tuple(range(-len(groups.dims), 0))
        kept = [size for dim, size in enumerate(values.shape) if dim not in groups.dims]

        def as_rows(tensor: Tensor) -> Tensor:
            return tensor.expand_as(values).movedim(groups.dims, last).reshape(prod(kept), -1)

        rows = as_rows(values.exp() if self.in_log else values)
        weights = torch.ones_like(rows) if groups.weights is None else as_rows(groups.weights)
        if groups.weights is None and groups.segments is None:
            results = self._call(rows, weights)
        else:
            first = torch.arange(len(rows), device=rows.device)[:, None] * groups.size
            ids = (first if groups.segments is None else first + groups.segments).expand_as(rows)
            results = self._ragged(rows, weights, ids, len(rows) * groups.size)
        results = results.view(*kept, groups.size, *[1] * (len(last) - 1)).movedim(last, groups.dims)
        return to_log(results) if self.in_log else results

    def _ragged(self, values: Tensor, weights: Tensor, ids: Tensor, size: int) -> Tensor:
        """Groups of one length make one rectangular call."""
        present = weights > 0
        ids, order = ids[present].sort(stable=True)
        values, weights = values[present][order], weights[present][order]
        lengths = ids.bincount(minlength=size)
        starts = lengths.cumsum(0) - lengths
        results = values.new_zeros(size) + values[:0].sum()
        for length in lengths[lengths > 0].unique().tolist():
            (chosen,) = (lengths == length).nonzero(as_tuple=True)
            places = starts[chosen, None] + torch.arange(length, device=ids.device)
            results = results.index_copy(0, chosen, self._call(values[places], weights[places]))
        return results

    def _call(self, rows: Tensor, weights: Tensor) -> Tensor:
        rows, weights = rows.clone(), weights.clone()  # which the user's function may write to
        results = self.aggregator.reduce(rows, weights) if self.averages else self.aggregator.reduce(rows)
        if not isinstance(results, Tensor) or results.shape != rows.shape[:1]:
            raise BindingError(
                f"the aggregator `{self.aggregator.name}` must reduce the last axis: "
                f"for values of shape {list(rows.shape)} it must give a tensor of shape [{len(rows)}]"
            )
        return results


class Aggregate(NamedTuple):
    """An aggregator as the compiler takes it: reducing that side of the instances gives that side."""

    reducer: Reducer
    side: Side = Side.TRUTH
    p: float | str = 1.0


def built_in(name: str, in_log: bool, p: float | str | None = None) -> Aggregate:
    reducer, side = {
        "pmean": (Mean(in_log), Side.TRUTH),
        "pmean_error": (Mean(in_log), Side.FALSITY),
        "min": (Extreme(in_log, largest=False), Side.TRUTH),
        "max": (Extreme(in_log, largest=True), Side.TRUTH),
        "prod": (Product(in_log), Side.TRUTH),
        "prob_sum": (Product(in_log), Side.FALSITY),
        "sum": (Sum(in_log), Side.TRUTH),
    }[name]
    return Aggregate(reducer, side, 1.0 if p is None else p)
