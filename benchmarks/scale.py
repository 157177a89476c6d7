"""Large jobs, the front end, and the cost of `fit`. Each large job has a process of its own."""

import resource
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

import fol
from benchmarks.crossings import TRANSITIVITY
from benchmarks.figures import missed
from benchmarks.graphs import random_edges
from benchmarks.measuring import in_fresh_process, in_turns, peak_megabytes
from benchmarks.rule_sets import exclusions
from benchmarks.workload import family, logits, mlp, names

Job = tuple[fol.Theory, dict[str, Any]]
# On the address space of a job's process, of which torch's libraries take about one.
CAP = 3 << 30


def _cube(n: int) -> Job:
    return fol.compile(TRANSITIVITY, logic="lukasiewicz"), {"R": fol.logits(logits(n, n))}


def _two_hops(nodes: int) -> Job:
    theory = fol.compile("forall x, y, z where E(x, y) & E(y, z): T(x) & T(y) -> T(z)")
    return theory, {"E": random_edges(nodes, 3 * nodes), "T": fol.logits(logits(nodes))}


def _many_rules(count: int, logic: str = "product") -> Job:
    theory, _, _ = exclusions(count, names("r", 400), names("C", 500), logic=logic)
    return theory, {"R": fol.logits(logits(1000, 400)), "C": fol.logits(logits(1000, 500))}


def _many_lukasiewicz_rules(count: int) -> Job:
    return _many_rules(count, "lukasiewicz")


def _addition(digits: int, rows: int = 64) -> Job:
    places = [f"{number}{at}" for number in "ab" for at in range(digits)]
    total = " + ".join(f"{10 ** int(name[1:])} * {name}" for name in places)
    reads = " & ".join(f"Digit(s, {at}, {name})" for at, name in enumerate(places))
    axiom = f"forall s: exists[sum] {', '.join(places)} where {total} = s.total: {reads}"
    theory = fol.compile(f"family Digit(S, _) = 10\n{axiom}", space="log", forall="gmean")
    return theory, {
        "Digit": fol.logits(logits(rows, 2 * digits, 10), softmax=True),
        "S": {"total": torch.randint(10**digits, (2, rows)).sum(0)},
    }


def _points(rows: int, labels: int = 2) -> dict[str, torch.Tensor]:
    return {"c": torch.randint(labels, (rows,)), "t": torch.arange(rows), "f": torch.randn(rows, 4)}


def _on_points(axiom: str, labels: int, rows: int) -> Job:
    known: dict[str, Any] = {
        "P": fol.logits(logits(rows)),
        "S": fol.nn.MLP(8, hidden=[8]),
        "ride": fol.nn.MLP(8),
        "Dog": fol.nn.MLP(4),
        "E": random_edges(rows, 5 * rows),
        "Near": lambda a, b: (a - b).abs() < 3,
    }
    bindings = {name: value for name, value in known.items() if f"{name}(" in axiom}
    return fol.compile(f"relation E(D, D)\n{axiom}", max_instances=10**12), {
        "D": _points(rows, labels),
        **bindings,
    }


def _star(guard: str, nodes: int) -> Job:
    leaves = torch.arange(1, nodes)
    edges = torch.stack([torch.cat([leaves, leaves * 0]), torch.cat([leaves * 0, leaves])])
    theory = fol.compile(f"forall x, y, z where {guard}: P(x) & P(y) -> P(z)")
    return theory, {"E": edges, "P": fol.logits(logits(nodes))}


def _one_class(classes: int) -> Job:
    theory = fol.compile(f"family C(D) = {classes}\nforall x: exactly_one(C(x))")
    return theory, {"C": fol.logits(logits(64, classes), softmax=True)}


def _guarded(title: str, axiom: str, sizes: tuple[int, int], labels: int = 2) -> Any:
    return f"{title}, {{:,}} rows", partial(_on_points, axiom, labels), sizes


_PAIRS, _SAME = "forall x, y in D", "forall x, y in D where x.c = y.c"
_TRIPLETS = "forall a, p, q in D where a.c = p.c & a.c != q.c: S(a.f, p.f) & ~S(a.f, q.f)"
# Where the instances grow faster than the rows, the second size has ten times the instances.
JOBS: list[tuple[str, Callable[[int], Job], tuple[int, int]]] = [
    ("Łukasiewicz transitivity, n = {:,}", _cube, (464, 1000)),
    ("two hops, {:,} nodes, 3 edges each", _two_hops, (50_000, 500_000)),
    ("{:,} product rules, 1,000 rows", _many_rules, (10_000, 100_000)),
    ("{:,} Łukasiewicz rules, 1,000 rows", _many_lukasiewicz_rules, (10_000, 100_000)),
    ("sums of two numbers of {} digits, 64 rows, log space", _addition, (2, 18)),
    _guarded("the README's rule, with perceptrons", f"{_PAIRS}: ride(x.f, y.f) -> ~Dog(x.f)", (950, 3000)),
    _guarded("`x.c = y.c`, two labels, a body that factors", f"{_SAME}: P(x) -> P(y)", (30_000, 300_000)),
    _guarded("the same, with one that does not", f"{_SAME}: P(x) <-> P(y)", (9500, 30_000)),
    _guarded("the same, under `@sample(1024)`", f"@sample(1024) {_SAME}: P(x) <-> P(y)", (30_000, 300_000)),
    _guarded(
        "a window of 4 rows, with a perceptron",
        f"{_PAIRS} where x.t < y.t & y.t < x.t + 5: S(x.f, y.f) -> P(y)",
        (100_000, 1_000_000),
    ),
    _guarded("triplets of 10 labels, with a perceptron", _TRIPLETS, (1000, 2150), labels=10),
    _guarded(
        "a relation in the body, `x != y`",
        f"{_PAIRS} where x != y: E(x, y) & P(x) -> P(y)",
        (30_000, 300_000),
    ),
    _guarded("a callable relation", f"{_PAIRS} where Near(x.t, y.t): P(x) -> P(y)", (9500, 30_000)),
    _guarded("`x ~= y`", f"{_PAIRS}: x.f ~= y.f & P(x) -> P(y)", (9500, 30_000)),
    ("triangles on a star of {:,} nodes", partial(_star, "E(x, y) & E(y, z) & E(x, z)"), (20_000, 200_000)),
    ("two hops on a star of {:,} nodes", partial(_star, "E(x, y) & E(y, z)"), (6300, 20_000)),
    ("`exactly_one` of {:,} classes, 64 rows", _one_class, (1000, 10_000)),
]


