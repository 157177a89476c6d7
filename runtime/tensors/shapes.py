"""Operations whose shapes the older exporter to ONNX gets wrong, in forms that it gets right."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from .reading import is_tracing


def reshaped(values: Tensor, shape: Sequence[int]) -> Tensor:
    """To it a 0 in a shape means "as before", so an empty result is cut from a larger one."""
    if not is_tracing() or len(shape) < 2:
        return values.reshape(shape)
    sizes = [size.clamp_min(1) if isinstance(size, Tensor) else max(size, 1) for size in shape]
    flat = values.reshape(-1)
    whole = torch.cat([flat, flat.new_zeros(prod(sizes) - flat.shape[0])]).view(sizes)
    return whole[tuple(map(slice, shape))]


def unflattened(values: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """After `unflatten`, it takes the example's sizes for constants."""
    if not is_tracing():
        return torch.unflatten(values, dim, sizes)
    return reshaped(values, (*values.shape[:dim], *sizes, *values.shape[dim % values.ndim + 1 :]))


def squeezed(values: Tensor, dims: tuple[int, ...]) -> Tensor:
    """It drops one axis at a time."""
    if not is_tracing():
        return values.squeeze(dims)
    for dim in sorted(dims, reverse=True):
        values = values.squeeze(dim)
    return values


def add_product(base: Tensor, a: Tensor, b: Tensor, value: int = 1) -> Tensor:
    """Its `addcmul` makes a vector of a single number."""
    return base + value * a * b if is_tracing() else torch.addcmul(base, a, b, value=value)


def first_to_last(values: Tensor) -> Tensor:
    """It takes no negative axis for `movedim`."""
    return values.movedim(0, values.ndim - 1)


def last_to_first(values: Tensor) -> Tensor:
    return values.movedim(values.ndim - 1, 0)
