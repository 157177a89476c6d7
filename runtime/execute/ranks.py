"""Aggregating across the processes of `torch.distributed`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor

from ..tensors.room import Overflow
from ..truth.aggregators import Exponent, Reducer
from .reductions import merge


def has_process_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


class _Agreed(Overflow):
    pass


def in_step(program: Callable[..., Any], arguments: Sequence[Any], device: torch.device) -> Any:
    """Runs a program that all the ranks run. If one of them must go on in pieces, they all do."""
    try:
        results = program(*arguments)
    except Overflow as overflow:
        if not isinstance(overflow, _Agreed):
            _agree(device, gives_up=True)
        raise
    _agree(device, gives_up=False)
    return results


def _agree(device: torch.device, gives_up: bool) -> None:
    """This goes before each exchange, so that a rank that has given up can say so in its place."""
    count = torch.tensor(int(gives_up), device=device)
    distributed.all_reduce(count)
    if count.item():
        raise _Agreed(None, 0, 0)


def across_ranks(partial: Tensor, mass: Tensor, reducer: Reducer, p: Exponent, vacuous: float) -> Tensor:
    """The aggregate over all shards, from this rank's. Every rank gets the same value.

    DistributedDataParallel averages the ranks' gradients, where the shards' must add up. So the gradient
    of this rank's part is multiplied by the number of ranks.
    """
    ranks = distributed.get_world_size()
    _agree(partial.device, gives_up=False)
    own = torch.stack([partial.detach().double(), mass.to(partial.device, torch.float64).expand_as(partial)])
    gathered = [torch.empty_like(own) for _ in range(ranks)]
    distributed.all_gather(gathered, own)
    partials = [part[0].to(partial.dtype) for part in gathered]
    partials[distributed.get_rank()] = partial.detach() + (partial - partial.detach()) * ranks
    masses = torch.stack([part[1] for part in gathered])
    return merge(torch.stack(partials), masses, (0,), reducer, p, vacuous).squeeze(0)