def _run(build: Callable[[int], Job], size: int) -> list[str]:
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    torch.manual_seed(0)
    # torch and the loops load some modules on first use.
    fol.compile("forall x: P(x)")(P=torch.rand(2, requires_grad=True)).loss.backward(torch.ones(()))
    theory, bindings = build(size)
    before, first = peak_megabytes(), _seconds(lambda: theory(bindings).loss.backward())
    later = min(_seconds(lambda: theory(bindings).loss.backward()) for _ in range(3 if first < 1 else 1))
    added, explained = peak_megabytes() - before, theory.explain(bindings).splitlines()[-1].split()[3:5]
    megabytes = float(explained[0].replace(",", "")) if explained[1] == "MB" else 0
    return [f"{first:.2f}", f"{later:.4f}", f"{added:,.0f}", f"{megabytes:,.0f}"]


def _seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def scale_table() -> list[list[str]]:
    rows = [["Job", "First call (s)", "Later calls (s)", "Memory added (MB)", "By `explain` (MB)"]]
    for title, build, sizes in JOBS:
        rows += [[title.format(size), *in_fresh_process(_run, build, size)] for size in sizes]
    return rows


def _compiling(count: int) -> float:
    """Up to the generated graph."""
    classes, relations = names("C", 500), names("r", 400)
    text = "relation Pair(Box, Box)\n" + family("C", "Box", classes) + family("R", "Box, Box", relations)
    text += "".join(
        f"forall x, y where Pair(x, y): r{at % 400}(x, y) -> ~C{at // 400}(x)\n" for at in range(count)
    )
    bindings = {"Pair": [(0, 1)], "R": torch.rand(2, 2, 400), "C": torch.rand(2, 500)}
    return _seconds(lambda: fol.compile(text)(bindings))


def _checking() -> float:
    with TemporaryDirectory() as folder:
        path = Path(folder, "small.fol")
        path.write_text(
            "family Class(Box) = {Dog, Cat}\nforall x, y in Box: ride(x, y) -> ~Dog(x)\n" + TRANSITIVITY
        )
        command = [sys.executable, "-m", "fol", "check", str(path)]
        return min(
            _seconds(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(5)
        )


def _fit_overhead(steps: int = 500) -> float:
    theory = fol.compile(
        "forall x in Inside: A(x)\nforall x in Outside: ~A(x)", {"A": fol.logits(mlp(2, 16, 1))}
    )
    data = {"Inside": torch.randn(64, 2), "Outside": torch.randn(64, 2)}

    def plain() -> None:
        optimizer = torch.optim.Adam(theory.parameters(), lr=0.01)
        for _ in range(steps):
            optimizer.zero_grad()
            theory(data).loss.backward()
            optimizer.step()

    def timer(action: Callable[[], object]) -> Callable[[int], float]:
        return lambda count: sum(_seconds(action) for _ in range(count))

    plain()  # the first optimizer imports much of torch, and a slow first turn would be the only one
    seconds = in_turns(
        {"plain": timer(plain), "fit": timer(lambda: fol.fit(theory, data, steps=steps, progress=False))},
        contestant_seconds=5,
    )
    return seconds["fit"] / seconds["plain"] - 1


def tools_table() -> list[list[str]]:
    tasks = {
        "`fol check` of a small file, with Python's start": (_checking(), 0.3),
        "Parse, check, compile and first call, 10,000 written axioms": (
            in_fresh_process(_compiling, 10_000),
            3,
        ),
        "The same, 100,000": (in_fresh_process(_compiling, 100_000), 30),
    }
    overhead = _fit_overhead()
    return [
        ["Task", "Measured", "Target"],
        *([task, f"{s:.3g} s{missed(s <= target)}", f"{target} s"] for task, (s, target) in tasks.items()),
        [
            "`fol.fit` over a plain loop, on the two-axiom workload",
            f"{overhead:+.1%}{missed(overhead <= 0.05)}",
            "+5%",
        ],
    ]
