"""Theories so small that the cost of each call decides, each with its networks and as the logic alone."""

from collections.abc import Callable, Sequence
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
    Plain,
    Workload,
    atom,
    fed,
    logits,
    mlp,
    names,
    plain_rms,
    rms,
    variables,
)


def _two_axioms(sizes: Sequence[int], networks: bool) -> Contest:
    net, peer, signs = mlp(2, 16, 1), Ltn(), torch.tensor([[1.0], [-1.0]])
    if networks:
        theory = fol.compile("forall x in Inside: A(x)\nforall x in Outside: ~A(x)", {"A": fol.logits(net)})
        batches = [(torch.randn(size, 2), torch.randn(size, 2)) for size in sizes]
    else:
        theory = fol.compile("forall x in Inside: A(x)\nforall x in Outside: ~B(x)")
        batches = [(logits(size), logits(size)) for size in sizes]
    a, (row,), flipped = ltn.Predicate(nn.Sequential(net, nn.Sigmoid())), variables(1, "row"), -signs

    def outputs(inside: Tensor, outside: Tensor) -> Tensor:
        return net(torch.cat([inside, outside])).view(2, -1) if networks else torch.stack([inside, outside])

    def ours(inside: Tensor, outside: Tensor) -> Tensor:
        if networks:
            return theory(Inside=inside, Outside=outside).loss
        return theory(A=fol.logits(inside), B=fol.logits(outside)).loss

    def written(inside: Tensor, outside: Tensor) -> Tensor:
        x, y = ltn.Variable("x", inside), ltn.Variable("y", outside)
        return peer.loss(peer.forall(x, a(x)), peer.forall(y, peer.negate(a(y))))

    def batched(inside: Tensor, outside: Tensor) -> Tensor:
        return peer.loss(peer.forall(row, atom((outputs(inside, outside) * signs).sigmoid(), "k", "row")))

    def by_hand(inside: Tensor, outside: Tensor) -> Tensor:
        return rms((outputs(inside, outside) * flipped).sigmoid())

    def plain(inside: Tensor, outside: Tensor) -> Tensor:
        return plain_rms((outputs(inside, outside) * flipped).sigmoid())

    losses = {FOL: ours, BATCHED: batched, BY_HAND: by_hand, **({WRITTEN: written} if networks else {})}
    return Contest(
        list(net.parameters()) if networks else batches[0],
        {name: fed(loss, batches) for name, loss in losses.items()},
        [Plain(plain, batches)],
    )


def _digit_addition(networks: bool, batch: int = 256) -> Contest:
    net, peer = mlp(64, 64, 10), Ltn()
    if networks:
        text = """
            family Digit(_) = 10
            forall s: exists d, e in Digit where d + e = s.sum: Digit(s.a, d) & Digit(s.b, e)
        """
        theory = fol.compile(text, {"Digit": fol.logits(net, softmax=True)})
    else:
        theory = fol.compile("""
            family Left(_) = 10
            family Right(_) = 10
            forall s: exists d in Left, e in Right where d + e = s.sum: Left(s, d) & Right(s, e)
        """)
    draw = partial(torch.randn, batch, 64) if networks else partial(logits, batch, 10)
    batches = [(draw(), draw(), torch.randint(10, (2, batch)).sum(0)) for _ in range(8)]
    d, e, s = *variables(10, "d", "e"), *variables(batch, "s")
    digit = ltn.Predicate(func=lambda x, label: net(x).softmax(1).gather(1, label))
    adds_up = torch.arange(10)[:, None] + torch.arange(10) == torch.arange(19)[:, None, None]
    shares = adds_up / adds_up.sum((1, 2), keepdim=True)

    def digits(a: Tensor, b: Tensor) -> Sequence[Tensor]:
        return net(torch.cat([a, b])).softmax(1).chunk(2) if networks else (a.softmax(1), b.softmax(1))

    def written(a: Tensor, b: Tensor, sums: Tensor) -> Tensor:
        x, y, n = ltn.diag(ltn.Variable("x", a), ltn.Variable("y", b), ltn.Variable("n", sums))
        inner = peer.exists(
            [d, e],
            peer.both(digit(x, d), digit(y, e)),
            cond_vars=[d, e, n],
            cond_fn=lambda d, e, n: d.value + e.value == n.value,
        )
        return peer.loss(peer.forall([x, y, n], inner))

    def batched(a: Tensor, b: Tensor, sums: Tensor) -> Tensor:
        left, right = digits(a, b)
        body = peer.both(atom(left, "s", "d"), atom(right, "s", "e"))
        inner = peer.exists.agg_op(body.value, dim=(1, 2), mask=adds_up.index_select(0, sums))
        return peer.loss(peer.forall(s, atom(inner, "s")))

    def by_hand(a: Tensor, b: Tensor, sums: Tensor) -> Tensor:
        left, right = digits(a, b)
        weighted = (shares.index_select(0, sums) * right.square()[:, None]).sum(2)
        return rms(1 - (left.square() * weighted).sum(1).sqrt())

    def plain(a: Tensor, b: Tensor, sums: Tensor) -> Tensor:
        left, right = digits(a, b)
        return plain_rms(1 - ((left[:, :, None] * right[:, None]).square() * shares[sums]).sum((1, 2)).sqrt())

    def ours(a: Tensor, b: Tensor, sums: Tensor) -> Tensor:
        if networks:
            return theory(Thing={"a": a, "b": b, "sum": sums}).loss
        left, right = fol.logits(a, softmax=True), fol.logits(b, softmax=True)
        return theory(Thing={"sum": sums}, Left=left, Right=right).loss

    losses = {FOL: ours, BATCHED: batched, BY_HAND: by_hand, **({WRITTEN: written} if networks else {})}
    return Contest(
        list(net.parameters()) if networks else batches[0][:2],
        {name: fed(loss, batches) for name, loss in losses.items()},
        [Plain(plain, batches)],
    )


