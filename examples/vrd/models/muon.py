"""The optimizer of `best`. On validation it gave more zero-shot recall than AdamW alone."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
GAIN = 6.7  # a hidden layer's rate, in units of the others'
ITERATIONS = 4


def orthogonalised(matrix: Tensor) -> Tensor:
    """With all but its least singular values near 1, by the quintic iteration of Jordan et al. (2024)."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix


class Muon(torch.optim.AdamW):
    """Muon for the matrices `hidden`, and AdamW for the groups `others`.

    torch's own Muon computes in bfloat16, for which many CPUs have no instructions.
    """

    def __init__(
        self, hidden: Sequence[nn.Parameter], others: Sequence[dict[str, Any]], rate: float, decay: float
    ) -> None:
        super().__init__([{"params": hidden}, *others], rate, weight_decay=decay, fused=True)
        self._velocities = [torch.zeros_like(matrix) for matrix in hidden]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss, group = closure() if closure else None, self.param_groups[0]
        with torch.no_grad():
            for matrix, velocity in zip(group["params"], self._velocities, strict=True):
                ahead = matrix.grad.lerp(velocity.lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM)
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(orthogonalised(ahead), alpha=GAIN * group["lr"])
                matrix.grad = None  # so that AdamW passes over it
        super().step()
        return loss
