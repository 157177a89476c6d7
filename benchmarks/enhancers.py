"""Rules as a layer."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import fol
from benchmarks.crossings import TRANSITIVITY
from benchmarks.graphs import random_edges
from benchmarks.rule_sets import CLASSES, RELATIONS
from benchmarks.workload import BY_HAND, FOL, KENN, RELEASE, Contest, Plain, Workload, family, logits


def _enhancer(objects: int = 512, count: int = 2048) -> Contest:
    chosen = torch.randperm(70 * 200)[:500]
    r, end, c = chosen // 200, chosen // 100 % 2, chosen % 100
    text = "relation Pair(Region, Region)\n" + family("C", "Region", CLASSES)
    text += family("R", "Region, Region", RELATIONS).replace(" =", " on Pair =")
    for i, side, j in zip(r.tolist(), end.tolist(), c.tolist(), strict=True):
        text += f"forall x, y where Pair(x, y): r{i}(x, y) -> ~C{j}({'xy'[side]})\n"
    enhancer, pairs, zc, zr = (
        fol.Enhancer(text),
        random_edges(objects, count),
        logits(objects, 100),
        logits(count, 70),
    )

    def ours() -> Tensor:
        tables = enhancer(C=zc, R=zr, Pair=pairs)
        return tables["C"].square().mean() + tables["R"].square().mean()

    def by_hand() -> Tensor:
        classes, relations, weights = zc.t().contiguous(), zr.t().contiguous(), enhancer.learned[:, None]
        ends, column = classes.index_select(1, pairs.view(-1)).view(200, count), 2 * c + end
        of_class = (relations.index_select(0, r) - ends.index_select(0, column)).sigmoid() * weights
        at_ends = torch.zeros_like(ends).index_add(0, column, of_class).view(100, -1)
        classes = classes.index_add(1, pairs.view(-1), -at_ends)
        return classes.square().mean() + relations.index_add(0, r, of_class - weights).square().mean()

    def plain() -> Tensor:
        classes, relations, weights = zc.t().contiguous(), zr.t().contiguous(), enhancer.learned[:, None]
        places = (c[:, None], pairs[end])
        of_class = (relations[r] - classes[places]).sigmoid() * weights
        classes = classes.index_put(places, -of_class, accumulate=True)
        return classes.square().mean() + relations.index_add(0, r, of_class - weights).square().mean()

    arrays = {"zc": zc, "zr": zr, "pairs": pairs, "r": r, "end": end, "c": c}
    return Contest(
        [zc, zr, enhancer.learned], {FOL: ours, BY_HAND: by_hand}, [Plain(plain)], ("enhancer", arrays)
    )


def _dense_enhancer(n: int = 200) -> Contest:
    enhancer, z = fol.Enhancer(TRANSITIVITY), logits(n, n)

    def loss(inverse_sums: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]) -> Tensor:
        denied, affirmed = (-z).exp(), z.exp()
        as_premise, as_conclusion = inverse_sums(denied, affirmed)
        return (z + enhancer.learned * (affirmed * as_conclusion - denied * as_premise)).square().mean()

    def broadcast(denied: Tensor, affirmed: Tensor) -> tuple[Tensor, Tensor]:
        inverse = 1 / (denied[:, :, None] + denied + affirmed[:, None])
        return inverse.sum(2) + inverse.sum(0), inverse.sum(1)

    steps = {FOL: lambda: enhancer(R=z)["R"].square().mean(), BY_HAND: partial(loss, _InverseSums.apply)}
    return Contest([z, enhancer.learned], steps, [Plain(lambda: loss(broadcast))])


class _InverseSums(torch.autograd.Function):
    """For each pair the sums of 1 / the softmax's denominator, as a premise and as the conclusion."""

    @staticmethod
    def forward(ctx: Any, denied: Tensor, affirmed: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(denied, affirmed)
        return _sums_by_role(_inverse_tiles(denied, affirmed), denied)

    @staticmethod
    def backward(ctx: Any, of_premise: Tensor, of_conclusion: Tensor) -> tuple[Tensor, Tensor]:
        slopes = (
            (rows, inverse.square_().mul_(_crossed_sum(of_premise, of_conclusion, rows)))
            for rows, inverse in _inverse_tiles(*ctx.saved_tensors)
        )
        of_denied, of_affirmed = _sums_by_role(slopes, of_premise)
        return -of_denied, -of_affirmed


def _crossed_sum(premise: Tensor, conclusion: Tensor, rows: slice) -> Tensor:
    return (premise[rows, :, None] + premise).add_(conclusion[rows, None])


def _inverse_tiles(denied: Tensor, affirmed: Tensor) -> Iterator[tuple[slice, Tensor]]:
    step = max(1, (1 << 19) // denied.numel())
    for start in range(0, len(denied), step):
        rows = slice(start, start + step)
        yield rows, _crossed_sum(denied, affirmed, rows).reciprocal_()


def _sums_by_role(tiles: Iterator[tuple[slice, Tensor]], like: Tensor) -> tuple[Tensor, Tensor]:
    as_premise, as_conclusion = torch.zeros_like(like), torch.empty_like(like)
    for rows, tile in tiles:
        as_premise[rows] += tile.sum(2)
        as_premise += tile.sum(0)
        as_conclusion[rows] = tile.sum(1)
    return as_premise, as_conclusion


WORKLOADS = [
    Workload("enhancer", "Enhancer: 500 clauses, 2,048 pairs of 512 objects", _enhancer, gains={KENN: 80}),
    Workload("enhancer-dense", "Enhancer: transitivity, n = 200", _dense_enhancer, gains={RELEASE: 15}),
]
