"""Keeping the indexes that depend on sizes and relations alone, from one call to the next."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .indexing import Value, map_value
from .reading import is_traced, readable
from .room import Held, current_room


class _Kept(NamedTuple):
    arguments: tuple[Any, ...]
    inference: bool  # a tensor made in inference mode cannot be saved for a backward pass later
    results: Any
    entries: Sequence[Held]


class Memo:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._last: _Kept | None = None

    def run(self, *arguments: Any) -> Any:
        """The arguments are integers, or objects that are themselves kept while they stay the same."""
        if is_traced():
            return self.function(*arguments)
        inference, last, room = torch.is_inference_mode_enabled(), self._last, current_room()
        if last is None or last.inference != inference or not all(map(_same, last.arguments, arguments)):
            self._last = last = None  # frees the old indexes first
            earlier = len(room.entries) if room else 0
            results = self.function(*arguments)
            last = self._last = _Kept(arguments, inference, results, room.entries[earlier:] if room else ())
        elif room and last.entries:
            room.entries += last.entries
        if room and last.entries:
            room.memos.append(self)
        return last.results

    def forget(self) -> None:
        self._last = None


def _same(old: object, new: object) -> bool:
    return old is new or (type(old) is int and old == new)


class Unchanged:
    """Gives a copy of a value, and the very same copy for as long as its content stays the same."""

    def __init__(self) -> None:
        self._last: Tensor | None = None

    def read(self, value: Value) -> Value:
        last = self._last
        if not isinstance(value, Tensor) or not readable(value):
            return map_value(Tensor.detach, value)
        is_alike = last is not None and (last.dtype, last.device) == (value.dtype, value.device)
        if last is None or not is_alike or not torch.equal(last, value):
            with torch.inference_mode(False):
                last = self._last = value.detach().clone()
        return last
