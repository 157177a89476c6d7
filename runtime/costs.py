"""The limits that a user sets, and the sizes at which one strategy starts to beat another."""

from dataclasses import dataclass
from functools import cache

import torch
from torch.compiler import is_compiling

from fol.errors import LimitError, Span

# Up to this many elements the number of operations decides the time, and not their size.
SMALL = 1 << 14
# Elements in a tile on a CPU: its few intermediates stay in the cache, and Python's share is negligible.
CACHE_TILE = 1 << 19
# What setting up a fused kernel costs, in elements of a pointwise operation.
FUSION_OVERHEAD = 12  # times SMALL
# Multiply-adds that a matrix product does in the time of one element of a pointwise operation.
MATMUL_GAIN = 16
# Past this share of all tuples, a relation in a join of several is cheaper as a mask.
DENSE_SHARE = 0.1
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
    return not is_compiling() and not values.is_meta


def free_to_read(values: torch.Tensor) -> bool:
    """Whether Python may branch on these values without waiting for a device."""
    return values.is_cpu and not is_compiling()


def extremes(values: torch.Tensor) -> tuple[float, float]:
    if values.numel() == 1:
        return (value := values.item()), value
    low, high = torch.aminmax(values.detach())
    return low.item(), high.item()


@cache
def keep_freed_blocks() -> None:
    """glibc returns freed blocks to the system, and each large intermediate would fault its pages in again.

    It stops doing so for sizes up to that of the largest block freed so far, if that is below 32 MiB.
    """
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")
