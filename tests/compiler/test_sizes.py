"""A result does not depend on how large the inputs are, nor on things that its formula does not name."""

import numpy
import pytest
import torch
from torch import nn

import fol
from tests.properties.harness import IN_TORCH


class Centred(nn.Module):
    """Its rows interact, in a way that no list of layers would show."""

    def __init__(self):
        super().__init__()
        self.linear, self.gain = nn.Linear(2, 1), nn.Parameter(torch.ones(1))

    def forward(self, *arguments):
        hidden = self.linear(torch.cat(arguments, 1))
        return torch.sigmoid(hidden - self.gain * hidden.mean())


def batch_sizes(module):
    seen = []
    module.register_forward_pre_hook(lambda _, arguments: seen.append(len(arguments[0])))
    return seen


@pytest.mark.parametrize("rows", [3, 2049])
@pytest.mark.parametrize("atom", ["P({})", "Q(f({}))", "R({})"])
def test_a_network_gets_all_its_domains_as_one_batch(rows, atom):
    net, a, b = Centred(), torch.randn(rows, 2) + 3, torch.randn(rows, 2) - 3
    source = f"forall x in A: {atom.format('x')}\nforall x in B: {atom.format('x')}"
    groundings = {"P": net, "f": net, "Q": lambda value: value, "R": lambda record: net(record["x"])}
    data = {"A": {"x": a}, "B": {"x": b}} if "R" in atom else {"A": a, "B": b}
    theory = fol.compile(
        source, {name: g for name, g in groundings.items() if name + "(" in atom}, forall="mean"
    )
    torch.testing.assert_close(theory(data).truths, net(torch.cat([a, b])).view(2, -1).mean(1))


@pytest.mark.parametrize("training", [True, False])
def test_pairs_come_in_chunks_only_if_the_rows_do_not_interact(training):
    points = torch.linspace(-3, 3, 400)[:, None]
    pairs = torch.cartesian_prod(points[:, 0], points[:, 0]).split(1, 1)
    for net, is_whole in [(Centred(), True), (fol.nn.MLP(2, hidden=[2], dropout=0.5), False)]:
        seen = batch_sizes(net.train(training))
        truths = fol.compile("").query("x, y: R(x, y)", R=net, Thing=points)
        assert (max(seen) == 400**2) == is_whole
        if is_whole or not training:
            torch.testing.assert_close(truths, net(*pairs).view(400, 400))


def test_running_statistics_count_only_real_batches():
    norm = nn.BatchNorm1d(2)
    net = nn.Sequential(norm, nn.Linear(2, 1), nn.Sigmoid())
    theory = fol.compile("forall x, y: R(x, y)", {"R": lambda x, y: net(torch.cat([x, y], 1))})
    for rows in (400, 0):
        theory(Thing=torch.ones(rows, 1))
    assert norm.num_batches_tracked == 1
    assert norm.running_mean.tolist() == pytest.approx([0.1, 0.1])


@pytest.mark.parametrize("wrap", [lambda net: net, lambda net: lambda x: net(x)])
@pytest.mark.parametrize("atom", ["P(x)", "P(x) ~= 1"])
def test_the_call_on_an_empty_batch_gives_gradients_of_zero(wrap, atom):
    net = Centred()
    fol.compile(f"forall x where x[0] > 100: {atom}", {"P": wrap(net)})(
        Thing=torch.randn(5, 2)
    ).loss.backward()
    assert [parameter.grad.abs().sum() for parameter in net.parameters()] == [0, 0, 0]


