"""What a model's theories hold, found by the documented keys of their `state_dict`s."""

from collections.abc import Iterator
from urllib.parse import unquote

from torch import Tensor, nn

from fol import Theory


def theories_in(model: nn.Module) -> list[Theory]:
    return [module for module in model.modules() if isinstance(module, Theory)]


def held_by(theory: Theory) -> dict[str, list[nn.Module | Tensor]]:
    """The modules, parameters and data that each symbol was bound to in `fol.compile`."""
    groundings = theory.groundings
    held: dict[str, list[nn.Module | Tensor]] = {}
    for key, part in (
        *groundings.named_modules(remove_duplicate=False),
        *groundings.named_parameters(recurse=False, remove_duplicate=False),
        *groundings.named_buffers(recurse=False, remove_duplicate=False),
    ):
        if key and "." not in key:
            held.setdefault(_symbol_of(key), []).append(part)
    return held


def bound_data(model: nn.Module) -> Iterator[tuple[str, str, Tensor]]:
    """Each tensor or array bound in `fol.compile`: its key in the model's state, its symbol, and itself."""
    for place, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, Theory):
            prefix = f"{place}.groundings." if place else "groundings."
            for key, tensor in module.groundings.named_buffers(recurse=False, remove_duplicate=False):
                yield prefix + key, _symbol_of(key), tensor


def _symbol_of(key: str) -> str:
    return unquote(key.removeprefix("g_").partition("/")[0])
