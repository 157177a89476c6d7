"""Terms on tensors. The first `rank` axes of a value run over instances; the rest are its features."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import islice
from math import prod
from typing import Any

import torch
from torch import Tensor

from fol.errors import BindingError, Span, did_you_mean

from .. import thresholds
from ..tensors.indexing import Value, common_shape, map_value, tensors
from ..tensors.reading import is_traced, readable
from ..tensors.sums import LONGEST_RUN
from ..truth.means import safe_power
from .modules import modules_of
from .subjects import Subject, describe


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    """The older exporter to ONNX rounds `a // b` towards 0."""
    return torch.div(a, b, rounding_mode="floor")


OPERATORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": _floor_divide,
    "%": operator.mod,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def field(record: Value, key: str | int, span: Span) -> Value:
    """A field of a dict, an item of a tuple, or a component of each row of a tensor."""
    if isinstance(record, Mapping):
        if key not in record:
            names = [str(name) for name in record]
            message = f"there is no field `{key}`; the fields are {', '.join(names)}"
            raise BindingError(message, span, did_you_mean(str(key), names))
        return record[key]
    if isinstance(key, str):
        if key in getattr(record, "_fields", ()):
            return getattr(record, key)
        raise BindingError(f"`.{key}` needs a dict of tensors, got {describe(record)}", span)
    length = len(record) if not isinstance(record, Tensor) else record.shape[1] if record.ndim > 1 else 0
    if isinstance(record, Tensor) and record.shape == (
        0,
    ):  # a function that had no rows to show its shape on
        return record
    if not 0 <= key < length:
        raise BindingError(f"index {key} is out of range: each individual has {length} components", span)
    return record[:, key] if isinstance(record, Tensor) else record[key]


def component(vectors: Value, index: Tensor, span: Span, rank: int) -> Tensor:
    vectors = as_tensor(vectors, "an index that is not a literal", span)
    index = integers(index, span, rank)
    if vectors.ndim == rank:
        raise BindingError("an index needs vectors, got one number per individual", span)
    if readable(index) and index.numel() and not 0 <= index.min() <= index.max() < vectors.shape[rank]:
        raise BindingError(
            f"an index is out of range: each individual has {vectors.shape[rank]} components", span
        )
    index = index[(..., *[None] * (vectors.ndim - rank))]
    if is_traced():  # `take_along_dim` would tie the graph to the example's sizes
        index = index + torch.zeros_like(vectors.narrow(rank, 0, 1), dtype=index.dtype)
        return torch.gather(torch.broadcast_tensors(vectors, index)[0], rank, index).select(rank, 0)
    return torch.take_along_dim(vectors, index, rank).squeeze(rank)


def arithmetic(
    a: Value, b: Value, symbol: str, quotients: torch.dtype | None, span: Span, rank: int
) -> Tensor:
    a, b = _broadcast_features(_widen(a, symbol, span), _widen(b, symbol, span), rank, span)
    if symbol == "/" and not a.is_floating_point() and not b.is_floating_point():
        a = a.to(quotients)
    try:
        return OPERATORS[symbol](a, b)
    except RuntimeError as error:
        if "ZeroDivision" not in str(error):
            raise
        raise BindingError(
            f"`{symbol}` got an integer 0 to divide by", span, "exclude it with `where`"
        ) from None


def compare(a: Value, b: Value, symbol: str, span: Span, rank: int) -> Tensor:
    if symbol in OPERATORS:
        a, b = (one_number_each(_widen(value, symbol, span), f"`{symbol}`", span, rank) for value in (a, b))
        return OPERATORS[symbol](a, b)
    parts = [x == y for x, y in paired_components(a, rank, b, rank, span)]
    equal: Tensor = reduce(
        operator.and_, [part.squeeze(-1) if part.shape[-1] == 1 else part.all(-1) for part in parts]
    )
    return equal if symbol == "=" else ~equal


def paired_components(
    a: Value, a_rank: int, b: Value, b_rank: int, span: Span
) -> list[tuple[Tensor, Tensor]]:
    """The tensors of two values, pair by pair, with the same flat features along one last axis."""
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        features = _common_features(a.shape[a_rank:], b.shape[b_rank:], span)

        def flat(value: Tensor, rank: int) -> Tensor:
            lead = value.shape[:rank]
            if not features:
                return value.unsqueeze(-1)
            padded = value[(slice(None),) * rank + (None,) * (len(features) + rank - value.ndim)]
            return padded.expand(*lead, *features).flatten(rank)

        return [(flat(a, a_rank), flat(b, b_rank))]
    if isinstance(a, Mapping) and isinstance(b, Mapping) and a.keys() == b.keys():
        pairs = [(a[key], b[key]) for key in a]
    elif isinstance(a, tuple | list) and isinstance(b, tuple | list) and len(a) == len(b):
        pairs = list(zip(a, b, strict=True))
    else:
        raise BindingError(f"cannot compare {describe(a)} with {describe(b)}: their parts differ", span)
    return [pair for x, y in pairs for pair in paired_components(x, a_rank, y, b_rank, span)]


def negative_distance(
    a: Value, b: Value, is_bound: bool, fallback: torch.dtype, subject: Subject, rank: int
) -> Tensor:
    """The logarithm of `a ~= b`, or of the bound `a ~<= b`."""
    dtype = torch.promote_types(float_type(fallback, a, b), torch.float32)
    sides = zip(*paired_components(a, rank, b, rank, subject.span), strict=True)
    a, b = ((parts[0] if len(parts) == 1 else torch.cat(parts, -1)).to(dtype) for parts in sides)
    distances = _lengths((a - b).relu()) if is_bound else _distances(a, b)
    if subject.validate and readable(distances) and distances.detach().sum().isnan():
        raise BindingError("a fuzzy comparison expected numbers on both sides, got NaN", subject.span)
    return torch.neg(distances)


def _lengths(gaps: Tensor) -> Tensor:
    if gaps.shape[-1] == 1:
        return (gaps * gaps.detach().sign()).squeeze(-1)
    return safe_power(gaps.square().sum(-1), 0.5)


def _distances(a: Tensor, b: Tensor) -> Tensor:
    if a.shape[-1] == 1:
        return _lengths(a - b)
    shape = common_shape([a, b])[:-1]
    if readable(a) and prod(shape) > thresholds.DISTANCE_TABLE:
        # Every row with every row is many times faster without the tensor of differences.
        spans = [[dim for dim, size in enumerate(side.shape[:-1]) if size > 1] for side in (a, b)]
        for (rows, columns), (before, after) in (((a, b), spans), ((b, a), spans[::-1])):
            if before and after and max(before) < min(after):
                flat = rows.flatten(0, -2), columns.flatten(0, -2)
                table: Tensor = _AllDistances.apply(*flat)
                return table.view(shape)
    return _lengths(a - b)


class _AllDistances(torch.autograd.Function):
    """cdist, which torch cannot differentiate twice."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        distances = torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")
        ctx.save_for_backward(a, b, distances)
        return distances

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        a, b, distances = ctx.saved_tensors
        if torch.is_grad_enabled() or max(distances.shape) > LONGEST_RUN:
            equal = distances == 0
            slopes = (a[:, None] - b) * (gradient * ~equal / (distances + equal))[..., None]
            return slopes.sum(1), -slopes.sum(0)
        of = torch.ops.aten._cdist_backward
        return of(gradient.contiguous(), a, b, 2, distances), of(
            gradient.t().contiguous(), b, a, 2, distances.t()
        )


