"""A circuit's answers for a batch: from the kernel where that can run, and else from torch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..loops.machine import Machine, host_machine
from ..loops.routines import by_autograd, is_plain_or_none, is_watched
from .circuit import Circuit, Layout
from .kernel import Job
from .levels import Levels
from .native import run_kernel


class Evaluator:
    """Inputs are [rows, atoms] and gates [rows, gates]. Each answer starts with the rows' log totals."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        self._levels: dict[torch.device, Levels] = {}

    def levels(self, device: torch.device) -> Levels:
        if device not in self._levels:
            self._levels[device] = Levels(self.circuit, device)
        return self._levels[device]

    def log_totals(
        self, layout: Layout, inputs: Tensor, gates: Tensor, labels: Tensor | None = None
    ) -> tuple[Tensor]:
        """With labels [rows, variables], of the worlds that agree with them."""
        if (machine := machine_for(inputs)) is None:
            return (self.levels(inputs.device).log_totals(layout, inputs, gates, labels),)
        if torch.is_grad_enabled() and inputs.requires_grad:
            return (_LogTotals.apply(self, machine, layout, (gates, labels), inputs),)
        return run_kernel(machine, Job.COUNT, self.circuit, layout, inputs, gates, labels)[:1]

    def marginals(self, layout: Layout, inputs: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
        if (machine := machine_for(inputs)) is None:
            return self.levels(inputs.device).marginals(layout, inputs, gates)
        found: tuple[Tensor, Tensor] = _Marginals.apply(self, machine, layout, gates, inputs)
        return found

    def mode(self, layout: Layout, inputs: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
        """In place of the total, the best world's score: -inf if none is possible."""
        if (machine := machine_for(inputs)) is None:
            return self.levels(inputs.device).choices(layout, inputs, gates, draws=False)
        return run_kernel(machine, Job.MODE, self.circuit, layout, inputs, gates)

    def sample(self, layout: Layout, inputs: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
        if (machine := machine_for(inputs)) is None:
            return self.levels(inputs.device).choices(layout, inputs, gates, draws=True)
        seeds = torch.randint(2**53, (len(inputs),), device=inputs.device)
        return run_kernel(machine, Job.SAMPLE, self.circuit, layout, inputs, gates, seeds)


def machine_for(inputs: Tensor) -> Machine | None:
    return host_machine() if is_plain_or_none(inputs) and not is_watched() else None


def _in_torch(function: Callable[[Tensor], Tensor], inputs: Tensor, seed: Tensor) -> Tensor | None:
    return by_autograd(lambda own: [function(own)], [inputs], [seed], [True])[0]


class _LogTotals(torch.autograd.Function):
    """Each row has one result, so its gradient is taken at once, while its values are in the cache."""

    @staticmethod
    def forward(
        ctx: Any, owner: Evaluator, machine: Machine, layout: Layout, crisp: Any, inputs: Tensor
    ) -> Tensor:
        totals, slopes = run_kernel(machine, Job.GRADIENT, owner.circuit, layout, inputs, *crisp)
        ctx.state = owner, layout, crisp
        ctx.save_for_backward(inputs, slopes)
        return totals

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        (owner, layout, crisp), (inputs, slopes) = ctx.state, ctx.saved_tensors
        if torch.is_grad_enabled():
            levels = owner.levels(inputs.device)
            gradient = _in_torch(lambda own: levels.log_totals(layout, own, *crisp), inputs, seed)
        else:
            gradient = slopes * seed.to(slopes.dtype).unsqueeze(1)
        return None, None, None, None, gradient


class _Marginals(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, owner: Evaluator, machine: Machine, layout: Layout, gates: Tensor, inputs: Tensor
    ) -> tuple[Tensor, Tensor]:
        totals, marginals = run_kernel(machine, Job.MARGINALS, owner.circuit, layout, inputs, gates)
        ctx.state = owner, layout, gates, (inputs.shape, inputs.dtype)
        ctx.save_for_backward(inputs)
        ctx.mark_non_differentiable(totals)
        return totals, marginals

    @staticmethod
    def backward(ctx: Any, _: Tensor, seed: Tensor) -> tuple[Tensor | None, ...]:
        (owner, layout, gates, form), (inputs,) = ctx.state, ctx.saved_tensors
        machine = machine_for(seed) if (inputs.shape, inputs.dtype) == form and inputs.is_cpu else None
        if machine is None or torch.is_grad_enabled():
            levels = owner.levels(inputs.device)
            gradient = _in_torch(lambda own: levels.marginals(layout, own, gates)[1], inputs, seed)
        else:
            _, gradient = run_kernel(machine, Job.COVARIANCE, owner.circuit, layout, inputs, gates, seed)
        return None, None, None, None, gradient
