"""Telling what kind of thing a symbol is bound to. A graph is compiled for each combination of kinds."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy
import torch
from torch import Tensor

from fol.errors import BindingError
from fol.runtime.devices import CPU, moved
from fol.runtime.indexing import items, rebuild
from fol.runtime.markers import Logits, Tuples
from fol.runtime.subjects import describe
from fol.syntax.knowledge import Symbol

# A kind is "data" (tensors), "bools" (a bool tensor), "number", "tuples", "callable" or "unbound",
# and then perhaps a space and "sigmoid" or "softmax" for `fol.logits`, or "dense" for a relation.
UNBOUND, DENSE = "unbound", "dense"

_EXPECTED = {
    "domain": "a tensor with a row per individual, a tuple or dict of such, or their number",
    "predicate": "a callable or a table",
    "family": "a callable or a table",
    "relation": "an index tensor, a list of tuples, a bool table or a callable",
    "function": "a callable or a table",
    "constant": "a tensor or a number",
    "weight": "a number",
    "exponent": "a number",
}


def classify(value: Any, symbol: Symbol, device: torch.device = CPU) -> tuple[str, Any]:
    """The kind, and the value as the graph takes it. NumPy arrays go to the device."""
    role = symbol.role
    if isinstance(value, Tensor):
        if value.layout != torch.strided:
            advice = "bind `.to_dense()`, or for a relation `.to_sparse_coo().coalesce().indices()`"
            raise BindingError(
                f"{role} `{symbol.name}`: expected a dense tensor, got a sparse one", symbol.span, advice
            )
        return "bools" if role == "relation" and value.dtype == torch.bool else "data", value
    if isinstance(value, Logits) and role in ("predicate", "family"):
        if value.softmax and role != "family":
            message = f"predicate `{symbol.name}`: a softmax runs over the members of a family"
            raise BindingError(message, symbol.span, "declare a `family`, or drop softmax=True")
        if not isinstance(value.grounding, Logits):
            kind, grounding = classify(value.grounding, symbol, device)
            return f"{kind} {'softmax' if value.softmax else 'sigmoid'}", grounding
    elif callable(value):
        if role in ("predicate", "family", "relation", "function") and not isinstance(value, type):
            return "callable", value
    elif isinstance(value, Real | numpy.bool_):
        if not symbol.signature and (isinstance(value, Integral) or role != "domain"):
            return "number", value.item() if isinstance(value, numpy.generic) else value
    elif role == "relation" and isinstance(value, Tuples | list | tuple | set | frozenset):
        return "tuples", Tuples(as_tensors(value.index)) if isinstance(value, Tuples) else value
    elif isinstance(value, numpy.ndarray) or role in ("domain", "constant"):
        converted = as_tensors(value, device)
        if converted is not None:
            return classify(converted, symbol) if isinstance(converted, Tensor) else ("data", converted)
    help = "convert it with torch.tensor" if isinstance(value, list | tuple) else None
    raise BindingError(
        f"{role} `{symbol.name}`: expected {_EXPECTED[role]}, got {describe(value)}", symbol.span, help
    )


def missing(symbol: Symbol, advice: str = "bind it in fol.compile or in the call") -> BindingError:
    message = f"{symbol.role} `{symbol.name}` is not bound: expected {_EXPECTED[symbol.role]}"
    return BindingError(message, symbol.span, advice)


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


def own_tensors(value: Any) -> list[Tensor]:
    """The tensors in a binding that the user has put on a device, which leaves out NumPy arrays."""
    value = value.grounding if isinstance(value, Logits) else value
    if isinstance(value, Mapping | tuple | list):
        return [tensor for part in items(value) for tensor in own_tensors(part)]
    return [value] if isinstance(value, Tensor) else []
