"""Exact values, finite gradients and types, at the edges."""

import math

import mpmath
import pytest
import torch

import fol
from tests.properties.harness import IN_TORCH

AGGREGATORS = [
    "mean",
    "gmean",
    "hmean",
    "pmean(2)",
    "pmean(0.5)",
    "pmean(100)",
    "pmean(-100)",
    "pmean_error(2)",
]
AGGREGATORS += ["pmean_error(-3)", "pmean_error(100)", "min", "max", "prod", "prob_sum", "sum"]
LOGICS = ["product", "lukasiewicz", "godel", "yager(2)", "yager(0.5)"]
NAN = float("nan")


def leaf(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("aggregator", AGGREGATORS)
@pytest.mark.parametrize("space", ["linear", "log"])
def test_an_absent_class_gives_one_or_zero_and_zero_gradients(aggregator, space):
    net = torch.nn.Linear(2, 1)
    source = """
        forall x in Cats: P(x)
        exists x in Cats: P(x)
        forall x in All where x[0] > 9: P(x)
        exists x, y in All where x[0] > y[0] + 9: P(x) & P(y)
    """
    theory = fol.compile(source, {"P": fol.logits(net)}, forall=aggregator, exists=aggregator, space=space)
    result = theory(Cats=torch.empty(0, 2), All=torch.rand(3, 2))
    assert result.truths.tolist() == [1, 0, 1, 0]
    result.loss.backward()
    assert net.weight.grad.tolist() == [[0, 0]]


def test_a_model_that_fails_on_an_empty_batch_still_gets_gradients():
    class Flattening(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x.view(len(x), -1)).sigmoid()

    net = Flattening(4, 1)
    fol.compile("forall x: P(x)", {"P": net})(Thing=torch.empty(0, 2, 2)).loss.backward()
    assert net.weight.grad.tolist() == [[0, 0, 0, 0]]


@pytest.mark.parametrize("aggregator", AGGREGATORS)
@pytest.mark.parametrize("logic", LOGICS)
@pytest.mark.parametrize("guard", ["", "where x != y", "where E(x, y)"])
def test_nan_is_never_satisfied(aggregator, logic, guard):
    source, bindings = f"forall x, y {guard}: P(x) -> P(y)", {"P": torch.tensor([0.5, NAN, 1.0])}
    bindings |= {"E": [(0, 1), (1, 2)]} if "E" in guard else {}
    with pytest.raises(fol.BindingError, match="NaN"):
        fol.compile(source, forall=aggregator, logic=logic)(bindings)
    assert fol.compile(source, forall=aggregator, logic=logic, validate=False)(bindings).sat.isnan()


@pytest.mark.parametrize("validate", [True, False])
@pytest.mark.parametrize("guard", ["Real(x) & Real(y)", "row(x) + row(y) < 2"])
def test_nan_in_masked_padding_is_never_seen(validate, guard):
    data, net, table = leaf([[1.0], [2.0], [NAN]]), torch.nn.Linear(1, 1), leaf([0.3, -1.0, NAN])
    source = f"relation Real(Thing)\nforall x, y where {guard}: P(x) & Q(y) -> x ~= y / x"
    theory = fol.compile(source, {"P": fol.logits(net)}, validate=validate)
    theory(Thing=data, Q=fol.logits(table), Real=torch.tensor([True, True, False])).loss.backward()
    assert all(tensor.grad.isfinite().all() for tensor in (data, net.weight, table))
    assert table.grad[2] == 0 and table.grad[1] != 0


@pytest.mark.slow
@pytest.mark.parametrize("aggregator", AGGREGATORS)
@pytest.mark.parametrize(
    ("logic", "space"), [*((logic, "linear") for logic in LOGICS), ("product", "log"), ("godel", "log")]
)
@pytest.mark.parametrize("implies", [None, "godel", "goguen"])
def test_truths_of_zero_and_one_give_finite_gradients(aggregator, logic, space, implies):
    source = "forall x, y: P(x) -> P(y)\nforall x: P(x) & ~P(x)\nforall x: exists y: P(x) | (P(y) <-> P(x))"
    # Loops take long to compile. A third of the cases still holds every pair of two options.
    in_loops = (AGGREGATORS.index(aggregator) + LOGICS.index(logic)) % 3 == [None, "godel", "goguen"].index(
        implies
    )
    theory = fol.compile(
        source,
        forall=aggregator,
        exists=aggregator,
        sat=aggregator,
        logic=logic,
        implies=implies,
        space=space,
        optimize=in_loops or IN_TORCH,
    )
    for values in ([0.0, 1.0], [0.0, 0.0], [1.0, 1.0], [1e-30, 0.5, 1.0]):
        p = leaf(values)
        result = theory(P=p)
        (result.loss + result.truths.sum()).backward()
        assert 0 <= result.sat <= 1
        assert p.grad.isfinite().all()


def exact_mean(values, p, of_errors):
    values = [1 - value for value in values] if of_errors else values
    if p == 0:
        mean = mpmath.exp(sum(map(mpmath.log, values)) / len(values))
    else:
        mean = (sum(value**p for value in values) / len(values)) ** (1 / mpmath.mpf(p))
    slopes = [(value / mean) ** (p - 1) / len(values) for value in values]
    return float(1 - mean if of_errors else mean), list(map(float, slopes))


@pytest.mark.parametrize("p", [-100, -7, -1, -0.3, 0, 0.001, 0.7, 1, 2, 16, 100])
@pytest.mark.parametrize("name", ["pmean", "pmean_error"])
@pytest.mark.parametrize(
    "values", [[1e-30, 3e-30, 1.1e-30], [1e-30, 1e-12, 0.5], [0.001, 0.0011, 0.002], [0.9, 0.8, 0.85]]
)
@pytest.mark.parametrize("budget", [1, 2**20])
def test_means_keep_their_relative_accuracy(p, name, values, budget):
    truths = leaf(values)
    sat = fol.compile("forall x: P(x)", forall=f"{name}({p})", memory_budget=budget)(P=truths).sat
    sat.backward()
    with mpmath.workdps(80):
        value, slopes = exact_mean([mpmath.mpf(value) for value in truths.tolist()], p, name == "pmean_error")
    assert sat.item() == pytest.approx(value, rel=3e-5, abs=0)
    assert truths.grad.tolist() == pytest.approx(slopes, rel=1e-4, abs=1e-30)


def test_tiny_truths_survive_the_default_sat():
    result = fol.compile("for P in {A, B}: forall x: P(x)")(
        A=torch.full((2,), 1e-30), B=torch.full((2,), 3e-30)
    )
    assert [result.sat.item(), result["#1"].item()] == pytest.approx([2e-30, 2e-30], rel=1e-5, abs=0)


@pytest.mark.parametrize("unit", [1e-50, 1e38])
def test_only_the_ratios_of_weights_matter_to_a_mean(unit):
    named = fol.compile("@weight(w) A\n@weight(v) B", sat="mean")(A=0.2, B=0.8, w=3 * unit, v=unit)
    literal = fol.compile(f"@weight({3 * unit}) A\n@weight({unit}) B", sat="mean")(A=0.2, B=0.8)
    assert [named.sat.item(), literal.sat.item()] == pytest.approx([0.35, 0.35])


def test_negated_logits_are_not_rounded():
    z = torch.tensor([[40.0, 0.0, -1.0]])
    theory = fol.compile("family C(_) = {a, b, c}\nforall x: ~a(x)", forall="mean")
    assert theory(C=fol.logits(z)).sat.item() == pytest.approx(math.exp(-40), rel=1e-5, abs=0)
    expected = math.exp(-40) + math.exp(-41)
    assert theory(C=fol.logits(z, softmax=True)).sat.item() == pytest.approx(expected, rel=1e-5, abs=0)


@pytest.mark.parametrize("aggregator", ["gmean", "prod", "pmean_error(2)"])
@pytest.mark.parametrize("source", ["forall x: P(x)", "~exists x: ~P(x)", "forall x: ~P(x) -> false"])
def test_in_log_space_a_hopeless_atom_gets_its_full_gradient(aggregator, source):
    z = leaf([-200.0])
    log_sat = fol.compile(source, space="log", forall=aggregator, sat=aggregator)(P=fol.logits(z)).log_sat
    log_sat.backward()
    assert (log_sat.item(), z.grad.item()) == pytest.approx((-200, 1), rel=1e-4)


def test_log_space_gives_the_cross_entropy():
    z, labels = torch.randn(20, 5) * 30, torch.randint(5, (20,))
    theory = fol.compile(
        "family C(_) = 5\nforall s: C(row(s), s.label)", space="log", forall="gmean", sat="gmean"
    )
    log_sat = theory(Thing={"label": labels}, C=fol.logits(z, softmax=True)).log_sat
    torch.testing.assert_close(-log_sat, torch.nn.functional.cross_entropy(z, labels))


def test_a_product_of_zeros_under_a_mask_has_a_finite_gradient_in_log_space():
    p = leaf([1.0, 0.7, 0.1], torch.float64)
    source = "forall[pmean_error(3)] x, y where x != y: x = y & ~P(y) -> P(x) | L(y)"
    fol.compile(source, space="log")(P=p, L=torch.ones(3)).loss.backward()
    assert p.grad.tolist() == [0, 0, 0]


def test_the_log_of_a_false_theory_is_minus_infinity():
    for space in ("linear", "log"):
        assert (
            fol.compile("forall x: P(x)", forall="gmean", space=space)(P=torch.tensor([0, 0.5])).log_sat
            == -math.inf
        )


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (torch.float32, torch.float32),
        (torch.float64, torch.float64),
        (torch.bfloat16, torch.float32),
        (torch.float16, torch.float32),
    ],
)
def test_types(given, expected):
    seen, z = [], leaf([0.5, -1.0], given)

    def label_is_odd(label):
        seen.append(label.dtype)
        return (label % 2).to(given)

    source = "forall s: P(row(s)) -> Odd(s.label)\nforall s: s.label > 3"
    result = fol.compile(source)(
        Thing={"label": torch.tensor([3, 4], dtype=torch.int32)}, P=fol.logits(z), Odd=label_is_odd
    )
    result.loss.backward()
    assert (result.sat.dtype, result.truths.dtype, z.grad.dtype, seen) == (
        expected,
        expected,
        given,
        [torch.int32],
    )


