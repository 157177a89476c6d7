"""A model's state on its way to and from a checkpoint. Bound data is compared, and never written to."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer

from fol.training.groundings import bound_data

UNSHAPED = "uninitialised"


def state_of(model: nn.Module) -> dict[str, Any]:
    """A lazy module that has not been called has nothing to store."""
    state = model.state_dict()
    for name in [name for name, entry in state.items() if is_lazy(entry)]:
        del state[name]
    return state


def lazy_names(model: nn.Module) -> list[str]:
    return [name for name, each in (*model.named_parameters(), *model.named_buffers()) if is_lazy(each)]


def layout(tensor: Tensor) -> str:
    if is_lazy(tensor):
        return UNSHAPED
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def extra_state_differences(model: nn.Module, saved: Mapping[str, Any]) -> list[str]:
    """The entries that are not tensors, and that only one side has."""
    was, now = (
        {k for k, v in state.items() if not isinstance(v, Tensor)} for state in (saved, state_of(model))
    )
    return [
        f"`{key}` is only in {'the checkpoint' if key in was else 'this run'}" for key in sorted(was ^ now)
    ]


def buffer_differences(model: nn.Module, optimizer: Optimizer, saved: Mapping[str, Any]) -> list[str]:
    """What this rank holds that does not fit its part of a checkpoint."""
    trained = _memory_of_parameters(model) | _memory_of_optimized(optimizer)
    symbols = {key: symbol for key, symbol, tensor in bound_data(model) if _memory(tensor) not in trained}
    present, lines = {key: tensor for key, _, tensor in bound_data(model)}, []
    for key, buffer in model.named_buffers(remove_duplicate=False):
        if key not in saved or is_lazy(buffer):
            continue
        if (was := layout(saved[key])) != (now := layout(buffer)):
            subject = f"the data bound to `{symbols[key]}` (`{key}`)" if key in symbols else f"`{key}`"
            lines.append(f"{subject} is {was} in the checkpoint and {now} in this run")
        elif key in symbols and not _same_values(saved[key], present[key]):
            lines.append(f"the data bound to `{symbols[key]}` (`{key}`) has other values in the checkpoint")
    return lines


def restore(model: nn.Module, optimizer: Optimizer, saved: Mapping[str, Any], metadata: Any) -> None:
    """Loads all but the bound data, under whichever names the model holds that."""
    # A bound tensor that the optimizer was handed is a weight. A view of a parameter follows the parameter.
    weights = _memory_of_optimized(optimizer) - _memory_of_parameters(model)
    data = {key: _memory(tensor) for key, _, tensor in bound_data(model) if _memory(tensor) not in weights}
    shared, kept = set(data.values()), set(data)
    for key, buffer in model.named_buffers(remove_duplicate=False):
        if key in saved and (memory := _memory(buffer)) is not None:
            is_expanded = 0 in buffer.stride()  # and so cannot be copied into
            if (memory in shared or is_expanded) and _same_values(saved[key], buffer):
                kept.add(key)
    state = OrderedDict((key, entry) for key, entry in saved.items() if key not in kept)
    state._metadata = metadata  # type: ignore[attr-defined]
    model.load_state_dict(state, strict=False)


def _memory(tensor: Tensor) -> int | None:
    """The same for a tensor and its views."""
    return None if is_lazy(tensor) or tensor.layout != torch.strided else tensor.untyped_storage().data_ptr()


def _memory_of_parameters(model: nn.Module) -> set[int | None]:
    return {_memory(each) for each in model.parameters() if each.requires_grad} - {0}


def _memory_of_optimized(optimizer: Optimizer) -> set[int | None]:
    groups = optimizer.param_groups
    return {_memory(each) for group in groups for each in group["params"] if each.requires_grad} - {0}


def _same_values(saved: Tensor, present: Tensor) -> bool:
    present = present.detach().cpu()
    if torch.equal(saved, present):
        return True
    # NaN is common as padding.
    return present.is_floating_point() and torch.allclose(saved, present, rtol=0, atol=0, equal_nan=True)
