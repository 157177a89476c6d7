"""Compiling once for each combination of binding kinds, and finding the graph again on each call."""

from collections.abc import Callable, Iterable, Mapping
from math import prod
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from fol.compiler.bindings import DENSE, UNBOUND, classify, own_tensors
from fol.compiler.inputs import Inputs, Setting
from fol.compiler.options import Semantics
from fol.compiler.pipeline import Program
from fol.compiler.usage import Usage
from fol.errors import BindingError, Error, did_you_mean
from fol.runtime import costs
from fol.runtime.devices import CPU, moved, workplace
from fol.runtime.indexing import map_value
from fol.runtime.markers import Logits, Tuples
from fol.runtime.modules import modules_of
from fol.syntax.knowledge import Symbol
from fol.syntax.limits import retry_if_deep

# The tracer of torch.compile can pass only constants to plain Python.
BY_KEY: WeakValueDictionary[str, "Programs"] = WeakValueDictionary()


class Programs:
    def __init__(self, usage: Usage, semantics: Semantics, compile: Callable[[Inputs], Program]) -> None:
        self.usage, self._semantics, self._compile = usage, semantics, compile
        self._symbols = [usage.symbols[name] for name in usage.names]
        self.compiled: dict[Setting, Program] = {}
        self.traced: list[Program] = []
        self.key = uuid4().hex
        BY_KEY[self.key] = self

    def read(self, bindings: Mapping[str, Any]) -> tuple[tuple[str, ...], list[Any], torch.device]:
        """The kinds and the values of the symbols in use, and the device that the work belongs on."""
        device, kinds, values = self._device(bindings), [], []
        here = workplace(device)
        for symbol in self._symbols:
            kind, value = (
                classify(bindings[symbol.name], symbol, here) if symbol.name in bindings else (UNBOUND, None)
            )
            if here != device and kind.split()[0] in ("data", "bools"):
                value = map_value(Tensor.cpu, value)
            is_dense = symbol.name in self.usage.chained and _is_dense(value)
            kinds.append(f"{kind} {DENSE}" if is_dense else kind)
            values.append(value)
        return tuple(kinds), values, device

    def _device(self, bindings: Mapping[str, Any]) -> torch.device:
        """That of the tensors, or if they leave it open, of the modules."""
        has_data = False
        for symbol in self._symbols:
            value = bindings.get(symbol.name)
            if symbol.role != "relation" or isinstance(value, Tensor):
                for tensor in own_tensors(value):
                    if not tensor.is_cpu:
                        return tensor.device
                    has_data = has_data or (tensor.ndim > 0 and symbol.role != "relation")
        for symbol in () if has_data else self._symbols:
            value = bindings.get(symbol.name)
            grounding = value.grounding if isinstance(value, Logits) else value
            for module in modules_of(grounding) if callable(grounding) else ():
                for parameter in module.parameters():
                    return parameter.device
        return CPU

    @retry_if_deep
    def find(self, setting: Setting) -> Program:
        if setting not in self.compiled:
            self.compiled[setting] = self._compile(Inputs(self.usage, setting, self._semantics.limits))
        return self.compiled[setting]

    def run(self, bindings: Mapping[str, Any], flags: tuple[bool, ...], *more: Any) -> tuple[Any, ...]:
        """`flags` are the last fields of a Setting, and `more` the arguments that are not symbols."""
        if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            raise Error(
                "torch.jit.trace cannot record rules: it would keep this call's sizes, relations and plan, "
                "and give wrong numbers for other inputs; use torch.compile"
            )
        kinds, values, device = self.read(bindings)
        if torch.compiler.is_compiling():
            from fol.compiler.traced import traced_function

            function = traced_function(self, kinds, device, flags)
        else:
            function = self.find(Setting(kinds, device, *flags)).function
        results: tuple[Any, ...] = function(*values, *more)[1:]
        if workplace(device) == device:
            return results
        return tuple(moved(result, device) if isinstance(result, Tensor) else result for result in results)


def gather_bindings(
    bindings: Any, more: Mapping[str, Any], symbols: Mapping[str, Symbol]
) -> Mapping[str, Any]:
    """The bindings of a call, from its dict and its keywords."""
    if bindings is not None:
        if not isinstance(bindings, Mapping):
            raise BindingError("symbols are bound by name: pass a dict, such as {'Thing': data}")
        more = {**bindings, **more}
    _check_names(more, symbols)
    return more


def _check_names(names: Iterable[str], symbols: Mapping[str, Symbol]) -> None:
    for name in names:
        if name not in symbols:
            owner = next((symbol for symbol in symbols.values() if name in symbol.members), None)
            if owner is not None:
                raise BindingError(
                    f"`{name}` belongs to the {owner.role} `{owner.name}`, which is bound as a whole",
                    owner.span,
                )
            near = did_you_mean(str(name), symbols)
            raise BindingError(
                f"there is no symbol `{name}` to bind",
                help=near or f"the symbols are {', '.join(list(symbols)[:20])}",
            )


def _is_dense(relation: Any) -> bool:
    """Whether so many tuples hold that masks, which can be tiled, cost less than the list of a join."""
    tensor = relation.index if isinstance(relation, Tuples) else relation
    if not isinstance(tensor, Tensor) or tensor.numel() <= costs.SMALL or not costs.readable(tensor):
        return False
    if tensor.dtype == torch.bool:
        return int(tensor.count_nonzero()) > costs.DENSE_SHARE * tensor.numel()
    is_list = tensor.ndim == 2 and not tensor.is_floating_point() and len(tensor) < 8
    return is_list and tensor.shape[1] > costs.DENSE_SHARE * prod(
        [top + 1 for top in tensor.amax(1).tolist()]
    )
