"""Compiling a task once for each setting, and finding its program again on each call."""

from collections.abc import Mapping
from typing import Any
from uuid import uuid4

import torch
from torch import Tensor

from fol.errors import Error
from fol.syntax.limits import retry_if_deep

from ...runtime.tensors.devices import moved, workplace
from ..lower.inputs import Inputs
from ..pipeline import Program, Task, compile_task
from ..setting import Mode, Setting
from .bindings import BindingReader
from .registry import DRIVERS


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
        if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            raise Error(
                "torch.jit.trace cannot record rules: it would keep this call's sizes, relations and plan, "
                "and give wrong numbers for other inputs; use torch.compile"
            )
        kinds, values, device = self._reader.read(bindings)
        if torch.compiler.is_compiling():
            from .traced import traced_graph

            graph = traced_graph(self, kinds, device, mode)
        else:
            graph = self.find(Setting(kinds, device, mode)).graph
        return graph(*values, *parameters)[1:], device

    @retry_if_deep
    def _compile(self, setting: Setting) -> Program:
        return self._programs.setdefault(setting, compile_task(self.task, self.inputs(setting)))
