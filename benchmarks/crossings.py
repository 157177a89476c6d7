"""Quantifiers over every combination of several variables."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ltn
import torch
from torch import Tensor

import fol
from benchmarks.workload import (
    BATCHED,
    BY_HAND,
    FOL,
    LTNTORCH,
    WRITTEN,
    Contest,
    Ltn,
    Plain,
    Workload,
    atom,
    logits,
    plain_rms,
    rms,
    variables,
)

TRANSITIVITY = "forall x, y, z: R(x, y) & R(y, z) -> R(x, z)"


def _transitivity(logic: str, n: int) -> Contest:
    theory, z, peer = fol.compile(TRANSITIVITY, logic=logic), logits(n, n), Ltn(logic)
    over = variables(n, "x", "y", "z")

    def formula(xy: Any, yz: Any, xz: Any) -> Tensor:
        return peer.loss(peer.forall(over, peer.implies(peer.both(xy, yz), xz)))

    def written() -> Tensor:
        r = ltn.Predicate(func=lambda a, b: z[a[:, 0], b[:, 0]].sigmoid())
        return formula(r(over[0], over[1]), r(over[1], over[2]), r(over[0], over[2]))

    def batched() -> Tensor:
        r = z.sigmoid()
        return formula(atom(r, "x", "y"), atom(r, "y", "z"), atom(r, "x", "z"))

    def by_hand() -> Tensor:
        if logic == "product":
            squares = z.sigmoid().square()
            return (((squares @ squares) * (-z).sigmoid().square()).sum() / n**3).sqrt()
        total: Tensor = _SquaredErrors.apply(z.sigmoid(), logic)
        return (total / n**3).sqrt()

    def plain() -> Tensor:
        r = z.sigmoid()
        xy, xz = r[:, :, None], r[:, None]
        if logic == "product":
            return plain_rms(xy * r * (1 - xz))
        if logic == "lukasiewicz":
            return plain_rms((xy + r - 1 - xz).relu())
        return plain_rms(torch.minimum(torch.minimum(xy, r), 1 - xz))

    steps = {FOL: lambda: theory(R=fol.logits(z)).loss, WRITTEN: written, BATCHED: batched, BY_HAND: by_hand}
    return Contest([z], steps, [Plain(plain)], (f"transitivity-{logic}", {"z": z}))


class _SquaredErrors(torch.autograd.Function):
    """The sum of transitivity's squared errors, and its gradient, in one pass over tiles of x."""

    @staticmethod
    def forward(ctx: Any, r: Tensor, logic: str) -> Tensor:
        total, slope, step = r.new_zeros(()), torch.zeros_like(r), max(1, (1 << 19) // r.numel())
        for start in range(0, len(r), step):
            rows = slice(start, start + step)
            xy, xz = r[rows, :, None], r[rows, None, :]
            if logic == "lukasiewicz":
                errors = of_xy = of_yz = of_xz = (xy - 1 + r).sub_(xz).relu_()
            else:
                premise = torch.minimum(xy, r)
                errors = torch.minimum(premise, 1 - xz)
                of_xz = torch.ops.aten.threshold_backward(errors, premise - errors, 0)
                of_premise = errors - of_xz
                of_xy = torch.ops.aten.threshold_backward(of_premise, r - xy, 0)
                of_yz = of_premise.sub_(of_xy)
            total += torch.linalg.vector_norm(errors, dim=2).square().sum()
            slope[rows] += of_xy.sum(2) - of_xz.sum(1)
            slope += of_yz.sum(0)
        ctx.save_for_backward(slope)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0] * (2 * gradient), None


