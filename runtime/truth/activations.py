"""From a grounding's output to truths or falsities, as numbers or logarithms. Members lie along axis 0."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ..tensors.bounds import unrounded
from ..tensors.shapes import first_to_last, last_to_first
from .logs import COMPLEMENT, LOG_ZERO, TO_LOG, Side, floored
from .primitives import Primitive, complement
from .scalars import Scalar, greater, lesser, where, with_slopes


def _log_of_complement(truths: Tensor) -> Tensor:
    one = truths == 1
    return torch.where(one, LOG_ZERO, torch.log1p(one.to(truths.dtype) - truths))


def _sigmoids(logit: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """Of the logit and of its negative, from one exponential; and that exponential."""
    small = lesser(logit, -logit).apply("exp")
    large = 1 / (1 + small)
    return where(logit < 0, small * large, large), where(logit < 0, large, small * large), small


def _sigmoid(logit: Scalar, sign: int) -> Scalar:
    true, false, _ = _sigmoids(logit)
    return with_slopes(true if sign > 0 else false, (logit, true * false * sign))


def _log_sigmoid(logit: Scalar, sign: int) -> Scalar:
    true, false, small = _sigmoids(logit)
    log = greater(lesser(logit if sign > 0 else -logit, 0) - small.apply("log1p"), LOG_ZERO)
    return with_slopes(log, (logit, where(log > LOG_ZERO, false if sign > 0 else -true, 0)))


def _over_members(logits: Tensor, function: Callable[[Tensor, int], Tensor]) -> Tensor:
    """In the layout that the logits have, which torch would first copy into another."""
    return (
        function(logits, 0) if logits.is_contiguous() else last_to_first(function(first_to_last(logits), -1))
    )


def _softmax_complement(truths: Tensor) -> Tensor:
    """Only the largest share can be near 1; its complement is the sum of the others."""
    is_large = (truths.detach() - 0.75).relu_().sign_()
    small = torch.addcmul(truths, truths, is_large, value=-1)
    return torch.addcmul(complement(is_large).sub_(small), is_large, small.sum(0, keepdim=True))


def _log_softmax_complement(logs: Tensor) -> Tensor:
    top = logs.detach().max(0, keepdim=True).indices
    others = logs.scatter(0, top, LOG_ZERO)
    return torch.log1p(-others.exp()).scatter(0, top, unrounded(others.logsumexp(0, keepdim=True), 0))


def _scalar_softmax(logit: Scalar, fold: Callable[..., Scalar], kept: Callable[[Scalar], Scalar]) -> Scalar:
    power = (logit - fold("max", logit.apply("detach"))).apply("exp")
    return power * kept(1 / fold("add", power))


def _scalar_log_softmax(
    logit: Scalar, fold: Callable[..., Scalar], kept: Callable[[Scalar], Scalar]
) -> Scalar:
    gap = logit - fold("max", logit.apply("detach"))
    return greater(gap - kept(fold("add", gap.apply("exp")).apply("log")), LOG_ZERO)


def _scalar_softmax_complement(share: Scalar, fold: Callable[..., Scalar], _: object) -> Scalar:
    return where(share > 0.75, fold("add", where(share > 0.75, 0, share)), 1 - share)


def _scalar_log_softmax_complement(
    log: Scalar, fold: Callable[..., Scalar], kept: Callable[[Scalar], Scalar]
) -> Scalar:
    others = where(log > -0.3, LOG_ZERO, log)
    peak = fold("max", others.apply("detach"))
    rest = kept(peak + fold("add", (others - peak).apply("exp")).apply("log"))
    return where(log > -0.3, rest, (-others.apply("exp")).apply("log1p"))


SIGMOID = Primitive("sigmoid", torch.sigmoid, partial(_sigmoid, sign=1))
SIGMOID_OF_NEGATIVE = Primitive("sigmoid_of_negative", lambda z: (-z).sigmoid_(), partial(_sigmoid, sign=-1))
LOG_SIGMOID = Primitive("log_sigmoid", lambda z: floored(logsigmoid(z)), partial(_log_sigmoid, sign=1))
LOG_SIGMOID_OF_NEGATIVE = Primitive(
    "log_sigmoid_of_negative", lambda z: floored(logsigmoid(-z)), partial(_log_sigmoid, sign=-1)
)
LOG_OF_COMPLEMENT = Primitive("log_of_complement", _log_of_complement, lambda truth: (-truth).apply("log1p"))

# These are not pointwise.
SOFTMAX = Primitive("softmax", lambda z: _over_members(z, torch.softmax), member_form=_scalar_softmax)
LOG_SOFTMAX = Primitive(
    "log_softmax", lambda z: floored(_over_members(z, torch.log_softmax)), member_form=_scalar_log_softmax
)
SOFTMAX_COMPLEMENT = Primitive(
    "softmax_complement", _softmax_complement, member_form=_scalar_softmax_complement
)
LOG_SOFTMAX_COMPLEMENT = Primitive(
    "log_softmax_complement", _log_softmax_complement, member_form=_scalar_log_softmax_complement
)

# (activation, side) -> the primitives to apply in turn, in linear space and in log space
STEPS: dict[tuple[str | None, Side], tuple[tuple[Primitive, ...], ...]] = {
    (None, Side.TRUTH): ((), (TO_LOG,)),
    (None, Side.FALSITY): ((COMPLEMENT,), (LOG_OF_COMPLEMENT,)),
    ("sigmoid", Side.TRUTH): ((SIGMOID,), (LOG_SIGMOID,)),
    ("sigmoid", Side.FALSITY): ((SIGMOID_OF_NEGATIVE,), (LOG_SIGMOID_OF_NEGATIVE,)),
    ("softmax", Side.TRUTH): ((SOFTMAX,), (LOG_SOFTMAX,)),
    ("softmax", Side.FALSITY): ((SOFTMAX, SOFTMAX_COMPLEMENT), (LOG_SOFTMAX, LOG_SOFTMAX_COMPLEMENT)),
}
