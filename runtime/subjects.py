"""What the runtime knows of a symbol: enough to check its binding and to word an error."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from fol.errors import BindingError, Span


@dataclass(frozen=True, eq=False)
class Subject:
    name: str
    role: str
    span: Span
    arity: int = 0
    size: int | None = None  # a family's members, or a domain's named individuals
    activation: str | None = None
    validate: bool = True

    def __str__(self) -> str:
        return f"{self.role} `{self.name}`"

    def mismatch(self, expected: str, got: str, help: str | None = None) -> BindingError:
        return BindingError(f"{self}: expected {expected}, got {got}", self.span, help)


def describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"a {str(value.dtype).removeprefix('torch.')} tensor of shape {list(value.shape)}"
    if isinstance(value, int | float):
        return f"the number {value}"
    return "None" if value is None else f"a {type(value).__name__}"
