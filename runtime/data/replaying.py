"""Running a user's network again in the backward pass, just as it ran the first time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from fol.errors import BindingError

from ..tensors.indexing import Value, tensors
from .modules import same_randomness, trial
from .subjects import Subject

# So many of a chunk's outputs are compared with those of its second run.
COMPARED = 16


class Circumstances:
    """Dropout, autocast and the modules' modes and weights, for each of some chunks."""

    def __init__(self, modules: Sequence[nn.Module], device: torch.device, subject: Subject) -> None:
        self._states, self._device, self._subject = _states(modules), device, subject
        self._traces: dict[int, tuple[list[float], set[int]]] = {}
        # As under spectral norm, whose outputs drift from run to run.
        self._drifts = any(each.training and each._buffers for each in modules)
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
        present = _states(self._states)
        try:
            _set_states(self._states)
            with (
                self.first(chunk),
                trial(),
                torch.autocast(self._device.type, *self._autocast, cache_enabled=False),
            ):
                yield
        finally:
            _set_states(present)

    def checked(self, chunk: int, output: Value, read: Iterable[int] = ()) -> Value:
        """The output, unless the chunk's first run gave another, or read other learnable tensors."""
        leaf = tensors(output)[0].detach()
        values, read = leaf[:COMPARED].flatten()[:COMPARED].tolist(), set(read)
        earlier, read_earlier = self._traces.setdefault(chunk, (values, read))
        # Loosely, as a GPU's sums vary.
        changed = sum(abs(a - b) > 0.02 * abs(a + b) for a, b in zip(values, earlier, strict=True))
        if not read_earlier <= read or (2 * changed > len(values) and not self._drifts):
            raise BindingError(
                f"what {self._subject} reads was replaced between the call and its backward pass, "
                "which runs a call this large again",
                self._subject.span,
                "tie a loop's variable to the function, as in `lambda x, w=w: ...`, or raise memory_budget",
            )
        return output


# torch.func.functional_call has taken its weights out of the modules again by the backward pass.
State = tuple[bool, dict[str, Any], dict[str, Any]]


def _states(modules: Iterable[nn.Module]) -> dict[nn.Module, State]:
    return {
        each: (each.training, dict(each._parameters.items()), dict(each._buffers.items()))
        for module in modules
        for each in module.modules()
    }


def _set_states(states: Mapping[nn.Module, State]) -> None:
    for module, (mode, parameters, buffers) in states.items():
        module.training = mode
        for name, parameter in parameters.items():
            module._parameters[name] = parameter
        for name, buffer in buffers.items():
            module._buffers[name] = buffer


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
        self._others = dict(zip(map(id, found), others, strict=True))

    def swapped(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self._others:
            return tensor
        self.found[id(tensor)] = tensor
        return self._others[id(tensor)]
