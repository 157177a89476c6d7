"""Finding a graph under `torch.compile`. This module imports torch's tracer, so it is loaded only then."""

from collections.abc import Callable
from typing import Any

import torch

from fol.compiler.inputs import Setting
from fol.compiler.ir import Op, walk
from fol.compiler.programs import BY_KEY, Programs
from fol.runtime import calls, joins, sampling
from fol.runtime.relations import RelationReader

# The sizes of their results depend on values, which a traced graph cannot express.
_UNTRACEABLE = (RelationReader.read, joins.passing, joins.matching, sampling.sampling, calls.demand)


def traced_function(
    programs: Programs, kinds: tuple[str, ...], device: torch.device, flags: tuple[bool, ...]
) -> Callable[..., Any]:
    place, traceable = _compile(programs.key, kinds, str(device), flags)
    function = programs.traced[place].function
    return function if traceable else torch.compiler.disable(function.__call__)  # type: ignore[no-any-return]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _compile(key: str, kinds: tuple[str, ...], device: str, flags: tuple[bool, ...]) -> tuple[int, bool]:
    """The tracer runs this as plain Python, and takes the result for a constant."""
    programs = BY_KEY[key]
    setting = Setting(kinds, torch.device(device), *flags)
    program = programs.find(setting)
    list(program.function.family())  # emits every function now, which the tracer could not follow
    if program not in programs.traced:
        programs.traced.append(program)
    traceable = not any(
        isinstance(node, Op) and node.function in _UNTRACEABLE for node in walk(program.results)
    )
    roles = [programs.usage.symbols[name].role for name in programs.usage.names]
    reads_values = setting.validate or ("exponent", "data") in zip(roles, kinds, strict=True)
    return programs.traced.index(program), traceable and not reads_values
