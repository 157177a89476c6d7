"""The limits that a user sets, and the sizes at which one strategy starts to beat another."""

from dataclasses import dataclass

import torch

from fol.errors import LimitError, Span

# Up to this many elements the number of operations decides the time, and not their size.
SMALL = 1 << 14
# Elements in a tile on a CPU: its few intermediates stay in the cache, and Python's share is negligible.
CACHE_TILE = 1 << 20
# Multiply-adds that a matrix product does in the time of one element of a pointwise operation.
MATMUL_GAIN = 16
# A list of tuples is held whole, so its length has a limit of its own.
LONGEST_LIST = 1 << 31


@dataclass(frozen=True)
class Limits:
    memory_budget: int
    max_instances: int

    def allow(self, instances: int, span: Span) -> None:
        if instances > self.max_instances:
            raise LimitError(
                f"this call would visit {instances:,} instances, and max_instances is {self.max_instances:,}",
                span,
                "narrow the quantifier with `where`, estimate it with `@sample(n)`, or raise max_instances",
            )

    def allow_list(self, length: int, span: Span) -> None:
        self.allow(length, span)
        if length > LONGEST_LIST:
            raise LimitError(
                f"this call would list {length:,} tuples at once, and the limit is {LONGEST_LIST:,}",
                span,
                "narrow the quantifier with `where`, or bind a smaller batch",
            )


def readable(values: torch.Tensor) -> bool:
    """Whether Python may branch on these values."""
    return not torch.compiler.is_compiling() and not values.is_meta


def free_to_read(values: torch.Tensor) -> bool:
    """Whether Python may branch on these values without waiting for a device."""
    return values.is_cpu and not torch.compiler.is_compiling()