class _Pairwise(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = mlp(10, 16, 1)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        truths: Tensor = self.net(torch.cat([a, b], 1)).sigmoid()
        return truths


def _smokers(networks: bool, n: int = 14) -> Contest:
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
    theory = fol.compile(text, {"Person": vectors, **nets} if networks else {})
    z = {"Friends": logits(n, n), "Smokes": logits(n), "Cancer": logits(n)}
    offsets = {"Friends": 0, "Smokes": n * n, "Cancer": n * n + n}
    places = torch.tensor(
        [offsets[name] + (who[0] * n + who[1] if len(who) > 1 else who[0]) for name, who, _ in facts]
    )
    targets = torch.tensor([float(holds) for _, _, holds in facts])
    predicates = {name: ltn.Predicate(net) for name, net in nets.items()}
    (x, y), same = variables(n, "x", "y"), torch.eye(n)

    def tables() -> tuple[Tensor, Tensor, Tensor, Tensor]:
        if networks:
            friends = nets["Friends"](vectors.repeat_interleave(n, 0), vectors.repeat(n, 1)).view(-1)
            smokes, cancer = nets["Smokes"](vectors).view(-1), nets["Cancer"](vectors).view(-1)
        else:
            friends, smokes, cancer = (
                z["Friends"].sigmoid().view(-1),
                z["Smokes"].sigmoid(),
                z["Cancer"].sigmoid(),
            )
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
        of_one = torch.cat([friends.diagonal(), 1 - rms(friends, 1), smokes * (1 - cancer)])
        of_two = friends * torch.stack([1 - friends.t(), torch.outer(smokes, 1 - smokes)])
        return torch.cat([errors, of_one / n**0.5, of_two.view(-1) / n]).norm() / (len(facts) + 5) ** 0.5

    def plain() -> Tensor:
        friends, smokes, cancer, errors = tables()
        general = [
            (friends * same).sum(1),
            friends * (1 - friends.t()),
            1 - friends.square().mean(1).sqrt(),
            friends * smokes[:, None] * (1 - smokes),
            smokes * (1 - cancer),
        ]
        total = errors.square().sum() + sum(part.square().mean() for part in general)
        return (total / (len(facts) + len(general))).sqrt()

    def ours() -> Tensor:
        return (theory() if networks else theory({name: fol.logits(table) for name, table in z.items()})).loss

    return Contest(
        list(theory.parameters() if networks else z.values()),
        {FOL: ours, BATCHED: batched, BY_HAND: by_hand, **({WRITTEN: written} if networks else {})},
        [Plain(plain)],
    )


def _with_companion(name: str, title: str, build: Callable[[bool], Contest]) -> list[Workload]:
    """Networks take over half of fol's time here, so the target is for the logic alone."""
    return [
        Workload(name, title, partial(build, True), target=None),
        Workload(f"{name}-logic", "the same, the logic alone", partial(build, False), is_variant=True),
    ]


WORKLOADS = [
    *_with_companion("digits", "digit addition, batch 256, a small MLP", _digit_addition),
    *_with_companion("two-axioms", "two axioms, batch 64, a tiny MLP", partial(_two_axioms, [64])),
    *_with_companion(
        "new-sizes",
        "two axioms, a new batch size on every call, a tiny MLP",
        partial(_two_axioms, range(32, 128)),
    ),
    *_with_companion("smokers", "smokers and friends: 130 facts and 5 rules, three tiny MLPs", _smokers),
]
