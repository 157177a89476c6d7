"""Power means that keep their relative accuracy, in value and gradient, over the whole range of floats."""

from typing import Any

import torch
from torch import Tensor

from .. import thresholds
from ..tensors.bounds import at_least, at_most, unrounded
from ..tensors.reading import extremes, free_to_read, is_traced, is_tracing
from ..tensors.sums import LONGEST_RUN
from .groups import Groups
from .logs import LOG_ZERO, expm1, floored, to_log

# Between these bounds no term that matters to a mean of powers has underflowed or overflowed.
SAFE_LOW, SAFE_HIGH = 1e-20, 1e20
# Below this exponent the root magnifies rounding errors, so the mean is taken of logarithms.
NEAR_GEOMETRIC = 0.5


def power(values: Tensor, p: float | Tensor) -> Tensor:
    if isinstance(p, Tensor):
        return values**p
    if p == 1:
        return values
    # torch has fast kernels for a few exponents only; others are twenty times slower than a product.
    if (
        p == int(p)
        and 3 < abs(p) <= 128
        and not is_traced()
        and values.numel() > thresholds.POWER_BY_PRODUCTS
    ):
        half, odd = divmod(int(abs(p)), 2)
        base = values if p > 0 else values.reciprocal()
        even = power(base * base, half)
        return even * base if odd else even
    return values**p


def sum_of_squares(values: Tensor, dims: tuple[int, ...]) -> Tensor:
    """In one pass, where rows are long enough to pay and short enough to add up accurately."""
    if values.ndim - 1 in dims and 32 <= values.shape[-1] <= 4 * LONGEST_RUN and values.stride(-1) == 1:
        values = torch.linalg.vector_norm(values, dim=-1, keepdim=True)
    return values.square().sum(dims, keepdim=True)


def safe_power(values: Tensor, p: float | Tensor) -> Tensor:
    """`values ** p` for p >= 0, with gradient 0 where the true one is infinite."""
    if not isinstance(p, Tensor) and is_tracing():  # which has no `&` for a Python bool
        p = values.new_full((), p)
    steep = (values == 0) & (p < 1)
    return (values + steep) ** p * ~(steep & (p > 0))


def is_safe(means: Tensor) -> bool:
    if means.numel() == 0:
        return True
    low, high = extremes(means)
    return low > SAFE_LOW and high < SAFE_HIGH


def power_mean(values: Tensor, groups: Groups, p: float | Tensor) -> Tensor:
    """(weighted mean of values^p)^(1/p) in each group. An empty group gives some finite number."""
    if not isinstance(p, Tensor) and groups.weights is None:
        if p == 1:
            return groups.average(values)
        if (
            p == 2
            and groups.segments is None
            and free_to_read(values)
            and 0 < values.numel() <= 4 * LONGEST_RUN
        ):
            # The default aggregator of a small theory, where every operation counts.
            norms: Tensor = torch.linalg.vector_norm(values, 2, groups.dims, keepdim=True)
            if extremes(norms)[0] ** 2 > SAFE_LOW:
                return norms / groups.mass**0.5
    return _apply(values, groups, p, is_mean=True)


def power_norm(values: Tensor, p: float) -> Tensor:
    """(sum of values^p)^(1/p) over axis 0."""
    return _apply(values, Groups((0,), mass=1), p, is_mean=False).squeeze(0)


def _apply(values: Tensor, groups: Groups, p: float | Tensor, is_mean: bool) -> Tensor:
    if not is_traced():
        means: Tensor = _PowerMean.apply(values, groups.weights, p, groups, is_mean)
        return means
    # Some versions of the tracer lose the gradient of _PowerMean. Autograd gets it right in a wider type.
    exponent = plain_number(p)
    means, _ = _evaluate(values if abs(exponent) <= 2 else values.double(), groups, exponent, is_mean)
    return (unrounded(means, 1) if is_mean else means).to(values.dtype)


def log_power_mean(logs: Tensor, groups: Groups, p: float | Tensor, fine: bool = False) -> Tensor:
    """The logarithm of the power mean of exp(logs). With `fine` it is accurate even where it is near 0."""
    exponent = plain_number(p)
    if exponent == 0:
        mean = groups.average(logs)
        if isinstance(p, Tensor):  # two terms of the series, for the derivatives by p
            deviations = at_least(at_most(logs - groups.spread(mean), 1e9), -1e9)
            return mean + p * groups.average(deviations.square() * (1 / 2 + p * deviations / 6))
        return mean
    if abs(exponent) < NEAR_GEOMETRIC and not fine:
        return log_power_mean(logs.double(), groups, p, fine=True).to(logs.dtype)
    if groups.weights is not None:  # a product of zeros is below LOG_ZERO, and must not lose to a filler
        logs = groups.fill(floored(logs), LOG_ZERO if exponent > 0 else 0)
    peak = groups.combine(logs.detach(), "amax" if exponent > 0 else "amin")
    powers = at_most((logs - groups.spread(peak)) * p, 0)
    if fine:
        return peak + groups.average(expm1(powers)).log1p() / p
    return peak + groups.average(powers.exp(), if_empty=1).log() / p


