"""A sum of powers of a product is an einsum of the factors' powers."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import reduce
from math import log, prod
from typing import Any

import torch
from torch import Tensor

from .. import thresholds
from ..tensors.indexing import gather
from ..tensors.reading import extremes
from ..tensors.sums import LONGEST_RUN
from ..truth.aggregators import Exponent, Opposite, log_of_rest
from ..truth.logs import ZERO_BOUND, one_minus_exp
from ..truth.means import NEAR_GEOMETRIC, plain_number, power, safe_power
from .einsums import einsum, letter, longest_sum, path
from .shortcuts import TRUSTED, Cost, Partial, Shortcut, Sums, conclude, has_empty

# The root magnifies rounding errors by 1 / p, which float64 can take down to here.
SMALLEST_EXPONENT = 1e-6


@dataclass(frozen=True, eq=False)
class Contraction(Shortcut):
    """The operands are the factors, the masks, and one index for each members axis.

    Letters name the quantifier's axes in order, and after those the members axes. Such an axis stands for
    all the predicates that a batch of axioms picks from. The einsum then gives every combination of
    predicates, and the batch's own are gathered from that.
    """

    factors: tuple[str, ...]
    masks: tuple[str, ...]
    output: str  # the members axes come first
    members: tuple[int, ...]
    picked: str  # the axis that the members axes become, or ""

    def __str__(self) -> str:
        return f"contract {','.join(self.factors + self.masks)}->{self.output}"

    def allows(self, p: Exponent) -> bool:
        return abs(plain_number(p)) >= SMALLEST_EXPONENT

    def cost(self, sizes: Sequence[int]) -> Cost:
        size_of = self._sizes(sizes)
        terms = self.factors + self.masks
        held = [prod(size_of[axis] for axis in term) for term in terms]
        work = 0
        for step in path(terms, self.output, size_of):
            held.append(prod(size_of[axis] for axis in step.result))
            work += prod(size_of[axis] for axis in set().union(*step.terms)) // thresholds.MATMUL_GAIN
        # The opposite mean is an einsum for each factor, in float64.
        times = len(self.factors) if isinstance(self.reducer, Opposite) else 1
        return Cost(times * (work + 3 * sum(held)), max(held), (2 if times == 1 else 4 * times) * sum(held))

    def aggregate(
        self, sizes: Sequence[int], inputs: Sequence[object], p: Exponent, vacuous: float
    ) -> Partial | None:
        operands = self.operands(*sizes, *inputs)
        if has_empty(operands):
            return None
        split = len(self.factors), len(self.factors) + len(self.masks)
        factors, masks, picks = operands[: split[0]], operands[split[0] : split[1]], operands[split[1] :]
        own_type = reduce(torch.promote_types, [factor.dtype for factor in factors])
        device, size_of, in_log = factors[0].device, self._sizes(sizes), self.reducer.in_log
        exponent, is_opposite = plain_number(p), isinstance(self.reducer, Opposite)
        suits_float32 = own_type == torch.float32 and abs(exponent) >= NEAR_GEOMETRIC and not is_opposite
        suits_float32 = suits_float32 and _has_exact_matmul(device) and not self._drifts(picks, size_of)
        with _without_autocast(device.type):
            for dtype in (torch.float32, torch.float64)[not suits_float32 :]:
                weights, typed = [mask.to(device, dtype) for mask in masks], [f.to(dtype) for f in factors]
                scale = None
                if dtype == torch.float64 and self.reducer.averages and not is_opposite:
                    typed, scale = _scaled(typed, exponent, in_log)
                products = (
                    _shortfalls(typed, p, in_log) if is_opposite else [[_power(f, p, in_log) for f in typed]]
                )
                sums = reduce(torch.add, [self._sum(powers + weights, picks, size_of) for powers in products])
                low, high = (1.0, 1.0) if sums.is_meta else extremes(sums.abs() if is_opposite else sums)
                floor, ceiling = TRUSTED[dtype]
                # No term of a shortfall is smaller than a factor, and no negative power than 1.
                degree = 1 / len(factors) if is_opposite else exponent
                if high < ceiling and (
                    low > floor or degree < 0 or _cannot_underflow(typed, degree, in_log, floor)
                ):
                    repeats = self._repeats(self.factors + self.masks, size_of)
                    sums = self._laid_out(sums if repeats == 1 else sums * repeats)
                    found = Sums(
                        sums, self._mass(weights, size_of), own_type, low * repeats, high * repeats, scale
                    )
                    return conclude(found, p, self.reducer, vacuous)
        return None

    def _drifts(self, indexes: Sequence[Tensor], size_of: dict[str, int]) -> bool:
        return longest_sum(self.factors + self.masks, self.output, size_of) > LONGEST_RUN

    def _sum(self, powers: Sequence[Tensor], indexes: Sequence[Tensor], size_of: dict[str, int]) -> Tensor:
        sums = einsum(powers, self.factors + self.masks, self.output, size_of)
        picked: Tensor = gather(sums, 0, *indexes) if indexes else sums
        return picked

    def _mass(self, weights: Sequence[Tensor], size_of: dict[str, int]) -> float | Tensor:
        if not weights:
            return prod([size_of[letter(axis)] for axis in self.reduced])
        kept = "".join(axis for axis in self._kept if axis in "".join(self.masks))
        counts = einsum(weights, self.masks, kept, size_of)
        counts = counts.reshape([size_of[axis] if axis in kept else 1 for axis in self._kept])
        return self._laid_out(counts * self._repeats(self.masks, size_of))

    def _repeats(self, terms: Sequence[str], size_of: dict[str, int]) -> int:
        """The combinations of the reduced axes that no term has."""
        return prod([size_of[letter(axis)] for axis in self.reduced if letter(axis) not in "".join(terms)])

    def _laid_out(self, sums: Tensor) -> Tensor:
        """With the quantifier's axes."""
        kept = self._kept
        if len(kept) > 1:
            sums = sums.permute([kept.index(axis) for axis in sorted(kept)])
        shape = list(sums.shape)
        for axis in self.reduced:
            shape.insert(axis, 1)
        return sums.view(shape)

    @property
    def _kept(self) -> str:
        return self.picked + self.output[len(self.members) :]

    def _sizes(self, sizes: Sequence[int]) -> dict[str, int]:
        return {letter(axis): size for axis, size in enumerate((*sizes, *self.members))}


