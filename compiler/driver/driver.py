"""Compiling a task once for each setting, and finding its program again on each call."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from uuid import uuid4

import torch
from torch import Tensor

from fol.syntax.limits import retry_if_deep

from ...runtime.execute.ranks import in_step
from ...runtime.tensors.devices import moved, workplace
from ...runtime.tensors.reading import is_traced
from ...runtime.tensors.room import Found, Overflow, Room
from ..lower.inputs import Inputs
from ..pipeline import Program, Task, compile_task
from ..setting import Mode, Setting
from .bindings import BindingReader
from .registry import DRIVERS

T = TypeVar("T")
UNBOUNDED = 1 << 62


class Driver:
    def __init__(self, task: Task) -> None:
        self.task = task
        self._reader = BindingReader(task.usage)
        self._programs: dict[Setting, Program] = {}
        self.traced: list[Program] = []
        self.key = uuid4().hex
        DRIVERS[self.key] = self

    def find(self, setting: Setting) -> Program:
        return self._programs.get(setting) or self._compile(setting)

    def inputs(self, setting: Setting) -> Inputs:
        return Inputs(self.task.usage, setting, self.task.semantics.limits)

    def read(self, bindings: Mapping[str, Any], mode: Mode) -> tuple[Setting, list[Any]]:
        kinds, values, device = self._reader.read(bindings)
        return Setting(kinds, device, mode), values

    def run(self, bindings: Mapping[str, Any], mode: Mode, *parameters: Any) -> tuple[Any, ...]:
        results, device = self.run_in_place(bindings, mode, *parameters)
        if workplace(device) is device:
            return results
        return tuple(moved(result, device) if isinstance(result, Tensor) else result for result in results)

    def run_in_place(
        self, bindings: Mapping[str, Any], mode: Mode, *parameters: Any
    ) -> tuple[tuple[Any, ...], torch.device]:
        """The results where the logic runs, and the device of the bindings."""
        kinds, values, device = self._reader.read(bindings)
        if not is_traced():
            return self._run(Setting(kinds, device, mode), *values, *parameters), device
        from .traced import traced_graph

        if (graph := traced_graph(self, kinds, device, mode)) is not None:
            return graph(*values, *parameters)[1:], device
        untraced: Callable[..., tuple[Any, ...]] = torch.compiler.disable(self._run)
        return untraced(Setting(kinds, device, mode), *values, *parameters), device

    def attempt(self, setting: Setting, action: Callable[[Program, Room], T]) -> T:
        """Starts with the plainest program, and goes on to the one that the data asks for."""
        size = self.task.semantics.limits.room if self.task.is_bounded else UNBOUNDED
        calls, peak = list[Any](), 0
        while True:
            program, mode = self.find(setting), setting.mode
            room = Room(size, {} if mode.in_pieces else None)
            room.earlier, room.peak = calls, peak
            try:
                with room:
                    return action(program, room)
            except Found as found:
                mode = mode._replace(findings=mode.findings | set(found.args))
            except Overflow:
                mode = mode._replace(in_pieces=True)
            for memo in room.memos if mode.in_pieces else ():
                memo.forget()
            setting, calls, peak = setting._replace(mode=mode), calls + room.calls, room.peak

    def _run(self, setting: Setting, *arguments: Any) -> tuple[Any, ...]:
        def action(program: Program, _: Room) -> tuple[Any, ...]:
            graph = program.graph
            return tuple(
                in_step(graph, arguments, graph.device) if setting.mode.distributed else graph(*arguments)
            )

        return self.attempt(setting, action)[1:]

    @retry_if_deep
    def _compile(self, setting: Setting) -> Program:
        return self._programs.setdefault(setting, compile_task(self.task, self.inputs(setting)))
