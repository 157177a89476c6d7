"""Checks on domains, tables and numbers, as they enter a graph."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import isfinite, isnan, prod
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling, is_exporting

from fol.errors import BindingError, Span

from ..limits import Limits, must_fit
from ..tensors.indexing import Value, ravel, tensors
from ..tensors.reading import extremes, free_to_read, is_traced, is_tracing, readable
from ..tensors.shapes import last_to_first, reshaped
from .subjects import Subject, describe


def domain_size(domain: int | Value, subject: Subject, columns: int | None) -> int:
    if isinstance(domain, int | torch.SymInt) or (is_tracing() and getattr(domain, "ndim", 1) == 0):
        lengths = [domain]  # a tracer may give a number in either form
    else:
        lengths = [leaf.shape[0] if leaf.ndim else -1 for leaf in tensors(domain)]
    size: int = lengths[0]
    if len(lengths) > 1 and any(length != size for length in lengths):
        raise subject.mismatch("columns with one number of rows", f"the lengths {sorted(set(lengths))}")
    if size < 0:
        raise subject.mismatch("one row per individual, or their number", describe(domain))
    if subject.size is not None and size != subject.size:
        raise subject.mismatch(f"{subject.size} rows, one for each named individual", str(size))
    if columns is not None and not (isinstance(domain, tuple | list) and len(domain) == columns):
        got = f"one of {len(domain)}" if isinstance(domain, tuple | list) else describe(domain)
        raise subject.mismatch(f"a tuple of {columns} tensors, for its paired rows", got)
    return subject.stands_for_any(size) if subject.size is None else size


def axis_size(table: Tensor, axis: int, subject: Subject) -> int:
    if table.ndim <= axis:
        raise subject.mismatch("a table with an axis for each argument", describe(table))
    return subject.stands_for_any(table.shape[axis])


def check_table(
    table: Tensor, subject: Subject, rank: int, sources: tuple[tuple[int, str], ...], *sizes: int
) -> Tensor:
    """`sources` says for each size which of the `rank` argument axes it is due on, and why."""
    shape = table.shape
    if subject.role == "function":
        fits = table.ndim >= rank
    elif subject.size is not None:
        fits = table.ndim == rank + 1 and shape[-1] == subject.size
    else:
        if table.ndim == rank + 1 and shape[-1] == 1:
            table = table.squeeze(-1)
        fits = table.ndim == rank
    if not fits:
        members = "" if subject.size is None else f" and a last one for its {subject.size} members"
        raise subject.mismatch(f"a table with {rank} axes for its arguments{members}", describe(table))
    for (axis, source), size in zip(sources, sizes, strict=True):
        if shape[axis] != size:
            raise subject.mismatch(f"{size} entries along axis {axis}, {source}", describe(table))
    return table


def check_row_numbers(table: Any, domain: Value, subject: Subject, name: str) -> Any:
    """Refuses to index a table by a variable whose value could be meant as well as its row."""
    is_integer_vector = isinstance(domain, Tensor) and domain.ndim == 1 and not domain.is_floating_point()
    if is_integer_vector and domain.dtype != torch.bool and readable(domain):
        rows = torch.arange(len(domain), device=domain.device)
        if not torch.equal(domain.long(), rows):
            raise BindingError(
                f"{subject} is a table, and `{name}` is a vector of integers other than 0, 1, 2, ...: "
                "an individual's row or its value could be meant",
                subject.span,
                "write `row(x)` for the row, or `x + 0` for the value",
            )
    return table


def as_floats(output: Tensor, subject: Subject) -> Tensor:
    """In float32 or float64, with a family's members first."""
    if output.dtype != torch.float32 and output.dtype != torch.float64:
        output = output.to(torch.float32 if output.is_floating_point() else torch.get_default_dtype())
    return output if subject.size is None else output.t() if output.ndim == 2 else last_to_first(output)


def check_truths(output: Tensor, subject: Subject) -> Tensor:
    if is_traced():
        holds = ~output.isnan() if subject.activation else (output >= 0) & (output <= 1)
        subject.require(holds, "logits, got NaN" if subject.activation else "truths in [0, 1]")
    elif fault := _fault(output, subject):
        is_range = subject.activation is None and fault != "NaN"
        raise subject.mismatch(
            "logits" if subject.activation else "truths in [0, 1]",
            fault,
            f"if these are logits, bind `{subject.name}` to `fol.logits(...)`" if is_range else None,
        )
    return output


def admit_used(table: Tensor, subject: Subject, uses: Callable[[], Sequence[Any]]) -> Tensor:
    """A table of which guards may exclude parts. Those may hold anything, and become 0.

    `uses` lists, for each atom and piece, its indexes into the table and which of them some instance needs.
    """
    may_read = readable(table) if subject.validate else free_to_read(table)
    if may_read and not _fault(table, subject):
        return table
    marked = _opaque_marks if is_dynamo_compiling() and not is_exporting() else _marks
    used = None
    for use in uses():
        for ((*indexes, needed),) in use:
            marks = marked(list(table.shape), indexes, needed)
            used = marks if used is None else used | marks
    assert used is not None
    if subject.activation == "softmax":
        used = used.any(0, keepdim=True)
    table = torch.where(used.to(table.device), table, 0)
    return check_truths(table, subject) if subject.validate else table


