"""The chance of a count as two scans over the instances, for the loops."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from math import log
from typing import Any, NamedTuple, cast

from .instances import Form, Instances, Scanned
from .logs import LOG_COMPLEMENT, LOG_ZERO, ZERO_BOUND, scalar_log_add
from .scalars import Scalar, Type, greater, lesser, number, where, with_slopes

# Above this, what has underflowed in float64 cannot show in a chance or in its slopes.
LEAST_CHANCE = 1e-200


def log_either(a: Scalar, b: Scalar) -> Scalar:
    total = scalar_log_add(a, b)
    return with_slopes(lesser(total, 0), (a, (a - total).apply("exp")), (b, (b - total).apply("exp")))


class _Numbers(NamedTuple):
    both: Callable[[Scalar, Scalar], Scalar]
    either: Callable[[Scalar, Scalar], Scalar]
    zero: Scalar
    one: Scalar


_PLAIN = _Numbers(operator.mul, operator.add, number(0, "f64"), number(1, "f64"))
_LOGS = _Numbers(operator.add, log_either, number(LOG_ZERO, "f64"), number(0, "f64"))


class Tally(NamedTuple):
    """The chance of at least `target`, or of just so many, or else the opposite."""

    target: int
    exactly: bool
    holds: bool

    def includes(self, count: int) -> bool:
        return (count == self.target if self.exactly else count >= self.target) == self.holds

    def linear_form(self, of: Instances) -> Form:
        value = of.masked(of.values, 0)
        hit = of.noted(value).to("f64")
        chance, others = self._scanned(of, hit, 1 - hit, _PLAIN, value.type)
        return Form(chance, [(value, self._slope(others))])

    def log_form(self, of: Instances) -> Form:
        """In plain numbers, which are ten times quicker, unless they have been found to underflow."""
        value = of.masked(of.values, LOG_ZERO)
        own, steepest = value.to("f64"), 1 / value.tiny
        if of.careful:
            miss = of.noted(cast(Any, LOG_COMPLEMENT).scalar_form(own))
            result, others = self._scanned(of, of.noted(own), miss, _LOGS, "f64")
            shares = [
                lesser(own + each - result, log(steepest)).to(value.type).apply("exp") for each in others
            ]
        else:
            hit, miss = own.apply("exp"), 0 - lesser(own, 0).apply("expm1")
            # No term of any chance is below this, unless it is truly 0.
            least = of.fold("mul", where(own > ZERO_BOUND, hit, 1) * where(miss > 0, miss, 1))
            hit = of.noted(hit)
            chance, others = self._scanned(of, hit, of.noted(miss), _PLAIN, "f64")
            of.expect(greater(chance, least) > LEAST_CHANCE)
            result, inverse = of.kept(chance.apply("log")), of.kept(1 / greater(chance, LEAST_CHANCE))
            shares = [lesser(hit * each * inverse, steepest).to(value.type) for each in others]
        slope = where(result > ZERO_BOUND, self._slope(shares), 0)
        return Form(greater(result, LOG_ZERO), [(value, slope)])

    def _slope(self, others: Sequence[Scalar]) -> Scalar:
        slope = reduce(operator.sub, others)
        return slope if self.holds else -slope

    def _scanned(
        self, of: Instances, hit: Scalar, miss: Scalar, numbers: _Numbers, type: Type
    ) -> tuple[Scalar, Sequence[Scalar]]:
        """A group's chance; and for an instance, the chances that the others make it decide the matter."""
        (both, either, zero, one), most = numbers, self.target + self.exactly

        def advanced(chances: Sequence[Scalar]) -> list[Scalar]:
            """Of each count, where `most` stands for all above it too."""
            stays = [*(both(each, miss) for each in chances[:most]), *chances[most:]]
            return [stays[0], *map(either, stays[1:], (both(each, hit) for each in chances))]

        def note_before(chances: Sequence[Scalar]) -> Scanned:
            return Scanned(advanced(chances), [each.to(type) for each in chances[:most]])

        chances, before = of.scan([one, *[zero] * most], note_before)

        def note_others(after: Sequence[Scalar]) -> Scanned:
            counts = range(self.target - 1, most)
            sums = [reduce(either, map(both, before, after[count::-1])) for count in counts]
            return Scanned(advanced(after), [each.to(type) for each in sums])

        total = reduce(either, [chance for count, chance in enumerate(chances) if self.includes(count)])
        others = of.scan([one, *[zero] * (most - 1)], note_others, backwards=True).notes
        return of.kept(lesser(total, one)), others
