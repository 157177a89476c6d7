"""Aggregating across the processes of `torch.distributed`."""

import torch
import torch.distributed as distributed
from torch import Tensor

from ..truth.aggregators import Exponent, Reducer
from .reductions import merge


def has_process_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def across_ranks(partial: Tensor, mass: Tensor, reducer: Reducer, p: Exponent, vacuous: float) -> Tensor:
    """The aggregate over all shards, from this rank's. Every rank gets the same value.

    DistributedDataParallel averages the ranks' gradients, where the shards' must add up. So the gradient
    of this rank's part is multiplied by the number of ranks.
    """
    ranks = distributed.get_world_size()
    own = torch.stack([partial.detach().double(), mass.to(partial.device, torch.float64).expand_as(partial)])
    gathered = [torch.empty_like(own) for _ in range(ranks)]
    distributed.all_gather(gathered, own)
    partials = [part[0].to(partial.dtype) for part in gathered]
    partials[distributed.get_rank()] = partial.detach() + (partial - partial.detach()) * ranks
    masses = torch.stack([part[1] for part in gathered])
    return merge(torch.stack(partials), masses, (0,), reducer, p, vacuous).squeeze(0)