def _without_autocast(device_type: str) -> AbstractContextManager[object]:
    is_on = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
    return torch.autocast(device_type, enabled=False) if is_on else nullcontext()


def _has_exact_matmul(device: torch.device) -> bool:
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("none", "ieee")


class _Square(torch.autograd.Function):
    """torch's own backward pass for a square reads and writes the tensor three times."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.save_for_backward(values)
        return values * values

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (values,) = ctx.saved_tensors
        return torch.addcmul(values.new_zeros(()), values, gradient, value=2)


def _power(factor: Tensor, p: Exponent, in_log: bool) -> Tensor:
    if in_log:
        return (factor * p).exp()
    if not isinstance(p, Tensor) and p == 2 and factor.numel() > thresholds.POWER_BY_PRODUCTS:
        squares: Tensor = _Square.apply(factor)
        return squares
    return safe_power(factor, p) if 0 < p < 1 else power(factor, p)


def _scaled(factors: Sequence[Tensor], p: float, in_log: bool) -> tuple[list[Tensor], Tensor]:
    """Each over the value that dominates its powers, so that those stay in range; and their product."""
    peaks = [factor.detach().amax() if p > 0 else factor.detach().amin() for factor in factors]
    peaks = [peak.masked_fill(peak < ZERO_BOUND, 0) if in_log else peak + (peak == 0) for peak in peaks]
    quotients = list(map(torch.sub if in_log else torch.div, factors, peaks))
    return quotients, reduce(torch.add if in_log else torch.mul, peaks)


def _shortfalls(values: Sequence[Tensor], p: Exponent, in_log: bool) -> list[list[Tensor]]:
    """Products that add up to 1 - abc..., for a = (1 - v)^p of the first value and so on.

    They are (1 - a) + a(1 - b) + ab(1 - c) + ..., which all have one sign, so nothing cancels.
    """
    logs = [log_of_rest(value.exp() if in_log else value, p) * p for value in values]
    powers, ones = [log.exp() for log in logs], [torch.ones_like(log) for log in logs]
    return [[*powers[:at], one_minus_exp(log), *ones[at + 1 :]] for at, log in enumerate(logs)]


def _cannot_underflow(factors: Sequence[Tensor], p: float, in_log: bool, floor: float) -> bool:
    """Whether even the product of the factors' smallest non-zero values is in range, so that 0 means 0."""
    smallest = 0.0
    for factor in map(Tensor.detach, factors):
        if in_log:
            smallest += factor.masked_fill(factor < ZERO_BOUND, 0).min().item()
        else:
            smallest += log((factor + (factor == 0)).min().item())
    return smallest * p > log(floor) * 1.2
