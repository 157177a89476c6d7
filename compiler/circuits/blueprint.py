"""One row's rules with all their instances, as tensors of numbers.

A literal is 1 for true, c + 2 for column c, and the negative of that for its negation. The columns are the
row's atoms and then its gates: the crisp conditions that differ from row to row.
"""

from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from fol.errors import LimitError, Span

FIRST_COLUMN = 2
# The bools that one step of a check may hold.
CHECKED_AT_ONCE = 1 << 22


class Step(NamedTuple):
    """A formula, for each instance of its scope. Without parts, its numbers are literals.

    With numbers, each instance of its one part counts for the instance that its number names.
    """

    parts: tuple[int, ...] = ()  # earlier steps
    conjunctive: bool = True
    has_numbers: bool = False
    slack: int = 0  # so many parts may fail a conjunction, and a disjunction needs more than so many


class Root(NamedTuple):
    step: int
    axioms: tuple[int, ...]  # one for each instance of the step


class Blueprint:
    def __init__(
        self, steps: Sequence[Step], roots: Sequence[Root], *details: tuple[int, Tensor | None]
    ) -> None:
        """`details` has each step's count of instances, and its numbers."""
        self.steps, self.roots = steps, roots
        self.counts, self.numbers = [count for count, _ in details], [numbers for _, numbers in details]

    @cached_property
    def digest(self) -> bytes:
        digest = sha256(repr((self.steps, self.roots, self.counts)).encode())
        for numbers in self.numbers:
            digest.update(b"" if numbers is None else numbers.cpu().numpy().tobytes())
        return digest.digest()

    def broken(self, columns: Tensor, axioms: int) -> Tensor:
        """For bools [rows, columns], whether each row breaks each axiom."""
        rows = max(1, CHECKED_AT_ONCE // max(1, sum(self.counts)))
        return torch.cat([self._broken(part.t(), axioms) for part in columns.split(rows)], 1).t()

    def _broken(self, columns: Tensor, axioms: int) -> Tensor:
        def tally(owners: Tensor, marks: Tensor, count: int, slack: int = 0) -> Tensor:
            return marks.new_zeros((count, rows), dtype=torch.int).index_add_(0, owners, marks.int()) > slack

        rows, values = columns.shape[1], list[Tensor]()
        table = torch.cat([columns.new_ones(FIRST_COLUMN, rows), columns])
        for step, count, numbers in zip(self.steps, self.counts, self.numbers, strict=True):
            parts = [values[at] for at in step.parts]
            if numbers is None:
                values.append(
                    ((torch.stack(parts) ^ step.conjunctive).sum(0) > step.slack) ^ step.conjunctive
                )
            elif parts:
                values.append(
                    tally(numbers, parts[0] ^ step.conjunctive, count, min(step.slack, 1 << 30))
                    ^ step.conjunctive
                )
            else:
                values.append(table.index_select(0, numbers.abs()) ^ (numbers < 0)[:, None])
        owners = table.new_tensor([axiom for root in self.roots for axiom in root.axioms], dtype=torch.long)
        return tally(owners, ~torch.cat([table[:0], *(values[root.step] for root in self.roots)]), axioms)


def count_instances(limit: int, span: Span, *sizes: int) -> int:
    if prod(sizes) > limit:
        raise LimitError(
            f"one world of this axiom has {prod(sizes):,} instances, too many for max_size",
            span,
            "link its variables with a relation in `where`, or raise max_size",
        )
    return prod(sizes)


def after(start: int, *sizes: int) -> int:
    return start + prod(sizes)


def numbered(start: int, device: torch.device, *sizes: int) -> Tensor:
    return torch.arange(start, after(start, *sizes), device=device).view(sizes)


def joined_gates(rows: int, device: torch.device, *gates: Tensor) -> Tensor:
    """A copy, so that a mask that is edited later changes no answer."""
    if not gates:
        return torch.empty((rows, 0), dtype=torch.bool, device=device)
    return torch.cat([each.reshape(rows, prod(each.shape[1:])) for each in gates], 1)
