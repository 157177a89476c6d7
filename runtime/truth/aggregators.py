"""Aggregators, and the reducers that compute them in linear and in log space."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from fol.errors import BindingError, OptionError

from ..tensors.bounds import at_least, at_most
from ..tensors.reading import is_traced
from ..tensors.sums import LONGEST_RUN
from .groups import Groups
from .instances import Form, Instances
from .logs import LOG_ZERO, Side, one_minus_exp, to_log
from .means import log_power_mean, power_mean, safe_power
from .scalar_means import is_small_and_whole, log_mean_form, mean_form, opposite_mean_form
from .scalars import Scalar, alike, greater, lesser, where, with_slopes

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

    @property
    def tensors(self) -> int:
        """Of the values' size, that it holds."""
        return 2

    @property
    def suits_loops(self) -> bool:
        return self.scalar_form is not None

    @property
    def noted_bytes(self) -> int:
        """What loops hold for each instance."""
        return 0

    def reduce(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        raise NotImplementedError

    # The same as passes over the instances, with its derivative. One that has none always runs in torch.
    scalar_form: ClassVar[Callable[[Any, Instances], Form] | None] = None


@dataclass(frozen=True)
class Mean(Reducer):
    @property
    def averages(self) -> bool:
        return True

    def reduce(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        return log_power_mean(values, groups, p) if self.in_log else power_mean(values, groups, p)

    def scalar_form(self, of: Instances) -> Form:
        return log_mean_form(of) if self.in_log else mean_form(of)


@dataclass(frozen=True)
class Extreme(Reducer):
    largest: bool

    def reduce(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        # Beyond every truth, so that an excluded value takes no share of the gradient in a tie.
        if self.largest:
            return groups.combine(groups.fill(values, 1e6 * LOG_ZERO if self.in_log else -1), "amax")
        return groups.combine(groups.fill(values, 3), "amin")

    def scalar_form(self, of: Instances) -> Form:
        peak = of.extreme(of.values, self.largest)
        return Form(peak, [(of.values, of.share_of(peak))])


@dataclass(frozen=True)
class Product(Reducer):
    def reduce(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        if self.in_log:
            return at_least(groups.total(values), LOG_ZERO)
        factors = values if groups.weights is None else safe_power(values, groups.weights)
        if is_traced() or prod([values.shape[dim] for dim in groups.dims]) > LONGEST_RUN:
            factors = factors.double()
        return groups.combine(factors, "prod").to(values.dtype)

    def scalar_form(self, of: Instances) -> Form:
        factor, weights = of.values, of.weights
        if self.in_log:
            return Form(greater(of.total(factor), LOG_ZERO), [(_times_weight(of, factor), 1)])
        if weights is not None and weights.type != "bool":
            log, is_positive = factor.apply("log"), factor > 0
            power = (log * weights).apply("exp")
            by_factor = where(is_positive, weights * power / greater(factor, factor.tiny), weights.equals(1))
            factor = with_slopes(power, (factor, by_factor), (weights, where(is_positive, power * log, 0)))
        else:
            factor = of.masked(factor, 1)
        # A factor's slope is the product of the others, so zeros are counted apart.
        is_zero = factor.equals(0)
        rest, zeros = (
            of.fold("mul", where(is_zero, 1, factor).to("f64")),
            of.fold("add", is_zero.to(factor.type)),
        )
        whole, lone = (of.kept(where(zeros.equals(count), rest, 0).to(factor.type)) for count in (0, 1))
        return Form(whole, [(factor, where(is_zero, lone, whole / greater(factor, factor.tiny)))])


@dataclass(frozen=True)
class Sum(Reducer):
    def reduce(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        if self.in_log:
            mass = torch.as_tensor(groups.mass, dtype=values.dtype, device=values.device)
            return at_most(log_power_mean(values, groups, 1) + to_log(mass), 0)
        return at_most(groups.total(values), 1)

    def scalar_form(self, of: Instances) -> Form:
        if not self.in_log:
            total = of.total(of.values)
            return Form(
                lesser(total, 1), [(_times_weight(of, of.values), of.kept((total <= 1).to(of.values.type)))]
            )
        peak = of.extreme(of.values, largest=True)
        power = lesser(of.values - peak, 60).apply("exp")
        log = peak + of.total(power).apply("log")
        slope = of.kept(where((log <= 0) & (of.mass > 0), 1 / of.total(power), 0).to(power.type))
        return Form(lesser(log, 0), [(_times_weight(of, power), slope)])


@dataclass(frozen=True)
class Total(Reducer):
    """A plain sum, of numbers that need not be truths."""

    def reduce(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        return groups.total(values)

    def scalar_form(self, of: Instances) -> Form:
        return Form(of.fold("add", of.weighted(of.values)), [(of.weighted(of.values), 1)])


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

    def scalar_form(self, of: Instances) -> Form:
        if not self.in_log:
            return self._linear_form(of)
        lift = of.kept(greater(-60 - of.extreme(of.values, largest=True).to("f64"), 0))
        lifted = with_slopes(lesser(of.values + lift, 0), (of.values, 1)).apply("exp")
        form = self._linear_form(replace(of, values=of.masked(lifted, 0)))
        slope = of.kept(where(form.result > 0, 1 / greater(form.result, lift.tiny), 0))
        return form.then(form.result.apply("log") - lift, slope)

    def _linear_form(self, of: Instances) -> Form:
        if self.inner.averages and is_small_and_whole(of.p) and of.sign > 0:
            return opposite_mean_form(of)
        values = of.values.to("f64")
        logs = (values * -(1 - 2**-53)).apply("log1p")
        if self.inner.averages:
            is_steep = alike(of.p, logs)[0] < 1
            form = log_mean_form(replace(of, values=where(is_steep & (values >= 1), LOG_ZERO, logs), sign=0))
        else:
            form = Form(of.total(logs), [(_times_weight(of, logs), 1)])
        slope = of.kept(where(of.mass > 0, -form.result.apply("exp"), 0))
        return form.then(0 - form.result.apply("expm1"), slope)

    def _linear(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        logs = log_of_rest(values, p)
        if not self.inner.averages:
            return one_minus_exp(groups.total(logs))
        return one_minus_exp(log_power_mean(logs, groups, p, fine=True))


def _times_weight(of: Instances, term: Scalar) -> Scalar:
    """Unlike `weighted`, with a derivative by a weight of 0 too."""
    return of.weighted(term) if of.weights is None or of.weights.type == "bool" else term * of.weights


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
