"""A sum of powers of a product is an einsum of the factors' powers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, reduce
from math import log, prod
from typing import NamedTuple

import opt_einsum
import torch
from torch import Tensor

from fol.runtime import costs
from fol.runtime.indexing import gather
from fol.runtime.logs import ZERO_BOUND, to_log
from fol.runtime.means import NEAR_GEOMETRIC, SAFE_LOW, power, safe_power

# The root magnifies rounding errors by 1 / p, which float64 can take down to here.
SMALLEST_EXPONENT = 1e-6
# Sums between a bound and its inverse have lost nothing that matters to underflow or overflow.
_TRUSTED = {torch.float32: SAFE_LOW, torch.float64: 1e-250}


class Step(NamedTuple):
    operands: tuple[int, ...]  # leave the list of operands, and the result joins its end
    terms: tuple[str, ...]
    result: str


class Cost(NamedTuple):
    work: int  # in elements of a pointwise operation
    largest: int  # elements in the largest tensor


@dataclass(frozen=True, eq=False)
class Contraction:
    """Letters name the quantifier's axes in order, and after those the `members` axes.

    A members axis stands for all the predicates that a batch of axioms picks from. The einsum then gives
    every combination of predicates, and the batch's own are gathered from that.
    """

    operands: Callable[..., Sequence[Tensor]]  # factors, then masks, then one index per members axis
    factors: tuple[str, ...]
    masks: tuple[str, ...]
    output: str  # the members axes come first
    members: tuple[int, ...]
    picked: str  # the axis that the members axes become, or ""

    def __str__(self) -> str:
        return f"{','.join(self.factors + self.masks)}->{self.output}"

    def cost(self, sizes: Sequence[int]) -> Cost:
        size_of = self._sizes(sizes)
        terms = self.factors + self.masks
        held = [prod(size_of[letter] for letter in term) for term in terms]
        work = 0
        for step in _path(terms, self.output, size_of):
            held.append(prod(size_of[letter] for letter in step.result))
            work += prod(size_of[letter] for letter in set().union(*step.terms)) // costs.MATMUL_GAIN
        return Cost(work + 3 * sum(held), max(held))

    def sum_powers(
        self, sizes: Sequence[int], inputs: Sequence[object], p: float, in_log: bool
    ) -> tuple[Tensor, Tensor | None, torch.dtype] | None:
        """The sums, the number of instances that pass the masks, and the factors' type.

        None if even float64 cannot hold the sums.
        """
        operands = self.operands(*sizes, *inputs)
        split = len(self.factors), len(self.factors) + len(self.masks)
        factors, masks, picks = operands[: split[0]], operands[split[0] : split[1]], operands[split[1] :]
        own_type = reduce(torch.promote_types, [factor.dtype for factor in factors])
        device, size_of = factors[0].device, self._sizes(sizes)
        exact_products = own_type == torch.float32 and abs(p) >= NEAR_GEOMETRIC and _has_exact_matmul(device)
        with _without_autocast(device.type):
            for dtype in (torch.float32, torch.float64)[not exact_products :]:
                weights = [mask.to(device, dtype) for mask in masks]
                powers = [_power(factor.to(dtype), p, in_log) for factor in factors]
                sums = _einsum(powers + weights, self.factors + self.masks, self.output, size_of)
                if picks:
                    sums = gather(sums, 0, *picks)
                if _is_trusted(sums.detach(), factors, p, in_log):
                    return sums, self._count(weights, size_of) if masks else None, own_type
        return None

    def _count(self, weights: Sequence[Tensor], size_of: dict[str, int]) -> Tensor:
        """Laid out like the sums."""
        kept = self.picked + self.output[len(self.members) :]
        letters = set("".join(self.masks))
        counts = _einsum(
            weights, self.masks, "".join(letter for letter in kept if letter in letters), size_of
        )
        repeats = prod(size_of[letter] for letter in set("".join(self.factors)) - letters - set(self.output))
        return counts.reshape([size_of[letter] if letter in letters else 1 for letter in kept]) * repeats

    def _sizes(self, sizes: Sequence[int]) -> dict[str, int]:
        return {letter(axis): size for axis, size in enumerate((*sizes, *self.members))}


def letter(axis: int) -> str:
    return str(opt_einsum.get_symbol(axis))


def root(means: Tensor, p: float, in_log: bool) -> Tensor:
    if in_log:
        return (to_log(means) / p).clamp(max=0)
    if p != 1:
        means = safe_power(means, 1 / p) if p > 1 else means ** (1 / p)
    return means.clamp(max=1)  # rounding in the sums can pass 1


def _without_autocast(device_type: str) -> AbstractContextManager[object]:
    is_on = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
    return torch.autocast(device_type, enabled=False) if is_on else nullcontext()


def _has_exact_matmul(device: torch.device) -> bool:
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("none", "ieee")


def _power(factor: Tensor, p: float, in_log: bool) -> Tensor:
    if in_log:
        return (factor * p).exp()
    return safe_power(factor, p) if 0 < p < 1 else power(factor, p)


def _is_trusted(sums: Tensor, factors: Sequence[Tensor], p: float, in_log: bool) -> bool:
    if sums.is_meta:
        return True
    bound = _TRUSTED[sums.dtype]
    low, high = (end.item() for end in torch.aminmax(sums))
    if not high < 1 / bound:
        return False
    if low > bound or p < 0:
        return True
    # A small sum is right if no product of the factors' smallest non-zero values can underflow.
    smallest = 0.0
    for factor in map(Tensor.detach, factors):
        if in_log:
            smallest += factor.masked_fill(factor < ZERO_BOUND, 0).min().item()
        else:
            smallest += log((factor + (factor == 0)).min().item())
    return smallest * p > log(bound) * 1.2


def _einsum(
    operands: Sequence[Tensor], terms: tuple[str, ...], output: str, size_of: dict[str, int]
) -> Tensor:
    operands = list(operands)
    for step in _path(terms, output, size_of):
        taken = [operands.pop(position) for position in step.operands]
        operands.append(torch.einsum(f"{','.join(step.terms)}->{step.result}", *taken))
    return operands[0]


def _path(terms: tuple[str, ...], output: str, size_of: dict[str, int]) -> tuple[Step, ...]:
    # An order that is best for some sizes is good for those nearby, so new batch sizes find it cached.
    return _search(
        terms, output, tuple(tuple(1 << size_of[axis].bit_length() for axis in term) for term in terms)
    )


@cache
def _search(terms: tuple[str, ...], output: str, shapes: tuple[tuple[int, ...], ...]) -> tuple[Step, ...]:
    _, info = opt_einsum.contract_path(f"{','.join(terms)}->{output}", *shapes, shapes=True)
    steps = []
    for operands, _, equation, _, _ in info.contraction_list:
        left, result = equation.split("->")
        steps.append(Step(tuple(operands), tuple(left.split(",")), result))
    return tuple(steps)
