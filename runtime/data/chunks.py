"""Calling a network on more rows than its activations have room for."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

from fol.errors import BindingError

from ..limits import Limits, must_fit
from ..tensors.indexing import Value, Window, concatenate, map_value, tensors
from ..tensors.reading import readable
from ..tensors.recomputing import Job, Port, flattened
from ..tensors.room import current_room
from ..tensors.sums import LONGEST_RUN
from .batches import Batch, Picked, source_of
from .modules import modules_of, rows_interact, same_randomness, trial
from .replaying import Circumstances, Detaching, Replacing
from .subjects import Subject

# A network is taken to keep at least this many bytes for each row, until a trial has measured them.
ROW_BYTES = 1024
# With fewer rows, it is not even looked at.
FEWEST_ROWS = 512
TRIAL_ROWS = 96
# A chunk's activations take this share of the budget: more would only miss the cache.
SHARE = 16

Call = Callable[..., Value]


def may_be_large(grounding: Any, batch: Batch, limits: Limits) -> bool:
    if batch.rows * ROW_BYTES > limits.room // 2:
        return batch.is_combined
    if batch.rows <= FEWEST_ROWS or not batch.is_combined:
        return False
    return batch.rows * guessed_bytes(grounding, batch) > limits.room // 2


def guessed_bytes(grounding: Any, batch: Batch) -> int:
    """Of one row's activations, from the lengths of the biases."""
    weights = [weight for module in modules_of(grounding) for weight in module.parameters()]
    units = sum(len(weight) for weight in weights if not nn.parameter.is_lazy(weight) and weight.ndim == 1)
    return 2 * batch.row_bytes + 8 * units


