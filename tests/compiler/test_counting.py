"""`at_least`, `at_most` and `exactly`, against values worked out without the compiler or the reference."""

import re
from itertools import product
from math import log, prod

import pytest
import torch
from scipy.stats import binom

import fol
from tests.properties.harness import IN_TORCH

KINDS = {"at_least": int.__ge__, "at_most": int.__le__, "exactly": int.__eq__}
TRUTHS = [0.9, 0.7, 0.6, 0.25]
SKILLS = "family Skill(P) = 4\n"


def expected(logic, kind, count):
    if logic == "product":
        worlds = [world for world in product([0, 1], repeat=4) if KINDS[kind](sum(world), count)]
        return sum(prod(t if on else 1 - t for t, on in zip(TRUTHS, world, strict=True)) for world in worlds)
    if logic == "lukasiewicz":
        least, more = (min(1, max(0, sum(TRUTHS) - k + 1)) for k in (count, count + 1))
        return {"at_least": least, "at_most": 1 - more, "exactly": max(0, least - more)}[kind]
    least, more = [1, *TRUTHS, 0, 0][count : count + 2]
    return {"at_least": least, "at_most": 1 - more, "exactly": min(least, 1 - more)}[kind]


@pytest.mark.parametrize(
    ("logic", "space"),
    [("product", "linear"), ("product", "log"), ("lukasiewicz", "linear"), ("godel", "linear")],
)
@pytest.mark.parametrize("form", ["forall p: {}({}, Skill(p))", "exists[{}({})] y in Y: Ill(y)"])
def test_values(logic, space, form):
    cases = list(product(KINDS, [0, 1, 3, 5]))
    theory = fol.compile(SKILLS + "\n".join(form.format(*case) for case in cases), logic=logic, space=space)
    table = torch.tensor(TRUTHS, dtype=torch.float64)
    truths = theory({"Skill": table[None]} if "Skill" in form else {"Ill": table}).truths
    assert truths.tolist() == pytest.approx([expected(logic, *case) for case in cases])


@pytest.mark.parametrize("logic", ["product", "lukasiewicz", "godel", "yager(2)"])
def test_crisp_operands_are_counted(logic):
    theory = fol.compile(SKILLS + "forall p: at_most(2, Skill(p))", logic=logic)
    skills = torch.tensor([[1.0, 1, 0, 0], [1, 1, 0, 1]])
    assert theory.query("p: at_most(2, Skill(p))", Skill=skills).tolist() == [1, 0]


def test_a_count_of_hundreds_is_binomial():
    ill = torch.full((600,), 0.3, dtype=torch.float64, requires_grad=True)
    truth = fol.compile("exists[at_least(190)] y: Ill(y)")(Ill=ill).sat
    truth.backward()
    assert truth.item() == pytest.approx(binom.sf(189, 600, 0.3))
    assert ill.grad.tolist() == pytest.approx([binom.pmf(189, 599, 0.3)] * 600)


def test_each_individual_counts_its_own_neighbours():
    theory = fol.compile("forall x: exists[at_least(2)] y where Knows(x, y): Ill(y)")
    knows = [(0, 1), (0, 2), (1, 2), (0, 1)]
    found = theory.query(
        "x: exists[at_least(2)] y where Knows(x, y): Ill(y)", Knows=knows, Ill=torch.tensor(TRUTHS)
    )
    assert found.tolist() == pytest.approx([0.7 * 0.6, 0, 0, 0])


def test_a_constraint_counts_exactly():
    rules = fol.Constraint("family Skill(P) = 60\nforall p: exactly(20, Skill(p))")
    chances = torch.linspace(0.01, 0.45, 60, dtype=torch.float64)[None]
    assert rules(Skill=chances).mode["Skill"][0].tolist() == [False] * 40 + [True] * 20
    even = rules(Skill=torch.full_like(chances, 0.3))
    assert even.log_holds.item() == pytest.approx(binom.logpmf(20, 60, 0.3))


def test_an_enhancer_takes_the_clauses_of_a_count():
    head, logits = "family F(N) = {a, b, c}\nforall x: ", torch.randn(5, 3)
    clauses = "(a(x) | b(x)) & (a(x) | c(x)) & (b(x) | c(x))"
    counted, written = (fol.Enhancer(head + body)(F=logits)["F"] for body in ("at_least(2, F(x))", clauses))
    torch.testing.assert_close(counted, written)


@pytest.mark.parametrize(
    "source",
    ["pred at_least(_, _)\nforall x: at_least(2, x)", "const two\nforall x: at_least(two, x)"],
)
def test_a_file_with_its_own_at_least_keeps_its_meaning(source):
    bindings = {"at_least": lambda count, x: x / count} | ({"two": 2} if "two" in source else {})
    assert fol.compile(source, bindings, forall="mean")(Thing=torch.tensor([0.5, 1.5])).sat == 0.5


