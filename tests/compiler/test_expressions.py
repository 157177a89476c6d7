"""Bounds, truths as numbers, and what guards, sets and weights can say, on values worked out by hand."""

from math import exp

import pytest
import torch

import fol
from tests.properties.harness import IN_TORCH

ILL, KNOWS = torch.tensor([0.9, 0.8, 0.1, 0.3]), [(0, 1), (0, 2), (1, 2), (1, 3), (2, 0)]


def test_a_bound_is_one_until_it_is_passed_and_pulls_only_the_excess():
    values = torch.tensor([[0.5, 1.0], [4.0, 5.0], [3.0, -7.0]], requires_grad=True)
    theory = fol.compile("forall x: x ~<= 1")
    below, above = theory.query(["x: x ~<= 1", "x: x ~>= 1"], Thing=values)
    assert below.tolist() == pytest.approx([1, exp(-5), exp(-2)])
    assert above.tolist() == pytest.approx([exp(-0.5), 1, exp(-8)])
    below.log().sum().backward()
    torch.testing.assert_close(values.grad, torch.tensor([[0, 0], [-0.6, -0.8], [-1, 0]]))


def test_a_truth_stands_for_a_number():
    share = "(exists[mean] y where Knows(x, y): Ill(y))"
    theory = fol.compile(f"pred Ill(_)\nforall x: {share} >= 0.4", {"Ill": ILL, "Knows": KNOWS})
    assert theory.query(f"x: {share} >= 0.4").tolist() == [1, 0, 1, 0]
    assert theory.query("x: Ill(x) ~<= 0.3").tolist() == pytest.approx([exp(-0.6), exp(-0.5), 1, 1])
    assert theory.query("forall[min] x where Ill(x) > 0.5: Ill(x)").item() == pytest.approx(0.8)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_share_that_just_meets_its_threshold_passes(dtype):
    shares = [(ill, size) for size in range(1, 21) for ill in range(size + 1)]
    knows = [(x, y + 20 * (y >= ill)) for x, (ill, size) in enumerate(shares) for y in range(size)]
    theory = fol.compile("pred Ill(_)\nforall x, y where Knows(x, y): Ill(y)")
    for percent in (10, 30, 70):
        query = f"x: (exists[mean] y where Knows(x, y): Ill(y)) >= {percent / 100}"
        found = theory.query(query, Ill=(torch.arange(len(shares)) < 20).to(dtype), Knows=knows)
        assert found.tolist() == [100 * ill >= percent * size for ill, size in shares]


@pytest.mark.parametrize(
    "source",
    [
        "forall x: (exists[mean] y where x.t < y.t: Ill(y)) >= 0.5 -> Ill(x)",
        "forall x: (exists y: Ill(y) & Ill(x)) - 0.1 ~<= x.v",
        "forall x, y where x.t < y.t: x.v ~<= y.v",
        "forall x, y where x.t < y.t: x.v - y.v ~<= 0.1",
        "forall x, y where x.t < y.t: x.w ~= y.w",
    ],
)
def test_loops_compare_truths_and_guarded_terms(source):
    torch.manual_seed(0)
    inputs = ill, v, w = [torch.rand(37, *more).double().requires_grad_() for more in ([], [], [3])]
    bindings, found = {"Thing": {"t": torch.rand(37), "v": v, "w": w}}, []
    for optimize in (IN_TORCH, True):
        theory = fol.compile(f"pred Ill(_)\nforall x: Ill(x)\n{source}", optimize=optimize)
        loss = theory(bindings, Ill=ill).loss
        found.append((loss, torch.autograd.grad(loss, inputs, materialize_grads=True, retain_graph=True)))
    torch.testing.assert_close(*found)
    # Nothing that torch has worked out goes into the loops.
    assert {node.name() for node, _ in loss.grad_fn.next_functions if node} == {
        "torch::autograd::AccumulateGrad"
    }


@pytest.mark.parametrize("features", [(), (1,)])
@pytest.mark.parametrize("padding", [1e30, 2e38, float("inf"), float("nan")])
def test_what_a_guard_excludes_stays_out_of_a_bound(padding, features):
    v = torch.tensor([1.0, 0.0, padding, -padding], requires_grad=True)
    theory = fol.compile("forall[min] x, y where x.t < y.t & y.t < x.t + 2: x.v ~<= y.v")
    truth = theory(Thing={"t": torch.tensor([0.0, 1, 9, 19]), "v": v.view(4, *features)}).sat
    assert truth.item() == pytest.approx(exp(-1))
    assert torch.autograd.grad(truth, v)[0].tolist() == pytest.approx([-exp(-1), exp(-1), 0, 0])


def test_floor_division_finds_the_rows_of_a_board():
    theory = fol.compile("forall x: x // 2 = 0")
    cells = torch.tensor([-3, -1, 0, 1, 2])
    assert theory.query("x, y: x // 2 = y // 2", Thing=cells).sum(1).tolist() == [1, 1, 2, 2, 1]
    assert theory.query("x: x // 2 = -2", Thing=cells).tolist() == [1, 0, 0, 0, 0]


PREVIOUS = """
relation Real(T)
forall s, t in T where Real(s) & Real(t) & s < t & ~(exists u in T: Real(u) & s < u & u < t): P(s) -> P(t)
"""