def integers(value: Value, span: Span, rank: int) -> Tensor:
    index = one_number_each(as_tensor(value, "an index or label", span), "an index or label", span, rank)
    if index.is_floating_point() and index.numel():
        raise BindingError(
            f"an index or label must be an integer, got {describe(index)}", span, "bind it with `.long()`"
        )
    return index if index.dtype == torch.long else index.long()


def whole_numbers(value: Value, span: Span, rank: int) -> Tensor:
    """The integer that equals each value, in all its components; where there is none, the largest."""
    if not isinstance(value, Tensor) or 0 in value.shape[rank:]:
        raise BindingError(f"cannot compare a number with {describe(value)}: their parts differ", span)
    if value.ndim == rank and not value.is_floating_point():
        return value.long()
    parts = value.detach().reshape(*value.shape[:rank], prod(value.shape[rank:]))
    whole = parts[..., 0].long()
    return whole.masked_fill((parts != whole[..., None]).any(-1), torch.iinfo(torch.long).max)


def within(index: Tensor, bound: int | None, needed: Tensor | None, subject: Subject, span: Span) -> Tensor:
    """The index, checked against the bound, and 0 for the instances that a guard excludes."""
    if bound is None:
        return index
    if subject.validate and is_traced():
        holds = (index >= 0) & (index < bound)
        subject.require(holds if needed is None else holds | ~needed, "an index within its range")
    elif subject.validate:
        read = index if needed is None else index.masked_select(needed)
        if read.numel():
            low, high = (int(end) for end in torch.aminmax(read))
            if low < 0 or high >= bound:
                raise BindingError(
                    f"{subject}: expected an index from 0 to {bound - 1}, got {low if low < 0 else high}",
                    span,
                    "exclude such instances with `where`",
                )
    return index if needed is None else index * needed


