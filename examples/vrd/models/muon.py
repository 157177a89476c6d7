"""The optimizer of `best`. Hidden layers that learn by it carry over better to unseen triples."""

from collections.abc import Sequence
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


def muon(
    hidden: Sequence[nn.Parameter], others: Sequence[dict[str, Any]], rate: float, weight_decay: float
) -> torch.optim.Optimizer:
    """Muon for the matrices `hidden`, and AdamW for the groups `others`.

    torch's own Muon computes in bfloat16, for which many CPUs have no instructions.
    """
    optimizer = torch.optim.AdamW([{"params": hidden}, *others], rate, weight_decay=weight_decay, fused=True)
    velocities = [torch.zeros_like(matrix) for matrix in hidden]

    @torch.no_grad()
    def step_hidden(*_: object) -> None:
        now = optimizer.param_groups[0]["lr"]
        for matrix, velocity in zip(hidden, velocities, strict=True):
            if matrix.grad is not None:
                ahead = matrix.grad.lerp(velocity.lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM)
                matrix.mul_(1 - now * weight_decay).sub_(orthogonalised(ahead), alpha=GAIN * now)
                matrix.grad = None  # so that AdamW passes over it

    optimizer.register_step_pre_hook(step_hidden)
    return optimizer
