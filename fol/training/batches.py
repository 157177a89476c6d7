"""Every form of training data as a stream of batches that can be resumed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import torch

from fol.errors import OptionError
from fol.training.errors import CheckpointError, TrainingError
from fol.training.randomness import random_state, set_random_state

_END = object()


class Batches:
    """An iterable is resumed by starting its epoch again with the same randomness and skipping ahead."""

    def __init__(self, data: Any, resumable: bool) -> None:
        if isinstance(data, str | torch.Tensor) or not (isinstance(data, Iterable) or callable(data)):
            raise OptionError(
                "`data` must be a dict of bindings, an iterable of batches or a function of the step, "
                f"not a {type(data).__name__}"
            )
        self._data = [data] if isinstance(data, Mapping) else data
        self._is_sequence = isinstance(self._data, Sequence) and len(self._data) > 0
        self._resumable = resumable
        sampler, batch_sampler = getattr(data, "sampler", None), getattr(data, "batch_sampler", None)
        self._parts: list[Any] = [data, sampler, batch_sampler, getattr(batch_sampler, "sampler", None)]
        found = [getattr(part, "generator", None) for part in self._parts]
        self._generators = list(dict.fromkeys(each for each in found if isinstance(each, torch.Generator)))
        self._iterator: Iterator[Any] = iter(())
        self._epoch, self._taken = -1, 0
        self._epoch_randomness: dict[str, Any] | None = None
        self._peeked: list[Any] = []
        self._before_failure: dict[str, Any] | None = None

    def describe(self) -> str:
        if not isinstance(self._data, Iterable):
            return "a function of the step"
        try:
            length = f"of length {len(self._data)}"  # type: ignore[arg-type]
        except TypeError:
            length = "of unknown length"
        return f"batches {length}" + " with a generator" * len(self._generators)

    def take(self, step: int) -> Any:
        """The batch of the step that follows `step` others."""
        upcoming, self._peeked = self.peek(step), []
        if not upcoming:
            raise TrainingError(
                f"the data has no batch for step {step + 1}; an iterator is used up after one pass, "
                "so give a list, a DataLoader or a function of the step"
            )
        return upcoming[0]

    def peek(self, step: int) -> list[Any]:
        """A list of the batch that `take` gives next, which is empty if there is none."""
        if self._is_sequence:
            return [self._data[step % len(self._data)]]
        if not self._peeked:
            before = self.state_dict() if self._resumable else None
            try:
                self._peeked = self._fetch(step)
            except Exception:
                self._before_failure = before
                raise
        return self._peeked

    def _fetch(self, step: int) -> list[Any]:
        if not isinstance(self._data, Iterable):
            return [self._data(step)]
        batch = next(self._iterator, _END)
        if batch is _END:
            self._start(self._epoch + 1)
            batch = next(self._iterator, _END)
        if batch is _END:
            return []
        self._taken += 1
        return [batch]

    def state_dict(self) -> dict[str, Any]:
        """After a batch has failed to come, the state from before it was asked for."""
        return self._before_failure or {
            "epoch": self._epoch,
            "taken": self._taken,
            "epoch_randomness": self._epoch_randomness,
            "randomness": random_state(self._generators),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["epoch"] >= 0:
            if state["epoch"] > 0 and getattr(self._data, "persistent_workers", False):
                iter(self._data)  # Only its first epoch draws a seed for the workers.
            set_random_state(state["epoch_randomness"], self._generators)
            self._start(state["epoch"])
            self._taken = sum(1 for _ in islice(self._iterator, state["taken"]))
            if self._taken < state["taken"]:
                raise CheckpointError(
                    f"the checkpoint is at batch {state['taken']}, but the data ends after {self._taken}"
                )
        set_random_state(state["randomness"], self._generators)

    def _start(self, epoch: int) -> None:
        self._epoch, self._taken = epoch, 0
        for part in self._parts:
            if hasattr(part, "set_epoch"):
                part.set_epoch(epoch)
        if self._resumable:
            self._epoch_randomness = random_state(self._generators)
        self._iterator = iter(self._data)
