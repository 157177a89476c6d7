"""Crisp relations: read from any of their forms, indexed once, and kept while their content is the same."""

from collections.abc import Sequence
from functools import cached_property, reduce
from math import prod
from typing import Any

import torch
from torch import Tensor

from ..data.markers import Tuples
from ..data.subjects import Subject, describe
from ..tensors.indexing import common_shape, ravel
from ..tensors.keys import SPARSENESS, distinct, encode_both, first_rows, has_repeats, sort
from ..tensors.reading import extremes
from ..tensors.room import Windows, ask, held
from .lists import Keys, Partners, equal_partners, grouped, passing


class Relation:
    """A set of tuples, in the order of their first occurrence."""

    def __init__(self, columns: Sequence[Tensor], shape: Sequence[int] | None = None) -> None:
        """`shape` is that of the table that the tuples come from, if they do."""
        self.shape = shape
        self.indexes: dict[int, tuple[slice | None, Partners]] = {}
        self.given = len(columns[0])
        self.columns = list(columns)
        ends = [extremes(column) if self.given else (0, -1) for column in columns]
        self.lowest, self.extents = min(int(low) for low, _ in ends), [int(high) + 1 for _, high in ends]
        if shape is None and self.lowest >= 0 and has_repeats(columns, self.extents):
            rows, _ = distinct(columns)
            self.columns = [column.index_select(0, rows) for column in columns]

    def __len__(self) -> int:
        return len(self.columns[0])

    @cached_property
    def _places(self) -> Tensor:
        """A table of every tuple's place, with a border of -1 all around."""
        sizes = [extent + 2 for extent in self.extents]
        places = self.columns[0].new_full((prod(sizes),), -1)
        places[ravel([column + 1 for column in self.columns], sizes)] = torch.arange(
            len(self), device=places.device
        )
        return places

    def find(self, keys: Sequence[Tensor]) -> Tensor:
        """The place of each tuple of the broadcast keys, or -1."""
        shape = common_shape(keys)
        sizes = [extent + 2 for extent in self.extents]
        if prod(sizes) <= SPARSENESS * (prod(shape) + len(self)):
            flat = ravel(
                [(key + 1).clamp_(0, size - 1) for key, size in zip(keys, sizes, strict=True)], sizes
            )
            return self._places.index_select(0, flat.reshape(-1)).view(shape)
        if prod(sizes) < 1 << 62 and len(self):
            flat = ravel(
                [(key + 1).clamp_(0, size - 1) for key, size in zip(keys, sizes, strict=True)], sizes
            )
            return self._search(flat.reshape(-1)).view(shape)
        own, wanted, bound = encode_both(self.columns, [key.expand(shape).reshape(-1) for key in keys])
        places = first_rows(own, bound).index_select(0, wanted)
        return places.masked_fill_(places == len(self), -1).view(shape)

    @cached_property
    def _sorted(self) -> tuple[Tensor, Tensor, Tensor]:
        """The tuples' codes in order, their places, and which hashes they have."""
        sizes = [extent + 2 for extent in self.extents]
        codes, places = sort(ravel([column + 1 for column in self.columns], sizes), prod(sizes))
        marks = codes.new_zeros(16 << len(codes).bit_length() - 1, dtype=torch.bool)
        return codes, places, marks.index_fill_(0, _hashed(codes, len(marks)), True)

    def _search(self, wanted: Tensor) -> Tensor:
        """Most keys are not there, and their hashes show that."""
        codes, places, marks = self._sorted
        (likely,) = passing(marks.index_select(0, _hashed(wanted, len(marks))))
        tried = wanted.index_select(0, likely)
        ranks = torch.searchsorted(codes, tried).clamp_(max=len(codes) - 1)
        return wanted.fill_(-1).index_copy_(0, likely, places[ranks].masked_fill_(codes[ranks] != tried, -1))


def _hashed(codes: Tensor, size: int) -> Tensor:
    """The size is a power of two. The factor is the golden ratio's, and the product wraps around."""
    return (codes * -0x61C8864680B583EB).bitwise_right_shift_(65 - size.bit_length()).bitwise_and_(size - 1)


def find(relation: Relation, *keys: Tensor) -> Tensor:
    return relation.find(keys)