@pytest.mark.parametrize("logic", ["product", "lukasiewicz", "yager(2)"])
@pytest.mark.parametrize(
    "source",
    [
        "forall x, y: P(x) <-> P(y)",
        "forall[pmean(p)] x, y: P(x) | x ~= y",
        "forall x: exists y: P(x) xor P(y)",
    ],
)
@pytest.mark.parametrize("optimize", [True, False])
def test_higher_derivatives_through_loops_and_tiles(logic, source, optimize):
    inputs = [torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in (9, (9, 2), ())]

    def derivatives(**options):
        bindings = {"P": inputs[0], "Thing": inputs[1]} | ({"p": inputs[2] + 2} if "(p)" in source else {})
        value, found = fol.compile(source, logic=logic, **options)(bindings).loss, []
        for _ in range(3):
            found.append(torch.autograd.grad(value, inputs, create_graph=True, materialize_grads=True))
            value = sum(slope.square().sum() for slope in found[-1])
        return found

    torch.testing.assert_close(
        derivatives(memory_budget=4000, optimize=optimize), derivatives(optimize=set())
    )


@pytest.mark.parametrize("p", [-1.5, 0.0, 0.3, 2.0])
@pytest.mark.parametrize("space", ["linear", "log"])
def test_second_derivatives_by_an_exponent_and_a_weight(p, space):
    theory = fol.compile(
        "@weight(w) forall x: P(x)\nforall x: ~P(x)", forall="pmean(p)", sat="pmean(p)", space=space
    )
    inputs = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in ([0.2, 0.7], 2, p)]
    assert torch.autograd.gradgradcheck(lambda P, w, p: theory(P=P, w=w, p=p).sat, inputs, eps=1e-4)


def test_second_derivatives_of_many_distances():
    points = torch.rand(200, 3, dtype=torch.float64, requires_grad=True)

    def second(truths):
        (slope,) = torch.autograd.grad(truths.sum(), points, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), points)

    expected = (-(points[:, None] - points - 1).square().sum(-1).sqrt()).exp()
    torch.testing.assert_close(
        second(fol.compile("").query("x, y: x ~= y + 1", Thing=points)), second(expected)
    )


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(("aggregator", "expected"), [("mean", 0.001), ("sum", 0.001 * 3990 / 10)])
def test_a_sample_is_among_the_instances_that_pass(aggregator, expected, optimize):
    seen = []

    def p(x, y):
        seen.append(y - x)
        return torch.full(x.shape, 0.001 if aggregator == "mean" else 0.0001)

    source = "@sample(400) forall x, y where t(x) < y & y < x + 5: P(x, y)"
    theory = fol.compile(source, {"P": p, "t": lambda x: x}, forall=aggregator, optimize=optimize)
    assert theory(Thing=1000).sat.item() == pytest.approx(expected, rel=0.2)
    assert 350 < len(seen[0]) <= 400 and set(seen[0].tolist()) == {1, 2, 3, 4}


def test_a_sample_takes_each_of_few_passing_instances_once_for_each_axiom():
    source = "family C(_) = 3\n@sample(50) for k in C: forall x, y where x + y < 4 * k: k(x) -> k(y)"
    theory, table = fol.compile(source), torch.rand(600, 3)
    torch.testing.assert_close(theory(C=table).truths, theory.eval()(C=table).truths)


def test_a_sample_under_a_loose_guard_visits_few_instances():
    theory = fol.compile("@sample(100) forall x, y where x != y: P(x) -> P(y)", max_instances=1000)
    assert theory(P=torch.full((10**6,), 0.5)).loss.item() == pytest.approx(0.25)


