"""Running a user's network again in the backward pass, just as it ran the first time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from .modules import same_randomness, trial


class Circumstances:
    """Dropout, autocast and the modules' modes, for each of some chunks."""

    def __init__(self, modules: Sequence[nn.Module], device: torch.device) -> None:
        self._modes, self._device = {module: module.training for module in modules}, device
        self._seed = int(torch.randint(1 << 31, (), device="cpu"))
        self._autocast = torch.get_autocast_dtype(device.type), torch.is_autocast_enabled(device.type)

    @contextmanager
    def first(self, chunk: int) -> Iterator[None]:
        with same_randomness(self._device):
            torch.default_generator.manual_seed(self._seed + chunk)
            if self._device.type != "cpu":
                module = torch.get_device_module(self._device)
                generator = torch.Generator(self._device).manual_seed(self._seed + chunk)
                module.set_rng_state(generator.get_state(), self._device)
            yield

    @contextmanager
    def again(self, chunk: int) -> Iterator[None]:
        """It leaves no second trace in running statistics."""
        present = {module: module.training for module in self._modes}
        try:
            _set_modes(self._modes)
            with (
                self.first(chunk),
                trial(),
                torch.autocast(self._device.type, *self._autocast, cache_enabled=False),
            ):
                yield
        finally:
            _set_modes(present)


def _set_modes(modes: Mapping[nn.Module, bool]) -> None:
    for module, mode in modes.items():
        module.training = mode


class Detaching(TorchFunctionMode):
    """Finds the tensors that a callable would send gradients to, wherever they hide, and detaches them."""

    def __init__(self) -> None:
        super().__init__()
        self.found: dict[int, Tensor] = {}

    def swapped(self, tensor: Tensor) -> Tensor:
        return self.found.setdefault(id(tensor), tensor).detach() if tensor.requires_grad else tensor

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(Tensor, self.swapped, (args, kwargs or {}))
        return func(*args, **kwargs)


class Replacing(Detaching):
    """Puts others in the place of those that were found."""

    def __init__(self, found: Sequence[Tensor], others: Sequence[Tensor]) -> None:
        super().__init__()
        self.found = dict(zip(map(id, found), others, strict=True))

    def swapped(self, tensor: Tensor) -> Tensor:
        return self.found.get(id(tensor), tensor)
