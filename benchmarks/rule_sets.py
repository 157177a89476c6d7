"""Many rules over one batch of rows."""

from functools import partial
from itertools import combinations
from typing import Any

import ltn
import torch
from torch import Tensor

import fol
from benchmarks.workload import (
    BATCHED,
    BY_HAND,
    FOL,
    FORWARD,
    LTNTORCH,
    WRITTEN,
    Contest,
    Ltn,
    Plain,
    Workload,
    atom,
    family,
    logits,
    names,
    variables,
)

RELATIONS, CLASSES = names("r", 70), names("C", 100)


def exclusions(
    count: int, relations: list[str], classes: list[str], **options: Any
) -> tuple[fol.Theory, Tensor, Tensor]:
    """A theory of `count` rules `r(p) -> ~C(p)`, and each rule's relation and class."""
    chosen = torch.randperm(len(relations) * len(classes))[:count]
    r, c = chosen // len(classes), chosen % len(classes)
    rules = [
        f"forall p: {relations[i]}(p) -> ~{classes[j]}(p)\n"
        for i, j in zip(r.tolist(), c.tolist(), strict=True)
    ]
    return (
        fol.compile(family("R", "_", relations) + family("C", "_", classes) + "".join(rules), **options),
        r,
        c,
    )


def _rules(logic: str, rows: int = 2048, **options: Any) -> Contest:
    theory, r, c = exclusions(2000, RELATIONS, CLASSES, logic=logic, **options)
    zr, zc = logits(rows, 70), logits(rows, 100)
    peer = Ltn(logic, ltn.fuzzy_ops.AggregPMean(-1, stable=False) if options else None)
    (p,) = variables(rows, "p")

    def written() -> Tensor:
        a, b = zr.sigmoid().unbind(1), zc.sigmoid().unbind(1)
        bodies = (
            peer.implies(atom(a[i], "p"), peer.negate(atom(b[j], "p")))
            for i, j in zip(r.tolist(), c.tolist(), strict=True)
        )
        return peer.loss(*[peer.forall(p, body) for body in bodies])

    def batched() -> Tensor:
        a, b = zr.sigmoid().t().contiguous(), (-zc).sigmoid().t().contiguous()
        return peer.loss(
            peer.forall(
                p, peer.implies(atom(a.index_select(0, r), "k", "p"), atom(b.index_select(0, c), "k", "p"))
            )
        )

    def contracted() -> Tensor:
        return ((zr.sigmoid().square().t() @ zc.sigmoid().square())[r, c].mean() / rows).sqrt()

    def tiled() -> Tensor:
        a, b = (-zr).sigmoid().t().contiguous(), (-zc).sigmoid().t().contiguous()
        inverse_sums: Tensor = _InverseSums.apply(a, b, r, c)
        return 1 - 1 / (inverse_sums / rows).mean()

    stated = torch.zeros(70, 100).index_put_((r, c), torch.tensor(1 / len(r)))

    def penalties(a: Tensor, b: Tensor) -> Tensor:
        """For each rule, what `sat` averages."""
        return (1 / (2 - a - b).clamp(max=1) if options else (a * b).square()).mean(-1)

    def loss_of(penalty: Tensor) -> Tensor:
        return 1 - 1 / penalty if options else penalty.sqrt()

    def gathered() -> Tensor:
        a, b = zr.sigmoid().t().contiguous(), zc.sigmoid().t().contiguous()
        return loss_of(penalties(a[r], b[c]).mean())

    def masked() -> Tensor:
        a, b = zr.sigmoid().t().contiguous(), zc.sigmoid().t().contiguous()
        return loss_of((penalties(a[:, None], b) * stated).sum())

    steps = {FOL: lambda: theory(R=fol.logits(zr), C=fol.logits(zc)).loss, WRITTEN: written, BATCHED: batched}
    return Contest(
        [zr, zc],
        {**steps, BY_HAND: tiled if options else contracted},
        [Plain(gathered), Plain(masked)],
        (f"rules-{logic}", {"zr": zr, "zc": zc, "r": r, "c": c}),
    )


class _InverseSums(torch.autograd.Function):
    """For each rule the sum of 1 / min(1, a + b) over the rows, in tiles of rules."""

    TILE = 256

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, r: Tensor, c: Tensor) -> Tensor:
        ctx.save_for_backward(a, b, r, c)
        tiles = zip(r.split(_InverseSums.TILE), c.split(_InverseSums.TILE), strict=True)
        return torch.cat(
            [
                a.index_select(0, i).add_(b.index_select(0, j)).clamp_(max=1).reciprocal_().sum(1)
                for i, j in tiles
            ]
        )

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        a, b, r, c = ctx.saved_tensors
        of_a, of_b = torch.zeros_like(a), torch.zeros_like(b)
        for i, j, g in zip(*(part.split(_InverseSums.TILE) for part in (r, c, -gradient)), strict=True):
            inverse = a.index_select(0, i).add_(b.index_select(0, j)).reciprocal_()
            slope = torch.threshold_(inverse, 1, 0).square_().mul_(g[:, None])
            of_a.index_add_(0, i, slope)
            of_b.index_add_(0, j, slope)
        return of_a, of_b, None, None


