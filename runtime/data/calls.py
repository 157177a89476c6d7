"""Calling groundings: once for each distinct tuple of arguments that some instance needs."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor

from ..limits import Limits
from ..tensors.indexing import Value, concatenate, map_value, owned, split, tensors, unravel
from ..tensors.keys import distinct
from ..tensors.reading import readable
from .modules import leaves_behind, modules_of, rows_interact, trial
from .subjects import Subject, describe

# Crossed arguments are copied out this many rows at a time.
CHUNK_ROWS = 1 << 17
# A network is first tried on this many, to see whether it may be given chunks.
TRIAL_ROWS = 96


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
    grounding: Callable[..., Any], subject: Subject, limits: Limits, *calls: Sequence[Any]
) -> Sequence[Value]:
    """For each shape and arguments that broadcast to it, the output for every combination, as rows.

    Its rows may interact, as under batch norm. So it gets as one batch all that fit together.
    """
    counts, is_large = [prod(shape) for shape, *_ in calls], False
    for rows, (shape, *_) in zip(counts, calls, strict=True):
        if len(shape) > 1:
            limits.allow_list(rows, subject.span)
            is_large = is_large or rows > CHUNK_ROWS
    if is_large and not _needs_one_batch(grounding, subject, calls):
        return [_call_in_chunks(grounding, subject, shape, arguments) for shape, *arguments in calls]
    alike: dict[Hashable, list[int]] = {}
    for at, (shape, *arguments) in enumerate(calls):
        alike.setdefault(_form(arguments, len(shape)) if len(calls) > 1 else None, []).append(at)
    outputs: list[Value] = [None] * len(calls)
    for places in alike.values():
        parts = [counts[at] for at in places]
        output = _call(grounding, subject, sum(parts), _batch([calls[at] for at in places]))
        for at, part in zip(places, split(output, parts), strict=True):
            outputs[at] = part
    return outputs


def _batch(calls: Sequence[Sequence[Any]]) -> list[Value]:
    """Always a copy: a callable may write to its arguments, which are the user's data, kept, or shared."""
    shape, *arguments = calls[0]
    if len(calls) == 1:
        return [map_value(partial(_copied_rows, shape), argument) for argument in arguments]
    columns = zip(
        *[[_rows(argument, shape) for argument in arguments] for shape, *arguments in calls], strict=True
    )
    return [concatenate(*column) for column in columns]


def _copied_rows(shape: Sequence[int], value: Tensor) -> Tensor:
    features = value.shape[len(shape) :]
    if len(shape) == 1 and value.shape[0] == shape[0]:
        return value.clone()
    return owned(value.expand((*shape, *features))).view(prod(shape), *features)


def _form(value: Value, rank: int) -> Hashable:
    if isinstance(value, Tensor):
        return value.dtype, value.device, value.shape[rank:]
    if isinstance(value, list | tuple):
        return tuple([_form(part, rank) for part in value])
    return frozenset((key, _form(part, rank)) for key, part in value.items())


def _needs_one_batch(grounding: Callable[..., Any], subject: Subject, calls: Sequence[Sequence[Any]]) -> bool:
    shape, *arguments = max(calls, key=lambda parts: prod(parts[0]))
    if not readable(tensors(arguments)[0]):
        return True
    places = torch.randint(prod(shape), (TRIAL_ROWS,), generator=torch.Generator().manual_seed(0))
    index = tuple(unravel(places, shape))
    sample = map_value(lambda leaf: leaf.expand(*shape, *leaf.shape[len(shape) :])[index], arguments)
    return rows_interact(lambda *batch: _call(grounding, subject, length(batch), batch), sample)


