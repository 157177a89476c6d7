"""How many of some truths hold: as a chance, or by their order."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..tensors.bounds import unrounded
from ..tensors.shapes import reshaped, unflattened
from .aggregators import Exponent, Reducer
from .groups import Groups
from .logs import LOG_ZERO, Side, floored, log_add, log_complement
from .primitives import Primitive
from .scalars import Scalar, lesser, where, with_slopes


@dataclass(frozen=True)
class Counting(Reducer):
    """It sees a group whole. `side` is that of its result."""

    count: int
    side: Side

    @property
    def decomposable(self) -> bool:
        return False


@dataclass(frozen=True)
class Ranked(Counting):
    """The truth that so many reach. The values are on the result's side."""

    def reduce(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        false = self.side.crisp(False, self.in_log)

        def ranked(rows: Tensor) -> Tensor:
            if rows.shape[-1] < self.count:
                return rows[..., :0].sum(-1) + false
            found = rows.topk(self.count, largest=self.side is Side.TRUTH).values[..., -1]
            return found.masked_fill(found == beyond, false)

        # So that what is left out takes no share of the gradient in a tie.
        beyond = 2.0 if self.side is Side.FALSITY else 2 * LOG_ZERO
        return _by_rows(floored(values) if self.in_log else values, groups, beyond, ranked)


@dataclass(frozen=True)
class Chance(Counting):
    """That at least so many independent truths hold, or just so many."""

    exactly: bool

    @property
    def tensors(self) -> int:
        return 8 + 4 * min(self.count, 64)

    def reduce(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        return _by_rows(values, groups, Side.TRUTH.crisp(False, self.in_log), self._of_rows)

    def _of_rows(self, rows: Tensor) -> Tensor:
        """Neighbours merge their chances of each count, level by level. The last stands for all above."""
        zero, most = Side.TRUTH.crisp(False, self.in_log), self.count + self.exactly
        length = int(rows.shape[-1])
        rows = pad(rows, (0, (1 << (length - 1).bit_length()) - length), value=zero)
        chances = torch.stack([log_complement(rows) if self.in_log else 1 - rows, rows], -1)
        while chances.shape[-2] > 1:
            a, b, size = chances[..., 0::2, :, None], chances[..., 1::2, None, :], int(chances.shape[-1])
            # Shifted row by row, the pairs of one sum lie in one column.
            pairs = pad(a + b if self.in_log else a * b, (0, size), value=zero)
            pairs = reshaped(pairs, (*pairs.shape[:-2], 2 * size * size))
            chances = self._sum(unflattened(pairs[..., :-size], -1, (size, 2 * size - 1)), -2).squeeze(-2)
            if chances.shape[-1] > most + 1:
                chances = torch.cat([chances[..., :most], self._sum(chances[..., most:], -1)], -1)
        counts = torch.arange(chances.shape[-1], device=rows.device)
        holds = counts == self.count if self.exactly else counts >= self.count
        others = ~holds if self.side is Side.TRUTH else holds
        total = self._sum(chances.masked_fill(others, zero), -1)[..., 0, 0]
        return floored(unrounded(total, 0)) if self.in_log else unrounded(total, 1)

    def _sum(self, chances: Tensor, dim: int) -> Tensor:
        return chances.logsumexp(dim, keepdim=True) if self.in_log else chances.sum(dim, keepdim=True)


def _by_rows(values: Tensor, groups: Groups, neutral: float, function: Callable[[Tensor], Tensor]) -> Tensor:
    """The function of each group's values along a last axis, which `neutral` fills up."""
    if groups.weights is not None:
        values = torch.where(groups.weights > 0, values, neutral)
    last = tuple(range(values.ndim - len(groups.dims), values.ndim))
    rows = values.movedim(groups.dims, last).flatten(last[0])
    if groups.segments is None:
        return function(rows)[(..., *[None] * len(last))].movedim(last, groups.dims)
    order, lengths = groups.segments.argsort(stable=True), groups.segments.bincount(minlength=groups.size)
    rows, starts = pad(rows[..., order], (0, 1), value=neutral), lengths.cumsum(0) - lengths
    results, widths = (
        rows.new_zeros(*rows.shape[:-1], groups.size),
        lengths.double().log2().ceil().exp2().long(),
    )
    for width in widths[widths > 0].unique().tolist():
        (chosen,), steps = (widths == width).nonzero(as_tuple=True), torch.arange(width, device=rows.device)
        places = torch.where(steps < lengths[chosen, None], starts[chosen, None] + steps, len(order))
        results = results.index_copy(-1, chosen, function(rows[..., places]))
    return results.movedim(-1, groups.dims[0])


def _scalar_log_either(a: Scalar, b: Scalar) -> Scalar:
    log = where(a > b, a, b) + where(a > b, b - a, a - b).apply("exp").apply("log1p")
    return with_slopes(lesser(log, 0), (a, (a - log).apply("exp")), (b, (b - log).apply("exp")))


# The chance of one of two events that exclude each other. Only rounding could take it above 1.
EITHER = Primitive(
    "either",
    lambda a, b: unrounded(a + b, 1),
    lambda a, b: with_slopes(lesser(a + b, 1), (a, 1), (b, 1)),
    in_log=Primitive("log_either", lambda a, b: unrounded(log_add(a, b), 0), _scalar_log_either),
)
