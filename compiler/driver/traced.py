"""Finding a graph under `torch.compile`. This module imports torch's tracer, so it is loaded only then."""

from collections.abc import Callable
from typing import Any

import torch

from ...runtime.truth.primitives import Trait
from ..ir.nodes import has
from ..ir.traversal import walk
from ..setting import Kind, Mode, Setting
from .registry import DRIVERS


def traced_graph(
    driver: Any, kinds: tuple[Kind, ...], device: torch.device, mode: Mode
) -> Callable[..., Any] | None:
    """None if the program cannot be traced."""
    place = _compile(driver.key, tuple(map(tuple, kinds)), str(device), tuple(mode)[:3])
    return None if place is None else driver.traced[place].graph


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _compile(key: str, kinds: tuple[Any, ...], device: str, mode: tuple[Any, ...]) -> int | None:
    """The tracer runs this as plain Python, and takes the result for a constant."""
    driver = DRIVERS[key]
    setting = Setting(
        tuple(Kind(*kind) for kind in kinds), torch.device(device), Mode(*mode)._replace(traced=True)
    )
    program, usage = driver.find(setting), driver.task.usage
    forms = [
        (usage.symbols[name].role, kind.form) for name, kind in zip(usage.names, setting.kinds, strict=True)
    ]
    reads_values = setting.mode.validate or ("exponent", "data") in forms
    if reads_values or any(has(node, Trait.DYNAMIC) for node in walk(program.results)):
        return None
    list(program.graph.family())  # emits every graph now, which the tracer could not follow
    if program not in driver.traced:
        driver.traced.append(program)
    return int(driver.traced.index(program))
