"""Moving values between axes. A value is a tensor or a record of tensors; feature axes come last."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

import torch
from torch import Tensor

from .shapes import reshaped, unflattened
from .sums import add_up, pick

Value = Any  # a tensor, or a tuple, list or dict of values
Window = Sequence[slice]


def map_value(function: Callable[[Tensor], Tensor], value: Value) -> Value:
    if isinstance(value, Tensor):
        return function(value)
    return rebuild(value, [map_value(function, item) for item in items(value)])


def items(record: Value) -> Sequence[Value]:
    return list(record.values()) if isinstance(record, Mapping) else record


def rebuild(record: Value, parts: Sequence[Value]) -> Value:
    if isinstance(record, Mapping):
        return dict(zip(record, parts, strict=True))
    return record._make(parts) if hasattr(record, "_make") else type(record)(parts)


def tensors(value: Value) -> list[Tensor]:
    return [value] if isinstance(value, Tensor) else [leaf for item in items(value) for leaf in tensors(item)]


def concatenate(*values: Value) -> Value:
    if isinstance(values[0], Tensor):
        return torch.cat(values)
    keys = values[0].keys() if isinstance(values[0], Mapping) else range(len(values[0]))
    return rebuild(values[0], [concatenate(*[value[key] for value in values]) for key in keys])


def split(value: Value, lengths: Sequence[int]) -> Sequence[Value]:
    """The inverse of `concatenate`."""
    if len(lengths) == 1 or isinstance(value, Tensor):
        return [value] if len(lengths) == 1 else value.split_with_sizes(lengths)
    columns = [split(item, lengths) for item in items(value)]
    return [rebuild(value, parts) for parts in zip(*columns, strict=True)]


def align(value: Value, missing: tuple[int, ...]) -> Value:
    """Inserts axes of size 1, so that the value broadcasts against others."""
    if not isinstance(value, Tensor):
        return map_value(lambda leaf: align(leaf, missing), value)
    for dim in missing:
        value = value.unsqueeze(dim)
    return value


def reorder(value: Value, order: tuple[int, ...]) -> Value:
    return map_value(lambda leaf: leaf.permute(*order, *range(len(order), leaf.ndim)), value)


def select(value: Value, dim: int, position: int) -> Value:
    return map_value(lambda leaf: leaf.select(dim, position), value)


def split_axis(value: Value, dim: int, *sizes: int) -> Value:
    return map_value(lambda leaf: unflattened(leaf, dim, sizes), value)


def merge_axes(value: Value, count: int) -> Value:
    """The first `count` axes as one."""
    return map_value(lambda leaf: leaf.flatten(0, count - 1) if count else leaf.unsqueeze(0), value)


def contiguous(value: Value) -> Value:
    """Gathering from a transposed table is several times slower than copying it first."""
    return value.contiguous() if isinstance(value, Tensor) else map_value(Tensor.contiguous, value)


def common_shape(values: Sequence[Tensor]) -> torch.Size:
    """torch.broadcast_shapes imports SymPy, which takes a third of a second."""
    shape: torch.Size = torch.broadcast_tensors(*values)[0].shape
    return shape


def ravel(indexes: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    """Row-major positions; the indexes broadcast."""
    flat = indexes[0]
    for index, size in zip(indexes[1:], sizes[1:], strict=True):
        flat = torch.add(index, flat, alpha=size)
    return flat


def unravel(flat: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    indexes = []
    for size in reversed(sizes[1:]):
        indexes.append(flat % max(size, 1))
        flat = flat // max(size, 1)
    return [flat, *reversed(indexes)][: len(sizes)]


def gather(value: Value, dim: int, *indexes: Tensor) -> Value:
    """Replaces one axis per index, from `dim` on, by the axes that the indexes broadcast to."""
    if not isinstance(value, Tensor):
        return map_value(lambda leaf: gather(leaf, dim, *indexes), value)
    end = dim + len(indexes)
    flat = ravel(indexes, value.shape[dim:end])
    if flat.device != value.device:
        flat = flat.to(value.device)
    if end > dim + 1:
        value = value.flatten(dim, end - 1)
    if value.shape[dim] == 0:  # only excluded instances can point into an empty axis, at position 0
        value = value.sum(dim, keepdim=True).to(value.dtype)
    if flat.ndim == 1:
        return pick(value, dim, flat)
    taken = pick(value, dim, flat.reshape(-1))
    return reshaped(taken, (*value.shape[:dim], *flat.shape, *value.shape[dim + 1 :]))


def scatter(values: Tensor, source: Tensor, dim: int, *indexes: Tensor) -> Tensor:
    """The transpose of `gather(source, dim, *indexes)`: sums `values` into the places they came from."""
    end = dim + len(indexes)
    flat = ravel(indexes, source.shape[dim:end]).reshape(-1).to(values.device)
    before, length, after = source.shape[:dim], prod(source.shape[dim:end]), source.shape[end:]
    sums = add_up(reshaped(values, (*before, flat.shape[0], *after)), dim, flat, length + 1)
    return reshaped(sums.narrow(dim, 0, length), source.shape)


def join_rows(lengths: tuple[int | None, ...], *parts: Tensor) -> Tensor:
    """Parts along axis 0. A part of length None lacks that axis, and is one row."""
    if all(length is None for length in lengths):
        return torch.stack(parts) if len(parts) > 1 else parts[0].unsqueeze(0)
    rows = [part.unsqueeze(0) if n is None else part for n, part in zip(lengths, parts, strict=True)]
    return torch.cat(rows) if len(rows) > 1 else rows[0]


def split_rows(lengths: tuple[int | None, ...], whole: Tensor) -> list[Tensor]:
    """The inverse of `join_rows`."""
    pieces = whole.split([1 if length is None else length for length in lengths])
    return [
        piece.squeeze(0) if length is None else piece for length, piece in zip(lengths, pieces, strict=True)
    ]


def expand(value: Tensor, *sizes: int) -> Tensor:
    return value.expand(sizes)


def positions(size: int, device: torch.device) -> Tensor:
    return torch.arange(size, device=device)


def owned(value: Tensor) -> Tensor:
    return value.clone(memory_format=torch.contiguous_format)


def windows(sizes: Sequence[int], tile: Sequence[int]) -> Iterator[Window]:
    steps = zip(sizes, tile, strict=True)
    return product(*[[slice(at, min(at + n, size)) for at in range(0, size, n)] for size, n in steps])
