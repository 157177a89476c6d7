"""Theories so small that the cost of each call decides."""

from functools import partial
from typing import Any

import ltn
import torch
from torch import Tensor, nn

import fol
from benchmarks.workload import (
    BATCHED,
    BY_HAND,
    FOL,
    WRITTEN,
    Contest,
    Ltn,
    Workload,
    atom,
    feeds_of,
    mlp,
    names,
    rms,
    variables,
)


def _two_axioms(sizes: list[int]) -> Contest:
    net, peer = mlp(2, 16, 1), Ltn()
    theory = fol.compile("forall x in Inside: A(x)\nforall x in Outside: ~A(x)", {"A": fol.logits(net)})
    feeds = feeds_of([(torch.randn(size, 2), torch.randn(size, 2)) for size in sizes])
    a = ltn.Predicate(nn.Sequential(net, nn.Sigmoid()))

    def ours() -> Tensor:
        inside, outside = next(feeds[FOL])
        loss: Tensor = theory(Inside=inside, Outside=outside).loss
        return loss

    def written() -> Tensor:
        x, y = map(ltn.Variable, "xy", next(feeds[WRITTEN]))
        return peer.loss(peer.forall(x, a(x)), peer.forall(y, peer.negate(a(y))))

    def by_hand() -> Tensor:
        inside, outside = next(feeds[BY_HAND])
        return rms(torch.stack([rms((-net(inside)).sigmoid()), rms(net(outside).sigmoid())]))

    return Contest(list(net.parameters()), {FOL: ours, WRITTEN: written, BY_HAND: by_hand})


def _digit_addition(batch: int = 256) -> Contest:
    net, peer = mlp(64, 64, 10), Ltn()
    text = """
        family Digit(_) = 10
        forall s: exists d, e in Digit where d + e = s.sum: Digit(s.a, d) & Digit(s.b, e)
    """
    theory = fol.compile(text, {"Digit": fol.logits(net, softmax=True)})
    feeds = feeds_of(
        [
            (torch.randn(batch, 64), torch.randn(batch, 64), torch.randint(10, (2, batch)).sum(0))
            for _ in range(8)
        ]
    )
    d, e = variables(10, "d", "e")
    digit = ltn.Predicate(func=lambda x, label: net(x).softmax(1).gather(1, label))
    total_of = (torch.arange(10)[:, None] + torch.arange(10)).view(-1)

    def loss(left: Any, right: Any, over: list[Any], n: Any) -> Tensor:
        inner = peer.exists(
            [d, e],
            peer.both(left, right),
            cond_vars=[d, e, n],
            cond_fn=lambda d, e, n: d.value + e.value == n.value,
        )
        return peer.loss(peer.forall(over, inner))

    def written() -> Tensor:
        a, b, sums = next(feeds[WRITTEN])
        x, y, n = ltn.diag(ltn.Variable("x", a), ltn.Variable("y", b), ltn.Variable("n", sums))
        return loss(digit(x, d), digit(y, e), [x, y, n], n)

    def batched() -> Tensor:
        a, b, sums = next(feeds[BATCHED])
        n = ltn.Variable("s", sums)
        return loss(atom(net(a).softmax(1), "s", "d"), atom(net(b).softmax(1), "s", "e"), [n], n)

    def by_hand() -> Tensor:
        a, b, sums = next(feeds[BY_HAND])
        left, right = net(a).softmax(1).square(), net(b).softmax(1).square()
        fits = (total_of == sums[:, None]).float()
        return rms(
            1 - (((left[:, :, None] * right[:, None]).view(batch, 100) * fits).sum(1) / fits.sum(1)).sqrt()
        )

    def ours() -> Tensor:
        a, b, sums = next(feeds[FOL])
        return theory(Thing={"a": a, "b": b, "sum": sums}).loss

    return Contest(list(net.parameters()), {FOL: ours, WRITTEN: written, BATCHED: batched, BY_HAND: by_hand})