class Chunks:
    """What a trial on a few rows shows of a callable, and how to call it by that."""

    def __init__(self, call: Call, batch: Batch, subject: Subject, limits: Limits) -> None:
        self._call, self._subject, self._limits = call, subject, limits
        self._device = subject.home or subject.device
        # Bytes for each row.
        self._arguments, self._saved, self._output = batch.row_bytes, 0, 0
        self._modules: list[nn.Module] = []
        self.are_possible = self._shows_its_parameters = False
        sample, sources = batch.sample(TRIAL_ROWS), tensors(list(map(source_of, batch.operands)))
        if readable(tensors(sample)[0]):
            with suppress(Exception):  # it may need all its rows. If not, the real call fails too
                interact = rows_interact(call, sample)
                self._measure(sample, any(leaf.requires_grad for leaf in sources))
                self.are_possible = not interact
            with suppress(Exception):
                self._shows_its_parameters = self.are_possible and self._try_detached(sample)
        # Each chunk pays for the gradients of all that it reads.
        parameters = {each for module in self._modules for each in module.parameters(recurse=False)}
        read = sum(each.nbytes for each in (*sources, *parameters) if each.requires_grad)
        self._bytes = max(limits.room // SHARE, min(read, limits.room // 2))

    def peak(self, rows: int) -> int:
        """The bytes of activations that a call on so many rows holds."""
        return (
            rows * self._saved + self._bytes
            if self._keeps(rows) or not self.are_possible
            else 2 * self._bytes
        )

    def check(self, rows: int) -> None:
        subject, what = self._subject, "outputs" if self.are_possible else "one batch, as its rows interact,"
        size = rows * (self._output + (0 if self.are_possible else self._saved + self._arguments))
        must_fit(size, self._device, f"for {rows:,} rows of {subject}, the {what}", subject.span)

    def run(self, batch: Batch) -> Value:
        each = max(self._saved + 2 * self._arguments + self._output, ROW_BYTES // 4)
        windows = list(batch.chunks(max(self._bytes // each, 1)))
        if not (self._saved and torch.is_grad_enabled()):
            return self._joined(lambda at: self._call(*batch.chunk(windows[at]).whole()), batch, windows)
        if self._keeps(batch.rows):
            if room := current_room():
                room.saved += batch.rows * self._saved
            return concatenate(*[self._call(*batch.chunk(window).whole()) for window in windows])
        circumstances = Circumstances(self._modules, self._device, self._subject)
        if self._shows_its_parameters:
            return self._recomputed(batch, windows, circumstances)
        # torch's own way reaches any parameter, but leaves the C library's heap full of holes.
        calls = [
            partial(self._checkpointed, batch, window, circumstances, at, [])
            for at, window in enumerate(windows)
        ]
        with set_checkpoint_early_stop(False):  # so that the second run has outputs to check
            return concatenate(
                *[checkpoint(call, use_reentrant=False, preserve_rng_state=False) for call in calls]
            )

    def _keeps(self, rows: int) -> bool:
        room = current_room()
        return rows * self._saved <= self._limits.room - (room.used + room.saved if room else 0)

    def _joined(self, chunk: Callable[[int], Value], batch: Batch, windows: Sequence[Window]) -> Value:
        first = chunk(0)
        if any(part.requires_grad for part in tensors(first)):
            return concatenate(first, *map(chunk, range(1, len(windows))))
        output = map_value(lambda part: part.new_empty(batch.rows, *part.shape[1:]), first)
        for at, rows in enumerate(_rows(windows)):
            for whole, part in zip(tensors(output), tensors(chunk(at) if at else first), strict=True):
                whole[rows] = part
        return output

    def _recomputed(self, batch: Batch, windows: Sequence[Window], circumstances: Circumstances) -> Value:
        """Nothing of a chunk outlives it. The backward pass goes through them again, one by one."""
        found, places = (
            dict[int, Tensor](),
            dict(zip(map(id, windows), enumerate(_rows(windows)), strict=True)),
        )

        def first(at: int) -> Value:
            with torch.no_grad():
                arguments = batch.chunk(windows[at]).whole()
            with circumstances.first(at), Detaching() as detaching:
                output = self._call(*arguments)
            found.update(detaching.found)
            return circumstances.checked(at, output, detaching.found)

        output = self._joined(first, batch, windows)
        leaves, restore = flattened(list(map(source_of, batch.operands)))
        sources, hidden = [leaf for each in leaves for leaf in each], list(found.values())

        def again(window: Window, inputs: Sequence[Tensor]) -> list[Tensor]:
            operands = [
                (each if each.pool is None else replace(each, pool=source))
                if isinstance(each, Picked)
                else source
                for each, source in zip(batch.operands, restore(inputs), strict=True)
            ]
            arguments = Batch(batch.shape, batch.recipes, *operands).chunk(window).whole()
            at = places[id(window)][0]
            with circumstances.again(at), Replacing(hidden, inputs[len(sources) :]) as replacing:
                output = self._call(*arguments)
            return tensors(circumstances.checked(at, output, replacing.found))

        inputs = [each.clone() if each.is_inference() else each for each in (*sources, *hidden)]
        job = Job(
            again,
            windows.__iter__,
            len(windows) > LONGEST_RUN,
            [Port.of(each) for each in inputs],
            [Port.of(each, lambda window: places[id(window)][1]) for each in tensors(output)],
        )
        results = iter(job.recomputed(inputs, tensors(output)))
        return map_value(lambda _: next(results), output)

    def _checkpointed(
        self, batch: Batch, window: Window, circumstances: Circumstances, at: int, earlier: list[list[int]]
    ) -> Value:
        with circumstances.again(at) if earlier else circumstances.first(at):
            read = [
                *tensors(list(map(source_of, batch.operands))),
                *(p for each in self._modules for p in each.parameters()),
            ]
            versions = [each._version for each in read if not each.is_inference()]
            if earlier and earlier != [versions]:
                message = (
                    f"what {self._subject} reads was changed in place between the call and its backward pass"
                )
                raise BindingError(message, self._subject.span)
            earlier[:] = [versions]
            return circumstances.checked(at, self._call(*batch.chunk(window).whole()))

    def _try_detached(self, sample: Sequence[Value]) -> bool:
        """It fails for compiled code and for functions with a backward pass of their own."""
        if any(
            getattr(each, "sparse", False) is True or hasattr(each, "_orig_mod") for each in self._modules
        ):
            return False
        runs = Detaching(), Detaching()
        for detaching in runs:
            with trial(), same_randomness(self._device), torch.enable_grad(), detaching:
                output = self._call(*map_value(Tensor.clone, sample))
        # Such code hides its weights, and what is found in their place is a new result in each run.
        are_weights = runs[0].found.keys() == runs[1].found.keys()
        return are_weights and not any(part.requires_grad for part in tensors(output))

    def _measure(self, sample: Sequence[Value], needs_gradient: bool) -> None:
        """From two sizes, so that the weights drop out."""
        totals, few = [], TRIAL_ROWS // 3
        for rows in (few, TRIAL_ROWS):
            saved: list[Tensor] = []
            hooks = torch.autograd.graph.saved_tensors_hooks(partial(_noted, saved), lambda tensor: tensor)
            with trial() as self._modules, same_randomness(self._device), torch.enable_grad(), hooks:
                output = self._call(*map_value(partial(_first_rows, rows, needs_gradient), sample))
            storages = {each.untyped_storage() for each in saved if each.layout == torch.strided}
            totals.append(sum(storage.nbytes() for storage in storages))
        self._saved = max(totals[1] - totals[0], 0) // (TRIAL_ROWS - few)
        self._output = sum(part.nbytes for part in tensors(output)) // TRIAL_ROWS


def _rows(windows: Sequence[Window]) -> list[slice]:
    ends = list(accumulate((prod(part.stop - part.start for part in each) for each in windows), initial=0))
    return list(map(slice, ends, ends[1:]))


def _noted(saved: list[Tensor], tensor: Tensor) -> Tensor:
    saved.append(tensor.detach())
    return saved[-1]


def _first_rows(rows: int, needs_gradient: bool, value: Tensor) -> Tensor:
    return value[:rows].clone().requires_grad_(needs_gradient and value.is_floating_point()).clone()
