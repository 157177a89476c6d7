"""Calling groundings: once for each distinct tuple of arguments that some instance needs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor

from fol.runtime.costs import Limits
from fol.runtime.indexing import Value, concatenate, map_value, tensors
from fol.runtime.keys import distinct
from fol.runtime.subjects import Subject, describe

# Crossed arguments are copied out this many rows at a time.
CHUNK_ROWS = 1 << 17
MERGED_ROWS = 1 << 12


class Demand(NamedTuple):
    known: list[Tensor]  # every tuple so far, as one vector per argument
    new: list[Tensor]  # the tail of those, which no earlier call has seen
    positions: list[Tensor]  # for each use, where its tuples are among the known


def demand(
    known: Sequence[Tensor] | None,
    uses: Sequence[Sequence[Any]],
    bound: int | None,
    subject: Subject,
    limits: Limits,
) -> Demand:
    """Each use is its keys, and last which of them are needed, or None for all. They broadcast.

    `bound` is the size of the pool, if there is one argument.
    """
    if known is None and bound is not None and all(needed is None for _, needed in uses):
        keys = [key for key, _ in uses]
        marks = keys[0].new_zeros(bound if bound <= sum([key.numel() for key in keys]) else 0)
        for key in keys if len(marks) else ():
            marks.index_fill_(0, key.reshape(-1), 1)
        if len(marks) and marks.all():  # every row is needed, and stays where it is
            rows = [torch.arange(bound, device=marks.device)]
            return Demand(rows, rows, keys)
    parts = [] if known is None else [[key.reshape(-1) for key in torch.broadcast_tensors(*known)]]
    seen = len(parts[0][0]) if parts else 0
    layouts: list[tuple[torch.Size, Tensor | None]] = []
    for *keys, needed in uses:
        limits.allow_list(prod(map(max, zip(*[key.shape for key in keys], strict=True))), subject.span)
        keys = torch.broadcast_tensors(*keys) if len(keys) > 1 else keys
        shape = keys[0].shape
        chosen = None if needed is None else needed.expand(shape).reshape(-1).nonzero().squeeze(1)
        flat = [key.reshape(-1) for key in keys]
        parts.append(flat if chosen is None else [key.index_select(0, chosen) for key in flat])
        layouts.append((shape, chosen))
    columns = [torch.cat(column) for column in zip(*parts, strict=True)] if len(parts) > 1 else parts[0]
    firsts, places = distinct(columns)
    columns = [column.index_select(0, firsts) for column in columns]
    pieces = places.split([len(part[0]) for part in parts])[known is not None :]
    positions = [
        (piece if chosen is None else piece.new_zeros(prod(shape)).index_copy_(0, chosen, piece)).view(shape)
        for piece, (shape, chosen) in zip(pieces, layouts, strict=True)
    ]
    return Demand(columns, [column[seen:] for column in columns] if seen else columns, positions)


def call(
    grounding: Callable[..., Any], subject: Subject, limits: Limits, shape: Sequence[int], *arguments: Value
) -> Value:
    """The grounding's output for every combination in `shape`, to which the arguments broadcast, as rows."""
    rows = prod(shape)
    if rows == 0:
        return _call_on_nothing(grounding, subject, [_rows(argument, shape) for argument in arguments])
    if len(shape) > 1:
        limits.allow_list(rows, subject.span)
        step = max(1, CHUNK_ROWS * shape[0] // rows)
        if step < shape[0]:
            chunks = [
                call(
                    grounding,
                    subject,
                    limits,
                    (min(step, shape[0] - start), *shape[1:]),
                    *_slice(arguments, start, step),
                )
                for start in range(0, shape[0], step)
            ]
            return concatenate(*chunks)
    batches = [_rows(argument, shape) for argument in arguments]
    try:
        output = grounding(*batches)
    except Exception as error:
        error.add_note(f"This came from the {subject}, called with {'; '.join(map(describe, batches))}.")
        raise
    return _checked(output, subject, rows)


def call_together(
    grounding: Callable[..., Any], subject: Subject, limits: Limits, *calls: Sequence[Any]
) -> Sequence[Tensor]:
    """Several calls, each a shape and its arguments. A module's cost per call outweighs a small copy."""
    counts = [prod(shape) for shape, *_ in calls]
    if (
        isinstance(grounding, torch.nn.Module)
        and not torch.compiler.is_compiling()
        and 0 not in counts
        and sum(counts) <= MERGED_ROWS
    ):
        columns = list(
            zip(
                *[[_rows(argument, shape) for argument in arguments] for shape, *arguments in calls],
                strict=True,
            )
        )
        if all(map(_are_alike, columns)):
            output: Tensor = call(grounding, subject, limits, (sum(counts),), *map(torch.cat, columns))
            return output.split_with_sizes(counts)
    return [call(grounding, subject, limits, *parts) for parts in calls]


def _are_alike(parts: Sequence[Value]) -> bool:
    forms = {isinstance(part, Tensor) and (part.dtype, part.device, part.shape[1:]) for part in parts}
    return len(forms) == 1 and False not in forms


def length(value: Value) -> int:
    return tensors(value)[0].shape[0]


def extend(earlier: Value, new: Value) -> Value:
    """Skips an empty side, which may lack the right shape."""
    if length(new) == 0:
        return earlier
    return new if length(earlier) == 0 else concatenate(earlier, new)


def _slice(arguments: Value, start: int, rows: int) -> Value:
    return map_value(lambda leaf: leaf if len(leaf) == 1 else leaf[start : start + rows], arguments)


def _rows(value: Value, shape: Sequence[int]) -> Value:
    if not isinstance(value, Tensor):
        return map_value(lambda leaf: _rows(leaf, shape), value)
    if len(shape) == 1 and value.shape[0] == shape[0]:
        return value
    features = value.shape[len(shape) :]
    # A copy of an expanded constant, as `.view` in a model fails on a stride of 0.
    return value.expand((*shape, *features)).reshape(prod(shape), *features).contiguous()


def _checked(output: Any, subject: Subject, rows: int) -> Value:
    if isinstance(output, numpy.ndarray):
        output = torch.from_numpy(output.copy())
    if subject.arity == 0 and isinstance(output, Tensor) and output.ndim == (subject.size is not None):
        output = output.unsqueeze(0)
    if subject.role == "function":
        try:
            fits = all(leaf.shape[:1] == (rows,) for leaf in tensors(output))
        except (TypeError, RecursionError):
            fits = False
        if not fits:
            raise subject.mismatch(f"a tensor of shape [{rows}, ...] for {rows} rows", describe(output))
        return output
    shape = (rows,) if subject.size is None else (rows, subject.size)
    if isinstance(output, Tensor) and subject.size is None and output.shape == (rows, 1):
        output = output.squeeze(1)
    if not isinstance(output, Tensor) or output.shape != shape:
        raise subject.mismatch(f"a tensor of shape {list(shape)} for {rows} rows", describe(output))
    if subject.role == "relation" and output.dtype != torch.bool:
        raise subject.mismatch(
            "bools", describe(output), "a relation is crisp; declare a fuzzy one with `pred`"
        )
    return output


def _call_on_nothing(grounding: Callable[..., Any], subject: Subject, arguments: Sequence[Value]) -> Value:
    """No row is needed, but the call links the parameters to the loss, so that they get gradients of 0.

    Many models fail on an empty batch, for instance at `view(len(x), -1)`. That is not the user's mistake.
    """
    with suppress(Exception):
        return _checked(grounding(*arguments), subject, 0)
    leaves = tensors(arguments)
    shape = (0,) if subject.size is None else (0, subject.size)
    output = torch.zeros(shape, device=leaves[0].device, requires_grad=torch.is_grad_enabled())
    if subject.role == "relation":
        return output.bool()
    owner = getattr(grounding, "__self__", grounding)
    for tensor in [*leaves, *(owner.parameters() if isinstance(owner, torch.nn.Module) else ())]:
        if tensor.is_floating_point():
            output = output + tensor.unsqueeze(0)[:0].sum().view(1)
    return output
