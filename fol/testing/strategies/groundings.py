"""Callables that fit any arguments, for generated bindings."""

from typing import Literal

import torch
from torch import Tensor, nn

from fol.testing.reference.world import Value, leaves

Output = Literal["real", "truth", "bool", "label"]


class Wave(nn.Module):
    """A smooth function of every component of every argument, row by row. Its `repr` builds it again.

    `shape` is that of one row of the output. The outputs "bool" and "label" (0, 1 or 2) are steps of it.
    """

    def __init__(self, seed: int, output: Output, shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.seed, self.output, self.shape = seed, output, shape
        generator = torch.Generator().manual_seed(seed)
        self.weight = nn.Parameter(torch.randn(8, torch.Size(shape).numel(), generator=generator).double())

    def forward(self, *arguments: Value) -> Tensor:
        columns = [leaf.reshape(len(leaf), leaf.shape[1:].numel()) for leaf in leaves(arguments)]
        features = torch.cat([column.to(self.weight) for column in columns], dim=1)
        slopes = self.weight[1 + torch.arange(features.shape[1]) % 7]
        wave = 3 * torch.sin(self.weight[0] + features @ slopes).reshape(len(features), *self.shape)
        if self.output == "bool":
            return wave > 0
        if self.output == "label":
            return (wave > -1).long() + (wave > 1)
        return wave.sigmoid() if self.output == "truth" else wave

    def extra_repr(self) -> str:
        return f"{self.seed}, {self.output!r}, {self.shape}"
