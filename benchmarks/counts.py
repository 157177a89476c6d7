"""Counts over neighbours and operands. LTN and the release cannot state them: the peer is `torch.compile`."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

import fol
from benchmarks.graphs import random_edges
from benchmarks.workload import BY_HAND, FOL, Contest, Plain, Workload, logits, plain_rms, rms


def _chance_of_fewer(truths: Tensor, count: int) -> Tensor:
    """Along the first axis, one truth after another."""
    chances = [torch.ones_like(truths[0]), *[torch.zeros_like(truths[0])] * (count - 1)]
    for truth in truths:
        chances = [
            own * (1 - truth) + (chances[at - 1] * truth if at else 0) for at, own in enumerate(chances)
        ]
    return torch.stack(chances).sum(0)


def _neighbours(logic: str, nodes: int = 3000, count: int = 30_000) -> Contest:
    text = "forall x: Worried(x) -> exists[at_least(2)] y where Knows(x, y): Ill(y)"
    theory, worried, ill = fol.compile(text, logic=logic), logits(nodes), logits(nodes)
    source, target = edges = random_edges(nodes, count)
    # The graph does not change, so the others may keep a table of neighbours, filled up with a healthy one.
    owners, order = source.sort()
    ranks = torch.arange(count) - torch.searchsorted(owners, owners)
    table = torch.full((int(ranks.max()) + 1, nodes), nodes).index_put_((ranks, owners), target[order])
    rows = table.t().contiguous()

    def in_turn() -> Tensor:
        return plain_rms(worried.sigmoid() * _chance_of_fewer(pad(ill.sigmoid(), (0, 1))[table], 2))

    def by_odds() -> Tensor:
        surprise, odds = (
            each.new_zeros(nodes).index_add(0, source, each.index_select(0, target))
            for each in (softplus(ill), ill.exp())
        )
        return rms(worried.sigmoid() * (-surprise).exp() * (1 + odds))

    def by_rank() -> Tensor:
        doubts = pad((-ill).sigmoid(), (0, 1), value=1)
        second = doubts.detach()[rows].topk(2, largest=False).indices[:, 1:]
        return rms(worried.sigmoid().minimum(doubts.index_select(0, rows.gather(1, second)[:, 0])))

    def by_insertion() -> Tensor:
        first = second = torch.zeros_like(ill)
        for truth in pad(ill.sigmoid(), (0, 1))[table]:
            first, second = first.maximum(truth), second.maximum(first.minimum(truth))
        return plain_rms(worried.sigmoid().minimum(1 - second))

    def ours() -> Tensor:
        return theory(Worried=fol.logits(worried), Ill=fol.logits(ill), Knows=edges).loss

    by_hand, stepwise = (by_odds, in_turn) if logic == "product" else (by_rank, by_insertion)
    return Contest([worried, ill], {FOL: ours, BY_HAND: by_hand}, [Plain(stepwise), Plain(by_hand)])


def _operands(rows: int = 2048, skills: int = 40) -> Contest:
    theory = fol.compile(f"family Skill(_) = {skills}\nforall p: at_most(3, Skill(p))")
    z = (torch.randn(rows, skills) - 3).requires_grad_()

    def in_turn() -> Tensor:
        return plain_rms(1 - _chance_of_fewer(z.sigmoid().t().contiguous(), 4))

    def by_odds() -> Tensor:
        """Newton's identities give the sums over all pairs and triples."""
        odds = z.exp()
        squares = odds * odds
        a, b, c = odds.sum(1), squares.sum(1), (squares * odds).sum(1)
        few = 1 + a + (a * a - b) / 2 + (a * (a * a - 3 * b) + 2 * c) / 6
        return rms(1 - few * (-odds.log1p().sum(1)).exp())

    steps = {FOL: lambda: theory(Skill=fol.logits(z)).loss, BY_HAND: by_odds}
    return Contest([z], steps, [Plain(in_turn), Plain(by_odds)])


WORKLOADS = [
    Workload(
        "neighbours",
        "`at_least(2)` of a node's neighbours, 30,000 edges among 3,000 nodes",
        partial(_neighbours, "product"),
    ),
    Workload("neighbours-godel", "the same, Gödel", partial(_neighbours, "godel")),
    Workload("operands", "`at_most(3)` of 40 classes, 2,048 rows", _operands),
]
