"""Reading values back into Python, to branch on them."""

import torch
from torch.compiler import is_compiling


def readable(values: torch.Tensor) -> bool:
    return not is_compiling() and not values.is_meta


def free_to_read(values: torch.Tensor) -> bool:
    """Readable without waiting for a device."""
    return values.is_cpu and not is_compiling()


def extremes(values: torch.Tensor) -> tuple[float, float]:
    if values.numel() == 1:
        return (value := values.item()), value
    low, high = torch.aminmax(values.detach())
    return low.item(), high.item()
