"""Calling groundings: once for each distinct tuple of arguments that some instance needs."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any

import numpy
import torch
from torch import Tensor

from ..limits import Limits
from ..tensors.indexing import Value, concatenate, map_value, split, tensors
from ..tensors.reading import is_traced
from ..tensors.room import Room, current_room
from .batches import Batch, form
from .chunks import Chunks, may_be_large
from .modules import leaves_behind, modules_of, trial
from .subjects import Subject, describe


def call(
    grounding: Callable[..., Any], subject: Subject, limits: Limits, *calls: Sequence[Any]
) -> Sequence[Value]:
    """For the fields of each Batch, the output for every combination, as rows."""
    batches = [Batch(*fields) for fields in calls]
    if is_traced():
        return _as_one(grounding, subject, batches)
    room = None if subject.in_rounds else current_room()
    if room is not None and room.earlier and (outputs := _replayed(room, subject, batches)):
        return outputs
    if chunks := plan_chunks(grounding, subject, limits, batches):
        chunks.check(sum(batch.rows for batch in batches))
    if chunks and chunks.are_possible:
        outputs = [
            chunks.run(batch) if batch.rows else _as_one(grounding, subject, [batch])[0] for batch in batches
        ]
    else:
        outputs = _as_one(grounding, subject, batches)
    if room is not None:
        room.calls.append((subject.name, batches, outputs))
    return outputs


def plan_chunks(
    grounding: Callable[..., Any], subject: Subject, limits: Limits, batches: Sequence[Batch]
) -> Chunks | None:
    """None if the call is small."""
    large = [batch for batch in batches if may_be_large(grounding, batch, limits)]
    if not large:
        return None
    largest = max(large, key=lambda batch: batch.rows)
    limits.allow(largest.rows, subject.span)
    return Chunks(partial(_call_on_rows, grounding, subject), largest, subject, limits)


def _replayed(room: Room, subject: Subject, batches: Sequence[Batch]) -> list[Value] | None:
    """The outputs that an abandoned plan got for the same rows, so that no row goes through twice."""
    known = [pair for name, *call in room.earlier if name == subject.name for pair in zip(*call, strict=True)]
    outputs = []
    for batch in batches:
        matches = ((batch.rows_among(other), output) for other, output in known)
        rows, output = next((match for match in matches if match[0] is not None), (None, None))
        if rows is None:
            return None
        outputs.append(map_value(itemgetter(rows), output))
    return outputs


def _as_one(grounding: Callable[..., Any], subject: Subject, batches: Sequence[Batch]) -> list[Value]:
    """Its rows may interact, as under batch norm. So it gets as one batch all that fit together."""
    if len(batches) == 1:
        return [_call(grounding, subject, batches[0].rows, batches[0].whole())]
    alike: dict[Hashable, list[int]] = {}
    arguments = [batch.whole(copy=False) for batch in batches]
    for at, each in enumerate(arguments):
        alike.setdefault(form(each, 1), []).append(at)
    outputs: list[Value] = [None] * len(batches)
    for places in alike.values():
        parts = [batches[at].rows for at in places]
        together = [concatenate(*column) for column in zip(*[arguments[at] for at in places], strict=True)]
        output = _call(grounding, subject, sum(parts), together)
        for at, part in zip(places, split(output, parts), strict=True):
            outputs[at] = part
    return outputs


def _call_on_rows(grounding: Callable[..., Any], subject: Subject, *arguments: Value) -> Value:
    return _call(grounding, subject, length(arguments), arguments)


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
    if not is_traced():
        with suppress(Exception), trial() as modules:
            output = _checked(grounding(*arguments), subject, 0)
            linked = [leaf for part in tensors(output) for leaf in leaves_behind(part)]
            # A dense gradient, even of zeros, would stop the optimizer of a sparse embedding.
            sparse = {id(module.weight) for module in modules if getattr(module, "sparse", False) is True}
            linked = [leaf for leaf in linked if id(leaf) not in sparse]
    zero: Tensor | int = sum(
        tensor.unsqueeze(0)[:0].sum().to(subject.device)
        for tensor in linked
        if tensor.requires_grad and not isinstance(tensor, torch.nn.UninitializedParameter)
    )
    return map_value(lambda leaf: leaf.detach() + zero if leaf.is_floating_point() else leaf, output)
