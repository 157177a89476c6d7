"""Truths as logarithms.

The logarithm of 0 is carried as a huge finite number, so that no sum, product or gradient is NaN.
"""

import torch
from torch import Tensor

from fol.runtime.bounds import at_most

LOG_ZERO = -1e30
# A mean over 10^11 instances shrinks LOG_ZERO by that factor; all below this bound still stands for 0.
ZERO_BOUND = -1e18


def crisp(holds: bool, in_log: bool) -> float:
    return (0.0 if holds else LOG_ZERO) if in_log else float(holds)


def floored(logs: Tensor) -> Tensor:
    # clamp has the same values, and a backward pass several times slower.
    return torch.nn.functional.hardtanh(logs, LOG_ZERO, 1.0)


def to_log(truths: Tensor) -> Tensor:
    zero = truths == 0
    return torch.where(zero, LOG_ZERO, (truths + zero).log())


def finish_log(logs: Tensor) -> Tensor:
    """The logarithms as users see them, with -inf for 0."""
    return logs.masked_fill(logs < ZERO_BOUND, -torch.inf)


def one_minus_exp(logs: Tensor) -> Tensor:
    return 0 - logs.expm1()  # negation would give -0


def log_complement(logs: Tensor) -> Tensor:
    """log(1 - exp(logs)), accurate at both ends."""
    near_one = logs > -0.7
    far = torch.log1p(-at_most(logs, -0.5).exp())
    return torch.where(near_one, to_log(-at_most(logs, 0).expm1()), far)


def add_logs(a: Tensor, b: Tensor) -> Tensor:
    return a + b