def block(relation: Relation, *ranges: Tensor) -> Tensor:
    """Which combinations of the keys hold, where each is a run of rows along an axis of its own."""
    shape = common_shape(ranges)
    table = torch.zeros(shape, dtype=torch.bool, device=ranges[0].device)
    if table.numel():
        offsets = [column - key.reshape(-1)[0] for column, key in zip(relation.columns, ranges, strict=True)]
        inside = reduce(
            torch.logical_and,
            [(at >= 0) & (at < key.numel()) for at, key in zip(offsets, ranges, strict=True)],
        )
        # An axis of length 1 adds nothing, whichever stride it is given.
        strides = [table.stride(key.shape.index(key.numel()) - key.ndim) for key in ranges]
        flat = reduce(torch.add, [at * stride for at, stride in zip(offsets, strides, strict=True)])
        table.view(-1).index_fill_(0, flat[inside], True)
    return table


def listed(rows: Tensor) -> Tuples:
    return Tuples(rows.t())


def column(relation: Relation, position: int, window: slice | None = None) -> Tensor:
    return relation.columns[position] if window is None else relation.columns[position][window]


def partners_in_column(
    keys: Tensor, relation: Relation, position: int, window: slice | None = None
) -> Partners:
    """The relation keeps its last index of each column."""
    own, bound = column(relation, position, window), relation.extents[position]
    if bound > SPARSENESS * len(relation):
        return equal_partners(Keys([keys.reshape(-1)], [own], keys.shape, own.shape))
    last = relation.indexes.get(position)
    if last is None or last[0] != window:
        # The last row is for the keys that are out of range.
        every = grouped(torch.arange(bound + 1, device=own.device), own, bound + 1, Keys([], [], (), ()))
        last = relation.indexes[position] = window, every
    counts, starts, order, *_ = last[1]
    rows = keys.reshape(-1).clamp(-1, bound)
    return Partners(counts[rows], starts[rows], order, keys.shape, own.shape)


def table_size(relation: Relation, position: int) -> int | None:
    return None if relation.shape is None else relation.shape[position]


def union(windows: Windows | None, *parts: Sequence[Tensor]) -> Relation:
    """Without windows, it is no longer than the inputs."""
    if windows is not None:
        ask(3 * sum(column.nbytes for part in parts for column in part), windows)
    relation = Relation([torch.cat(columns) for columns in zip(*parts, strict=True)])
    if windows is not None:
        held(relation.columns, windows)
    return relation


def aligned_length(relation: Relation, subject: Subject) -> int:
    """The number of rows of a table that has one for each tuple."""
    if relation.given != len(relation):
        raise subject.mismatch(
            "a relation without repeats, as its table has one row for each tuple",
            f"{relation.given} tuples of which {len(relation)} differ",
            "drop the repeated tuples and their rows",
        )
    return len(relation)


