"""Finding a graph under `torch.compile`. This module imports torch's tracer, so it is loaded only then."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from fol.compiler.inputs import Setting
from fol.compiler.ir import Op, walk
from fol.runtime import calls, joins
from fol.runtime.relations import RelationReader

if TYPE_CHECKING:
    from fol.compiler.programs import Programs

# The sizes of their results depend on values, which a traced graph cannot express.
_UNTRACEABLE = (RelationReader.read, joins.passing, joins.matching, joins.sampling, calls.demand)


def traced_function(
    programs: "Programs", kinds: tuple[str, ...], device: torch.device, flags: tuple[bool, ...]
) -> Callable[..., Any]:
    place, traceable = _compile(programs, kinds, str(device), flags)
    function = programs.traced[place].function
    return function if traceable else torch.compiler.disable(function.__call__)  # type: ignore[no-any-return]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _compile(
    programs: "Programs", kinds: tuple[str, ...], device: str, flags: tuple[bool, ...]
) -> tuple[int, bool]:
    """The tracer runs this as plain Python, and takes the result for a constant."""
    program = programs.find(Setting(kinds, torch.device(device), *flags))
    for function in program.function.family():
        function.module  # noqa: B018
    if program not in programs.traced:
        programs.traced.append(program)
    traceable = not any(
        isinstance(node, Op) and node.function in _UNTRACEABLE for node in walk(program.results)
    )
    return programs.traced.index(program), traceable
