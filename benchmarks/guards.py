"""Random guards, to hunt for one whose memory passes the promise or whose time is far above its instances.

python -m benchmarks.guards --seeds 0 100
"""

import argparse
import random
import resource
import time
from itertools import permutations
from typing import Any

import torch

import fol
from benchmarks.measuring import in_fresh_process, peak_megabytes

DECLARATIONS = "relation E(D, D)\nrelation H(D, D)\nrelation M(D)\n"
# Each links two variables. `c` has two values, `g` small groups, and `t` is a time.
LINKS = [
    *["E({0}, {1})", "H({0}, {1})"] * 3,
    *["{0}.c = {1}.c", "{0}.g = {1}.g", "{0}.g + 1 = {1}.g", "{0}.g - {1}.g = 2", "row({0}) + 1 = row({1})"],
    *[
        "{0}.t < {1}.t & {1}.t < {0}.t + 5",
        "{0}.t - {1}.t < 3 & {1}.t - {0}.t <= 3",
        "2 * {0}.t < {1}.t / 500",
    ],
    *["{0}.c = {1}.c & {0}.t <= {1}.t & {1}.t < {0}.t + 9", "row({0}) < row({1}) & row({1}) <= row({0}) + 3"],
    *["(E({0}, {1}) | H({1}, {0}))", "(E({0}, {1}) | {0} = {1})", "({0}.g = {1}.g | H({0}, {1}))"],
    "(E({0}, {1}) & H({1}, {0}) | H({0}, {1}))",
]
FILTERS = [
    "{0} != {1}",
    "~E({0}, {1})",
    "{0}.c != {1}.c",
    "{0}.t < {1}.t",
    "({0}.g + {1}.g) % 3 = 0",
    "M({0})",
]
FILTERS += ["{0}.c = 1", "~({0}.g = {1}.g)"]


def random_axiom(draw: random.Random) -> str:
    names = "xyzw"[: draw.choice([2, 2, 3, 3, 3, 4])]
    pairs = list(permutations(names, 2))
    tree = [draw.sample([draw.choice(names[:at]), names[at]], 2) for at in range(1, len(names))]
    links = [*tree, *draw.sample(pairs, draw.choice([0, 0, 1]))]
    conditions = [(pair, draw.choice(LINKS).format(*pair)) for pair in links]
    conditions += [
        (pair, draw.choice(FILTERS).format(*pair)) for pair in draw.sample(pairs, draw.randint(0, 2))
    ]
    draw.shuffle(conditions)
    atoms = [draw.choice(["P({})", "~P({})", "N({}.f)"]).format(name) for name in names]
    atoms += draw.choice(
        [[], [], ["S({}.f, {}.f)"], ["S({0}.f - {1}.f, {1}.f)"], ["{}.f ~= {}.f"], ["H({}, {})"]]
    )
    *premises, conclusion = (atom.format(*draw.choice(tree)) for atom in reversed(atoms))
    body = draw.choice(["({}) -> {}", "({}) -> {}", "({}) <-> {}", "{} & {}"]).format(
        " & ".join(premises), conclusion
    )
    outer = names[: draw.choice([len(names), len(names), draw.randint(1, len(names))])]

    def quantifier(kind: str, variables: str, is_outer: bool) -> str:
        own = [text for pair, text in conditions if (set(pair) <= set(outer)) == is_outer]
        return f"{kind} {', '.join(variables)} in D{' where ' * bool(own)}{' & '.join(own)}: " * bool(
            variables
        )

    return quantifier("forall", outer, True) + quantifier("exists", names[len(outer) :], False) + body


def random_bindings(axiom: str, rows: int, dtype: torch.dtype = torch.float32) -> dict[str, Any]:
    """E is a random graph, and H has hubs."""
    hubs = torch.randint(rows, (2, 2 * rows))
    hubs[0, : rows // 2], hubs[1, -(rows // 2) :] = 0, torch.arange(rows // 2) % 2
    fields = {"c": torch.randint(2, (rows,)), "g": torch.randint(rows // 3, (rows,))}
    bindings = {
        "D": fields
        | {"t": torch.rand(rows) * rows, "f": torch.randn(rows, 4, dtype=dtype, requires_grad=True)},
        "E": torch.randint(rows, (2, 3 * rows)),
        "H": hubs,
        "M": torch.rand(rows) < 0.5,
        "P": fol.logits(torch.randn(rows, dtype=dtype, requires_grad=True)),
        "N": fol.nn.MLP(4, hidden=[8]).to(dtype),
        "S": fol.nn.MLP(8, hidden=[16]).to(dtype),
    }
    return {name: value for name, value in bindings.items() if name == "D" or f"{name}(" in axiom}


def _measure(seed: int, rows: int, budget: int, max_instances: int) -> str:
    resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))
    torch.manual_seed(seed)
    axiom = random_axiom(random.Random(seed))
    theory = fol.compile(DECLARATIONS + axiom, memory_budget=budget, max_instances=max_instances)
    # torch loads some modules on first use.
    theory(random_bindings(axiom, 12)).loss.backward(torch.ones(()))
    bindings, base, start = random_bindings(axiom, rows), peak_megabytes(), time.perf_counter()
    try:
        theory(bindings).loss.backward()
        seconds, megabytes = time.perf_counter() - start, peak_megabytes() - base
        work, peak = theory.explain(bindings).splitlines()[-2:]
        outcome = f"{work.split()[1]} instances, {peak.split()[3]} {peak.split()[4]} explained"
    except fol.LimitError:
        seconds, megabytes, outcome = time.perf_counter() - start, peak_megabytes() - base, "refused"
    return f"{seed}: {seconds:.1f} s, {megabytes:.0f} MB, {outcome}\n    {axiom}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 100))
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--budget", type=int, default=1 << 26)
    parser.add_argument("--max-instances", type=int, default=10**8)
    options = parser.parse_args()
    for seed in range(*options.seeds):
        print(
            in_fresh_process(_measure, seed, options.rows, options.budget, options.max_instances), flush=True
        )


if __name__ == "__main__":
    main()
