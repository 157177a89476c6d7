"""Reading hard predictions and labels."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from fol.errors import BindingError
from fol.syntax.knowledge import Symbol

from ...runtime.data.subjects import describe
from ..driver.bindings import as_tensors


def as_table(value: Any, symbol: Symbol, expected: str) -> Tensor:
    table = torch.tensor(value) if isinstance(value, Real) else as_tensors(value)
    if not isinstance(table, Tensor):
        help = "convert it with torch.tensor" if isinstance(value, list | tuple) else None
        raise BindingError(
            f"{symbol.role} `{symbol.name}`: expected {expected}, got {describe(value)}", symbol.span, help
        )
    return table


def read_labels(
    value: Any,
    symbol: Symbol,
    device: torch.device | None,
    count: int,
    shape: Sequence[int] | None = None,
    unknown: int | None = None,
) -> Tensor:
    """As integers below `count`, or `unknown`."""
    expected = f"labels from 0 to {count - 1}" if count != 2 else "bools, or labels of 0 and 1"
    expected += "" if unknown is None else f", or {unknown} for unknown ones"
    table = as_table(value, symbol, expected).detach().to(device)
    if shape is not None and table.shape != tuple(shape):
        expected, got = f"labels of shape {list(shape)}", describe(table)
    else:
        labels = table.long()
        is_wrong = (labels < 0) | (labels >= count)
        is_wrong = is_wrong if unknown is None else is_wrong & (labels != unknown)
        is_wrong = is_wrong | (labels != table) if table.is_floating_point() else is_wrong
        if not is_wrong.any():
            return labels
        got = f"the value {table[is_wrong][0].item():.9g}"
    raise BindingError(f"{symbol.role} `{symbol.name}`: expected {expected}, got {got}", symbol.span)
