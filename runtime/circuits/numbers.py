"""The kinds of number that a circuit's kernel computes with. One number is a few floats."""

from dataclasses import dataclass
from math import inf, log

from ..loops.elementary import FORMATS
from ..truth.scalars import Operand, Scalar, greater, lesser, number, where
from .circuit import LARGEST_GAP, LOWEST_EXPONENT

Number = tuple[Scalar, ...]
NOUGHT, UNIT = number(0, "f64"), number(1, "f64")


def logarithm(value: Scalar) -> Scalar:
    return where(value > 0, value.apply("log"), -inf)


@dataclass(frozen=True)
class Plain:
    """A float64. Every value is a probability, so what underflows is negligible unless the total is tiny."""

    width = 1

    def of(self, value: Scalar) -> Number:
        return (value,)

    def exp(self, value: Scalar) -> Number:
        return (value.apply("exp"),)

    def times(self, a: Number, b: Number) -> Number:
        return (a[0] * b[0],)

    def plus(self, a: Number, b: Number) -> Number:
        return (a[0] + b[0],)

    def over(self, a: Number, b: Number) -> Number:
        """0 where `b` is."""
        return (where(b[0].equals(0), NOUGHT, a[0] / b[0]),)

    def tidy(self, a: Number) -> Number:
        """The same value, fit to be a factor."""
        return a

    def as_float(self, a: Number) -> Scalar:
        return a[0]

    def log(self, a: Number) -> Scalar:
        return logarithm(a[0])


@dataclass(frozen=True)
class Best(Plain):
    """A logarithm, of which a sum keeps the largest."""

    def of(self, value: Scalar) -> Number:
        return (
            (number(log(value.detail) if value.detail else -inf, "f64"),)
            if value.operation == "number"
            else (logarithm(value),)
        )

    def times(self, a: Number, b: Number) -> Number:
        return (a[0] + b[0],)

    def plus(self, a: Number, b: Number) -> Number:
        return (greater(a[0], b[0]),)

    def log(self, a: Number) -> Scalar:
        return a[0]


@dataclass(frozen=True)
class Wide(Plain):
    """A float64 and a power of two. Unlike a logarithm it has a sign, and adding needs no `exp`."""

    width = 2

    def of(self, value: Scalar) -> Number:
        return self.tidy((value, NOUGHT))

    def exp(self, value: Scalar) -> Number:
        bounded = greater(value, -LARGEST_GAP)
        steps = Scalar("floor", "f64", bounded * (1 / log(2)))
        rest = bounded - steps * log(2)
        return self.tidy((where(value > -inf, rest.apply("exp"), 0), steps))

    def times(self, a: Number, b: Number) -> Number:
        return a[0] * b[0], a[1] + b[1]

    def plus(self, a: Number, b: Number) -> Number:
        steps = greater(a[1], b[1])
        return a[0] * _two_to(a[1] - steps) + b[0] * _two_to(b[1] - steps), steps

    def over(self, a: Number, b: Number) -> Number:
        return self.tidy((*super().over(a, b), a[1] - b[1]))

    def tidy(self, a: Number) -> Number:
        steps = Scalar("exponent", "f64", Scalar("fabs", "f64", a[0]))
        return a[0] * _two_to(-steps), where(
            a[0].equals(0), LOWEST_EXPONENT, greater(a[1] + steps, LOWEST_EXPONENT)
        )

    def as_float(self, a: Number) -> Scalar:
        return a[0] * _two_to(lesser(a[1], 1000))

    def log(self, a: Number) -> Scalar:
        return logarithm(a[0]) + a[1] * log(2)


@dataclass(frozen=True)
class Dual(Plain):
    """A value and its derivative in one direction. Its float is the derivative."""

    base: Plain

    @property
    def width(self) -> int:  # type: ignore[override]
        return 2 * self.base.width

    def of(self, value: Scalar) -> Number:
        return self.constant(self.base.of(value))

    def constant(self, a: Number) -> Number:
        return (*a, *self.base.of(NOUGHT))

    def parts(self, a: Number) -> tuple[Number, Number]:
        return a[: self.base.width], a[self.base.width :]

    def times(self, a: Number, b: Number) -> Number:
        base, (x, dx), (y, dy) = self.base, self.parts(a), self.parts(b)
        return (*base.times(x, y), *base.plus(base.times(x, dy), base.times(dx, y)))

    def plus(self, a: Number, b: Number) -> Number:
        (x, dx), (y, dy) = self.parts(a), self.parts(b)
        return (*self.base.plus(x, y), *self.base.plus(dx, dy))

    def over(self, a: Number, b: Number) -> Number:
        base, (x, dx), (y, dy) = self.base, self.parts(a), self.parts(b)
        ratio = base.over(x, y)
        scaled, *steps = base.times(ratio, dy)
        return (*ratio, *base.over(base.plus(dx, (-scaled, *steps)), y))

    def tidy(self, a: Number) -> Number:
        x, dx = self.parts(a)
        return (*self.base.tidy(x), *self.base.tidy(dx))

    def as_float(self, a: Number) -> Scalar:
        return self.base.as_float(self.parts(a)[1])

    def log(self, a: Number) -> Scalar:
        return self.base.log(self.parts(a)[0])


def _two_to(steps: Operand) -> Scalar:
    """0 below the normal range."""
    form = FORMATS["f64"]
    return Scalar("two_to", "f64", greater(NOUGHT + steps, -form.bias) + form.rounder)