class RelationReader:
    """Remembers the last relation. It compares contents, as a tensor can change without telling."""

    def __init__(self, subject: Subject, domains: Sequence[tuple[int, str]], device: torch.device) -> None:
        """`domains` pairs an argument's position with the name of each domain that it holds."""
        self.subject, self.domains, self.device = subject, domains, device
        self._last: tuple[Tensor, object, Relation] | None = None

    def read(self, binding: Any, *sizes: int) -> Relation:
        if isinstance(binding, list | tuple | set | frozenset):
            tensor, is_list = self._from_python(binding, sizes)
        else:
            tensor, is_list = (binding.index, True) if isinstance(binding, Tuples) else (binding, False)
        context = (is_list, sizes, tensor.dtype, tensor.device, torch.is_inference_mode_enabled())
        last = self._last
        if last is None or last[1] != context or not torch.equal(last[0], tensor):
            copy = tensor.detach().clone(memory_format=torch.contiguous_format)
            last = self._last = (copy, context, self._index(copy.to(self.device), is_list, sizes))
        return last[2]

    def _from_python(self, items: Any, sizes: Sequence[int]) -> tuple[Tensor, bool]:
        """The tensor, and whether it lists tuples. A list of lists or of numbers may be a 0/1 table too."""
        subject, arity, is_set = self.subject, self.subject.arity, isinstance(items, set | frozenset)
        try:
            rows = torch.tensor(sorted(items) if is_set else items)
        except (TypeError, ValueError, RuntimeError):
            rows = torch.empty(1, 0)
        if len(rows) == 0:
            return torch.empty(arity, 0, dtype=torch.long), True
        could_list = rows.shape[1:] == (arity,) or (arity, rows.ndim) == (1, 1)
        columns = rows.view(-1, arity).t() if could_list else rows
        if not is_set and not isinstance(items[0], tuple) and not rows.is_floating_point():
            rows = rows.flatten() if (arity, rows.shape[1:]) == (1, (1,)) else rows  # a column
            if rows.dtype == torch.bool:
                return rows, False
            if self._fits_table(rows, sizes) and (not could_list or self._is_no_list(columns, sizes)):
                return rows.bool(), False
            looks_like_mask = arity == rows.ndim == 1 and _is_binary(rows) and has_repeats([rows])
            if looks_like_mask or (self._fits_table(rows, sizes) and not _means_the_same(rows, columns)):
                help = "give a table as bools, one for each individual, and rows as tuples: [(0,), (1,)]"
                raise subject.mismatch("tuples or a table", "a list of 0 and 1, which could be either", help)
        if not could_list:
            raise subject.mismatch(f"a list of tuples of {arity} row numbers", "a list of something else")
        return columns, True

    def _index(self, tensor: Tensor, is_list: bool, sizes: Sequence[int]) -> Relation:
        subject, arity = self.subject, self.subject.arity
        expected = f"an integer tensor [{arity}, tuples] or a bool table with {arity} axes"
        if tensor.is_floating_point() and tensor.numel():
            help = "a relation is crisp: use `.long()` for row numbers, `.bool()` for a table, or a `pred`"
            raise subject.mismatch(expected, describe(tensor), help)
        could_list = tensor.ndim == 2 and len(tensor) == arity and tensor.dtype != torch.bool
        could_table = not is_list and self._fits_table(tensor, sizes)
        could_list = could_list and not (could_table and self._is_no_list(tensor, sizes))
        if could_list and could_table and tensor.numel():
            help = "say which it is: `.bool()` for a table, `fol.tuples(index)` for a list of tuples"
            raise subject.mismatch(expected, f"{describe(tensor)} of 0 and 1, which could be either", help)
        if could_table and not could_list:
            return Relation(passing(tensor), tensor.shape)
        if not could_list:
            transposed = tensor.shape[1:] == (arity,) or (arity, tensor.ndim) == (1, 1)
            fix = "`.T`" if tensor.ndim == 2 else "`[None]`"
            raise subject.mismatch(
                expected, describe(tensor), f"for a list of tuples, use {fix}" if transposed else None
            )
        relation = Relation(tensor.long().unbind())
        if relation.lowest < 0:
            raise subject.mismatch("row numbers from 0 on", str(relation.lowest))
        for (position, domain), size in zip(self.domains, sizes, strict=True):
            if relation.extents[position] > size:
                expected = f"rows of `{domain}`, which has {size}, as argument {position + 1}"
                raise subject.mismatch(expected, f"row {relation.extents[position] - 1}")
        return relation

    def _fits_table(self, tensor: Tensor, sizes: Sequence[int]) -> bool:
        return (
            tensor.ndim == self.subject.arity
            and all(
                tensor.shape[position] == size
                for (position, _), size in zip(self.domains, sizes, strict=True)
            )
            and (tensor.dtype == torch.bool or _is_binary(tensor))
        )

    def _is_no_list(self, columns: Tensor, sizes: Sequence[int]) -> bool:
        """For what fits a table: the domains settle its whole shape, and as tuples it would make no sense."""
        bounds = {position: size for (position, _), size in zip(self.domains, sizes, strict=True)}
        if len(bounds) < self.subject.arity or columns.numel() == 0:
            return False
        return has_repeats(columns.unbind()) or any(columns[at].max() >= size for at, size in bounds.items())


def _is_binary(tensor: Tensor) -> bool:
    return bool(((tensor == 0) | (tensor == 1)).all())


def _means_the_same(table: Tensor, columns: Tensor) -> bool:
    return table.nonzero().tolist() == sorted(columns.t().tolist())