def _call_in_chunks(
    grounding: Callable[..., Any], subject: Subject, shape: Sequence[int], arguments: Sequence[Value]
) -> Value:
    step = max(1, CHUNK_ROWS * shape[0] // max(prod(shape), 1) if len(shape) > 1 else shape[0])
    chunks = []
    for start in range(0, max(shape[0], 1), step):
        part = (min(step, shape[0] - start), *shape[1:])
        batch = _batch([(part, *_slice(arguments, start, step))])
        chunks.append(_call(grounding, subject, prod(part), batch))
    return concatenate(*chunks) if len(chunks) > 1 else chunks[0]


def _call(grounding: Callable[..., Any], subject: Subject, rows: int, batch: Sequence[Value]) -> Value:
    if subject.home is not None:
        batch = [map_value(subject.handed_over, argument) for argument in batch]
    if rows == 0:
        return _call_on_nothing(grounding, subject, batch)
    try:
        output = grounding(*batch)
    except Exception as error:
        error.add_note(f"This came from the {subject}, called with {'; '.join(map(describe, batch))}.")
        raise
    return _checked(output, subject, rows)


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
    return value.expand((*shape, *features)).reshape(prod(shape), *features)


def _checked(output: Any, subject: Subject, rows: int) -> Value:
    if isinstance(output, (numpy.ndarray, numpy.generic)):
        output = torch.tensor(output.copy(), device=subject.device)
    if rows == 1 and isinstance(output, Tensor):  # as after `.squeeze()`, or from a symbol without arguments
        if subject.role == "function":
            output = output if output.shape[:1] == (1,) else output.unsqueeze(0)
        elif output.ndim < 2 and output.numel() == (subject.size or 1):
            output = output.reshape((1,) if subject.size is None else (1, subject.size))
    if subject.role == "function":
        try:
            fits = all(leaf.shape[:1] == (rows,) for leaf in tensors(output))
        except (TypeError, RecursionError):
            fits = False
        if not fits:
            raise subject.mismatch(f"a tensor of shape [{rows}, ...] for {rows} rows", describe(output))
        return map_value(subject.taken_back, output)
    shape = (rows,) if subject.size is None else (rows, subject.size)
    if isinstance(output, Tensor) and subject.size is None and output.shape == (rows, 1):
        output = output.squeeze(1)
    if isinstance(output, Tensor) and subject.size == 1 and output.shape == (rows,):
        output = output.unsqueeze(1)
    if not isinstance(output, Tensor) or output.shape != shape:
        raise subject.mismatch(f"a tensor of shape {list(shape)} for {rows} rows", describe(output))
    if subject.role == "relation" and output.dtype != torch.bool:
        raise subject.mismatch(
            "bools", describe(output), "a relation is crisp; declare a fuzzy one with `pred`"
        )
    return subject.taken_back(output)


def _call_on_nothing(grounding: Callable[..., Any], subject: Subject, arguments: Sequence[Value]) -> Value:
    """No row is needed, but the call links the parameters to the loss, so that they get gradients of 0.

    Many models fail on an empty batch, at `view(len(x), -1)`, or give NaN, at `x.mean()`. That is not the
    user's mistake, so no gradient goes through the call itself.
    """
    output = torch.zeros((0,) if subject.size is None else (0, subject.size), device=subject.device)
    output = output.bool() if subject.role == "relation" else output
    linked = [
        *tensors(arguments),
        *(part for module in modules_of(grounding) for part in module.parameters()),
    ]
    if not torch.compiler.is_compiling():
        with suppress(Exception), trial() as modules:
            output = _checked(grounding(*arguments), subject, 0)
            linked = [leaf for part in tensors(output) for leaf in leaves_behind(part)]
            # A dense gradient, even of zeros, would stop the optimizer of a sparse embedding.
            sparse = {id(module.weight) for module in modules if getattr(module, "sparse", False) is True}
            linked = [leaf for leaf in linked if id(leaf) not in sparse]
    zero = sum(
        tensor.unsqueeze(0)[:0].sum().to(subject.device)
        for tensor in linked
        if tensor.requires_grad and not torch.nn.parameter.is_lazy(tensor)
    )
    return map_value(lambda leaf: leaf.detach() + zero if leaf.is_floating_point() else leaf, output)
