"""Guards that pick few pairs out of many."""

import ltn
import torch
from torch import Tensor

import fol
from benchmarks.rule_sets import CLASSES, RELATIONS
from benchmarks.workload import (
    BATCHED,
    BY_HAND,
    FOL,
    WRITTEN,
    Contest,
    Ltn,
    Workload,
    atom,
    family,
    logits,
    names,
    rms,
    variables,
)


def random_edges(nodes: int, count: int) -> Tensor:
    codes = torch.randint(nodes * nodes, (count + count // 10,)).unique()
    codes = codes[torch.randperm(len(codes))[:count]]
    return torch.stack([codes // nodes, codes % nodes])


def _edges(nodes: int = 3000, count: int = 10_000) -> Contest:
    text = family("Topic", "_", names("T", 6)) + "for T in Topic: forall x, y where Cites(x, y): T(x) -> T(y)"
    theory, edges, z, peer = fol.compile(text), random_edges(nodes, count), logits(nodes, 6), Ltn()
    adjacent = torch.zeros(nodes, nodes, dtype=torch.bool).index_put_(tuple(edges), torch.tensor(True))
    over, (e,) = variables(nodes, "x", "y"), variables(count, "e")

    def written() -> Tensor:
        def cites(x: Tensor, y: Tensor) -> Tensor:
            return adjacent[x.value[:, 0], y.value[:, 0]]  # type: ignore[attr-defined]

        bodies = (peer.implies(atom(topic, "x"), atom(topic, "y")) for topic in z.sigmoid().unbind(1))
        return peer.loss(*[peer.forall(over, body, cond_vars=over, cond_fn=cites) for body in bodies])

    def batched() -> Tensor:
        topics = z.sigmoid().t().contiguous()
        source, target = (atom(topics.index_select(1, end), "k", "e") for end in edges)
        return peer.loss(peer.forall(e, peer.implies(source, target)))

    def by_hand() -> Tensor:
        topics = z.t().contiguous()
        return rms(topics.sigmoid().index_select(1, edges[0]) * (-topics).sigmoid().index_select(1, edges[1]))

    def ours() -> Tensor:
        return theory(Topic=fol.logits(z), Cites=edges).loss

    return Contest([z], {FOL: ours, WRITTEN: written, BATCHED: batched, BY_HAND: by_hand})


def _same_image(n: int = 1000) -> Contest:
    theory = fol.compile("forall x, y where x.image = y.image: Indoor(x.features) -> Indoor(y.features)")
    images, features, weights, peer = torch.randint(100, (n,)), torch.randn(n, 16), logits(16), Ltn()
    over = [ltn.Variable(name, images) for name in "xy"]
    (pair,) = variables(1, "pair")

    def written() -> Tensor:
        indoor = (features @ weights).sigmoid()
        body = peer.implies(atom(indoor, "x"), atom(indoor, "y"))
        return peer.loss(peer.forall(over, body, cond_vars=over, cond_fn=lambda x, y: x.value == y.value))

    def batched() -> Tensor:
        indoor = (features @ weights).sigmoid()
        ends = (images[:, None] == images).nonzero().unbind(1)
        return peer.loss(
            peer.forall(pair, peer.implies(*(atom(indoor.index_select(0, end), "pair") for end in ends)))
        )

    def by_hand() -> Tensor:
        z = features @ weights
        true, false = (z.new_zeros(100).index_add(0, images, side.sigmoid().square()) for side in (z, -z))
        return (true @ false / images.bincount().square().sum()).sqrt()

    def ours() -> Tensor:
        return theory(
            Thing={"image": images, "features": features}, Indoor=fol.logits(lambda x: x @ weights)
        ).loss

    return Contest([weights], {FOL: ours, WRITTEN: written, BATCHED: batched, BY_HAND: by_hand})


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

    arrays = {"zc": zc, "zr": zr, "pairs": pairs, "r": r, "end": end, "c": c}
    return Contest([zc, zr, enhancer.learned], {FOL: ours, BY_HAND: by_hand}, ("enhancer", arrays))


WORKLOADS = [
    Workload("edges", "`T(x) -> T(y)` for 6 classes, 10,000 edges among 3,000 nodes", _edges),
    Workload("same-image", "`where x.image = y.image`, 1,000 boxes in 100 images", _same_image),
    Workload("enhancer", "Enhancer: 500 clauses, 2,048 pairs of 512 objects", _enhancer, 20),
]
