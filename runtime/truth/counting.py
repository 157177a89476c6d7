"""How many of some truths hold: as a chance, or by their order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import inf

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..tensors.bounds import unrounded
from ..tensors.shapes import last_to_first, reshaped, unflattened
from .aggregators import Exponent, Reducer
from .groups import Groups
from .instances import Form, Instances, Scanned
from .logs import LOG_ZERO, Side, floored, log_add, log_complement
from .primitives import Primitive
from .scalar_counts import Tally, log_either
from .scalars import Scalar, greater, lesser, number, where, with_slopes

# Up to so many counts, each pair of them is an operation of its own.
FEW_COUNTS = 5
# In loops each count is a line of the kernel, which takes time to compile.
MOST_IN_LOOPS = 16


@dataclass(frozen=True)
class Counting(Reducer):
    """It sees a group whole. `side` is that of its result."""

    count: int
    side: Side

    @property
    def decomposable(self) -> bool:
        return False

    @property
    def suits_loops(self) -> bool:
        return self.count <= MOST_IN_LOOPS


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

    def scalar_form(self, of: Instances) -> Form:
        better, worse, beyond = (greater, lesser, -inf) if self.side is Side.TRUTH else (lesser, greater, inf)
        of = replace(of, values=greater(of.values, LOG_ZERO)) if self.in_log else of
        value = of.masked(of.values, beyond)

        def insert(best: Sequence[Scalar]) -> Scanned:
            return Scanned(list(map(better, best, [value, *(worse(each, value) for each in best)])))

        found = of.scan([number(beyond, value.type)] * self.count, insert).state[-1]
        result = where(found.equals(beyond), self.side.crisp(False, self.in_log), found)
        return Form(result, [(of.values, of.share_of(found))])


@dataclass(frozen=True)
class Chance(Counting):
    """That at least so many independent truths hold, or just so many."""

    exactly: bool

    @property
    def tensors(self) -> int:
        return 8 + 4 * min(self.count, 64)

    def reduce(self, values: Tensor, groups: Groups, p: Exponent) -> Tensor:
        return _by_rows(values, groups, Side.TRUTH.crisp(False, self.in_log), self._of_rows)

    @property
    def noted_bytes(self) -> int:
        return 8 * (self.count + 2 * self.exactly + 3)

    @property
    def _tally(self) -> Tally:
        return Tally(self.count, self.exactly, self.side is Side.TRUTH)

    def scalar_form(self, of: Instances) -> Form:
        return self._tally.log_form(of) if self.in_log else self._tally.linear_form(of)

    def _of_rows(self, rows: Tensor) -> Tensor:
        """The two halves merge their chances of each count, level by level. The last stands for all above."""
        zero, length = Side.TRUTH.crisp(False, self.in_log), int(rows.shape[-1])
        # Long axes come last, where torch's loops are quick.
        truths = last_to_first(rows).contiguous() if length else rows.sum(-1)[None] + zero
        chances, length = [log_complement(truths) if self.in_log else 1 - truths, truths], max(length, 1)
        left_over = []
        while length > 1:
            length, odd = divmod(length, 2)
            a, b, *rest = zip(*(each.split([length, length, *[1] * odd]) for each in chances), strict=True)
            chances = self._merged(a, b)
            left_over += rest
        chances = reduce(self._merged, left_over, chances)
        kept = [chance for count, chance in enumerate(chances) if self._tally.includes(count)]
        total = self._sum(kept or [chances[0] * 0 + zero])[0]
        return floored(unrounded(total, 0)) if self.in_log else unrounded(total, 1)

    def _merged(self, a: Sequence[Tensor], b: Sequence[Tensor]) -> list[Tensor]:
        both, most = torch.add if self.in_log else torch.mul, self.count + self.exactly
        if len(b) > FEW_COUNTS:
            # Shifted row by row, the pairs of one sum lie in one column.
            pairs, width = both(torch.stack(list(a))[:, None], torch.stack(list(b))), len(a) + len(b)
            pairs = pad(
                pairs, [0, 0] * (pairs.ndim - 2) + [0, len(a)], value=Side.TRUTH.crisp(False, self.in_log)
            )
            pairs = reshaped(pairs, (len(a) * width, *pairs.shape[2:]))[: -len(a)]
            sums = self._total(unflattened(pairs, 0, (len(a), width - 1)))
            return (
                [*sums[:most].unbind(), self._total(sums[most:])] if width - 1 > most else list(sums.unbind())
            )
        terms: list[list[Tensor]] = [[] for _ in range(min(len(a) + len(b) - 1, most + 1))]
        for count, own in enumerate(a):
            for more, other in enumerate(b[: most - count]):
                terms[count + more].append(both(own, other))
            if beyond := b[most - count :]:
                terms[most].append(both(own, self._sum(beyond)))
        return list(map(self._sum, terms))

    def _sum(self, chances: Sequence[Tensor]) -> Tensor:
        return (
            reduce(log_add if self.in_log else torch.add, chances)
            if len(chances) <= FEW_COUNTS
            else self._total(torch.stack(list(chances)))
        )

    def _total(self, chances: Tensor) -> Tensor:
        return chances.logsumexp(0) if self.in_log else chances.sum(0)


def _by_rows(values: Tensor, groups: Groups, neutral: float, function: Callable[[Tensor], Tensor]) -> Tensor:
    """The function of each group's values along a last axis, which `neutral` fills up."""
    if groups.weights is not None:
        values = torch.where(groups.weights > 0, values, neutral)
    last = tuple(range(values.ndim - len(groups.dims), values.ndim))
    rows = values.movedim(groups.dims, last).flatten(last[0])
    if groups.segments is None:
        return function(rows)[(..., *[None] * len(last))].movedim(last, groups.dims)
    segments, end = groups.segments, len(groups.segments)
    is_sorted = bool((segments[1:] >= segments[:-1]).all())
    lengths = segments.bincount(minlength=groups.size)
    rows = rows if is_sorted else rows.index_select(-1, segments.argsort(stable=True))
    rows, starts = pad(rows, (0, 1), value=neutral), lengths.cumsum(0) - lengths
    # Groups of about one length go together.
    results, classes = (
        rows.new_zeros(*rows.shape[:-1], groups.size),
        lengths.double().log2().ceil().exp2().long(),
    )
    for each in classes[classes > 0].unique().tolist():
        (chosen,) = (classes == each).nonzero(as_tuple=True)
        steps = torch.arange(int(lengths[chosen].max()), device=rows.device)[:, None]
        places = torch.where(steps < lengths[chosen], starts[chosen] + steps, end)
        gathered = rows.index_select(-1, places.flatten()).unflatten(-1, places.shape)
        results = results.index_copy(-1, chosen, function(gathered.transpose(-1, -2)))
    return results.movedim(-1, groups.dims[0])


# The chance of one of two events that exclude each other. Only rounding could take it above 1.
EITHER = Primitive(
    "either",
    lambda a, b: unrounded(a + b, 1),
    lambda a, b: with_slopes(lesser(a + b, 1), (a, 1), (b, 1)),
    in_log=Primitive("log_either", lambda a, b: unrounded(log_add(a, b), 0), log_either),
)