def test_a_guard_finds_the_previous_real_token():
    real, truths = torch.tensor([True, False, True, True]), torch.tensor([0.9, 0.1, 0.6, 0.5])
    assert fol.compile(PREVIOUS, forall="prod")(Real=real, P=truths).sat.item() == pytest.approx(0.64 * 0.7)
    obeying = 0.1 * 0.4 + 0.1 * 0.6 * 0.5 + 0.9 * 0.6 * 0.5
    assert fol.Constraint(PREVIOUS)(Real=real, P=truths).log_holds.exp().item() == pytest.approx(obeying)
    logits, listed = truths.logit(), fol.Enhancer("forall s, t where E(s, t): P(s) -> P(t)")
    moved = fol.Enhancer(PREVIOUS)(Real=real, P=logits)["P"]
    torch.testing.assert_close(moved, listed(E=[(0, 2), (2, 3)], P=logits)["P"])


def test_a_guard_counts_its_conditions():
    source = "forall[mean] x, y where exactly(1, Knows(x, y), row(x) > row(y)): Ill(x)"
    assert fol.compile(source)(Knows=KNOWS, Ill=ILL).sat.item() == pytest.approx(5.2 / 9)


def test_a_join_follows_a_guard_with_a_quantifier():
    source = "forall x, y where (exists u where E(y, u): E(x, u)): exists z where E(x, z): P(y) & P(z)"
    sat = fol.compile(source)(E=[(0, 1), (1, 2), (2, 2)], P=ILL[:3]).sat
    falsities = 1 - torch.tensor([0.72, 0.08, 0.01, 0.08, 0.01])
    assert sat.item() == pytest.approx(1 - falsities.square().mean().sqrt().item(), abs=1e-6)


def test_a_quantifier_ranges_over_the_names_of_a_for():
    source = """
    family Tag(_) = {O, BP, IP, BL, IL}
    for (B, I) in {(BP, IP), (BL, IL)}: forall x: exists[sum] k in {B, I}: Tag(x, k)
    """
    truths = fol.compile(source)(Tag=torch.tensor([[0.1, 0.2, 0.4, 0.05, 0.25]])).truths
    assert truths.tolist() == pytest.approx([0.6, 0.3])


MINED = "family F(_) = 3\n@weight(w) mined: for c in F: forall x: c(x)"


def test_each_axiom_of_a_for_has_its_weight():
    truths, weights = torch.tensor([[0.2, 0.5, 0.8]]), torch.tensor([3.0, 0, 1], requires_grad=True)
    sat = fol.compile(MINED, sat="mean")(F=truths, w=weights).sat
    sat.backward()
    assert sat.item() == pytest.approx(0.35)
    assert weights.grad[2].item() == pytest.approx((0.8 - 0.35) / 4)
    assert fol.Constraint(MINED)(F=truths, w=weights).log_holds.exp().item() == pytest.approx(0.16)
    with pytest.raises(fol.BindingError, match=r"`w`.*3"):
        fol.compile(MINED)(F=truths, w=torch.ones(2))


def test_violations_name_their_individuals():
    theory = fol.compile("rule: forall x in Country: Large(x)", {"Large": torch.tensor([0.9, 0.2, 0.7])})
    found = theory.violations(k=1, names={"Country": ["Chad", "[b]Peru", "Mali"]})
    assert found["rule"][0].individuals == {"x": "[b]Peru"} and "[b]Peru" in str(found)
    for names, cause in [({"Country": ["Chad"]}, "3 individuals"), ({"Countr": []}, "`Country`")]:
        with pytest.raises(ValueError, match=cause):
            theory.violations(names=names)


def test_mean_moves_do_not_grow_with_the_graph():
    source, logits = "forall x, y where x != y: P(x) -> Q(y)", torch.zeros(200)
    summed, mean = (fol.Enhancer(source, moves=moves)(P=logits, Q=logits)["P"] for moves in ("sum", "mean"))
    assert summed.tolist() == pytest.approx([-0.25 * 199] * 200)
    assert mean.tolist() == pytest.approx([-0.25] * 200)


@pytest.mark.parametrize(
    ("build", "source", "cause"),
    [
        (fol.Constraint, "forall x: f(x) ~<= 1", "matter of degree"),
        (fol.Constraint, "pred P(_)\nforall x: P(x) > 0.5", "a truth as a number"),
        (fol.Enhancer, "forall x: P(x) | f(x) ~>= 1", "~>="),
        (fol.parse, "forall x where x ~<= 1: P(x)", "compare with `<=`"),
        (fol.parse, "forall x where (exists[mean] y: E(x, y)): P(x)", "crisp, and can only count"),
        (fol.parse, "forall x: P(x) // all of them", "#"),
    ],
)
def test_what_has_no_meaning_is_a_located_error(build, source, cause):
    with pytest.raises(fol.SourceError, match=cause) as caught:
        build(source)
    assert "^" in str(caught.value)


def test_instances_are_tables_that_a_guard_protects():
    source = "a: forall x: forall y where y < x: P(x - 1) -> P(y)\nb: exists[max] x: P(x)\nc: forall x: Q(x)"
    found = fol.compile(source).instances(P=torch.tensor([0.5, 1, 0]), axioms=["b", "a"])
    assert list(found) == ["a", "b"] and found["b"] == 1
    assert found["a"].tolist() == [[1, 1, 1], [0.75, 1, 1], [0.5, 1, 1]]


@pytest.mark.parametrize("options", [{}, {"space": "log"}, {"logic": "godel", "optimize": False}])
def test_a_quantifier_over_an_empty_set_is_vacuous(options):
    heads = ["exists", "forall", "exists[sum]", "forall[min]", "exists[at_least(2)]", "exists[at_most(2)]"]
    source = "family C(D) = {a, b}\n" + "\n".join(f"forall x: {head} c in {{}}: C(x, c)" for head in heads)
    table = torch.rand(3, 2, requires_grad=True)
    truths = fol.compile(source, **options)(C=table).truths
    assert truths.tolist() == [0, 1, 0, 1, 0, 1]
    assert not torch.autograd.grad(truths.sum(), table)[0].any()
