"""A product under one linear equation, which is summed variable by variable."""

import random
import re

import pytest
import torch
from torch.nn.functional import one_hot

import fol
from fol import testing
from tests.properties.harness import IN_TORCH

AGGREGATORS = [
    "sum",
    "max",
    "min",
    "mean",
    "gmean",
    "hmean",
    "pmean(2)",
    "pmean(p)",
    "pmean_error(2)",
    "prod",
]


def addition(digits):
    names = [f"{number}{at}" for number in "ab" for at in range(digits)]
    total = " + ".join(f"{10 ** int(name[1:])} * {name}" for name in names)
    reads = " & ".join(f"Digit(s, {at}, {name})" for at, name in enumerate(names))
    return (
        f"family Digit(S, _) = 10\nforall s: exists[sum] {', '.join(names)} where {total} = s.total: {reads}"
    )


def with_carries(logits, totals):
    logs, digits = logits.double().log_softmax(-1), logits.shape[1] // 2
    sums, carries = (
        torch.arange(10)[:, None] + torch.arange(10),
        torch.tensor([0, -1e30]).expand(len(totals), 2),
    )
    for at in range(digits):
        pairs = carries[:, :, None, None] + logs[:, None, at, :, None] + logs[:, None, digits + at, None, :]
        column = sums + torch.arange(2)[:, None, None] - (totals // 10**at % 10)[:, None, None, None]
        carries = torch.stack(
            [pairs.masked_fill(column != ten, -1e30).logsumexp((1, 2, 3)) for ten in (0, 10)], 1
        )
    return carries.gather(1, totals[:, None] // 10**digits)[:, 0]


@pytest.mark.parametrize(("space", "scale"), [("linear", 0.3), ("log", 1), ("log", 60)])
@pytest.mark.parametrize("optimize", [True, IN_TORCH])
def test_fifteen_digits(space, scale, optimize):
    torch.manual_seed(0)
    z, totals = (scale * torch.randn(9, 30, 10)).requires_grad_(), torch.randint(10**15, (2, 9)).sum(0)
    theory = fol.compile(addition(15), space=space, forall="gmean", optimize=optimize, memory_budget=2**20)
    found = theory(Digit=fol.logits(z, softmax=True), S={"total": totals}).log_sat
    expected = with_carries(z, totals).mean().float()
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, z) for each in (found, expected)), rtol=1e-3, atol=1e-5
    )


def test_the_work_is_linear_in_the_digits():
    def work(digits):
        bound = {"Digit": torch.rand(1, 2 * digits, 10), "S": {"total": torch.tensor([int("5" * digits)])}}
        return int(
            fol.compile(addition(digits)).explain(bound).split("Work: ")[1].split()[0].replace(",", "")
        )

    assert work(16) - work(12) == work(8) - work(4) <= 4 * 40


def test_sure_digits_give_exactly_true_and_false():
    digits, theory = torch.tensor([[9] * 18 + [1] + [0] * 17] * 2), fol.compile(addition(18))
    query = addition(18).partition("forall s: ")[2]
    found = theory.query(
        f"s: {query}", Digit=one_hot(digits).float(), S={"total": torch.tensor([0, 1]) + 10**18}
    )
    assert found.tolist() == [1, 0]


def random_problem(seed):
    draw, names = random.Random(seed).choice, "abcd"[: 3 + seed % 2]
    terms = [f"{draw([1, 1, 2, 3, -1, -2, 6, 0, 1001])} * {name}" for name in names]
    sorts = [draw(["C", "C", "N", "{c3, c1}"]) for _ in names]
    reads = [
        draw(["{}", "~{}", "({} | Q(s))"]).format(f"P(s, {name})" if sort == "N" else f"C(s, {name})")
        for name, sort in zip(names, sorts, strict=True)
    ]
    reads[0] = draw([reads[0], reads[0], "Q(s)", f"(exists u in S where E(s, u): Q(u) & {reads[0]})"])
    binders = ", ".join(f"{name} in {sort}" for name, sort in zip(names, sorts, strict=True))
    outer, target = draw(
        [("s in S", "s.n"), ("s, t in S where s != t", "s.n - t.n"), ("s in S where s.n > 1", "3")]
    )
    inner = f"{draw(['exists', 'forall'])}[{AGGREGATORS[seed % 10]}] {binders}"
    equation = (
        f"{' + '.join(terms[1:])} = {target} - {terms[0]}"
        if target == "3"
        else f"{target} = {' + '.join(terms)}"
    )
    body = f"{inner} where {equation}: {draw([' & ', ' & ', ' | ']).join(reads)}"
    source = f"family C(S) = {{c0, c1, c2, c3}}\nforall {outer}: {draw(['', '~'])}({body})\n"
    torch.manual_seed(seed)
    tables = {
        name: torch.rand(4, *shape).double().requires_grad_()
        for name, shape in {"C": [4], "P": [3], "Q": []}.items()
    }
    tables |= {
        "S": {"n": torch.randint(7, (4,))},
        "N": 3,
        "E": [(0, 1), (0, 2), (3, 3)],
        "p": torch.tensor(1.5, requires_grad=True),
    }
    symbols = fol.parse(source).symbols
    return source, {name: value for name, value in tables.items() if name in symbols}


