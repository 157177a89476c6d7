"""Reading values back into Python, to branch on them."""

from collections.abc import Callable

import torch
from torch.compiler import is_compiling

is_tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]


def is_traced() -> bool:
    """By torch.compile, torch.export or torch.jit.trace."""
    return is_compiling() or is_tracing()


def readable(values: torch.Tensor) -> bool:
    return not is_traced() and not values.is_meta


def free_to_read(values: torch.Tensor) -> bool:
    """Readable without waiting for a device."""
    return values.is_cpu and not is_traced()


def extremes(values: torch.Tensor) -> tuple[float, float]:
    if values.numel() == 1:
        return (value := values.item()), value
    low, high = torch.aminmax(values.detach())
    return low.item(), high.item()
