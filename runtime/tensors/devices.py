"""Where the logic runs. It needs float64 here and there, so for a device without that it runs on the CPU."""

import torch
from torch import Tensor

CPU = torch.device("cpu")
WITHOUT_FLOAT64 = {"mps"}


def workplace(device: torch.device) -> torch.device:
    return CPU if device is CPU or device.type in WITHOUT_FLOAT64 else device


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    narrows = tensor.dtype == torch.float64 and device.type in WITHOUT_FLOAT64
    return (tensor.float() if narrows else tensor).to(device)