@pytest.mark.filterwarnings("ignore::fol.SourceWarning")
@pytest.mark.parametrize("seed", range(40))
def test_any_coefficients_and_aggregator(seed):
    (source, bound), space = random_problem(seed), "log" if seed % 3 == 0 else "linear"
    theory = fol.compile(source, space=space, optimize=True if seed % 4 < 2 else IN_TORCH)
    testing.assert_agrees(theory(bound), testing.evaluate(source, bound), bound)


def test_axioms_that_differ_in_their_coefficients():
    source = "".join(
        f"exists[sum] a, b, c in N where a + {n} * b + 7 * c = {n}: P(a) & P(b) & P(c)\n" for n in (2, 3)
    )
    bound, theory = {"P": torch.rand(4).double() / 2}, fol.compile(source)
    assert len(re.findall("by partial sums .* join, loops", theory.explain(bound))) == 6
    testing.assert_agrees(theory(bound), testing.evaluate(source, bound), bound)


def test_only_the_values_of_solutions_are_read():
    seen, source = [], "exists[sum] a, b, c in N where a - 2 * b - 4 * c = 3: P(a - 3) & Q(b) & true"
    p = torch.tensor([0.5, torch.nan, 0.25])
    sat = fol.compile(source)(N=6, P=p, Q=lambda b: (seen.extend(b.tolist()), torch.ones(len(b)))[1]).sat
    assert sat == 0.75 and sorted(seen) == [0, 1]


def test_targets_that_no_sum_reaches():
    theory = fol.compile("forall s in S: exists[sum] a, b, c in N where a + b + c = s.n: P(a) & P(b) & P(c)")
    query = "s in S: exists[sum] a, b, c in N where a + b + c = s.n: P(a) & P(b) & P(c)"
    for targets in ([1.0, 1.5, torch.nan, torch.inf, -1e30], [1, 4, -1, 2**63 - 1, -(2**63)]):
        found = theory.query(query, P=torch.full((2,), 0.5), S={"n": torch.tensor(targets)})
        assert found.tolist() == [0.375, 0, 0, 0, 0]
    assert theory(P=torch.rand(0), S={"n": torch.tensor([0])}).sat == 0
    assert theory(P=torch.rand(2), S={"n": torch.zeros(0)}).sat == 1


def test_coefficients_without_a_common_divisor():
    source = """exists[sum] a, b, c, d in N where a + 1001 * b + 1000003 * c + 1000000007 * d = {}:
        P(a) & P(b) & P(c) & P(d)"""
    p, theory = (
        torch.rand(900),
        fol.compile(source.format(5 + 1001 * 6 + 1000003 * 800 + 1000000007 * 700), memory_budget=2**20),
    )
    torch.testing.assert_close(theory(P=p).sat, p[[5, 6, 800, 700]].prod())


def test_too_many_partial_sums_and_overflow_are_errors():
    factors, names = [random.Random(at).randrange(10**12) for at in range(40)], [f"v{at}" for at in range(40)]
    total, reads = (
        " + ".join(map("{} * {}".format, factors, names)),
        " & ".join(f"P({name})" for name in names),
    )
    with pytest.raises(fol.LimitError, match="too many partial sums"):
        fol.compile(
            f"exists[sum] {', '.join(names)} where {total} = {sum(factors) // 2}: {reads}",
            memory_budget=2**22,
        )(P=torch.rand(2))
    with pytest.raises(fol.BindingError, match="overflows"):
        fol.compile(addition(19))(Digit=torch.rand(1, 38, 10), S={"total": torch.tensor([3])})


@pytest.mark.parametrize(("space", "logit"), [("linear", 20), ("linear", 50), ("log", 100)])
@pytest.mark.parametrize(
    ("negation", "aggregator", "connective"),
    [("~", "max", "&"), ("~", "pmean(2)", "&"), ("", "min", "|"), ("", "pmean_error(2)", "|")],
)
def test_small_truths_on_the_other_side_than_the_product(space, logit, negation, aggregator, connective):
    reads = f" {connective} ".join(f"P({at}, {name})" for at, name in enumerate("abc"))
    source = f"{negation}(exists[{aggregator}] a, b, c in N where a + b + c = 3: {reads})"
    torch.manual_seed(0)
    z = ((1 if negation else -1) * (logit + torch.rand(3, 4))).requires_grad_()
    outcomes = []
    for optimize in (True, False):
        found = fol.compile(source, space=space, optimize=optimize)(P=fol.logits(z)).log_sat
        outcomes.append([found, *torch.autograd.grad(found, z)])
    assert -logit < outcomes[0][0] < 1.1 - logit
    torch.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-5)


def test_fractions_beside_the_variables_round_as_written():
    source = "forall s in S: exists[sum] a, b, c in N where a + b + c + s.k = s.n: P(a) & P(b) & P(c)"
    k = torch.linspace(0, 1, 50)
    bound = {"P": torch.tensor([0.5, 0.25]), "S": {"k": k, "n": k + 1}}
    assert fol.compile(source)(bound).sat.item() == pytest.approx(3 * 0.5 * 0.5 * 0.25)


@pytest.mark.parametrize("optimize", [True, False])
def test_a_sum_within_a_subnormal_of_1_has_a_finite_gradient(optimize):
    z = torch.tensor([95.0, 0.0], requires_grad=True)
    theory = fol.compile(
        "~(exists[sum] a in N where a = 0: P(a))", space="log", sat="gmean", optimize=optimize
    )
    assert torch.autograd.grad(theory(P=fol.logits(z)).log_sat, z)[0].isfinite().all()
