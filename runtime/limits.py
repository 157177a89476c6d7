"""The limits that a user sets, and the one that the machine does."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from fol.errors import LimitError, Span

from . import thresholds

# Anything up to this many bytes is simply allocated.
SURELY_FITS = 1 << 28


@dataclass(frozen=True)
class Limits:
    memory_budget: int
    max_instances: int

    @property
    def room(self) -> int:
        """The bytes for lists and all else that outlives a tile."""
        return max(self.memory_budget, thresholds.SMALLEST_ROOM)

    def allow(self, instances: int, span: Span) -> None:
        if instances > self.max_instances:
            raise LimitError(
                f"this call would visit {instances:,} instances, and max_instances is {self.max_instances:,}",
                span,
                "narrow the quantifier with `where`, estimate it with `@sample(n)`, or raise max_instances",
            )


def must_fit(size: int, device: torch.device, what: str, span: Span) -> None:
    """For bytes that no plan can spare, and that the budget therefore leaves out."""
    if size > SURELY_FITS and not _fits(size, device):
        raise LimitError(
            f"{what} would take {size / 1e9:,.1f} GB, which is more than this machine has free",
            span,
            "bind a smaller batch, or narrow the formula with `where`",
        )


def _fits(size: int, device: torch.device) -> bool:
    # The system promises more than it has, and kills a process that takes it at its word.
    if size >= 1 << 62 or (device.type == "cpu" and size > _main_memory()):
        return False
    try:
        torch.empty(size, dtype=torch.uint8, device=device)
    except RuntimeError:
        return False
    return True


def _main_memory() -> int:
    sizes = [1 << 62]
    with suppress(AttributeError, ValueError):  # Windows does not overcommit
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError, ValueError):  # a container's share
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    return min(sizes)
