"""The moves of a knowledge enhancer."""

from typing import Any

import torch
from torch import Tensor

from fol.runtime.bounds import at_most

# Infinite logits are held to this size, and a literal that is not there gets ten times less.
LARGEST_LOGIT = 1e29


def finite(logits: Tensor) -> Tensor:
    return torch.nn.functional.hardtanh(logits, -LARGEST_LOGIT, LARGEST_LOGIT)


def first_move(weight: Tensor, *literals: Tensor) -> Tensor:
    """The weight times the first literal's share of the softmax."""
    if len(literals) == 2:
        return weight * (literals[0] - literals[1]).sigmoid_()
    return weight * torch.stack(torch.broadcast_tensors(*literals)).softmax(0)[0]


def all_moves(weight: Tensor, *literals: Tensor) -> tuple[Tensor, ...]:
    if len(literals) == 2:
        move = first_move(weight, *literals)
        return move, weight - move
    shares = torch.stack(torch.broadcast_tensors(weight, *literals)[1:]).softmax(0)
    return (weight * shares).unbind()


def moved(table: Tensor, moves: Tensor, has_members: bool) -> Tensor:
    """The table as it was bound, plus moves that have the members first."""
    moves = moves.movedim(0, -1) if has_members else moves.reshape(table.shape)
    return table.to(moves.dtype) + moves


class _AtLeastZero(torch.autograd.Function):
    """A clamp whose gradient also passes below 0 if it would raise the weight, which can so leave 0 again."""

    @staticmethod
    def forward(ctx: Any, raw: Tensor) -> Tensor:
        ctx.save_for_backward(raw)
        return raw.clamp(min=0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (raw,) = ctx.saved_tensors
        return torch.where(raw > 0, gradient, at_most(gradient, 0))


def at_least_zero(raw: Tensor) -> Tensor:
    weights: Tensor = _AtLeastZero.apply(raw)
    return weights
