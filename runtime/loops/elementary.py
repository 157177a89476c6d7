"""exp and log as polynomials, which vector instructions can evaluate. Each is right to a few ulp."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import factorial, log
from typing import NamedTuple

from ..truth.logs import LOG_ZERO
from ..truth.scalars import Scalar, greater, lesser, number, where


class Format(NamedTuple):
    fraction_bits: int
    bias: int
    exp_degree: int
    log_terms: int

    @property
    def rounder(self) -> float:
        """Adding this rounds to an integer, and leaves that in the lowest bits."""
        return float(1.5 * 2**self.fraction_bits)


FORMATS = {"f32": Format(23, 127, 7, 5), "f64": Format(52, 1023, 13, 11)}
# log 2 in two parts, so that a multiple of the first is exact.
_LOG_2_HIGH, _LOG_2_LOW = 0.693359375, -2.1219444005469058e-4


def expanded(part: Scalar) -> Scalar:
    """The same value by arithmetic, `two_to` of a rounded number, and `exponent`: the nearest power of 2."""
    if part.operation in ("exp", "expm1"):
        scale, rest = _exponential(part.operands[0])
        return scale * rest + (scale if part.operation == "exp" else scale - 1)
    if part.operation == "log1p":
        (value,) = part.operands
        return where(value > -1, _logarithm(1 + value, lambda scale: value * scale + (scale - 1)), LOG_ZERO)
    if part.operation == "log":
        (value,) = part.operands
        is_subnormal = value < value.tiny
        lifted = where(is_subnormal, value * 2.0**60, value)
        logarithm = _logarithm(lifted, lambda scale: lifted * scale - 1)
        return where(value > 0, where(is_subnormal, logarithm - 60 * log(2), logarithm), LOG_ZERO)
    return part


def _exponential(value: Scalar) -> tuple[Scalar, Scalar]:
    """A power of two, and r such that the exponential is that times 1 + r. Subnormal results become 0."""
    form = FORMATS[value.type]
    held = lesser(greater(value, -form.bias * log(2)), form.bias * log(2))
    rounded = held * (1 / log(2)) + form.rounder
    steps = rounded - form.rounder
    rest = steps * -_LOG_2_LOW + (steps * -_LOG_2_HIGH + held)
    series = _polynomial(rest, [1 / factorial(degree) for degree in range(2, form.exp_degree + 1)])
    return Scalar("two_to", value.type, rounded), (rest * rest) * series + rest


def _logarithm(value: Scalar, excess: Callable[[Scalar], Scalar]) -> Scalar:
    """`excess` gives value * scale - 1, without rounding the value."""
    form, steps = FORMATS[value.type], Scalar("exponent", value.type, value)
    rest = excess(Scalar("two_to", value.type, form.rounder - steps))
    ratio = rest / (rest + 2)
    series = _polynomial(ratio * ratio, [2 / (2 * term + 1) for term in range(form.log_terms)])
    return ratio * series + steps * log(2)


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    return reduce(
        lambda total, coefficient: total * x + coefficient,
        coefficients[-2::-1],
        number(coefficients[-1], x.type),
    )