class _Pairwise(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = mlp(10, 16, 1)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        truths: Tensor = self.net(torch.cat([a, b], 1)).sigmoid()
        return truths


def _smokers(n: int = 14) -> Contest:
    people, vectors, peer = names("p", n), nn.Parameter(torch.randn(n, 5)), Ltn()
    nets = {
        "Friends": _Pairwise(),
        **{name: nn.Sequential(mlp(5, 16, 1), nn.Sigmoid()) for name in ("Smokes", "Cancer")},
    }
    pairs = torch.randperm(n * n)[:108].tolist()
    facts = [("Friends", divmod(pair, n), at % 6 == 0) for at, pair in enumerate(pairs)]
    facts += [("Smokes", (at,), at % 3 == 0) for at in range(n)] + [
        ("Cancer", (at,), at % 4 == 0) for at in range(8)
    ]
    text = f"domain Person = {{{', '.join(people)}}}\n"
    text += "".join(
        f"{'~' * (not holds)}{name}({', '.join(people[at] for at in who)})\n" for name, who, holds in facts
    )
    text += """
        forall x in Person: ~Friends(x, x)
        forall x, y in Person: Friends(x, y) -> Friends(y, x)
        forall x in Person: exists y in Person: Friends(x, y)
        forall x, y in Person: Friends(x, y) & Smokes(x) -> Smokes(y)
        forall x in Person: Smokes(x) -> Cancer(x)
    """
    theory = fol.compile(text, {"Person": vectors, **nets})
    offsets = {"Friends": 0, "Smokes": n * n, "Cancer": n * n + n}
    places = torch.tensor(
        [offsets[name] + (who[0] * n + who[1] if len(who) > 1 else who[0]) for name, who, _ in facts]
    )
    targets = torch.tensor([float(holds) for _, _, holds in facts])
    predicates = {name: ltn.Predicate(net) for name, net in nets.items()}
    x, y = variables(n, "x", "y")

    def tables() -> tuple[Tensor, Tensor, Tensor, Tensor]:
        friends = nets["Friends"](vectors.repeat_interleave(n, 0), vectors.repeat(n, 1)).view(-1)
        smokes, cancer = nets["Smokes"](vectors).view(-1), nets["Cancer"](vectors).view(-1)
        return (
            friends.view(n, n),
            smokes,
            cancer,
            (torch.cat([friends, smokes, cancer]).index_select(0, places) - targets).abs(),
        )

    def rules(friends: Any, smokes: Any, cancer: Any, x: Any, y: Any) -> list[Any]:
        return [
            peer.forall(x, peer.negate(friends(x, x))),
            peer.forall([x, y], peer.implies(friends(x, y), friends(y, x))),
            peer.forall(x, peer.exists(y, friends(x, y))),
            peer.forall([x, y], peer.implies(peer.both(friends(x, y), smokes(x)), smokes(y))),
            peer.forall(x, peer.implies(smokes(x), cancer(x))),
        ]

    def written() -> Tensor:
        constants = vectors.unbind()
        stated = [
            (predicates[name](*[atom(constants[at]) for at in who]), holds) for name, who, holds in facts
        ]
        general = rules(*predicates.values(), ltn.Variable("x", vectors * 1), ltn.Variable("y", vectors * 1))
        return peer.loss(*[fact if holds else peer.negate(fact) for fact, holds in stated], *general)

    def batched() -> Tensor:
        friends, smokes, cancer, errors = tables()

        def look_up(table: Tensor, *over: Any) -> Any:
            labels = dict.fromkeys(variable.free_vars[0] for variable in over)
            return atom(table if len(labels) == table.ndim else table.diagonal(), *labels)

        return peer.loss(
            atom(1 - errors, "k"),
            *rules(*(partial(look_up, table) for table in (friends, smokes, cancer)), x, y),
        )

    def by_hand() -> Tensor:
        friends, smokes, cancer, errors = tables()
        general = [
            friends.diagonal(),
            friends * (1 - friends.t()),
            1 - rms(friends, 1),
            friends * smokes[:, None] * (1 - smokes),
            smokes * (1 - cancer),
        ]
        return rms(torch.cat([errors, torch.stack([rms(part) for part in general])]))

    return Contest(
        list(theory.parameters()),
        {FOL: lambda: theory().loss, WRITTEN: written, BATCHED: batched, BY_HAND: by_hand},
    )


WORKLOADS = [
    Workload("digits", "digit addition, batch 256, a small MLP", _digit_addition, 6),
    Workload("two-axioms", "two axioms, batch 64, a tiny MLP", partial(_two_axioms, [64])),
    Workload(
        "new-sizes",
        "the same, with a new batch size on every call",
        partial(_two_axioms, list(range(32, 128))),
    ),
    Workload("smokers", "smokers and friends: 130 facts and 5 rules", _smokers),
]
