"""Reading a call's bindings: their kinds, their values as a program takes them, and their device."""

from collections.abc import Iterable, Mapping
from math import prod
from numbers import Integral, Real
from typing import Any

import numpy
import torch
from torch import Tensor

from fol.errors import BindingError, did_you_mean
from fol.syntax.knowledge import FUZZY, Symbol

from ...runtime import thresholds
from ...runtime.data.markers import Logits, Tuples
from ...runtime.data.modules import modules_of
from ...runtime.data.subjects import describe
from ...runtime.tensors.devices import CPU, moved, workplace
from ...runtime.tensors.indexing import items, map_value, rebuild
from ...runtime.tensors.reading import is_tracing, readable
from ..rewrite.usage import Usage
from ..setting import EXPECTED, UNBOUND, Kind

_DATA, _BOOLS, _CALLABLE = Kind("data"), Kind("bools"), Kind("callable")
_NUMBER, _TUPLES = Kind("number"), Kind("tuples")
_OF_LOGITS = {
    (kind.form, softmax): Kind(kind.form, "softmax" if softmax else "sigmoid")
    for kind in (_DATA, _CALLABLE, _NUMBER)
    for softmax in (False, True)
}


class BindingReader:
    def __init__(self, usage: Usage) -> None:
        self._symbols, self._chained = [usage.symbols[name] for name in usage.names], usage.chained

    def read(self, bindings: Mapping[str, Any]) -> tuple[tuple[Kind, ...], list[Any], torch.device]:
        device, kinds, values = self._device(bindings), [], []
        here = workplace(device)
        for symbol in self._symbols:
            is_bound = symbol.name in bindings
            kind, value = classify(bindings[symbol.name], symbol, here) if is_bound else (UNBOUND, None)
            if here is not device and kind.form in ("data", "bools"):
                value = map_value(Tensor.cpu, value)
            is_dense = symbol.name in self._chained and _is_dense(value)
            kinds.append(Kind(kind.form, dense=True) if is_dense else kind)
            values.append(value)
        return tuple(kinds), values, device

    def _device(self, bindings: Mapping[str, Any]) -> torch.device:
        """That of the tensors, or if they leave it open, of the modules. NumPy arrays have none."""
        has_data, callables = False, []
        for symbol in self._symbols:
            value, is_relation = bindings.get(symbol.name), symbol.role == "relation"
            value = value.grounding if isinstance(value, Logits) else value
            if isinstance(value, Tensor) and value.is_cpu:
                has_data = has_data or (not is_relation and value.ndim > 0)
            elif isinstance(value, Tensor) or not (value is None or is_relation or callable(value)):
                for tensor in _tensors_in(value):
                    if not tensor.is_cpu:
                        return tensor.device
                    has_data = has_data or (tensor.ndim > 0 and not is_relation)
            elif callable(value):
                callables.append(value)
        for grounding in () if has_data else callables:
            for module in modules_of(grounding):
                for parameter in module.parameters():
                    return parameter.device
        return CPU


def classify(value: Any, symbol: Symbol, device: torch.device = CPU) -> tuple[Kind, Any]:
    """The kind, and the value as a program takes it. NumPy arrays go to the device."""
    role = symbol.role
    # A size, as a tracer gives it.
    if isinstance(value, torch.SymInt) or (
        role == "domain" and is_tracing() and getattr(value, "ndim", 1) == 0
    ):
        return _NUMBER, value
    if isinstance(value, Tensor):
        if value.layout != torch.strided:
            advice = "bind `.to_dense()`, or for a relation `.to_sparse_coo().coalesce().indices()`"
            raise BindingError(
                f"{role} `{symbol.name}`: expected a dense tensor, got a sparse one", symbol.span, advice
            )
        return _BOOLS if role == "relation" and value.dtype == torch.bool else _DATA, value
    if isinstance(value, Logits) and role in FUZZY:
        if value.softmax and role != "family":
            message = f"predicate `{symbol.name}`: a softmax runs over the members of a family"
            raise BindingError(message, symbol.span, "declare a `family`, or drop softmax=True")
        if not isinstance(value.grounding, Logits):
            kind, grounding = classify(value.grounding, symbol, device)
            return _OF_LOGITS[kind.form, bool(value.softmax)], grounding
    elif callable(value):
        if role in ("predicate", "family", "relation", "function") and not isinstance(value, type):
            return _CALLABLE, value
    elif isinstance(value, Real | numpy.bool_):
        if not symbol.signature and (isinstance(value, Integral) or role != "domain"):
            return _NUMBER, value.item() if isinstance(value, numpy.generic) else value
    elif role == "relation" and isinstance(value, Tuples | list | tuple | set | frozenset):
        return _TUPLES, Tuples(as_tensors(value.index)) if isinstance(value, Tuples) else value
    elif isinstance(value, numpy.ndarray) or role in ("domain", "constant"):
        converted = as_tensors(value, device)
        if converted is not None:
            return classify(converted, symbol) if isinstance(converted, Tensor) else (_DATA, converted)
    help = "convert it with torch.tensor" if isinstance(value, list | tuple) else None
    raise BindingError(
        f"{role} `{symbol.name}`: expected {EXPECTED[role]}, got {describe(value)}", symbol.span, help
    )


def as_tensors(value: Any, device: torch.device = CPU) -> Any:
    """A tensor, array or record of them, as tensors; otherwise None."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, numpy.ndarray):
        if value.dtype.kind not in "biuf":
            return None
        # torch cannot share memory that is read-only, unaligned, runs backwards or has a foreign byte order.
        if any(step < 0 or step % value.itemsize for step in value.strides):
            value = value.copy()
        array = numpy.require(value, value.dtype.newbyteorder("="), ["W", "A"])
        return moved(torch.from_numpy(array), device)
    if isinstance(value, Mapping | tuple | list) and len(value) > 0:
        parts = [as_tensors(part, device) for part in items(value)]
        return None if any(part is None for part in parts) else rebuild(value, parts)
    return None


def _tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    is_record = isinstance(value, Mapping | tuple | list)
    return [tensor for part in items(value) for tensor in _tensors_in(part)] if is_record else []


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
    if not isinstance(tensor, Tensor) or not readable(tensor) or tensor.numel() <= thresholds.DENSE_ENTRIES:
        return False
    if tensor.dtype == torch.bool:
        return int(tensor.count_nonzero()) > thresholds.DENSE_SHARE * tensor.numel()
    is_list = tensor.ndim == 2 and not tensor.is_floating_point() and len(tensor) < 8
    return is_list and tensor.shape[1] > thresholds.DENSE_SHARE * prod(
        [top + 1 for top in tensor.amax(1).tolist()]
    )
