"""Emit: IR nodes become a Python function of torch operations."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from math import isfinite
from types import FunctionType
from typing import Any, cast

import torch

from ...runtime.data import calls
from ...runtime.execute.least import least
from ...runtime.execute.pieces import Piecewise
from ...runtime.execute.reductions import Reduction
from ...runtime.tensors import indexing, room
from ...runtime.tensors.memo import Memo
from ...runtime.truth.aggregators import Least
from ...runtime.truth.primitives import Primitive
from ..ir import build
from ..ir.nodes import (
    Axes,
    Call,
    Const,
    Extent,
    Gather,
    Iota,
    Item,
    Lazy,
    Map,
    Node,
    Op,
    Pack,
    Ravel,
    Run,
    Stack,
    Static,
    View,
)
from ..ir.traversal import frontier, walk
from ..passes.keep_indexes import keep_indexes

_INLINE = (bool, int, type(None))


class Graph:
    """The results as a function of the parameters, which may be any nodes. It is emitted on first use.

    With `kept`, the parameters that stay the same objects from call to call, it keeps its own indexes.
    """

    def __init__(
        self,
        name: str,
        parameters: Sequence[Node],
        results: Sequence[Node],
        device: torch.device,
        kept: Collection[Node] | None = None,
        asks: bool = False,
    ) -> None:
        """If it `asks`, whatever can outgrow the inputs asks for room. A kernel has had room planned."""
        self.asks = asks
        self.name, self.parameters, self.device = name, parameters, device
        self.results, self._kept = results, kept
        self._function: Callable[..., Any] | None = None
        self.lines: list[str] = []
        self.inner: dict[str, Graph] = {}  # what it may call, by the name of what holds that

    def __call__(self, *arguments: Any) -> Any:
        return (self.emit() if self._function is None else self._function)(*arguments)

    def emit(self) -> Callable[..., Any]:
        if self._function is None:
            results = self.results
            if self._kept is not None:
                memo = partial(Graph, "indexes", device=self.device, asks=self.asks)
                results = keep_indexes(results, {node: node in self._kept for node in self.parameters}, memo)
            emitter = _Emitter(self, results)
            # Not torch.fx, which keeps every source for good. Only names of our own making are in this text.
            exec(compile("\n    ".join(emitter.lines), f"<fol {self.name}>", "exec"), emitter.names)
            self.lines, self.inner = emitter.lines, emitter.inner
            self._function = cast(FunctionType, emitter.names.pop(self.name))
        return self._function

    def family(self) -> Iterator["Graph"]:
        """This graph and all those that it may call, each emitted."""
        seen, stack = set(), [self]
        while stack:
            if (graph := stack.pop()) not in seen:
                seen.add(graph)
                graph.emit()
                yield graph
                stack += reversed(graph.inner.values())


class _Emitter:
    def __init__(self, graph: Graph, results: Sequence[Node]) -> None:
        self._device, self._asks = graph.device, graph.asks
        self.names: dict[str, Any] = {}
        self.inner: dict[str, Graph] = {}
        self._held: dict[int, str] = {}
        self._steps: list[str] = []
        self._values: dict[Node, str] = {node: f"in{at}" for at, node in enumerate(graph.parameters)}
        self._contiguous: dict[Node, str] = {}
        head = f"def {graph.name}({', '.join(f'in{at}' for at in range(len(graph.parameters)))}):"
        self._computed = {*walk(results, self._is_open), *graph.parameters}
        last = f"return {_tuple(map(self._value, results))}"
        self.lines = [head, *_with_deletions([*self._steps, last])]

    def _is_open(self, node: Node) -> bool:
        return node not in self._values and not isinstance(node, Lazy)

    def _value(self, root: Node) -> str:
        for node in walk([root], self._is_open):
            if node not in self._values:
                self._values[node] = value = self._emit(node)
                if self._needs_room(node) and value.startswith("v"):
                    self._call(room.held, value, repr(build.windows_of(node.axes)))
        return self._values[root]

    def _needs_room(self, node: Node) -> bool:
        is_new = isinstance(node, Map | Gather | Run | Stack) or len(getattr(node, "columns", ())) > 1
        return self._asks and is_new and build.can_outgrow(node.axes)

    def _ask(self, node: Node, function: Callable[..., None], *arguments: str) -> None:
        if self._needs_room(node):
            self._call(function, repr(build.windows_of(node.axes)), *arguments)

    def _emit(self, node: Node) -> str:
        value, call = self._values.__getitem__, self._call
        match node:
            case Static():
                return self._constant(node.value)
            case Const():
                shape = [build.fixed_size(axis) or 0 for axis in node.axes]
                with torch.inference_mode(False):
                    return self._constant(
                        torch.tensor(node.values, dtype=node.dtype, device=self._device).view(shape)
                    )
            case Pack():
                return _tuple(map(value, node.items))
            case Item():
                return self._assign(f"{value(node.sequence)}[{node.position}]")
            case Extent():
                return value(node.size)
            case Op():
                return call(node.primitive, *map(value, node.operands))
            case Map(primitive=primitive):
                operands = [
                    self._broadcast(part, node.axes, at < primitive.terms)
                    for at, part in enumerate(node.operands)
                ]
                form = (len(node.axes), primitive.terms, primitive.scratch)
                self._ask(node, room.ask_for_map, *map(str, form), *operands)
                return call(primitive, *operands, *[str(len(node.axes))] * bool(primitive.terms))
            case Call():
                return call(
                    calls.call,
                    value(node.callee),
                    *map(self._constant, (node.subject, node.limits)),
                    *map(value, node.batches),
                )
            case Run():
                method = least if isinstance(node.reduction.reducer, Least) else Reduction.run
                parents = _tuple(map(value, node.parent_sizes)) if node.parent_sizes else "None"
                leading = (
                    self._constant(node.reduction),
                    _tuple(map(value, node.sizes)),
                    parents,
                    value(node.p),
                )
                kept = [size for at, size in enumerate(node.sizes) if at not in node.reduction.shape.reduced]
                self._ask(node, room.ask_for_results, *map(value, (*kept, *node.parent_sizes)))
                return call(method, *leading, *map(value, node.operands))
            case Iota():
                return call(indexing.positions, value(node.size), self._constant(self._device))
            case View():
                return self._view(value(node.source), node.order)
            case Stack():
                return call(indexing.join_rows, repr(node.lengths), *map(value, node.parts))
            case Gather(source=source):
                if source not in self._contiguous:
                    self._contiguous[source] = call(indexing.contiguous, value(source))
                indexes = [self._broadcast(index, build.axes_of(node.indexes)) for index in node.indexes]
                self._ask(node, room.ask_for_gather, self._contiguous[source], str(node.dim), *indexes)
                return call(indexing.gather, self._contiguous[source], str(node.dim), *indexes)
            case Ravel(indexes=() | (_,)):
                return self._value(*node.indexes or [build.const([0])])
            case Ravel():
                indexes = [self._broadcast(index, node.axes) for index in node.indexes]
                self._ask(node, room.ask_for_map, str(len(node.axes)), "0", "1", *indexes)
                return call(indexing.ravel, _tuple(indexes), _tuple(map(value, node.sizes)))
            case Lazy(parameters=own):

                def is_inside(part: Node) -> bool:
                    is_free = isinstance(part, Static | Pack | Lazy)
                    return part not in own and (is_free or part not in self._computed)

                shared = [part for part in frontier(node.results, is_inside) if part not in own]
                graph = Graph("on_demand", [*shared, *own], node.results, self._device, asks=self._asks)
                return call(partial, self._constant(graph), *map(self._value, shared))
        raise NotImplementedError(type(node))

    def _assign(self, expression: str) -> str:
        self._steps.append(f"v{len(self._steps)} = {expression}")
        return f"v{len(self._steps) - 1}"

    def _call(self, function: Any, *arguments: str) -> str:
        is_primitive = isinstance(function, Primitive)
        name = self._hold(
            *(function.torch_form, function.name) if is_primitive else (function, function.__name__)
        )
        return self._assign(f"{name}({', '.join(arguments)})")

    def _constant(self, value: Any) -> str:
        if isinstance(value, _INLINE) or (type(value) is float and isfinite(value)):
            return repr(value)
        name = self._hold(value, type(value).__name__.lower() if type(value).__name__.isascii() else "value")
        called = [value.function if isinstance(value, Memo) else value]
        if isinstance(value, Piecewise):
            called = [value.function]
        if isinstance(value, Reduction):
            called = [value.body, *(shortcut.operands for shortcut in value.shape.shortcuts)]
        self.inner |= {name + "'" * at: graph for at, graph in enumerate(called) if isinstance(graph, Graph)}
        return name

    def _hold(self, value: Any, hint: str) -> str:
        if id(value) not in self._held:
            name = hint if hint.isidentifier() and not hint[-1].isdigit() else "value"
            name = self._held[id(value)] = f"{name}_{len(self.names)}"
            self.names[name] = value
        return self._held[id(value)]

    def _broadcast(self, node: Node, axes: Axes, exact: bool = False) -> str:
        """Without `exact`, leading axes are left to broadcasting."""
        order = [node.axes.index(axis) if axis in node.axes else None for axis in axes]
        while order and order[0] is None and not exact:
            order.pop(0)
        return self._view(self._values[node], order)

    def _view(self, value: str, order: Sequence[int | None]) -> str:
        present = tuple(dim for dim in order if dim is not None)
        if present != tuple(range(len(present))):
            value = self._call(indexing.reorder, value, repr(present))
        missing = tuple(at for at, dim in enumerate(order) if dim is None)
        return self._call(indexing.align, value, repr(missing)) if missing else value


def _tuple(items: Iterable[str]) -> str:
    texts = list(items)
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"


def _with_deletions(steps: Sequence[str]) -> list[str]:
    """Frees each value after its last use."""
    lines, seen = list[str](), set[str]()
    for step in reversed(steps):
        last = sorted(set(re.findall(r"\bv\d+\b", step)) - seen)
        lines.append(f"{step}; del {', '.join(last)}" if last and lines else step)
        seen.update(last)
    return lines[::-1]
