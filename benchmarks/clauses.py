"""Clauses of different lengths over one batch of rows."""

import os
import random
from collections.abc import Sequence
from functools import partial, reduce
from pathlib import Path

import torch
from torch import Tensor

import fol
from benchmarks.workload import (
    BATCHED,
    BY_HAND,
    FOL,
    RELEASE,
    WRITTEN,
    Contest,
    Ltn,
    Plain,
    Workload,
    atom,
    family,
    form_of,
    logits,
    names,
    variables,
)

DATA = Path(os.environ.get("FOL_DATA", Path(__file__).parents[2] / "shared" / "data"))
ROAD_R = DATA / "rule-files" / "road-r.cnf"

# For each literal its label, and whether it is negated.
Clause = Sequence[tuple[int, bool]]


def clauses_as_source(clauses: Sequence[Clause], labels: int) -> str:
    return family("P", "_", names("P", labels)) + "".join(
        "forall x: " + " | ".join(f"{'~' * negated}P{at}(x)" for at, negated in clause) + "\n"
        for clause in clauses
    )


def _contest(clauses: Sequence[Clause], labels: int, rows: int) -> Contest:
    theory, z, peer = fol.compile(clauses_as_source(clauses, labels)), logits(rows, labels), Ltn()
    (x,) = variables(rows, "x")
    places = [[at + labels * negated for at, negated in clause] for clause in clauses]
    by_length = [
        torch.tensor([own for own in places if len(own) == length]).t().contiguous()
        for length in sorted(set(map(len, places)))
    ]
    twice_incidence = 2.0 * torch.stack([torch.tensor(own).bincount(minlength=2 * labels) for own in places])

    def written() -> Tensor:
        truths = z.sigmoid().unbind(1)
        literals = [
            [
                peer.negate(atom(truths[at], "x")) if negated else atom(truths[at], "x")
                for at, negated in clause
            ]
            for clause in clauses
        ]
        return peer.loss(*[peer.forall(x, reduce(peer.either, clause)) for clause in literals])

    def batched() -> Tensor:
        truths = torch.cat([z.t(), -z.t()]).sigmoid()
        bodies = [
            reduce(peer.either, [atom(truths.index_select(0, at), "k", "x") for at in index])
            for index in by_length
        ]
        return peer.loss(*[peer.forall(x, body) for body in bodies])

    def by_hand() -> Tensor:
        squares = torch.cat([-z.t(), z.t()]).sigmoid().square()
        sums = [reduce(torch.mul, [squares.index_select(0, at) for at in index]).sum() for index in by_length]
        return (torch.stack(sums).sum() / (rows * len(clauses))).sqrt()

    def by_logarithms() -> Tensor:
        log_errors = torch.nn.functional.logsigmoid(torch.cat([-z, z], 1))
        return torch.nn.functional.linear(log_errors, twice_incidence).exp().mean().sqrt()

    def plain() -> Tensor:
        errors = torch.cat([-z.t(), z.t()]).sigmoid()
        sums = [reduce(torch.mul, errors[index].unbind()).square().sum() for index in by_length]
        return (torch.stack(sums).sum() / (rows * len(clauses))).sqrt()

    steps = {FOL: lambda: theory(P=fol.logits(z)).loss, WRITTEN: written, BATCHED: batched}
    return Contest(
        [z], {**steps, BY_HAND: by_hand, form_of(BY_HAND, "logarithms"): by_logarithms}, [Plain(plain)]
    )


def _random_clauses() -> Contest:
    generator = random.Random(0)
    clauses = [
        [(at, generator.random() < 0.5) for at in generator.sample(range(60), generator.randint(2, 5))]
        for _ in range(600)
    ]
    return _contest(clauses, 60, 512)


def read_road_r() -> tuple[list[Clause], int]:
    """The clauses, and the number of labels."""
    header, *lines = (line.split() for line in ROAD_R.read_text().splitlines() if line.strip())
    clauses = [[(abs(literal) - 1, literal < 0) for literal in map(int, line[:-1])] for line in lines]
    return clauses, int(header[2])


def _road_r(rows: int) -> Contest:
    return _contest(*read_road_r(), rows)


WORKLOADS = [
    Workload("clauses", "600 clauses of 2 to 5 literals, 512 rows", _random_clauses),
    Workload(
        "road-r", "ROAD-R's 243 clauses, 256 rows", partial(_road_r, 256), gains={RELEASE: 8}, needs=ROAD_R
    ),
    Workload("road-r-32", "the same, 32 rows", partial(_road_r, 32), is_variant=True, needs=ROAD_R),
    Workload("road-r-4096", "the same, 4,096 rows", partial(_road_r, 4096), is_variant=True, needs=ROAD_R),
]
