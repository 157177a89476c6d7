"""`fol.Constraint` beside KLay, PiShield, RC2 and a hand-written CRF."""

import io
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from itertools import combinations, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

import fol
from benchmarks import crf
from benchmarks.clauses import ROAD_R, Clause, clauses_as_source, read_road_r
from benchmarks.figures import at_least, milliseconds
from benchmarks.measuring import check_agreement, fastest_forms, in_turns, timer_of
from benchmarks.workload import FOL, Contest, form_of, logits

KLAY, PISHIELD, RC2, CRF = "KLay", "PiShield", "RC2", "hand-written CRF"


class Race(NamedTuple):
    title: str
    build: Callable[[], Contest]
    targets: dict[str, float]


def tree(classes: int = 200) -> list[Clause]:
    """Numbered depth first, without which PySDD does not finish in ten minutes."""
    generator, paths = random.Random(0), [(0,)]
    for child in range(1, classes):
        paths.append((*paths[generator.randint(max(0, child - 12), child - 1)], child))
    label = {path: at for at, path in enumerate(sorted(paths))}
    return [[(label[path], True), (label[path[:-1]], False)] for path in sorted(paths)[1:]]


def sudoku(side: int = 2) -> list[Clause]:
    """On coins, as KLay has no softmax."""
    size = side * side
    groups: dict[tuple[int, ...], list[int]] = {}
    for at, (row, column, digit) in enumerate(product(range(size), repeat=3)):
        box = row // side, column // side
        for key in ((0, row, column), (1, row, digit), (2, column, digit), (3, *box, digit)):
            groups.setdefault(key, []).append(at)
    clauses: list[Clause] = []
    for _, group in sorted(groups.items()):
        clauses += [
            tuple((at, False) for at in group),
            *(((a, True), (b, True)) for a, b in combinations(group, 2)),
        ]
    return list(dict.fromkeys(clauses))


def _dimacs(clauses: Sequence[Clause]) -> list[list[int]]:
    return [[-at - 1 if negated else at + 1 for at, negated in clause] for clause in clauses]


def _counting(clauses: Sequence[Clause], labels: int, rows: int) -> Contest:
    import klay
    from pysdd.sdd import SddManager

    manager = SddManager(labels, auto_gc_and_minimize=True)
    whole = manager.true()
    for first, *rest in _dimacs(clauses):
        clause = manager.literal(first)
        for literal in rest:
            clause = clause | manager.literal(literal)
        whole = whole & clause
    manager.minimize()
    circuit = klay.Circuit()
    circuit.add_sdd(whole)
    in_logs, in_reals = (circuit.to_torch_module(semiring, compile=False) for semiring in ("log", "real"))
    rules, z = fol.Constraint(clauses_as_source(clauses, labels)), logits(rows, labels)
    return Contest(
        [z],
        {
            FOL: lambda: -rules(P=fol.logits(z)).log_holds.mean(),
            form_of(KLAY, "log"): lambda: -in_logs(logsigmoid(z), logsigmoid(-z)).mean(),
            form_of(KLAY, "real"): lambda: -in_reals(z.sigmoid(), (-z).sigmoid()).log().mean(),
        },
    )


