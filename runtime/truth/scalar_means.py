"""Power means as passes over their instances. They keep the accuracy of those in `means.py`."""

from dataclasses import replace
from functools import reduce
from typing import cast

from .instances import Form, Instances
from .logs import LOG_ZERO
from .scalars import Operand, Scalar, alike, greater, lesser, number, raised, where

# Up to this whole exponent, no power of a float32 truth leaves the range of float64, so one pass will do.
WIDEST_POWER = 6


def is_small_and_whole(p: Operand) -> bool:
    return not isinstance(p, Scalar) and p == int(p) and 0 < abs(p) <= WIDEST_POWER


def mean_form(of: Instances) -> Form:
    """The slope of the mean M at a value v is (v / M)^(p - 1) times v's share of the weights."""
    values, p, kept, narrow = of.values, of.p, of.kept, of.values.type
    tiny, exponent = values.tiny, p.to(narrow) if isinstance(p, Scalar) else p
    if not isinstance(p, Scalar) and p == 1 and (of.weights is None or of.weights.type == "bool"):
        return Form(of.total(values) / of.mass, [(values, of.weighted(kept((1 / of.mass).to(narrow))))])
    if of.sign == 0:
        is_geometric = not isinstance(p, Scalar) and p == 0
        logs = (values if is_geometric else values.to("f64")).apply("log")
        mean = _log_mean(replace(of, values=logs))[0].apply("exp")
        nudge = kept(where(mean < tiny, number(tiny, narrow), 0))  # makes 0 / 0 equal 1
        inverse = kept(greater(mean, tiny).to(narrow)) / greater(values + nudge, tiny)
        ratio = where(values + nudge > 0, (values + nudge) / kept(greater(mean, tiny).to(narrow)), 0)
        steepness = where(values + nudge > 0, raised(inverse, 1 - exponent), 1)
    elif narrow == "f32" and is_small_and_whole(p) and of.sign > 0:
        # Lifted, a square is within float32 too.
        lift = 2.0**50 if p == 2 else 1
        mean = (
            raised(of.total(raised(values * lift if p == 2 else values.to("f64"), p)) / of.mass, 1 / p) / lift
        )
        ratio = values * kept(where(mean > 0, 1 / greater(mean, tiny), 0).to(narrow)) + kept(
            mean.equals(0).to(narrow)
        )
        steepness = raised(ratio, p - 1)
    elif narrow == "f32" and is_small_and_whole(p):
        inverse, least = 1 / greater(values, tiny), of.extreme(values, largest=False)
        drop = 2.0**-16 if p == -1 else 1  # lowered, a row of inverses is within float32 too
        raw = (
            raised(of.total(inverse * drop if p == -1 else raised(inverse.to("f64"), -p)) / of.mass, 1 / p)
            * drop
        )
        inverse = kept(raw.to(narrow)) * inverse
        mean, ratio, steepness = where(least > 0, raw, 0), 1 / inverse, raised(inverse, 1 - p)
    else:
        peak = of.extreme(values, largest=of.sign > 0)
        scaled = values * kept(1 / greater(peak, tiny)) + kept(peak.equals(0).to(narrow))
        root = raised(of.total(raised(scaled, exponent)) / of.mass, 1 / p)
        mean, ratio = where(peak > 0, greater(peak, tiny) * root, 0), scaled * kept((1 / root).to(narrow))
        steepness = raised(ratio, exponent - 1)
        if isinstance(p, Scalar) or p < 1:  # the true slope at 0 is infinite
            steepness = where((ratio > 0) | (alike(exponent, ratio)[0] >= 1), steepness, 1)
    log_ratio = where(ratio > 0, ratio.to("f64").apply("log"), LOG_ZERO)
    slopes = [(values, of.weighted(kept((1 / of.mass).to(narrow)) * steepness))]
    return Form(lesser(mean, 1), [*slopes, *_parameter_slopes(of, log_ratio, mean)])


