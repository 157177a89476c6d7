"""Noticing when an evaluation comes so near a kink or a jump that rounding may decide its outcome."""

from dataclasses import dataclass

import torch
from torch import Tensor

# These two objects, told by identity, are truths that neither rounding nor a small change of a learnable
# input can move. Any other tensor that happens to equal 0 or 1 carries no such promise.
ZERO = torch.tensor(0.0, dtype=torch.float64)
ONE = torch.tensor(1.0, dtype=torch.float64)


def crisp(holds: bool) -> Tensor:
    return ONE if holds else ZERO


def at_most_one(value: Tensor) -> Tensor:
    """For a value that only rounding takes past 1, and that keeps its gradient at 1 and beyond."""
    return value - (value.detach() - 1).relu()


@dataclass
class Watch:
    """`stable` says that every correct evaluation has these values, and `smooth` these gradients too."""

    margin: float = 1e-6
    stable: bool = True
    smooth: bool = True

    def near(self, gap: Tensor) -> bool:
        return abs(gap.item()) < self.margin

    def kink(self, gap: Tensor) -> None:
        """The derivative jumps, or has no bound, where `gap` is 0."""
        if gap.requires_grad and self.near(gap):
            self.smooth = False

    def jump(self, gap: Tensor) -> None:
        """The value jumps, or magnifies rounding without bound, where `gap` is 0."""
        if self.near(gap):
            self.stable = self.smooth = False

    def capped(self, value: Tensor) -> Tensor:
        """min(1, value)"""
        self.kink(value - 1)
        return ONE if value.item() > 1 + self.margin else at_most_one(value)

    def least(self, values: list[Tensor]) -> Tensor:
        return self._pick(values, ZERO, min(values, key=Tensor.item))

    def greatest(self, values: list[Tensor]) -> Tensor:
        return self._pick(values, ONE, max(values, key=Tensor.item))

    def _pick(self, values: list[Tensor], bound: Tensor, best: Tensor) -> Tensor:
        for value in values:
            # A tie of a value with itself has one gradient, however it is broken.
            if value is not best:
                self.kink(value - best)
        if any(value is bound for value in values):
            return bound
        # A sure 0 or 1 that ties with a computed one is not sure to win.
        return next((v for v in values if v.item() == best.item() and not is_sure(v)), best)


def is_sure(truth: Tensor) -> bool:
    return truth is ZERO or truth is ONE
