"""BIO rules, and a CRF in plain torch that restates them. Tag 0 is O; then come B and I for each type."""

from collections.abc import Callable
from functools import cache
from math import inf

import torch
from torch import Tensor

SOURCE = """
family Tag(Text, Place) = Tags
relation Real(Text, Place)
continues: for (B, I) in Spans: forall s, t where t > 0 & Real(s, t): I(s, t) -> B(s, t - 1) | I(s, t - 1)
starts: for (_B, I) in Spans: forall s: ~I(s, 0)
"""


def sets(types: int) -> dict[str, list[str] | list[tuple[str, str]]]:
    spans = [(f"B{at}", f"I{at}") for at in range(types)]
    return {"Tags": ["O", *(tag for span in spans for tag in span)], "Spans": spans}


@cache
def allowed(tags: int) -> Tensor:
    """From a tag to the next. A text starts as if after O."""
    before, after = torch.arange(tags)[:, None], torch.arange(tags)
    return ((after == 0) | (after % 2 == 1) | (before == after) | (before == after - 1)).float()


def log_prob(
    log_total: Callable[[Tensor, Tensor], Tensor], z: Tensor, labels: Tensor, real: Tensor
) -> Tensor:
    logs = z.log_softmax(-1)
    return (logs.gather(2, labels.clamp(min=0)[..., None])[..., 0] * real).sum(1) - log_total(logs, real)


def in_logs(logs: Tensor, real: Tensor) -> Tensor:
    moves, (first, *rest) = allowed(logs.shape[-1]).log(), logs.unbind(1)
    alpha = first + moves[0]
    for step, is_real in zip(rest, real[:, 1:, None].unbind(1), strict=True):
        alpha = torch.where(is_real, (alpha[..., None] + moves).logsumexp(1) + step, alpha)
    return alpha.logsumexp(1)


def rescaled(logs: Tensor, real: Tensor) -> Tensor:
    """In probabilities, which underflow for extreme logits. Padding is a sure O."""
    moves, totals = allowed(logs.shape[-1]), []
    alpha = sure = torch.eye(len(moves))[0]
    for step in torch.where(real[..., None], logs.exp(), sure).unbind(1):
        alpha = (alpha @ moves) * step
        totals.append(alpha.sum(1, keepdim=True))
        alpha = alpha / totals[-1]
    return torch.cat(totals, 1).log().sum(1)


def by_halving(logs: Tensor, real: Tensor) -> Tensor:
    """The same as a tree of matrix products."""
    moves, total = allowed(logs.shape[-1]), 0
    steps = moves * torch.where(real[..., None], logs.exp(), torch.eye(len(moves))[0])[:, :, None]
    while steps.shape[1] > 1:
        pairs, odd = steps.split([steps.shape[1] & -2, steps.shape[1] & 1], 1)
        steps = torch.matmul(*pairs.unflatten(1, (-1, 2)).unbind(2))
        scales = steps.detach().amax((2, 3), keepdim=True)
        steps, total = torch.cat([steps / scales, odd], 1), total + scales.log().sum((1, 2, 3))
    return steps[:, 0, 0].sum(1).log() + total


def viterbi(z: Tensor, real: Tensor) -> Tensor:
    moves, pointers = allowed(z.shape[-1]).log(), []
    first, *rest = z.masked_fill(~real[..., None] & (torch.arange(len(moves)) > 0), -inf).unbind(1)
    best = first + moves[0]
    for step in rest:
        best, pointer = (best[:, None] + moves.t()).max(2)
        best += step
        pointers.append(pointer)
    path = [best.argmax(1, keepdim=True)]
    for pointer in reversed(pointers):
        path.append(pointer.gather(1, path[-1]))
    return torch.where(real, torch.cat(path[::-1], 1), z.argmax(2))
