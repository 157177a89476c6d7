"""Between a user's tables, with labels for them, and the matrices that circuits read."""

from collections.abc import Iterator, Sequence
from functools import reduce

import torch
from torch import Tensor

from .circuit import LARGEST_GAP, Form, Layout, Segment


def side_by_side(tables: Sequence[Tensor], layout: Layout, rows: int, device: torch.device) -> Tensor:
    """[rows, atoms], in float32 or float64. A copy, so that a later edit of a table changes no answer."""
    floats = [table.dtype for table in tables if table.is_floating_point()] or [torch.get_default_dtype()]
    dtype = reduce(torch.promote_types, floats, torch.float32)
    parts = [
        table.reshape(rows, count).to(dtype, copy=len(tables) == 1)
        for table, count in zip(tables, layout.columns, strict=True)
    ]
    return (
        parts[0]
        if len(parts) == 1
        else torch.cat([torch.empty(rows, 0, dtype=dtype, device=device), *parts], 1)
    )


def by_variable(layout: Layout, matrix: Tensor) -> Iterator[tuple[Segment, Tensor]]:
    """Each table's columns, as [rows, variables, width]."""
    parts = (
        (matrix,) if len(layout.segments) == 1 else matrix.split(layout.columns, 1) if layout.segments else ()
    )
    for segment, count, part in zip(layout.segments, layout.counts, parts, strict=True):
        yield segment, part.unflatten(1, (count, segment.width))


def joined(matrix: Tensor, parts: Sequence[Tensor]) -> Tensor:
    """The inverse of `by_variable`, for parts of any width."""
    flat = [part.flatten(1) for part in parts] or [matrix]
    return flat[0] if len(flat) == 1 else torch.cat(flat, 1)


def values_of(layout: Layout, atoms: Tensor) -> Tensor:
    """From atoms of 0 and 1, [rows, variables]."""
    parts = by_variable(layout, atoms.long())
    return joined(atoms, [part.argmax(-1) if each.form is Form.SOFTMAX else part for each, part in parts])


def finite_scores(layout: Layout, inputs: Tensor) -> tuple[Layout, Tensor]:
    """Logits in float64. Going against a certainty costs more than all else together, but can be done."""
    parts = [
        part.logit()
        if each.form is Form.TRUTHS
        else part - part.amax(-1, keepdim=True)
        if each.form is Form.SOFTMAX
        else part
        for each, part in by_variable(layout, inputs.detach().double())
    ]
    scores = joined(inputs, parts)
    is_certain = scores.abs() > LARGEST_GAP
    cost = 1 + scores.masked_fill(is_certain, 0).abs().sum(1, keepdim=True)
    logits = Layout([each._replace(form=max(each.form, Form.SIGMOID)) for each in layout.segments])
    return logits, torch.where(is_certain, scores.sign() * cost, scores)