def shield(value: Value, needed: Tensor, rank: int) -> Value:
    """The value, and 1 for the instances that a guard excludes."""
    return map_value(
        lambda leaf: torch.where(needed[(..., *[None] * (leaf.ndim - rank))], leaf, leaf.new_ones(())), value
    )


def detach(value: Value) -> Value:
    return map_value(Tensor.detach, value)


def float_type(fallback: torch.dtype | None, *values: Any) -> torch.dtype:
    """The type that a Python float takes beside these values, or beside a module's parameters."""
    found = []
    for value in values:
        weights = (
            [leaf for module in modules_of(value) for leaf in islice(module.parameters(), 1)]
            if callable(value)
            else tensors(value)
        )
        found += [leaf.dtype for leaf in weights if leaf.is_floating_point()]
    return reduce(torch.promote_types, found) if found else fallback or torch.get_default_dtype()


def cast_floats(value: Tensor, dtype: torch.dtype) -> Tensor:
    return value.to(dtype, copy=True) if value.is_floating_point() else value


def on_rows(function: Callable[..., Tensor], *settings: Any) -> Callable[..., Tensor]:
    """An operation on terms, as a grounding."""
    return lambda *values: function(*values, *settings, 1)


def _widen(value: Value, symbol: str, span: Span) -> Tensor:
    """Narrow integers would wrap around, and bools would not add."""
    tensor = as_tensor(value, f"`{symbol}`", span)
    return tensor if tensor.is_floating_point() or tensor.dtype == torch.long else tensor.long()


def as_tensor(value: Value, use: str, span: Span) -> Tensor:
    if not isinstance(value, Tensor):
        raise BindingError(
            f"{use} needs a tensor, got {describe(value)}", span, "pick a field, as in `x.size`"
        )
    return value


def one_number_each(value: Tensor, use: str, span: Span, rank: int) -> Tensor:
    if value.ndim == rank:
        return value
    if prod(value.shape[rank:]) != 1:
        message = f"{use} needs one number per individual, got features of shape {list(value.shape[rank:])}"
        raise BindingError(message, span, "pick a component, as in `x[0]`")
    return value.reshape(value.shape[:rank])


def _common_features(a: torch.Size, b: torch.Size, span: Span) -> tuple[int, ...]:
    if a == b or not b:
        return a
    try:
        return tuple(torch.broadcast_shapes(a, b))
    except RuntimeError:
        raise BindingError(f"features of shape {list(a)} and {list(b)} do not fit together", span) from None


def _broadcast_features(a: Tensor, b: Tensor, rank: int, span: Span) -> tuple[Tensor, Tensor]:
    ndim = rank + len(_common_features(a.shape[rank:], b.shape[rank:], span))
    while a.ndim < ndim:
        a = a.unsqueeze(rank)
    while b.ndim < ndim:
        b = b.unsqueeze(rank)
    return a, b
