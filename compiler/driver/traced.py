"""Finding a graph for a tracer. This module imports torch's, so it is loaded only then."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch._dynamo.symbolic_convert import tls
from torch.utils._python_dispatch import _disable_current_modes

from fol.errors import Span, TracingError

from ...runtime.truth.aggregators import Custom, Least
from ...runtime.truth.counting import Counting
from ...runtime.truth.primitives import Trait
from ..ir import build
from ..ir.nodes import Extent, Node, Run, has
from ..ir.traversal import walk
from ..setting import Kind, Mode, Setting
from .registry import DRIVERS


def traced_graph(
    driver: Any, kinds: tuple[Kind, ...], device: torch.device, mode: Mode
) -> Callable[..., Any] | None:
    """None if the program is better run outside the graph, and the tracer allows that."""
    place = _compile(driver.key, tuple(map(tuple, kinds)), str(device), tuple(mode)[:3])
    return None if place is None else driver.traced[place].graph


def needs_one_graph() -> bool:
    tracer = getattr(tls, "current_tx", None)
    return tracer is None or bool(tracer.one_graph) or torch.compiler.is_exporting()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def refuse_in_one_graph(what: str) -> None:
    if needs_one_graph():
        raise TracingError(what, None, "apply it to the exported model's outputs")


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _compile(key: str, kinds: tuple[Any, ...], device: str, mode: tuple[Any, ...]) -> int | None:
    """The tracer runs this as plain Python, and takes the result for a constant."""
    driver, is_whole = DRIVERS[key], needs_one_graph()
    setting = Setting(tuple(Kind(*kind) for kind in kinds), torch.device(device), Mode(*mode))
    symbols = map(driver.task.usage.symbols.__getitem__, driver.task.usage.names)
    pairs = zip(symbols, setting.kinds, strict=True)
    exponents = [symbol for symbol, kind in pairs if (symbol.role, kind.form) == ("exponent", "data")]
    # The constants of a program outlive the trace, so they must be real tensors.
    with _outside_the_trace():
        if not is_whole and (setting.mode.validate or exponents or _is_dynamic(driver.find(setting).results)):
            return None
        for symbol in exponents:
            raise TracingError(
                f"the tensor for the exponent `{symbol.name}`", symbol.span, "bind a Python number"
            )
        if setting.mode.distributed:
            if not is_whole:
                return None
            raise TracingError("a sharded theory", None, "compile it without `sharded`")
        program = driver.find(setting._replace(mode=setting.mode._replace(traced=True, whole=is_whole)))
        if found := next(filter(None, map(_obstacle, walk(program.results))), None):
            if not is_whole:
                return None
            raise TracingError(*found)
        list(program.graph.family())  # emits every graph now, which the tracer could not follow
    return _place(driver.traced, program)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def place_of_query(key: str, texts: tuple[str, ...]) -> int:
    return _place(DRIVERS[key].traced, DRIVERS[key].queries(texts))


def _place(known: list[Any], item: object) -> int:
    """The tracer takes a number for a constant, and can then look the item up."""
    if item not in known:
        known.append(item)
    return known.index(item)


@contextmanager
def _outside_the_trace() -> Iterator[None]:
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        with _disable_current_modes():
            yield
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


def _is_dynamic(results: Sequence[Node]) -> bool:
    return any(has(node, Trait.DYNAMIC) for node in walk(results))


def _obstacle(node: Node) -> tuple[str, Span | None, str] | None:
    if has(node, Trait.DYNAMIC):
        return "this formula, in which sizes depend on values,", None, "simplify its guards and its terms"
    if not isinstance(node, Run):
        return None
    reduction, sizes = node.reduction, cast(Sequence[Extent], node.sizes)
    is_open = any(build.fixed_size(sizes[at].axis) is None for at in reduction.shape.reduced)
    if isinstance(reduction.reducer, Counting) and is_open:
        return (
            "a count over individuals",
            reduction.origin.span,
            'use logic="lukasiewicz", whose counts are sums',
        )
    if isinstance(reduction.reducer, Custom) and reduction.lists:
        return "your own aggregator under a guard", reduction.origin.span, "use a built-in one"
    if isinstance(reduction.reducer, Least):
        return "`violations`", reduction.origin.span, "call it outside the model"
    return None
