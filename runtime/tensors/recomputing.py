"""A sum over parts, none of whose intermediates outlives it. Its gradient is another such sum."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .indexing import Window, map_value, tensors
from .reading import free_to_read


def flattened(inputs: Sequence[Any]) -> tuple[list[list[Tensor]], Callable[[Sequence[Tensor]], list[Any]]]:
    """autograd only sees tensors that are passed one by one. The function puts them back in their inputs."""
    is_value = list(map(_is_value, inputs))
    leaves = [tensors(value) if holds else [] for value, holds in zip(inputs, is_value, strict=True)]
    # Without the tensors, which autograd frees after the backward pass.
    forms = iter([map_value(lambda _: _PLACE, value) for value in compress(inputs, is_value)])
    blanks = [next(forms) if holds else value for value, holds in zip(inputs, is_value, strict=True)]

    def restore(pieces: Sequence[Tensor]) -> list[Any]:
        rest = iter(pieces)
        pairs = zip(blanks, is_value, strict=True)
        return [map_value(lambda _: next(rest), value) if holds else value for value, holds in pairs]

    return leaves, restore


_PLACE = torch.empty((), device="cpu")


def _is_value(value: Any) -> bool:
    if isinstance(value, dict | tuple | list):
        return all(map(_is_value, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Tensor)


class Port(NamedTuple):
    """A tensor that every part reads, or adds to, some of."""

    part: Callable[[Window], Any]
    shape: Sequence[int]
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, tensor: Tensor, part: Callable[[Window], Any] = lambda _: ...) -> "Port":
        return cls(part, tensor.shape, tensor.dtype, tensor.device)


@dataclass(frozen=True)
class Job:
    evaluate: Callable[[Window, Sequence[Tensor]], Sequence[Tensor | None]]
    windows: Callable[[], Iterable[Window]]
    is_long: bool  # so the sums are taken in float64
    inputs: Sequence[Port]
    outputs: Sequence[Port]

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        totals = [
            torch.zeros(port.shape, dtype=self._sum_type(port.dtype), device=port.device)
            for port in self.outputs
        ]
        for window in self.windows():
            pieces = [tensor[port.part(window)] for tensor, port in zip(inputs, self.inputs, strict=True)]
            for total, port, piece in zip(totals, self.outputs, self.evaluate(window, pieces), strict=True):
                if piece is not None:
                    total[port.part(window)].add_(piece)
        return [total.to(port.dtype) for total, port in zip(totals, self.outputs, strict=True)]

    def _sum_type(self, dtype: torch.dtype) -> torch.dtype:
        return torch.promote_types(dtype, torch.float64 if self.is_long else torch.float32)

    def recomputed(self, inputs: Sequence[Tensor], known: list[Tensor] | None = None) -> Sequence[Tensor]:
        """`run`, with gradients. `known` are its results, if they are there already."""
        results: Sequence[Tensor] = _Recomputed.apply(self, known, *inputs)  # type: ignore[no-untyped-call]
        return results

    def gradient(self, wanted: Sequence[int], seeded: Sequence[int]) -> "Job":
        """From the inputs and the gradients of the `seeded` outputs, to those of the `wanted` inputs."""
        count = len(self.inputs)

        def evaluate(window: Window, pieces: Sequence[Tensor]) -> Sequence[Tensor | None]:
            again, seeds = torch.is_grad_enabled(), pieces[count:]
            if not again and all(free_to_read(seed) and not seed.any() for seed in seeds):
                return [None] * len(wanted)  # as for all parts but one under min and max
            own = [piece if again else piece.detach() for piece in pieces[:count]]
            with torch.enable_grad():
                for at in wanted:
                    own[at] = own[at].view_as(own[at]).requires_grad_()
                results = self.evaluate(window, own)
            pairs = [(results[at], seed) for at, seed in zip(seeded, seeds, strict=True)]
            live = [(result, seed) for result, seed in pairs if result is not None and result.requires_grad]
            if not live:
                return [None] * len(wanted)
            roots, slopes = zip(*live, strict=True)
            tracked = [own[at] for at in wanted]
            return torch.autograd.grad(roots, tracked, slopes, create_graph=again, allow_unused=True)

        inputs = [*self.inputs, *(self.outputs[at] for at in seeded)]
        return Job(evaluate, self.windows, self.is_long, inputs, [self.inputs[at] for at in wanted])


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: Job, known: list[Tensor] | None, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.job = job
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs)
        return tuple(job.run(inputs) if known is None else known)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        wanted = [at for at, needed in enumerate(ctx.needs_input_grad[2:]) if needed]
        seeds = {at: gradient for at, gradient in enumerate(gradients) if gradient is not None}
        found = ctx.job.gradient(wanted, list(seeds)).recomputed([*ctx.saved_tensors, *seeds.values()])
        return None, None, *map(dict(zip(wanted, found, strict=True)).get, range(len(ctx.job.inputs)))
