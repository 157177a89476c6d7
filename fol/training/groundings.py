"""What a model's theories hold, found by the documented keys of their `state_dict`s."""

from collections.abc import Iterator
from hashlib import sha256
from numbers import Real
from urllib.parse import unquote

import numpy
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
            # The state has an array's present values, even if the buffer is only a copy of it.
            state = module.groundings.state_dict(keep_vars=True)
            for key, _ in module.groundings.named_buffers(recurse=False, remove_duplicate=False):
                yield prefix + key, _symbol_of(key), state[key]


def plain_data(model: nn.Module) -> dict[str, str]:
    """Numbers and lists of tuples bound in `fol.compile` are in no `state_dict`, so these are digests."""
    digests = {}
    for place, module in model.named_modules():
        if isinstance(module, Theory):
            held = held_by(module)
            for symbol, value in module.groundings.current().items():
                if symbol not in held and isinstance(value, Real | list | tuple | set | frozenset):
                    items = sorted(value) if isinstance(value, set | frozenset) else value
                    text = repr(numpy.asarray(items, dtype=float).tolist())
                    digests[f"`{symbol}`" + (f" of `{place}`" if place else "")] = sha256(
                        text.encode()
                    ).hexdigest()
    return digests


def _symbol_of(key: str) -> str:
    return unquote(key.removeprefix("g_").partition("/")[0])
