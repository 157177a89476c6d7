"""What can be found out about the networks behind a callable, without changing them."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from threading import get_ident
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..tensors.indexing import Value, map_value, tensors
from ..tensors.reading import is_traced


def modules_of(grounding: Any) -> list[nn.Module]:
    """The module itself, a method's, or those that a function names."""
    owner = getattr(grounding, "__self__", grounding)
    if isinstance(owner, nn.Module) or is_traced():
        return [owner] if isinstance(owner, nn.Module) else []
    function, named = getattr(grounding, "__func__", grounding), list(getattr(owner, "__dict__", {}).values())
    if isinstance(grounding, partial):
        named += [*modules_of(grounding.func), *grounding.args, *grounding.keywords.values()]
    elif isinstance(function, FunctionType):
        named += [*map(function.__globals__.get, function.__code__.co_names), *(function.__defaults__ or ())]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                named.append(cell.cell_contents)
    return [value for value in named if isinstance(value, nn.Module)]


@contextmanager
def trial() -> Iterator[list[nn.Module]]:
    """Calls in this block leave no trace in running statistics. It gives the modules that they reach.

    Only a hook on all modules can find those that a function hides; it ignores other threads.
    """
    thread, reached, held = get_ident(), dict[nn.Module, None](), list[tuple[nn.Module, str, Tensor]]()

    def protect(module: nn.Module, _: object) -> None:
        if get_ident() == thread and module not in reached:
            reached[module] = None
            modules.append(module)
            for name, buffer in module._buffers.items() if module.training else ():
                if buffer is not None and not nn.parameter.is_lazy(buffer):
                    held.append((module, name, buffer))
                    module._buffers[name] = buffer.clone()

    modules: list[nn.Module] = []
    try:
        with nn.modules.module.register_module_forward_pre_hook(protect):
            yield modules
    finally:
        for module, name, buffer in held:
            module._buffers[name] = buffer


def same_randomness(device: torch.device) -> AbstractContextManager[None]:
    """What is drawn in this block will be drawn again after it."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


def rows_interact(call: Callable[..., Value], sample: Sequence[Value]) -> bool:
    """Whether the output for the first third of the sample's rows depends on which other third joins it."""
    leaf = tensors(sample)[0]
    first, *others = torch.arange(len(leaf), device=leaf.device).chunk(3)
    outputs = []
    for other in others:
        batch = map_value(operator.itemgetter(torch.cat([first, other])), sample)
        with trial() as modules, same_randomness(leaf.device), torch.no_grad():
            outputs.append([part[: len(first)] for part in tensors(call(*batch))])
        if any(
            isinstance(each, _BatchNorm) and (each.training or each.running_mean is None) for each in modules
        ):
            return True
    return not all(torch.allclose(a, b, 1e-6, 0, equal_nan=True) for a, b in zip(*outputs, strict=True))


def leaves_behind(output: Tensor) -> list[Tensor]:
    """The tensors that a backward pass from the output would give a gradient."""
    seen, stack = set(), [output.grad_fn]
    leaves = [output] if output.is_leaf and output.requires_grad else []
    while stack:
        step = stack.pop()
        if step is not None and step not in seen:
            seen.add(step)
            stack += [earlier for earlier, _ in step.next_functions]
            leaves += [step.variable] if hasattr(step, "variable") else []
    return leaves