def _modes(clauses: Sequence[Clause], labels: int, rows: int) -> Contest:
    from pishield.shield_layer import build_shield_layer
    from pysat.examples.rc2 import RC2 as MaxSat
    from pysat.formula import WCNF

    rules, z = fol.Constraint(clauses_as_source(clauses, labels)), torch.randn(rows, labels)
    with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        lines = [" or ".join(f"{'not ' * negated}y_{at}" for at, negated in clause) for clause in clauses]
        (path := Path(folder, "clauses.txt")).write_text("\n".join(lines))
        shield = build_shield_layer(
            labels, str(path), "custom", ",".join(map(str, range(labels))), "propositional"
        )

    def by_rc2() -> Tensor:
        hard, found = _dimacs(clauses), []
        for row in z.tolist():
            formula = WCNF()
            formula.nv, formula.hard = labels, hard
            for at, score in enumerate(row, 1):
                formula.append([at if score > 0 else -at], weight=abs(score))
            with MaxSat(formula) as solver:
                found.append([literal > 0 for literal in solver.compute()])
        return (z * torch.tensor(found)).sum()

    if not rules.holds(P=shield(z.sigmoid()) > 0.5).all():
        raise SystemExit("PiShield's predictions break a rule, so it was given other rules")
    return Contest(
        [],
        {FOL: lambda: (z * rules(P=fol.logits(z)).mode["P"]).sum(), RC2: by_rc2},
        yardsticks={PISHIELD: lambda: (z * (shield(z.sigmoid()) > 0.5)).sum()},
    )


def tagging(decodes: bool, rows: int = 32, length: int = 128) -> Contest:
    rules, z = fol.Constraint(crf.SOURCE, sets=crf.sets(6)), logits(rows, length, 13)
    real = torch.arange(length) < torch.randint(length // 2, length + 1, (rows, 1))

    def worlds(scores: Tensor) -> fol.Worlds:
        return rules(Tag=fol.logits(scores, softmax=True), Real=real)

    if decodes:
        z = z.detach()
        modes = {FOL: lambda: worlds(z).mode["Tag"], CRF: lambda: crf.viterbi(z, real)}
        return Contest(
            [], {name: lambda mode=mode: z.gather(2, mode()[..., None]).sum() for name, mode in modes.items()}
        )
    labels = worlds(torch.randn_like(z)).mode["Tag"].masked_fill(~real, -100)
    forms = {
        form_of(CRF, total.__name__): lambda total=total: -crf.log_prob(total, z, labels, real).mean()
        for total in (crf.in_logs, crf.rescaled, crf.by_halving)
    }
    return Contest([z], {FOL: lambda: -worlds(z).log_prob(Tag=labels).mean(), **forms})


def races() -> Iterator[Race]:
    if ROAD_R.exists():
        yield Race("`log_holds`: ROAD-R, 2,048 rows", lambda: _counting(*read_road_r(), 2048), {KLAY: 4})
        yield Race("the same, 32 rows", lambda: _counting(*read_road_r(), 32), {KLAY: 4})
    yield Race("`log_holds`: a tree of 200 classes, 256 rows", lambda: _counting(tree(), 200, 256), {KLAY: 4})
    yield Race("`log_holds`: 4 x 4 sudoku, 256 rows", lambda: _counting(sudoku(), 64, 256), {KLAY: 4})
    if ROAD_R.exists():
        yield Race(
            "`mode`: ROAD-R, 2,048 rows", lambda: _modes(*read_road_r(), 2048), {PISHIELD: 10, RC2: 200}
        )
    yield Race("`log_prob`: 13 BIO tags, 32 x 128 tokens", lambda: tagging(False), {CRF: 3})
    yield Race("`mode`: the same", lambda: tagging(True), {CRF: 3})
    yield Race("`log_prob`: 256 x 24 tokens", lambda: tagging(False, 256, 24), {CRF: 3})


def speed_table() -> list[list[str]]:
    table = [["Job", "First call", FOL, "Peer", "Its time", "Gain"]]
    for title, build, targets in races():
        print(f"timing {title}", flush=True)
        torch.manual_seed(0)
        contest, start = build(), time.perf_counter()
        contest.steps[FOL]()
        first = time.perf_counter() - start
        check_agreement(contest)
        steps = contest.steps | contest.yardsticks
        seconds = fastest_forms(in_turns({name: timer_of(step, contest) for name, step in steps.items()}))
        for peer, target in targets.items():
            gain = at_least(seconds[peer] / seconds[FOL], target)
            table.append(
                [title, *map(milliseconds, (first, seconds[FOL])), peer, milliseconds(seconds[peer]), gain]
            )
    return table
