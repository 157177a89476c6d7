"""Keeping the indexes that depend on sizes and relations alone, from one call to the next."""

from collections.abc import Callable
from typing import Any

import torch


class Memo:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._last: tuple[tuple[Any, ...], bool, Any] | None = None

    def run(self, *arguments: Any) -> Any:
        """The arguments are integers, or objects that are themselves kept while they stay the same."""
        if torch.compiler.is_compiling():
            return self.function(*arguments)
        # A tensor made in inference mode cannot be saved for a backward pass later.
        inference = torch.is_inference_mode_enabled()
        last = self._last
        if last is None or last[1] != inference or not all(map(_same, last[0], arguments)):
            self._last = None  # frees the old indexes first
            last = self._last = (arguments, inference, self.function(*arguments))
        return last[2]


def _same(old: object, new: object) -> bool:
    return old is new or (type(old) is int and old == new)
