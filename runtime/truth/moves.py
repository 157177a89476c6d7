"""The weights and logits of a knowledge enhancer."""

from math import exp
from typing import Any

import torch
from torch import Tensor, nn

from ..tensors.bounds import at_most
from ..tensors.reading import extremes, free_to_read
from ..tensors.shapes import reshaped
from .primitives import Primitive
from .scalars import greater, lesser

# Infinite logits are held to this size, and a literal that is not there gets ten times less.
LARGEST_LOGIT = 1e29
FINITE = Primitive(
    "finite",
    lambda logits: nn.functional.hardtanh(logits, -LARGEST_LOGIT, LARGEST_LOGIT),
    lambda logit: greater(lesser(logit, LARGEST_LOGIT), -LARGEST_LOGIT),
)
# Up to this size, the cube of a logit's exponential, as in second derivatives, fits well into float32.
MODERATE_LOGIT = 20.0
_FLOOR = exp(-MODERATE_LOGIT - 1)
FLOORED_POWER = Primitive(
    "floored_power", lambda total: total.clamp(min=_FLOOR), lambda total: greater(total, _FLOOR)
)
AT_LEAST_ONE = Primitive("at_least_one", lambda count: count.clamp(min=1), lambda count: greater(count, 1))


def is_moderate(logits: Tensor) -> bool:
    if not free_to_read(logits) or logits.layout != torch.strided:
        return False
    return not logits.numel() or all(abs(end) <= MODERATE_LOGIT for end in extremes(logits))


def moved_table(table: Tensor, moves: Tensor) -> Tensor:
    return table.to(moves.dtype) + reshaped(moves, table.shape)


class Revivable(torch.autograd.Function):
    """max(0, weight), whose gradient also passes below 0 if it would raise the weight."""

    @staticmethod
    def forward(ctx: Any, raw: Tensor) -> Tensor:
        ctx.save_for_backward(raw)
        return raw.clamp(min=0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (raw,) = ctx.saved_tensors
        return torch.where(raw > 0, gradient, at_most(gradient, 0))