def _nested(n: int = 150) -> Contest:
    theory, peer = fol.compile("forall x, y: Path(x, y) -> exists z: Step(x, z) & Path(z, y)"), Ltn()
    paths, steps = logits(n, n), logits(n, n)
    x, y, z = variables(n, "x", "y", "z")

    def batched() -> Tensor:
        path, step = paths.sigmoid(), steps.sigmoid()
        inner = peer.exists(z, peer.both(atom(step, "x", "z"), atom(path, "z", "y")))
        return peer.loss(peer.forall([x, y], peer.implies(atom(path, "x", "y"), inner)))

    def by_hand() -> Tensor:
        path = paths.sigmoid()
        return rms(path * (1 - (steps.sigmoid().square() @ path.square() / n).sqrt()))

    def plain() -> Tensor:
        path = paths.sigmoid()
        return plain_rms(path * (1 - (steps.sigmoid()[:, :, None] * path).square().mean(1).sqrt()))

    def ours() -> Tensor:
        return theory(Path=fol.logits(paths), Step=fol.logits(steps)).loss

    return Contest([paths, steps], {FOL: ours, BATCHED: batched, BY_HAND: by_hand}, [Plain(plain)])


def _antisymmetry(n: int = 400) -> Contest:
    theory, z, peer = fol.compile("forall x, y where x != y: R(x, y) -> ~R(y, x)"), logits(n, n), Ltn()
    off_diagonal = 1 - torch.eye(n)
    distinct = off_diagonal.bool()

    def batched() -> Tensor:
        r = z.sigmoid()
        body = peer.implies(atom(r, "x", "y"), atom(1 - r.t(), "x", "y"))
        # LTNtorch's quantifier would build the mask anew, so its aggregator gets a kept one.
        return peer.loss(atom(peer.mean(body.value, dim=(0, 1), mask=distinct)))

    def loss(mean: Callable[[Tensor], Tensor]) -> Tensor:
        r = z.sigmoid()
        return mean(r * r.t() * off_diagonal) * (n / (n - 1)) ** 0.5

    steps = {FOL: lambda: theory(R=fol.logits(z)).loss, BATCHED: batched, BY_HAND: partial(loss, rms)}
    return Contest([z], steps, [Plain(lambda: loss(plain_rms))])


def _clusters(n: int = 300) -> Contest:
    theory = fol.compile("family In(_) = 8\nforall x, y in Thing, c in In: (x ~= y) & In(x, c) -> In(y, c)")
    points, z, peer = torch.randn(n, 2), logits(n, 8), Ltn()
    x, y, c = *variables(n, "x", "y"), *variables(8, "c")

    def distances() -> Tensor:
        return torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")

    def batched() -> Tensor:
        member, close = z.softmax(1), atom((-distances()).exp(), "x", "y")
        body = peer.implies(peer.both(close, atom(member, "x", "c")), atom(member, "y", "c"))
        return peer.loss(peer.forall([x, y, c], body))

    def by_hand() -> Tensor:
        member = z.softmax(1)
        near = (-2 * distances()).exp()
        return (((near @ member.square()) * (1 - member).square()).sum() / (8 * n * n)).sqrt()

    def plain() -> Tensor:
        member = z.softmax(1).t().contiguous()
        close = (-sum((axis[:, None] - axis).square() for axis in points.unbind(1)).sqrt()).exp()
        return plain_rms(close * member[:, :, None] * (1 - member[:, None]))

    def ours() -> Tensor:
        return theory(Thing=points, In=fol.logits(z, softmax=True)).loss

    return Contest([z], {FOL: ours, BATCHED: batched, BY_HAND: by_hand}, [Plain(plain)])


WORKLOADS = [
    Workload("transitivity", "transitivity, n = 200, product", partial(_transitivity, "product", 200)),
    Workload(
        "transitivity-lukasiewicz",
        "the same, Łukasiewicz",
        partial(_transitivity, "lukasiewicz", 200),
        gains={LTNTORCH: 100},
    ),
    Workload("godel", "transitivity, n = 120, Gödel", partial(_transitivity, "godel", 120)),
    Workload("nested", "`exists` inside `forall`, n = 150", _nested),
    Workload("distinct", "antisymmetry `where x != y`, n = 400", _antisymmetry),
    Workload("clusters", "close points share a cluster (`~=`), n = 300", _clusters),
]
