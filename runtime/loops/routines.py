"""Stages as one differentiable function of tensors."""

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import compress
from typing import Any

import numpy
import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from fol.errors import Error

from ..tensors.devices import CPU
from ..truth.scalars import Scalar, Type
from .arranging import Arrangement
from .gradients import gradient_stages
from .launching import Launch, Resources
from .machine import Machine
from .runner import Threads, integers_as_bytes, runner_on
from .stages import Buffer, Stage, needed_for, size_at

DTYPES: dict[Type, torch.dtype] = {
    "bool": torch.bool,
    "int": torch.long,
    "f32": torch.float32,
    "f64": torch.float64,
}
TYPE_OF = {dtype: type for type, dtype in DTYPES.items()}
# The system takes back larger blocks at once, and the next call would fault their pages in again.
LARGEST_KEPT_ARENA = 1 << 26
MOST_SCHEDULES = 256
PLAIN_TENSORS = (Tensor, nn.Parameter)
_REQUIRES_GRAD, _FORM = operator.attrgetter("requires_grad"), operator.attrgetter("shape", "dtype", "is_cpu")


def is_watched() -> bool:
    """Whether torch must see each operation: to record it, to fake it, or to carry a tangent through it."""
    return (
        torch._C._len_torch_dispatch_stack() > 0
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
    )


def in_memory(tensor: Tensor) -> Tensor:
    """With its numbers one after another, as loops read them."""
    return tensor.resolve_neg().contiguous() if tensor.is_neg() else tensor.contiguous()


class Stopped(Exception):
    """Its argument is the Stop."""


@dataclass(eq=False)
class Routine:
    stages: Sequence[Stage]
    inputs: Sequence[Buffer]
    constants: Mapping[Buffer, Tensor]
    outputs: Sequence[Buffer]
    fits: Sequence[tuple[Scalar, Scalar]]  # sizes that are at most others, if no loop is to leave its buffer
    machine: Machine
    spare_bytes: int
    _schedules: dict[Hashable, "_Schedule"] = field(default_factory=dict)
    arenas: list["_Arena"] = field(default_factory=list)  # that no call is using

    def sized(self, given: Sequence[int], threads: int) -> "SizedRoutine | None":
        if any(size_at(size, given) > size_at(bound, given) for size, bound in self.fits):
            return None
        key = (threads, *[1 << (size - 1).bit_length() for size in given])
        if key not in self._schedules:
            if len(self._schedules) >= MOST_SCHEDULES:
                self._schedules.clear()
            self._schedules[key] = _Schedule(
                self, key[1:], Resources(self.machine, threads, self.spare_bytes)
            )
        return SizedRoutine(self, self._schedules[key], given, threads)


class _Schedule:
    """The tables for all sizes that round alike."""

    def __init__(self, routine: Routine, given: Sequence[int], resources: Resources) -> None:
        self._inputs, self._outputs, self._resources = routine.inputs, routine.outputs, resources
        self._tensors = [*routine.constants, *routine.inputs]
        self._arrangement = Arrangement(routine.stages, given, resources.machine.lanes)
        stages = needed_for(self._arrangement.stages, routine.outputs, checks=True)
        self._written = {store.buffer for stage in stages for store in stage.stores}
        self.forward = Launch(stages, [*self._tensors, *routine.outputs], None, self._arrangement, resources)
        self._backward: dict[Hashable, tuple[Launch, list[int]]] = {}

    def backward(self, seeded: tuple[bool, ...], wanted: tuple[bool, ...]) -> tuple[Launch, list[int]]:
        """The table, and which inputs get a gradient from it."""
        if (seeded, wanted) not in self._backward:
            seeds = {
                each: Buffer(each.type, each.sizes, mirrors=each) for each in compress(self._outputs, seeded)
            }
            gradients, everything = dict(seeds), self._arrangement.stages
            stages = gradient_stages(everything, gradients, set(compress(self._inputs, wanted)))
            read = needed_for(
                everything, [load.detail for stage in stages for load in stage.loads()], checks=False
            )
            late = [
                stage._replace(stores=tuple(s for s in stage.stores if s.buffer not in self._written))
                for stage in read
            ]
            reached = [at for at, each in enumerate(self._inputs) if each in gradients]
            tensors = [*seeds.values(), *(gradients[self._inputs[at]] for at in reached)]
            stages = [*(stage for stage in late if stage.stores), *stages]
            launch = Launch(stages, tensors, self.forward, self._arrangement, self._resources)
            self._backward[seeded, wanted] = launch, reached
        return self._backward[seeded, wanted]