def plain_number(p: float | Tensor) -> float:
    return float(p.detach()) if isinstance(p, Tensor) else p


def sign_of(p: float) -> int:
    return 0 if abs(p) < NEAR_GEOMETRIC else 1 if p > 0 else -1


def _nudge(scale: Tensor) -> Tensor:
    """What to add to both sides of a quotient so that 0 / 0 is 1, and nothing else changes."""
    return (scale == 0).to(scale.dtype) * torch.finfo(scale.dtype).tiny


class _PowerMean(torch.autograd.Function):
    """The slope of the mean M at a value v is (v / M)^(p - 1) times v's share of the weights.

    That quotient stays in range where the chain rule through v^p does not.
    """

    @staticmethod
    def forward(
        ctx: Any, values: Tensor, weights: Tensor | None, p: float | Tensor, groups: Groups, is_mean: bool
    ) -> Tensor:
        ctx.groups, ctx.p = groups, plain_number(p)
        means, root = _evaluate(values, groups, ctx.p, is_mean)
        means = means.clamp_(max=1 if is_mean else 2)  # rounding can pass 1, and a norm overflow
        ctx.save_for_backward(values, means, root, p if ctx.needs_input_grad[2] else None)
        return means

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None, None, None]:
        values, means, root, learned = ctx.saved_tensors
        groups, p = ctx.groups, ctx.p
        mass = groups.mass
        share = gradient / (mass + (mass == 0) if isinstance(mass, Tensor) else mass)
        if root is None and p == 2 and not any(ctx.needs_input_grad[1:]):
            slopes = values * groups.spread(share / means)
            return slopes if groups.weights is None else slopes * groups.weights, None, None, None, None
        if torch.is_grad_enabled() and groups.weights is not None and not ctx.needs_input_grad[1]:
            # What is left out gets no slope, but its ratio could still put NaN in a second derivative.
            values = torch.where(groups.weights > 0, values, groups.spread(means.detach()))
        if root is None:
            ratios = values / groups.spread(means)
        else:
            nudge = _nudge(means)
            ratios = (values + groups.spread(nudge)) / groups.spread(means + nudge * root)
        exponent = learned if learned is not None and torch.is_grad_enabled() else p  # for second derivatives
        slopes = power(ratios, exponent - 1)
        if root is not None and (p < 1 or groups.weights is not None):
            slopes = slopes.nan_to_num(nan=torch.nan, posinf=1.0)  # the true slope at 0 is infinite
        slopes = slopes * groups.spread(share)
        if groups.weights is not None:
            slopes = slopes * groups.weights
        if not any(ctx.needs_input_grad[1:]):
            return slopes, None, None, None, None
        return (
            slopes,
            *_parameter_gradients(ctx.needs_input_grad, ratios, share * means, groups, exponent),
            None,
            None,
        )


def _evaluate(values: Tensor, groups: Groups, p: float, is_mean: bool) -> tuple[Tensor, Tensor | None]:
    """The means; and, unless all are safely away from 0, their quotients by each group's extreme value."""
    if abs(p) < NEAR_GEOMETRIC and is_mean:
        logs = to_log(values if p == 0 else values.double())
        means = log_power_mean(logs, groups, p).exp().to(values.dtype)
        return means, torch.ones_like(means)
    if abs(p) >= 1 and free_to_read(values):
        if p == 2 and not isinstance(groups.mass, Tensor):
            unscaled = sum_of_squares(values, groups.dims) / groups.mass
        else:
            unscaled = groups.average(power(values, p), if_empty=1)
        if is_safe(unscaled) and (p == 2 or groups.weights is None):
            return unscaled ** (1 / p), None
    values = groups.fill(values, 0 if p > 0 else 1)
    scale = groups.combine(values.detach(), "amax" if p > 0 else "amin")
    nudge = _nudge(scale)
    ratios = (values + groups.spread(nudge)) / groups.spread(scale + nudge)
    root = groups.average(safe_power(ratios, p) if 0 < p < 1 else power(ratios, p), if_empty=1) ** (1 / p)
    return scale * root, root


def _parameter_gradients(
    needed: tuple[bool, ...], ratios: Tensor, scale: Tensor, groups: Groups, p: float | Tensor
) -> tuple[Tensor | None, Tensor | None]:
    logs = ratios.double().masked_fill((ratios == 0) | ratios.isinf(), 1).log()
    powers = power(ratios.double(), p).nan_to_num(nan=torch.nan, posinf=0)
    of_weights = of_exponent = None
    if needed[1]:
        terms = logs * (1 + p * logs / 2) if p == 0 else (powers - 1) / p
        of_weights = (groups.spread(scale) * terms).to(ratios.dtype)
    if needed[2]:
        terms = logs.square() * (1 / 2 + p * logs / 3) if p == 0 else powers * logs / p
        of_exponent = (scale * groups.total(terms)).sum()
    return of_weights, of_exponent