def test_a_float_in_the_source_equals_the_same_float_in_float32_data():
    source = "exists[max] x: x = 0.1\nexists[max] x: x = 0.3\nexists[max] x: x = 0.4"
    assert fol.compile(source)(Thing=torch.tensor([0.1, 0.3])).truths.tolist() == [1, 1, 0]


@pytest.mark.parametrize("crossed_first", [False, True])
def test_paired_and_crossed_rows_of_the_same_data(crossed_first):
    seen = []

    def p(a, b):
        seen.append(len(a))
        return (a == b).float()

    axioms = ["paired: forall (a, b) in Both: P(a, b)", "crossed: forall a in A, b in B: P(a, b)"]
    a = torch.arange(10.0)
    result = fol.compile("\n".join(axioms[:: -1 if crossed_first else 1]), forall="mean")(
        Both=(a, a), A=a, B=a, P=p
    )
    assert seen == [10 + 100]
    assert (result["paired"].item(), result["crossed"].item()) == pytest.approx((1, 0.1))


def test_trainable_constants_get_gradients_on_every_step():
    centre, rows = torch.nn.Parameter(torch.zeros(2)), torch.nn.Parameter(torch.ones(3, 2))
    theory = fol.compile("forall x: x ~= centre", {"centre": centre, "Thing": rows})
    optimizer = torch.optim.SGD(theory.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        theory().loss.backward()
        assert centre.grad.abs().min() > 0 and rows.grad.abs().min() > 0
        optimizer.step()


def test_many_distances_at_once():
    points = torch.rand(200, 3, dtype=torch.float64, requires_grad=True)
    truths = fol.compile("").query("x, y in D: y ~= x * 2", D=points)
    expected = (-torch.linalg.vector_norm(points - 2 * points[:, None], dim=-1)).exp()
    torch.testing.assert_close(truths, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value.sum(), points) for value in (truths, expected)))