def _template(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """It takes no memory, and `empty_like` of it is quicker than `empty`."""
    with torch.inference_mode(False):
        return _one_element(dtype).expand(shape)


@cache
def _one_element(dtype: torch.dtype) -> Tensor:
    return torch.empty((), dtype=dtype, device=CPU)


class _Arena:
    def __init__(self, size: int) -> None:
        self.size, self._memory = size, numpy.empty(size + 64, numpy.uint8)
        self.address = -(-self._memory.ctypes.data // 64) * 64


class SizedRoutine:
    def __init__(self, routine: Routine, schedule: _Schedule, given: Sequence[int], threads: int) -> None:
        self._schedule, self._given, self._threads, self._arenas = schedule, given, threads, routine.arenas
        self._constants = [tensor.data_ptr() for tensor in routine.constants.values()]
        self._run, self._owner = runner_on(routine.machine), routine
        self._frame, self._bytes = schedule.forward.frame(given)

        def form(buffer: Buffer) -> tuple[tuple[int, ...], torch.dtype]:
            return tuple([size_at(size, given) for size in buffer.sizes]), DTYPES[buffer.type]

        self.forms = [(*form(each), True) for each in routine.inputs]
        self._results = [_template(*form(each)) for each in routine.outputs]
        self._backward: dict[Hashable, tuple[bytes, bytes, int, list[int]]] = {}

    def __call__(
        self, tensors: Sequence[Tensor], in_torch: Callable[..., Sequence[Tensor]]
    ) -> Sequence[Tensor]:
        """`in_torch` gives the same from those tensors, for derivatives past the first."""
        if torch.is_grad_enabled() and any(map(_REQUIRES_GRAD, tensors)):
            if any(map(Tensor.is_inference, tensors)):  # which autograd refuses to save
                tensors = [tensor.clone() if tensor.is_inference() else tensor for tensor in tensors]
            results: Sequence[Tensor] = _Loops.apply(self, in_torch, *tensors)
            return results
        results, arena = self.forward(tensors)
        self.release(arena)
        return results

    def forward(self, tensors: Sequence[Tensor]) -> tuple[tuple[Tensor, ...], _Arena]:
        results = tuple(
            [torch.empty_like(like, memory_format=torch.contiguous_format) for like in self._results]
        )
        arena = self._take(self._bytes)
        bases = [
            *self._constants,
            *map(Tensor.data_ptr, tensors),
            *map(Tensor.data_ptr, results),
            arena.address,
        ]
        table = self._schedule.forward.table
        if stop := self._run(table, self._frame, integers_as_bytes(bases), Threads.openmp, self._threads):
            self.release(arena)
            raise Stopped(stop)
        return results, arena

    def backward(
        self,
        tensors: Sequence[Tensor],
        arena: _Arena,
        seeds: Sequence[Tensor | None],
        wanted: tuple[bool, ...],
    ) -> list[Tensor | None]:
        key = (tuple([seed is not None for seed in seeds]), wanted)
        if (found := self._backward.get(key)) is None:
            launch, reached = self._schedule.backward(*key)
            found = self._backward[key] = (launch.table, *launch.frame(self._given), reached)
        table, frame, size, reached = found
        gradients: list[Tensor | None] = [None] * len(tensors)
        given, own = [in_memory(seed) for seed in seeds if seed is not None], self._take(size)
        bases = [*self._constants, *map(Tensor.data_ptr, tensors), *[0] * len(seeds), arena.address]
        bases += map(Tensor.data_ptr, given)
        for at in reached:
            gradients[at] = gradient = torch.empty_like(tensors[at])
            bases.append(gradient.data_ptr())
        bases.append(own.address)
        stop = self._run(table, frame, integers_as_bytes(bases), Threads.openmp, self._threads)
        self.release(own)
        if stop:
            raise Error("an index was changed between the forward and the backward pass")
        return gradients

    def release(self, arena: _Arena) -> None:
        if arena.size <= min(LARGEST_KEPT_ARENA, self._owner.spare_bytes) and len(self._arenas) < 2:
            self._arenas.append(arena)

    def _take(self, size: int) -> _Arena:
        try:
            arena = self._arenas.pop()
        except IndexError:
            return _Arena(size)
        return arena if arena.size >= size else _Arena(size)


class _Loops(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, routine: SizedRoutine, in_torch: Callable[..., Any], *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        results, arena = routine.forward(tensors)
        ctx.state = routine, in_torch, [arena]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        return results

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        tensors, wanted, (routine, in_torch, held) = ctx.saved_tensors, ctx.needs_input_grad[2:], ctx.state
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.state = None  # or a loss that is kept would keep the tables
        if list(map(_FORM, tensors)) != routine.forms:  # autograd does not notice an assignment to `.data`
            raise Error(
                "a tensor changed its shape, type or device between the forward and the backward pass"
            )
        if torch.is_grad_enabled() or is_watched() or not all(map(is_plain_or_none, seeds)):
            return None, None, *by_autograd(in_torch, tensors, seeds, wanted)
        tensors = list(map(in_memory, tensors))  # a hook may have stored them otherwise
        # Like saved tensors, the arena does not outlive the pass. A second pass fills one again.
        arena = held.pop() if held else routine.forward(tensors)[1]
        gradients = routine.backward(tensors, arena, seeds, wanted)
        routine.release(arena)
        return None, None, *gradients


def is_plain_or_none(tensor: Tensor | None) -> bool:
    """Whether its numbers simply lie in the CPU's memory."""
    if tensor is None:
        return True
    if type(tensor) not in PLAIN_TENSORS or not tensor.is_cpu:
        return False
    try:
        return tensor.data_ptr() != 0
    except RuntimeError:  # as for a batch of gradients
        return False


def by_autograd(
    in_torch: Callable[..., Any],
    tensors: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        own = [tensor.view_as(tensor) for tensor in tensors]  # one tensor may be several inputs
        pairs = zip(in_torch(*own), seeds, strict=True)
        live = [(result, seed) for result, seed in pairs if seed is not None and result.requires_grad]
    if not live:
        return [None] * len(own)
    results, given = zip(*live, strict=True)
    found = iter(
        torch.autograd.grad(results, [*compress(own, wanted)], given, create_graph=again, allow_unused=True)
    )
    return [next(found) if is_wanted else None for is_wanted in wanted]