LONG = 1_000_000
STAR = torch.stack([torch.zeros(LONG - 1, dtype=torch.long), torch.arange(1, LONG)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("forall c in Group: exists y where y.group = c: a(y)", {}),
        ("forall c in Group: exists[gmean] y where y.group = c: a(y)", {"space": "log"}),
        ("forall x, y where E(x, y): a(x) -> a(y)", {}),
        ("for k in C: forall x, y where E(x, y): k(x) -> k(y)", {}),
        ("for k in C: forall x, y where E(x, y): k(x) -> ~k(y) & k(x)", {"logic": "lukasiewicz"}),
        ("for k in C, j in C: forall x: k(x) -> j(x)", {}),
        ("forall x, c in Group: a(x) -> G(c)", {}),
        ("forall x, c in Group: a(x) <-> G(c)", {}),
    ],
)
@pytest.mark.parametrize("optimize", [True, IN_TORCH])
def test_long_float32_sums_do_not_drift(source, options, optimize):
    source = source.replace("x, c in", "x in Thing, c in")
    theory = fol.compile(f"family C(Thing) = {{a, b, c2, d, e, f}}\n{source}", optimize=optimize, **options)

    def run(dtype):
        tables = {"C": torch.full((LONG, 6), 0.3, dtype=dtype), "G": torch.full((2,), 0.3, dtype=dtype)}
        others = {"Thing": {"group": STAR[0, :1].expand(LONG)}, "Group": 2, "E": STAR}
        for table in tables.values():
            table.requires_grad_()
        loss = theory({n: v for n, v in (tables | others).items() if n in theory.knowledge.symbols}).loss
        slopes = torch.autograd.grad(loss, list(tables.values()), materialize_grads=True)
        return loss.float(), slopes[0][:2].float(), slopes[1].float()

    torch.testing.assert_close(run(torch.float32), run(torch.float64), rtol=1e-4, atol=1e-12)


def test_the_moves_of_a_hub_do_not_drift():
    moved = fol.Enhancer("forall x, y where E(x, y): P(x) -> P(y)", 0.6)(P=torch.zeros(LONG), E=STAR)["P"]
    assert moved[0].item() == pytest.approx(-0.3 * (LONG - 1), rel=1e-6)


