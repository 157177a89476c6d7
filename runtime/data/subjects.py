"""What the runtime knows of a symbol: enough to check its binding and to word an error."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fol.errors import BindingError, Span, TracingError

from ..tensors.devices import moved
from ..tensors.reading import is_tracing


@dataclass(frozen=True, eq=False)
class Subject:
    name: str
    role: str
    span: Span
    device: torch.device  # of the logic
    arity: int = 0
    size: int | None = None  # a family's members, or a domain's named individuals
    activation: str | None = None
    validate: bool = True
    home: torch.device | None = None  # of the networks, if the logic cannot run there
    in_rounds: bool = False  # it is called anew for each round of a sample's candidates

    def __str__(self) -> str:
        return f"{self.role} `{self.name}`"

    def handed_over(self, argument: Tensor) -> Tensor:
        return argument if self.home is None else moved(argument, self.home)

    def taken_back(self, output: Tensor) -> Tensor:
        return output if self.home is None else output.to(self.device)

    def require(self, holds: Tensor, expected: str) -> None:
        """A check for a traced graph. TorchScript's and ONNX's have none."""
        if not is_tracing():
            torch._assert_async(holds.all(), self.role + " `" + self.name + "`: expected " + expected)

    def stands_for_any(self, size: int) -> int:
        """TorchScript's tracer keeps the branches that its example took, and 0 and 1 have their own."""
        if isinstance(size, Tensor) and size < 2:
            raise TracingError(f"an example with under two rows of {self}", self.span, "trace a larger one")
        return size

    def mismatch(self, expected: str, got: str, help: str | None = None) -> BindingError:
        return BindingError(f"{self}: expected {expected}, got {got}", self.span, help)


def describe(value: Any) -> str:
    if isinstance(value, Tensor):
        dtype = str(value.dtype).removeprefix("torch.")
        return f"{'an' if dtype.startswith('int') else 'a'} {dtype} tensor of shape {list(value.shape)}"
    if isinstance(value, int | float):
        return f"the number {value}"
    return "None" if value is None else f"a {type(value).__name__}"