def _marks(shape: list[int], indexes: list[Tensor], needed: Tensor) -> Tensor:
    if not indexes:
        return needed.clone()
    flat, needed = torch.broadcast_tensors(ravel(indexes, shape), needed)
    size = prod(shape)
    # What is not needed marks a spare place at the end.
    places = torch.where(needed, flat, size).reshape(-1)
    marks = needed.new_zeros(size + 1).scatter(0, places, torch.ones_like(places, dtype=torch.bool))
    return reshaped(marks[:size], shape)


# Inductor can fuse a scatter with a transposed read of its result, and then reads too early.
_opaque_marks = torch.library.custom_op("fol::marks", _marks, mutates_args=())
_opaque_marks.register_fake(lambda shape, _, needed: needed.new_empty(shape))


def _fault(output: Tensor, subject: Subject) -> str | None:
    if output.numel() == 0 or output.is_meta:
        return None
    # aminmax would first copy a family's output, which has its members first but last in memory.
    values = output.detach() if output.is_contiguous() else output.detach().movedim(0, -1)
    if subject.activation == "sigmoid":
        return "NaN" if isnan(values.amax().item()) else None
    low, high = extremes(values)
    if isnan(high):
        return "NaN"
    if subject.activation is None:
        return None if low >= 0 and high <= 1 else f"the value {low if low < 0 else high:.9g}"
    if subject.activation == "softmax" and not isfinite(low + high) and not output.amax(0).isfinite().all():
        return "a row with +inf, or with -inf alone, which has no softmax"
    return None


def answer_fits(sizes: Sequence[int], device: torch.device, limits: Limits, span: Span) -> None:
    must_fit(4 * prod(sizes), device, f"an answer of shape {list(sizes)}", span)
    limits.allow(prod(sizes), span)


def has_rows(size: int, device: torch.device) -> Tensor:
    return torch.tensor(size > 0, device=device)


def truth_type(fallback: torch.dtype | None, device: torch.device, *truths: Tensor) -> Tensor:
    """A tensor with the type and the device that crisp values take in a formula."""
    if fallback is not None:
        return torch.zeros((), dtype=torch.promote_types(fallback, torch.float32), device=device)
    return truths[0].new_zeros((), dtype=reduce(torch.promote_types, [tensor.dtype for tensor in truths]))


def constant(value: Value | float, dtype: torch.dtype, device: torch.device) -> Value:
    if isinstance(value, int | float):
        return torch.tensor(value, dtype=dtype if isinstance(value, float) else None, device=device)
    return value


def scalar(value: float | Tensor, subject: Subject) -> float | Tensor:
    """A weight or an exponent."""
    if isinstance(value, Tensor):
        if value.numel() != 1:
            raise subject.mismatch("one number", describe(value))
        value = value.reshape(()).clone()  # a result reads it later, perhaps after an optimizer's step
        if not subject.validate or is_traced():
            return value
    number = value.item() if isinstance(value, Tensor) else value
    if not is_traced() and not (isfinite(number) and (subject.role != "weight" or number >= 0)):
        raise subject.mismatch("a finite number" + ", at least 0" * (subject.role == "weight"), str(number))
    return value


def statement_weights(value: float | Tensor, subject: Subject, axioms: int, device: torch.device) -> Tensor:
    """One for each axiom of a statement, from as many or from one."""
    if not isinstance(value, Tensor) or value.numel() == 1:
        return torch.as_tensor(scalar(value, subject), dtype=torch.float64, device=device).expand(axioms)
    if value.shape != (axioms,):
        expected = "one number" + f", or one for each of the {axioms:,} axioms of its `for`" * (axioms > 1)
        raise subject.mismatch(expected, describe(value))
    for end in extremes(value) if subject.validate and readable(value) else ():
        scalar(end, subject)
    return value.to(device, torch.float64)


def axiom_weights(shares: Tensor, owners: Tensor, averages: bool, *weights: Tensor) -> Tensor:
    """Each axiom's share, times the weight that it owns; owner 0 has the weight 1."""
    named = torch.cat([shares.new_ones(1), *weights])
    result = shares * named[owners]
    # Only their ratios matter to a mean, and those fit into float32 where the weights may not.
    return result / result.detach().amax().clamp(min=1e-300) if averages else result


def check_weights(weights: Tensor, span: Span, must_be_equal: bool) -> Tensor:
    if readable(weights):
        positive = weights[weights > 0]
        if len(positive) == 0:
            raise BindingError("every axiom has the weight 0, so there is nothing to satisfy", span)
        if must_be_equal and positive.min() != positive.max():
            help = 'declare the law "weighted", or use `@each` and equal weights'
            raise BindingError(
                "the axioms' weights differ, and the `sat` aggregator takes no weights", span, help
            )
    return weights
