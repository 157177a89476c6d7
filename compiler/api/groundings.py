"""The bindings that belong to a theory, held so that torch finds their parameters and buffers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import numpy
import torch
from torch import Tensor, nn

from ...runtime.data.markers import Logits, Tuples
from ...runtime.tensors.indexing import items, rebuild
from ...runtime.tensors.reading import is_traced
from ..driver.bindings import as_tensors


@dataclass(frozen=True)
class _Held:
    """Stands for an attribute, which `.to()` and `load_state_dict` may replace."""

    key: str


class Groundings(nn.Module):
    """A symbol's key is `g_` and its percent-encoded name, so that it clashes with no attribute.

    The parts of a record follow after `/`. These keys are part of the stored format of a `state_dict`.
    """

    def __init__(self, bindings: Mapping[str, Any]) -> None:
        super().__init__()
        # An array is read anew in each call, as torch cannot share them all, until its buffer is replaced.
        self._arrays: dict[str, tuple[Any, Tensor]] = {}
        self._copied: set[str] = set()
        self._layout = {name: self._hold(value, f"g_{_encode(name)}") for name, value in bindings.items()}

    def current(self) -> dict[str, Any]:
        return {name: self._fetch(held) for name, held in self._layout.items()}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for key in self._arrays:
            destination[prefix + key] = as_tensors(self._fetch(_Held(key)))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Bound data is the user's. Other values take its place in the theory, and are not written to it."""
        bound = {key: tensor for key, tensor in self._buffers.items() if prefix + key in state_dict}
        present = {key: as_tensors(self._fetch(_Held(key))) for key in bound}
        # One that is learned is a weight or a view of one, and is loaded in place as a parameter is.
        present = {key: data for key, data in present.items() if not data.requires_grad}
        self._buffers.update({key: tensor.detach().clone() for key, tensor in present.items()})
        super()._load_from_state_dict(state_dict, prefix, *rest)
        for key, tensor in present.items():
            loaded = getattr(self, key)
            is_alike = (loaded.dtype, loaded.device) == (tensor.dtype, tensor.device) and not tensor.is_meta
            if is_alike and torch.equal(loaded, tensor):
                self._buffers[key] = bound[key]

    def _hold(self, value: Any, key: str) -> Any:
        if isinstance(value, Logits):
            return Logits(self._hold(value.grounding, key), value.softmax)
        if isinstance(value, Tuples):
            return Tuples(self._hold(value.index, key))
        if isinstance(value, nn.Module | nn.Parameter):
            setattr(self, key, value)
            return _Held(key)
        if isinstance(value, Tensor | numpy.ndarray):
            self.register_buffer(key, as_tensors(value))
            if isinstance(value, numpy.ndarray):
                self._arrays[key] = value, getattr(self, key)
                self._copied |= set() if getattr(self, key).data_ptr() == value.ctypes.data else {key}
            return _Held(key)
        if isinstance(owner := getattr(value, "__self__", None), nn.Module):
            self.add_module(key, owner)
        elif isinstance(value, Mapping | tuple | list) and as_tensors(value) is not None:
            names = value.keys() if isinstance(value, Mapping) else range(len(value))
            parts = [
                self._hold(part, f"{key}/{_encode(name)}")
                for name, part in zip(names, items(value), strict=True)
            ]
            return _Record(rebuild(value, parts))
        return value

    def _fetch(self, held: Any) -> Any:
        if isinstance(held, _Held):
            array, buffer = self._arrays.get(held.key, (None, None))
            value = getattr(self, held.key)
            is_stale = not is_traced() or held.key in self._copied
            return array if value is buffer and is_stale else value
        if isinstance(held, Logits):
            return Logits(self._fetch(held.grounding), held.softmax)
        if isinstance(held, Tuples):
            return Tuples(self._fetch(held.index))
        if isinstance(held, _Record):
            return rebuild(held.parts, [self._fetch(part) for part in items(held.parts)])
        return held


@dataclass(frozen=True)
class _Record:
    parts: Any


def _encode(name: object) -> str:
    return quote(str(name), safe="").replace(".", "%2E")
