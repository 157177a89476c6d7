"""Gradients in log space for plain truths of exactly 0 or 1, which have no finite logarithm to carry one.

The logarithms get no gradient for them. It comes from evaluating the formula again in linear space.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..tensors.reading import extremes, readable


def held_at_edges(truths: Tensor) -> Tensor:
    """With no gradient for the zeros and ones; the very same tensor if that changes nothing."""
    if not truths.requires_grad or truths.numel() == 0:
        return truths
    if readable(truths) and (ends := extremes(truths))[0] > 0 and ends[1] < 1:
        return truths
    return torch.where((truths == 0) | (truths == 1), truths.detach(), truths)


def with_edges(
    results: Sequence[Tensor],
    truths: Sequence[Tensor],
    held: Sequence[Tensor],
    in_linear_space: Callable[..., Sequence[Tensor]],
    across_ranks: bool,
) -> Sequence[Tensor]:
    """`in_linear_space(*truths)` gives the first results again. Any more are the logarithms of those."""
    # What one rank evaluates, all must.
    if not any(a is not b or (across_ranks and a.requires_grad) for a, b in zip(truths, held, strict=True)):
        return results
    return mended(results, in_linear_space(*truths), in_linear_space(*held))


def mended(results: Sequence[Tensor], values: Sequence[Tensor], without: Sequence[Tensor]) -> list[Tensor]:
    """The results, with the part of the gradient that `values` have and `without` lack."""
    zeros = [(a - a.detach()) - (b - b.detach()) for a, b in zip(values, without, strict=True)]
    for a, b in zip(values[: len(results) - len(values)], without, strict=False):
        is_tiny = a < torch.finfo(results[0].dtype).tiny  # its logarithm's slope would overflow
        a, b = (value.masked_fill(is_tiny, 1).log() for value in (a, b))
        zeros.append((a - a.detach()) - (b - b.detach()))
    return [result + zero.to(result.dtype) for result, zero in zip(results, zeros, strict=True)]