def log_mean_form(of: Instances) -> Form:
    """With a `sign` of 0 it is accurate for any p, even where the result is near 0."""
    is_geometric = not isinstance(of.p, Scalar) and of.p == 0
    logs = of.values if of.sign or is_geometric else of.values.to("f64")
    mean, log_ratio = _log_mean(replace(of, values=logs))
    share = of.kept((1 / of.mass).to(logs.type))
    slope = share if is_geometric else share * (log_ratio * _typed(of.p, logs)).apply("exp")
    return Form(
        lesser(mean, 0), [(of.values, of.weighted(slope)), *_parameter_slopes(of, log_ratio.to("f64"), 1)]
    )


def opposite_mean_form(of: Instances) -> Form:
    """1 - the mean of 1 - v, for a small whole p > 0: then 1 - (1 - v)^p is v times a polynomial."""
    p, rest, narrow = int(cast(float, of.p)), 1 - of.values, of.values.type
    polynomial = reduce(lambda total, _: total * rest + 1, range(p - 1), number(1, narrow))
    log_mean = (-of.total(of.values * polynomial) / of.mass).apply("log1p") / p
    mean = log_mean.apply("exp")
    ratio = rest * of.kept((1 / greater(mean, 1e-3)).to(narrow))  # the result is used only where it is small
    slopes = [(of.values, of.weighted(of.kept((1 / of.mass).to(narrow)) * raised(ratio, p - 1)))]
    log_ratio = (-of.values.to("f64")).apply("log1p") - log_mean
    return Form(0 - log_mean.apply("expm1"), [*slopes, *_parameter_slopes(of, log_ratio, -mean)])


def _typed(p: Operand, like: Scalar) -> Operand:
    return p.to(like.type) if isinstance(p, Scalar) else p


def _log_mean(of: Instances) -> tuple[Scalar, Scalar]:
    """The logarithm of the mean of exp(values), and each value less that."""
    logs, p = of.values, of.p
    if not isinstance(p, Scalar) and p == 0:
        mean = of.total(logs) / of.mass
        return mean, logs - of.kept(mean.to(logs.type))
    if isinstance(p, Scalar) and not of.sign:
        direction = where(p < 0, number(-1, logs.type), 1)
        peak = of.kept(of.extreme(logs * direction, largest=True) * direction)
    else:
        peak = of.extreme(logs, largest=(of.sign or p) > 0 if not isinstance(p, Scalar) else of.sign > 0)
    powers = (logs - peak) * _typed(p, logs)
    if of.sign:
        offset = (of.total(powers.apply("exp")) / of.mass).apply("log") / p
    else:
        offset = (of.total(powers.apply("expm1")) / of.mass).apply("log1p") / p
        offset = (
            where(p.equals(0), of.total(logs - peak) / of.mass, offset) if isinstance(p, Scalar) else offset
        )
    return peak + offset, (logs - peak) - of.kept(offset.to(logs.type))


def _parameter_slopes(of: Instances, log_ratio: Scalar, scale: Operand) -> list[tuple[Scalar, Operand]]:
    """By the weights and by p, from the logarithm of v / M. `scale` is the result's slope by log M."""
    p = of.p if isinstance(of.p, Scalar) else number(of.p, "f64")
    held, share = greater(lesser(log_ratio, 1e9), -1e9), of.kept(where(of.mass > 0, scale / of.mass, 0))
    exponent = lesser(held * p, 60)
    slopes: list[tuple[Scalar, Operand]] = []
    if of.weights is not None and of.weights.type != "bool":
        by_weight = share * where(p.equals(0), held, exponent.apply("expm1") / p)
        slopes.append((of.weights, where(of.mass > 0, by_weight, 0)))
    if isinstance(of.p, Scalar):
        slopes.append(
            (p, of.weighted(share * where(p.equals(0), held * held / 2, exponent.apply("exp") * held / p)))
        )
    return slopes