@pytest.mark.parametrize(
    ("build", "source", "cause"),
    [
        (fol.parse, "forall[at_least(2)] x: P(x)", "write `exists` before it"),
        (fol.parse, "exists[at_most(1.5)] x: P(x)", "needs a whole number"),
        (fol.parse, "@sample(4) exists[exactly(2)] x: P(x)", "cannot estimate a count"),
        (fol.Enhancer, "exists[at_least(2)] x: P(x)", "over individuals has no form"),
        (fol.Enhancer, "family F(N) = 40\nforall x: at_most(20, F(x))", "64"),
    ],
)
def test_a_count_without_a_meaning_is_a_located_error(build, source, cause):
    with pytest.raises(fol.SourceError, match=cause) as caught:
        build(source)
    assert "^" in str(caught.value)


@pytest.mark.parametrize("space", ["linear", "log"])
def test_groups_of_every_length_are_binomial(space):
    edges = torch.tril_indices(24, 24, -1)[:, torch.randperm(276)]
    cases = [(kind, count) for kind in ("at_least", "exactly") for count in (2, 4, 9)]
    queries = [f"x: exists[{kind}({count})] y where E(x, y): P(y)" for kind, count in cases]
    theory = fol.compile("forall x, y where E(x, y): P(y)", space=space)
    found = theory.query(queries, E=edges, P=torch.full((24,), 0.3, dtype=torch.float64))
    for (kind, count), truths in zip(cases, found, strict=True):
        chances = (
            binom.pmf(count, range(24), 0.3) if kind == "exactly" else binom.sf(count - 1, range(24), 0.3)
        )
        assert truths.tolist() == pytest.approx(chances.tolist())


def test_exactly_is_the_conjunction_of_ones_own_logic():
    lawless = fol.Logic("lawless", lambda a, b: 0.25 + a * b / 2, torch.maximum)
    assert fol.compile("forall x: exactly(3, P(x), P(x))", logic=lawless)(P=torch.rand(1)).sat == 0.25


SHAPES = [
    "forall x: exists[exactly(2)] y where x != y: R(x, y) & P(y)",
    "forall x: ~exists[at_least(3)] y, z where E(y, z): R(x, y) & R(z, x) & P(z)",
    "forall x: exists[at_most(2)] y, z: R(x, y) & R(y, z) & P(z)",
    "forall x, z: R(x, z) -> exists[at_least(2)] y where E(x, y): R(y, z)",
    "forall x: P(x) -> exists[at_most(1)] y where E(x, y): P(y)",
]


@pytest.mark.parametrize("options", [{}, {"space": "log"}, {"logic": "godel"}], ids=str)
def test_loops_count_as_torch_does(options):
    """With more rows than a vector has lanes, and some left over."""
    torch.manual_seed(0)
    tables = {"R": (torch.rand(37, 37) ** 9).double(), "P": torch.rand(37).double() ** 3}
    inputs = [table.requires_grad_() for table in tables.values()]
    bindings, found = tables | {"E": torch.randint(37, (2, 150))}, []
    for optimize in (IN_TORCH, True):
        theory = fol.compile("\n".join(SHAPES), optimize=optimize, **options)
        truths = theory(bindings).truths
        found.append((truths, torch.autograd.grad(truths.sum(), inputs)))
    assert set(re.findall(r"exists y(?:, z)?  .*(loops|direct)", theory.explain(bindings))) == {"loops"}
    torch.testing.assert_close(*found, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("logit", [-100.0, -300.0, -2000.0])
def test_a_chance_below_the_range_of_floats_keeps_its_logarithm(logit):
    logits = torch.full((5,), logit, dtype=torch.float64, requires_grad=True)
    result = fol.compile("exists[at_least(2)] y: P(y)", space="log", sat="prod")(P=fol.logits(logits))
    assert result.log_sat.item() == pytest.approx(log(10) + 2 * logit)
    assert torch.autograd.grad(result.log_sat, logits)[0].tolist() == pytest.approx([2 / 5] * 5)


def test_so_does_the_chance_of_few_among_many():
    logits = torch.zeros(3000, requires_grad=True)
    result = fol.compile("exists[at_most(1)] y: P(y)", space="log", sat="prod")(P=fol.logits(logits))
    assert result.log_sat.item() == pytest.approx(log(3001) - 3000 * log(2))
    assert torch.autograd.grad(result.log_sat, logits)[0][0].item() == pytest.approx(1 / 3001 - 0.5, rel=1e-5)


@pytest.mark.parametrize(("budget", "in_loops"), [(2_000_000, True), (1_000_000, False)])
def test_the_notes_of_all_counts_share_the_budget(budget, in_loops):
    """Each takes about 0.5 MB."""
    source = "\n".join(f"forall x: exists[at_least({k})] y: R(x, y)" for k in (2, 3, 4))
    plan = fol.compile(source, memory_budget=budget).explain(R=torch.rand(100, 100))
    assert bool(re.search(r"exists y  .*loops", plan)) == in_loops


def test_second_derivatives_in_log_space_pass_groups_that_are_too_small():
    edges, found = torch.tril_indices(5, 5, -1), []
    for space in ("linear", "log"):
        truths = torch.linspace(0.1, 0.9, 5, dtype=torch.float64, requires_grad=True)
        loss = fol.compile("forall x: exists[exactly(2)] y where E(x, y): P(y)", space=space)(
            P=truths, E=edges
        ).loss
        (slopes,) = torch.autograd.grad(loss, truths, create_graph=True)
        found.append(torch.autograd.grad(slopes.square().sum(), truths))
    torch.testing.assert_close(*found)