def _log_space(rows: int = 1024) -> Contest:
    members = names("C", 100)
    children = torch.arange(1, 100)
    parents = (children - 1) // 3
    text = "".join(
        f"forall x: C{child}(x) -> C{parent}(x)\n"
        for child, parent in zip(children.tolist(), parents.tolist(), strict=True)
    )
    theory = fol.compile(family("C", "_", members) + text, space="log", forall="gmean", sat="gmean")
    z, peer = logits(rows, 100), Ltn(mean=_GeometricMean())
    (x,) = variables(rows, "x")

    def batched() -> Tensor:
        truths = z.sigmoid().t().contiguous()
        body = peer.implies(
            atom(truths.index_select(0, children), "k", "x"), atom(truths.index_select(0, parents), "k", "x")
        )
        return -peer.forall(x, body).value.log().mean()  # type: ignore[no-any-return]

    def written() -> Tensor:
        truths = z.sigmoid().unbind(1)
        bodies = (
            peer.implies(atom(truths[i], "x"), atom(truths[j], "x"))
            for i, j in zip(children.tolist(), parents.tolist(), strict=True)
        )
        return -torch.stack([peer.forall(x, body).value for body in bodies]).log().mean()

    def by_hand() -> Tensor:
        true = torch.nn.functional.logsigmoid(z.t().contiguous())
        child = true.index_select(0, children)
        return -torch.logaddexp(
            child - z.t().index_select(0, children), child + true.index_select(0, parents)
        ).mean()

    def plain() -> Tensor:
        truths = z.sigmoid().t().contiguous()
        return -(1 - truths[children] * (1 - truths[parents])).log().mean()

    return Contest(
        [z],
        {FOL: lambda: -theory(C=fol.logits(z)).log_sat, WRITTEN: written, BATCHED: batched, BY_HAND: by_hand},
        [Plain(plain)],
    )


class _GeometricMean(ltn.fuzzy_ops.AggregationOperator):  # type: ignore[misc]
    """LTNtorch has no log space, so here it works on truths, and is less precise."""

    def __call__(self, xs: Tensor, dim: Any = None) -> Tensor:
        return xs.log().mean(dim).exp()


def _violations(rows: int = 4096, labels: int = 41, k: int = 5) -> Contest:
    """Each contestant gives the sum of the truths of each rule's `k` least true instances."""
    pairs = list(combinations(range(labels), 2))
    text = "".join(f"forall x: P{i}(x) -> ~P{j}(x)\n" for i, j in pairs)
    theory, z = fol.compile(family("P", "_", names("P", labels)) + text), torch.randn(rows, labels)
    first, second = torch.tensor(pairs).t().contiguous()

    def ours() -> Tensor:
        found = theory.violations(P=fol.logits(z), k=k)
        return torch.tensor(sum(instance.truth for instances in found.values() for instance in instances))

    def by_hand() -> Tensor:
        truths = z.t().contiguous().sigmoid()
        errors = [(truths[at] * truths[at + 1 :]).topk(k).values for at in range(labels - 1)]
        return (1 - torch.cat(errors)).sum()

    def plain() -> Tensor:
        truths = z.sigmoid().t().contiguous()
        return (1 - (truths[first] * truths[second]).topk(k).values).sum()

    return Contest(
        [],
        {FOL: ours, BY_HAND: by_hand},
        [Plain(plain)],
        yardsticks={FORWARD: lambda: theory(P=fol.logits(z)).loss},
    )


WORKLOADS = [
    Workload("rules", "2,000 rules `r(p) -> ~C(p)`, 2,048 rows, product", partial(_rules, "product")),
    Workload(
        "rules-lukasiewicz",
        "the same, Łukasiewicz and `hmean`",
        partial(_rules, "lukasiewicz", forall="hmean", sat="hmean"),
        gains={LTNTORCH: 40},
    ),
    Workload("log-space", "a hierarchy of 100 classes in log space, 1,024 rows", _log_space),
    Workload(
        "violations", "`violations`: 820 rules, 4,096 rows, no gradient", _violations, limits={FORWARD: 5}
    ),
]
