"""From a grounding's output to truths or falsities, as numbers or logarithms. Members lie along axis 0."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from fol.runtime.bounds import unrounded
from fol.runtime.logics import complement
from fol.runtime.logs import LOG_ZERO, floored, to_log


def log_of_complement(truths: Tensor) -> Tensor:
    one = truths == 1
    return torch.where(one, LOG_ZERO, torch.log1p(one.to(truths.dtype) - truths))


def sigmoid_of_negative(logits: Tensor) -> Tensor:
    return torch.neg(logits).sigmoid_()


def log_sigmoid(logits: Tensor) -> Tensor:
    return floored(logsigmoid(logits))


def log_sigmoid_of_negative(logits: Tensor) -> Tensor:
    return log_sigmoid(-logits)


def _over_members(logits: Tensor, function: Callable[[Tensor, int], Tensor]) -> Tensor:
    """In the layout that the logits have, which torch would first copy into another."""
    return (
        function(logits, 0) if logits.is_contiguous() else function(logits.movedim(0, -1), -1).movedim(-1, 0)
    )


def softmax(logits: Tensor) -> Tensor:
    return _over_members(logits, torch.softmax)


def log_softmax(logits: Tensor) -> Tensor:
    return floored(_over_members(logits, torch.log_softmax))


def softmax_complement(truths: Tensor) -> Tensor:
    """Only the largest share can be near 1; its complement is the sum of the others."""
    is_large = torch.threshold(truths.detach(), 0.75, 0.0).sign_()
    small = torch.addcmul(truths, truths, is_large, value=-1)
    return torch.addcmul(complement(is_large).sub_(small), is_large, small.sum(0, keepdim=True))


def log_softmax_complement(logs: Tensor) -> Tensor:
    top = logs.detach().max(0, keepdim=True).indices
    others = logs.scatter(0, top, LOG_ZERO)
    return torch.log1p(-others.exp()).scatter(0, top, unrounded(others.logsumexp(0, keepdim=True), 0))


# (activation, in log space, falsity) -> the functions to apply in turn
STEPS: dict[tuple[str | None, bool, bool], tuple[Callable[[Tensor], Tensor], ...]] = {
    (None, False, False): (),
    (None, False, True): (complement,),
    (None, True, False): (to_log,),
    (None, True, True): (log_of_complement,),
    ("sigmoid", False, False): (torch.sigmoid,),
    ("sigmoid", False, True): (sigmoid_of_negative,),
    ("sigmoid", True, False): (log_sigmoid,),
    ("sigmoid", True, True): (log_sigmoid_of_negative,),
    ("softmax", False, False): (softmax,),
    ("softmax", False, True): (softmax, softmax_complement),
    ("softmax", True, False): (log_softmax,),
    ("softmax", True, True): (log_softmax, log_softmax_complement),
}