@pytest.mark.parametrize(("rows", "width"), [(2, 1), (2, 3), (200, 3)])
def test_equal_vectors_are_similar_with_gradient_zero(rows, width):
    points = torch.ones(rows, width, requires_grad=True)
    result = fol.compile("forall x, y: x ~= y")(Thing=points)
    result.loss.backward()
    assert result.sat == 1 and points.grad.count_nonzero() == 0


@pytest.mark.parametrize("aggregator", ["pmean(p)", "pmean_error(p)"])
@pytest.mark.parametrize("p", [-2.0, 0.0, 0.2, 3.0])
@pytest.mark.parametrize("space", ["linear", "log"])
def test_weights_and_exponents_are_differentiable(aggregator, p, space):
    theory = fol.compile(
        "@weight(w) forall x: P(x)\nforall x: ~P(x)", forall=aggregator, sat=aggregator, space=space
    )
    inputs = (leaf([0.2, 0.5, 0.7], torch.float64), leaf(2.0, torch.float64), leaf(p, torch.float64))
    assert torch.autograd.gradcheck(lambda P, w, p: theory(P=P, w=w, p=p).sat, inputs, eps=1e-5)


@pytest.mark.parametrize("aggregator", ["pmean_error(2)", "pmean(3)", "hmean", "gmean"])
def test_second_derivatives(aggregator):
    theory = fol.compile(
        "forall x: exists y where x != y: P(x) -> P(y)", forall=aggregator, exists=aggregator
    )
    assert torch.autograd.gradgradcheck(lambda p: theory(P=p).sat, leaf([0.2, 0.5, 0.7], torch.float64))


