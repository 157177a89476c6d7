"""Guards that pick few pairs out of many."""

from collections.abc import Sequence
from functools import partial

import ltn
import torch
from torch import Tensor

import fol
from benchmarks.workload import (
    BATCHED,
    BY_HAND,
    FOL,
    WRITTEN,
    Contest,
    Ltn,
    Plain,
    Workload,
    atom,
    family,
    fed,
    logits,
    names,
    plain_rms,
    rms,
    variables,
)


def random_edges(nodes: int, count: int) -> Tensor:
    codes = torch.randint(nodes * nodes, (count + count // 10,)).unique()
    codes = codes[torch.randperm(len(codes))[:count]]
    return torch.stack([codes // nodes, codes % nodes])


def _edges(counts: Sequence[int], nodes: int = 3000) -> Contest:
    text = family("Topic", "_", names("T", 6)) + "for T in Topic: forall x, y where Cites(x, y): T(x) -> T(y)"
    graphs = [(random_edges(nodes, count),) for count in counts]
    theory, z, peer = fol.compile(text), logits(nodes, 6), Ltn()
    over, (e,) = variables(nodes, "x", "y"), variables(1, "e")

    def written(adjacent: Tensor) -> Tensor:
        def cites(x: Tensor, y: Tensor) -> Tensor:
            return adjacent[x.value[:, 0], y.value[:, 0]]  # type: ignore[attr-defined]

        bodies = (peer.implies(atom(topic, "x"), atom(topic, "y")) for topic in z.sigmoid().unbind(1))
        return peer.loss(*[peer.forall(over, body, cond_vars=over, cond_fn=cites) for body in bodies])

    def batched(edges: Tensor) -> Tensor:
        topics = z.sigmoid().t().contiguous()
        source, target = (atom(topics.index_select(1, end), "k", "e") for end in edges)
        return peer.loss(peer.forall(e, peer.implies(source, target)))

    def by_hand(edges: Tensor) -> Tensor:
        topics = z.t().contiguous()
        return rms(topics.sigmoid().index_select(1, edges[0]) * (-topics).sigmoid().index_select(1, edges[1]))

    def by_node(edges: Tensor) -> Tensor:
        topics = z.sigmoid()
        return plain_rms(topics[edges[0]] * (1 - topics[edges[1]]))

    def by_topic(edges: Tensor) -> Tensor:
        topics = z.sigmoid().t().contiguous()
        return plain_rms(
            topics.gather(1, edges[0].expand(6, -1)) * (1 - topics.gather(1, edges[1].expand(6, -1)))
        )

    def ours(edges: Tensor) -> Tensor:
        return theory(Topic=fol.logits(z), Cites=edges).loss

    steps = {FOL: fed(ours, graphs), BATCHED: fed(batched, graphs), BY_HAND: fed(by_hand, graphs)}
    if len(graphs) == 1:  # it takes seconds, whichever the graph
        empty = torch.zeros(nodes, nodes, dtype=torch.bool)
        steps[WRITTEN] = partial(written, empty.index_put_(tuple(graphs[0][0]), torch.tensor(True)))
    return Contest([z], steps, [Plain(by_node, graphs), Plain(by_topic, graphs)])


def _same_image(n: int = 1000) -> Contest:
    theory = fol.compile("forall x, y where x.image = y.image: Indoor(x.features) -> Indoor(y.features)")
    images, features, weights, peer = torch.randint(100, (n,)), torch.randn(n, 16), logits(16), Ltn()
    over = [ltn.Variable(name, images) for name in "xy"]
    (pair,) = variables(1, "pair")
    # The images do not change, so the peers may keep their list of pairs.
    ends = (images[:, None] == images).nonzero().t().contiguous().unbind()

    def written() -> Tensor:
        indoor = (features @ weights).sigmoid()
        body = peer.implies(atom(indoor, "x"), atom(indoor, "y"))
        return peer.loss(peer.forall(over, body, cond_vars=over, cond_fn=lambda x, y: x.value == y.value))

    def batched() -> Tensor:
        indoor = (features @ weights).sigmoid()
        return peer.loss(
            peer.forall(pair, peer.implies(*(atom(indoor.index_select(0, end), "pair") for end in ends)))
        )

    def by_hand() -> Tensor:
        z = features @ weights
        true, false = (z.new_zeros(100).index_add(0, images, side.sigmoid().square()) for side in (z, -z))
        return (true @ false / len(ends[0])).sqrt()

    def plain() -> Tensor:
        indoor = (features @ weights).sigmoid()
        return plain_rms(indoor[ends[0]] * (1 - indoor[ends[1]]))

    def ours() -> Tensor:
        return theory(
            Thing={"image": images, "features": features}, Indoor=fol.logits(lambda x: x @ weights)
        ).loss

    return Contest(
        [weights], {FOL: ours, WRITTEN: written, BATCHED: batched, BY_HAND: by_hand}, [Plain(plain)]
    )


WORKLOADS = [
    Workload(
        "edges", "`T(x) -> T(y)` for 6 classes, 10,000 edges among 3,000 nodes", partial(_edges, [10_000])
    ),
    Workload(
        "new-graphs", "the same, with a new graph on every call", partial(_edges, range(9_680, 10_320, 10))
    ),
    Workload("same-image", "`where x.image = y.image`, 1,000 boxes in 100 images", _same_image),
]
