"""Emit: IR nodes become a `torch.fx` graph."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx

from fol.compiler import build, ir
from fol.compiler.ir import Axes, Node
from fol.runtime import indexing
from fol.runtime.memo import Memo
from fol.runtime.quantifiers import Quantifier

_INLINE = (bool, int, float, str, type(None), torch.dtype, torch.device)


class Function:
    """The results as a function of the parameters, which may be any nodes. It is emitted on first use."""

    def __init__(
        self, name: str, parameters: Sequence[Node], results: Sequence[Node], device: torch.device
    ) -> None:
        self.name, self.parameters, self.results, self.device = name, parameters, results, device
        self._module: fx.GraphModule | None = None
        self._forward: Callable[..., Any] | None = None
        self.inner: list[tuple[str, Function]] = []  # what it may call, by attribute

    def __call__(self, *arguments: Any) -> Any:
        return (self.module.forward if self._forward is None else self._forward)(*arguments)

    @property
    def module(self) -> fx.GraphModule:
        if self._module is None:
            emitter = _Emitter(self)
            self._module = fx.GraphModule(emitter.attributes, emitter.graph, self.name)
            self._forward, self.inner = self._module.forward, emitter.inner
        return self._module

    def family(self) -> Iterator["Function"]:
        """This function and all those that it may call, each emitted."""
        seen, stack = set(), [self]
        while stack:
            function = stack.pop()
            if function not in seen and function.module:
                seen.add(function)
                yield function
                stack += reversed([inner for _, inner in function.inner])


class _Emitter:
    def __init__(self, function: Function) -> None:
        self.graph, self._device = fx.Graph(), function.device
        self.attributes: dict[str, Any] = {}
        self.inner: list[tuple[str, Function]] = []
        self._values: dict[Node, Any] = {}
        self._contiguous: dict[Node, fx.Node] = {}
        for position, node in enumerate(function.parameters):
            # Users' names are any text, and this one becomes a Python identifier.
            name = re.sub(r"\W", "", node.name, flags=re.ASCII) if isinstance(node, ir.Input) else ""
            self._values[node] = self.graph.placeholder(f"in{position}_{name}".rstrip("_"))
        steps = list(
            ir.walk(function.results, lambda node: node not in self._values and not isinstance(node, ir.Lazy))
        )
        self._computed = {*steps, *function.parameters}
        self.graph.output(tuple(self._value(node) for node in function.results))

    def _value(self, root: Node) -> Any:
        for node in ir.walk([root], lambda node: node not in self._values and not isinstance(node, ir.Lazy)):
            if node not in self._values:
                self._values[node] = self._emit(node)
        return self._values[root]

    def _emit(self, node: Node) -> Any:
        values, call = self._values, self._call
        match node:
            case ir.Literal():
                return node.value if _is_inline(node.value) else self._attribute(node.value)
            case ir.Const():
                shape = [build.fixed_size(axis) or 0 for axis in node.axes]
                with torch.inference_mode(False):
                    return self._attribute(
                        torch.tensor(node.values, dtype=node.dtype, device=self._device).view(shape)
                    )
            case ir.Pack():
                return tuple(values[part] for part in node.inputs)
            case ir.Extent():
                return values[node.inputs[0]]
            case ir.Op():
                return call(node.function, *[values[part] for part in node.inputs])
            case ir.Run():
                return call(node.method, *[values[part] for part in node.inputs])
            case ir.Iota():
                return call(indexing.positions, values[node.inputs[0]], self._device)
            case ir.View():
                return self._view(values[node.inputs[0]], node.order)
            case ir.Map():
                operands = [
                    self._broadcast(part, node.axes, at < node.terms) for at, part in enumerate(node.inputs)
                ]
                return call(node.function, *operands, *([len(node.axes)] if node.terms else []))
            case ir.Gather():
                source, *indexes = node.inputs
                axes = build.axes_of(indexes)
                if source not in self._contiguous:
                    self._contiguous[source] = call(indexing.contiguous, values[source])
                return call(
                    indexing.gather,
                    self._contiguous[source],
                    node.dim,
                    *[self._broadcast(index, axes) for index in indexes],
                )
            case ir.Ravel():
                if len(node.columns) < 2:
                    return values[node.inputs[0]] if node.columns else self._value(build.const([0]))
                indexes = [self._broadcast(index, node.axes) for index, _ in node.columns]
                return call(indexing.ravel, indexes, [values[size] for _, size in node.columns])
            case ir.Lazy():
                own, results = node.inputs[: node.parameters], node.inputs[node.parameters :]
                outside = ir.frontier(
                    results,
                    lambda part: (
                        part not in own
                        and (part not in self._computed or isinstance(part, ir.Literal | ir.Pack | ir.Lazy))
                    ),
                )
                shared = [part for part in outside if part not in own]
                function = self._attribute(Function("on_demand", [*shared, *own], results, self._device))
                return call(partial, function, *map(self._value, shared))
        raise NotImplementedError(type(node))

    def _call(self, function: Callable[..., Any], *arguments: Any) -> fx.Node:
        return self.graph.call_function(function, arguments)

    def _attribute(self, value: Any) -> fx.Node:
        kind = re.sub(r"\W", "", type(value).__name__, flags=re.ASCII).lower()
        name = f"{kind}_{len(self.attributes)}"
        called = [value.function if isinstance(value, Memo) else value]
        if isinstance(value, Quantifier):
            called = [value.body, *(shortcut.operands for shortcut in value.shape.shortcuts)]
        self.inner += [(name, function) for function in called if isinstance(function, Function)]
        self.attributes[name] = value
        return self.graph.get_attr(name)

    def _broadcast(self, node: Node, axes: Axes, exact: bool = False) -> Any:
        """Without `exact`, leading axes are left to broadcasting."""
        order = [node.axes.index(axis) if axis in node.axes else None for axis in axes]
        while order and order[0] is None and not exact:
            order.pop(0)
        return self._view(self._values[node], order)

    def _view(self, value: Any, order: Sequence[int | None]) -> Any:
        present = tuple(dim for dim in order if dim is not None)
        if present != tuple(range(len(present))):
            value = self._call(indexing.reorder, value, present)
        missing = tuple(at for at, dim in enumerate(order) if dim is None)
        return self._call(indexing.align, value, missing) if missing else value


def _is_inline(value: Any) -> bool:
    return all(map(_is_inline, value)) if type(value) is tuple else isinstance(value, _INLINE)
