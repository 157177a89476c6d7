"""Truths as logarithms, and complements in both spaces.

The logarithm of 0 is carried as a huge finite number, so that no sum, product or gradient is NaN.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto

import torch
from torch import Tensor

from ..tensors.bounds import at_most
from ..tensors.reading import is_tracing, readable
from .primitives import Primitive, Trait, complement
from .scalars import Scalar, greater, lesser, where, with_slopes

LOG_ZERO = -1e30
# A mean over 10^11 instances shrinks LOG_ZERO by that factor; all below this bound still stands for 0.
ZERO_BOUND = -1e18


class Side(Enum):
    """Which number stands for a formula: its truth, or 1 minus that."""

    TRUTH = auto()
    FALSITY = auto()

    def __invert__(self) -> "Side":
        return Side.FALSITY if self is Side.TRUTH else Side.TRUTH

    def crisp(self, holds: bool, in_log: bool) -> float:
        is_one = holds == (self is Side.TRUTH)
        return (0.0 if is_one else LOG_ZERO) if in_log else float(is_one)


def floored(logs: Tensor) -> Tensor:
    # clamp has the same values, and a backward pass several times slower.
    return torch.nn.functional.hardtanh(logs, LOG_ZERO, 1.0)


def to_log(truths: Tensor) -> Tensor:
    zero = truths == 0
    return torch.where(zero, LOG_ZERO, (truths + zero).log())


def finish_log(logs: Tensor) -> Tensor:
    """The logarithms as users see them, with -inf for 0."""
    return logs.masked_fill(logs < ZERO_BOUND, -torch.inf)


def expm1(logs: Tensor) -> Tensor:
    """The older exporter to ONNX lacks it."""
    return (logs.double().exp() - 1).to(logs.dtype) if is_tracing() else logs.expm1()


def log_add(a: Tensor, b: Tensor) -> Tensor:
    """That exporter lacks `logaddexp` too, whose second derivative is NaN where one side is far below."""
    is_above = a > b
    high, low = torch.where(is_above, a, b), torch.where(is_above, b, a)
    return high + (low - high).exp().log1p()


def scalar_log_add(a: Scalar, b: Scalar) -> Scalar:
    return where(a > b, a, b) + where(a > b, b - a, a - b).apply("exp").apply("log1p")


def one_minus_exp(logs: Tensor) -> Tensor:
    return 0 - expm1(logs)  # negation would give -0


def log_complement(logs: Tensor) -> Tensor:
    """log(1 - exp(logs)), accurate at both ends."""
    near_one = logs > -0.7
    far = torch.log1p(-at_most(logs, -0.5).exp())
    rest = -expm1(at_most(logs, 0))
    # The slope at a subnormal number would overflow.
    return torch.where(near_one, to_log(rest.masked_fill(rest < torch.finfo(rest.dtype).tiny, 0)), far)


def _scalar_log_complement(log: Scalar) -> Scalar:
    rest = -lesser(log, 0).apply("expm1")
    value = where(log > -0.7, rest.apply("log"), (-log.apply("exp")).apply("log1p"))
    return with_slopes(value, (log, where(rest > 0, -log.apply("exp") / greater(rest, log.tiny), 0)))


def _refined(estimate: Tensor, carefully: Callable[[], Sequence[Tensor]], in_log: bool) -> Tensor:
    plain = log_complement(estimate) if in_log else complement(estimate)
    if readable(estimate):
        count = estimate.numel()
        if count == 0 or not (estimate if count == 1 else estimate.detach().amax()).item() > near_one(in_log):
            return plain
    return torch.where(estimate > near_one(in_log), carefully()[0], plain)


def near_one(in_log: bool) -> float:
    """Above this, 1 - v has lost two digits."""
    return -0.01 if in_log else 0.99


TO_LOG = Primitive("to_log", to_log, lambda truth: truth.apply("log"))
ONE_MINUS_EXP = Primitive("one_minus_exp", one_minus_exp, lambda log: 0 - log.apply("expm1"))
# The slope of torch's `expm1` rounds to 0 with a small sat, whose logarithm has a slope as large.
LOSS_OF_LOG = Primitive(
    "loss_of_log",
    lambda logs: torch.where(logs > -0.7, one_minus_exp(logs), 1 - logs.exp()),
    ONE_MINUS_EXP.scalar_form,
)
LOG_COMPLEMENT = Primitive("log_complement", log_complement, _scalar_log_complement, Trait.COMPLEMENTS)
COMPLEMENT = Primitive("complement", complement, lambda a: 1 - a, Trait.COMPLEMENTS, LOG_COMPLEMENT)
# 1 - v; and where that is nearly 0, the result of a function that works it out from the other side.
REFINED = Primitive("refined", _refined, traits=Trait.COMPLEMENTS)