@pytest.mark.parametrize(
    "guard",
    [
        "x >= limit",
        "x >= 0.7",
        "x - limit >= 0",
        "x >= (row(x) * 0 + 7) / 10",
        "f(limit) <= x",
        "x >= detach(limit)",
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_python_float_takes_the_type_of_the_value_beside_it(guard, dtype):
    same = nn.Linear(1, 1, bias=False).requires_grad_(False)
    same.weight.fill_(1)
    same.register_forward_pre_hook(lambda _, arguments: arguments[0][:, None])
    theory = fol.compile(f"const limit\nfunc f(_)\nforall x where {guard}: P(row(x))", forall="mean")
    assert theory(Thing=torch.tensor([0.7, 0.9]), limit=0.7, f=same, P=numpy.array([0, 1], dtype)).sat == 0.5


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_arithmetic_on_integers_does_not_depend_on_the_type_of_the_truths(dtype):
    theory = fol.compile("forall x where x / 2 > 1000000000.25: P(row(x))", forall="mean")
    assert (
        theory(Thing=torch.tensor([2 * 10**9, 2 * 10**9 + 1]), P=torch.tensor([0, 0.5], dtype=dtype)).sat
        == 0.5
    )


@pytest.mark.parametrize("weight", ["0", "w"])
@pytest.mark.parametrize("sat", ["pmean_error(2)", "hmean", "min", "prod", "sum"])
@pytest.mark.parametrize("space", ["linear", "log"])
def test_weight_zero_keeps_nan_out_of_sat_and_its_gradient(weight, sat, space):
    source = f"forall x: P(x) & P(x)\n@weight({weight}) forall x: P(x) & Q(x)"
    p, q = torch.full((3,), 0.5, requires_grad=True), torch.full((3,), torch.nan)
    result = fol.compile(source, sat=sat, space=space, validate=False)(
        {"w": 0} if weight == "w" else {}, P=p, Q=q
    )
    result.sat.backward()
    assert [result.sat.item(), *p.grad.tolist()] == pytest.approx([0.25, 1 / 3, 1 / 3, 1 / 3])
    assert result.truths[1].isnan()


@pytest.mark.parametrize("aggregator", ["mean", "pmean_error(2)", "pmean(3)", "prod", "prob_sum"])
@pytest.mark.parametrize("values", [[0.0, 0.5], [1.0, 0.5], [0.0, 1.0, 0.25]])
def test_in_log_space_truths_of_zero_and_one_have_their_linear_gradient(aggregator, values):
    source = "both: for R in {P, Q}: forall x: R(x)\nforall x: P(x) -> Q(x)"
    p = torch.tensor(values, requires_grad=True)
    z = torch.randn(len(values), requires_grad=True)

    def slopes(space):
        theory = fol.compile(source, {"P": p, "Q": fol.logits(z)}, space=space, forall=aggregator)
        result = theory()
        read = [result.loss, result.log_sat, result["both"], *result.truths, theory.query("x: ~P(x)").sum()]
        return [torch.autograd.grad(v, (p, z), retain_graph=True, materialize_grads=True) for v in read]

    torch.testing.assert_close(slopes("log"), slopes("linear"))


def test_a_network_that_a_function_hides_gets_one_batch_too():
    nets = {"p": nn.Sequential(nn.BatchNorm1d(1), nn.Sigmoid())}
    a, b = torch.randn(400, 1) + 3, torch.randn(3, 1) - 3
    theory = fol.compile("forall x in A, y in A: P(x, y)\nforall x in B: P(x, x)", forall="mean")
    bindings = {"A": {"v": a, "w": a}, "B": {"w": b + 9, "v": b}, "P": lambda x, _: nets["p"](x["v"])}
    truths = theory(bindings).truths
    assert nets["p"][0].num_batches_tracked == 1
    torch.testing.assert_close(truths[1], nets["p"](torch.cat([a.repeat(400, 1), b]))[-3:].mean())


def test_a_sample_shares_a_function_of_one_variable_with_its_guard():
    net = nn.Sequential(nn.Linear(2, 8), nn.Dropout(), nn.Linear(8, 1))
    seen = batch_sizes(net)
    theory = fol.compile("@sample(64) forall x, y where f(x) > f(y): f(x) > f(y)", {"f": net})
    assert theory(Thing=torch.randn(300, 2)).sat == 1
    assert [size for size in seen if size] == [300]


def test_an_empty_batch_leaves_a_sparse_embedding_sparse():
    vectors = nn.Embedding(3, 1, sparse=True)
    theory = fol.compile("forall x where x > 5: P(x) & Q", {"P": fol.logits(vectors), "Thing": 3})
    theory(Q=torch.tensor(0.5, requires_grad=True)).loss.backward()
    assert vectors.weight.grad is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_float_for_a_function_has_the_type_of_its_own_axioms_data(dtype):
    theory = fol.compile("a: forall x: x = g(0.1)\nB", {"g": lambda value: value})
    assert theory(Thing=torch.tensor([0.1]), B=torch.tensor(0.5, dtype=dtype))["a"] == 1


@pytest.mark.parametrize("weight", ["0", "w"])
@pytest.mark.parametrize("optimize", [True, False])
def test_weight_zero_keeps_an_infinite_slope_out_of_the_gradient(weight, optimize):
    points = torch.rand(3, requires_grad=True)
    groundings = {"P": torch.sigmoid, "Near": lambda a, b: (-(a - b).square().sqrt()).exp()}
    theory = fol.compile(
        f"forall x: P(x)\n@weight({weight}) forall x, y: Near(x, y)", groundings, optimize=optimize
    )
    theory({"w": 0} if weight == "w" else {}, Thing=points).loss.backward()
    assert (points.grad < 0).all()


@pytest.mark.parametrize("aggregator", ["pmean(2)", "pmean(3)", "pmean_error(3)", "hmean"])
def test_second_derivatives_with_a_group_that_a_mask_empties(aggregator):
    theory = fol.compile(f"forall x: exists[{aggregator}] y where y < x: P(y)")
    p = torch.tensor([0.2, 0.5, 0.7], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda p: theory(P=p).sat, p)