@pytest.mark.parametrize(("aggregator", "expected"), [("mean", 0.5), ("sum", 0.5), ("prod", math.exp(-0.5))])
def test_a_sample_estimates_its_quantifier(aggregator, expected):
    n = 1000
    truths = {
        "mean": torch.rand(n, n),
        "sum": torch.rand(n, n) / n**2,
        "prod": 1 - torch.rand(n, n, dtype=torch.float64) / n**2,
    }
    theory = fol.compile("@sample(20000) forall x, y: R(x, y)", forall=aggregator, max_instances=30_000)
    estimates = [theory(R=truths[aggregator]).sat.item() for _ in range(2)]
    assert estimates == pytest.approx([expected] * 2, abs=0.02)
    assert estimates[0] != estimates[1]


def test_a_sample_is_seeded_respects_guards_and_is_exact_in_eval_mode():
    seen = []

    def p(x, y):
        seen.append((x.tolist(), y.tolist()))
        return ((x + y) / 200).expand(2, -1).t()

    source = """
        family P(_, _) = {a, b}
        relation E(Thing, Thing, P)
        @sample(5) for r in P: forall x, y where E(x, y, r): r(x, y)
    """
    edges = [(at, at + 1, 0) for at in range(50)] + [(70, 80, 1), (90, 80, 1)]
    theory = fol.compile(source, {"P": p, "E": edges, "Thing": 100}, forall="mean")
    for _ in range(2):
        torch.manual_seed(1)
        assert theory().truths[1].item() == pytest.approx(0.8)
    assert seen[0] == seen[1]
    assert 3 <= len(seen[0][0]) <= 7
    assert theory.eval()().truths[0].item() == pytest.approx(0.25)


@pytest.mark.parametrize("optimize", [True, False])
def test_the_loss_keeps_its_slope_when_sat_is_tiny(optimize):
    truths = torch.tensor([1e-9, 0.5], requires_grad=True)
    loss = fol.compile("forall[prod] x: P(x)", space="log", sat="prod", optimize=optimize)(P=truths).loss
    assert torch.autograd.grad(loss, truths)[0].tolist() == pytest.approx([-0.5, -1e-9], rel=1e-5)
