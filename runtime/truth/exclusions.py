"""The conjunction of `~(a & b)` over all pairs of many operands, without the pairs.

Each function takes the operands' truths and falsities along axis 0, and gives the result's two.
"""

from math import ceil, log, prod
from typing import Any

import torch
from torch import Tensor

from ..tensors.bounds import at_most
from ..tensors.reading import is_tracing
from ..tensors.room import Windows, ask
from ..tensors.shapes import first_to_last
from .logs import LOG_ZERO, one_minus_exp, to_log
from .primitives import Primitive, Trait

# A factor of 0 counts as this, so that the others still give it a gradient.
FLOOR = 1e-300
# Past this sum of the pairs' products, the truth is 0 even in float64.
HOPELESS = 750
# The operands above one of these are paired one by one, and the rest by a series.
CUTS = (0.01, 0.125, 0.5, 0.75, 0.9, 0.97, 0.995)
# For each operand of each instance, with the copies in float64 and those that the backward pass needs.
BYTES_PER_OPERAND = 64


def _ask_for_operands(windows: Windows, *sizes: int) -> None:
    ask(BYTES_PER_OPERAND * prod(sizes), windows)


def _by_extremes(truths: Tensor, falsities: Tensor, _in_log: bool) -> tuple[Tensor, Tensor]:
    return falsities.topk(2, 0, largest=False).values[1], truths.topk(2, 0).values[1]


def _by_sums(truths: Tensor, falsities: Tensor, _in_log: bool) -> tuple[Tensor, Tensor]:
    """The falsity is the sum of max(0, a + b - 1). In order, each operand meets those up to some place."""
    ordered = first_to_last(truths.double()).sort(descending=True).values
    below = torch.arange(len(truths), device=truths.device)
    rising, bounds = -ordered.detach().contiguous(), (ordered.detach() - 1).contiguous()
    if is_tracing() or torch.compiler.is_exporting():  # ONNX has no search
        partners = (rising.unsqueeze(-2) < bounds.unsqueeze(-1)).sum(-1)
    else:
        partners = torch.searchsorted(rising, bounds)
    partners = partners.minimum(below)
    sums = torch.nn.functional.pad(ordered.cumsum(-1), (1, 0)).gather(-1, partners)
    falsity = at_most((sums - partners * (1 - ordered)).sum(-1), 1)
    return (1 - falsity).to(truths.dtype), falsity.to(truths.dtype)


def _by_products(truths: Tensor, falsities: Tensor, in_log: bool) -> tuple[Tensor, Tensor]:
    a, rest = (each.double().exp() if in_log else each.double() for each in (truths, falsities))
    # The smaller side is the more exact, in value and in slope.
    a, rest = torch.where(a < 0.5, a, 1 - rest), torch.where(a < 0.5, 1 - a, rest).detach()
    if not in_log:
        is_hopeless = a.detach().sum(0).square() - a.detach().square().sum(0) > 2 * HOPELESS
        a, rest = a.masked_fill(is_hopeless, 0), rest.masked_fill(is_hopeless, 1)
    logs = _LogOfNoTwo.apply(a, rest, torch.finfo(truths.dtype).eps)  # type: ignore[no-untyped-call]
    is_zero = (rest == 0).sum(0) > 1
    if in_log:
        sides = logs.masked_fill(is_zero, LOG_ZERO), to_log(one_minus_exp(logs))
    else:
        logs = logs.masked_fill(is_hopeless, -torch.inf)
        truth = logs.exp()
        sides = truth - truth.detach() * is_zero, torch.where(truth < 0.5, 1 - truth, one_minus_exp(logs))
    return sides[0].to(truths.dtype), sides[1].to(truths.dtype)


class _LogOfNoTwo(torch.autograd.Function):
    """The sum of log(1 - ab) over the pairs, which is minus that of (ab)^k / k over the pairs and over k."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, rest: Tensor, precision: float) -> Tensor:
        count, ctx.terms = min(
            (
                (max(int((a > cut).sum(0).max()), 1) if a.numel() else 1, ceil(log(precision / 8, cut**2)))
                for cut in CUTS
            ),
            key=lambda plan: 3 * plan[0] + plan[1],
        )
        ctx.largest = a.topk(count, 0).indices.split(1)
        ctx.save_for_backward(a, rest)
        total = a.new_zeros(a.shape[1:])
        for place in ctx.largest:
            own, a, rest, factors = _paired(place, a, rest)
            total += torch.where(factors > 0.5, (-own * a).log1p(), factors.log()).sum(0)
        powers = a
        for k in range(1, ctx.terms + 1):
            total -= (powers.sum(0).square() - powers.square().sum(0)) / (2 * k)
            powers = powers * a
        return total.clamp_(max=0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        a, rest = ctx.saved_tensors
        rest, slopes, is_left = rest - (a - a.detach()), torch.zeros_like(a), torch.ones_like(a)
        for place in ctx.largest:
            own, a, rest, factors = _paired(place, a, rest)
            is_left, scaled = is_left.scatter(0, place, 0), gradient / factors
            slopes = (slopes + own * scaled * is_left).scatter_add(
                0, place, (a * scaled).sum(0, keepdim=True)
            )
        series = torch.zeros_like(a)
        for _ in range(ctx.terms):
            powers = is_left * a
            series, is_left = series + is_left * (powers.sum(0) - powers), powers
        return -(slopes + gradient * series), None, None


def _paired(place: Tensor, a: Tensor, rest: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """One operand's truth; the truths and falsities of the others; and 1 - ab for it and each of those."""
    own, own_rest = a.gather(0, place), rest.gather(0, place)
    a, rest = a.scatter(0, place, 0), rest.scatter(0, place, 1)
    return own, a, rest, torch.addcmul(own_rest + FLOOR, own, rest)


ASK = Primitive("ask_for_operands", _ask_for_operands)
BY_EXTREMES, BY_SUMS = Primitive("no_two_by_extremes", _by_extremes), Primitive("no_two_by_sums", _by_sums)
BY_PRODUCTS = Primitive("no_two_by_products", _by_products, traits=Trait.DYNAMIC)
