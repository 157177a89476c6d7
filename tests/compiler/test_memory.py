"""A call stays within its memory budget, and its work follows the instances that pass the guard."""

import gc
import re
from itertools import accumulate

import pytest
import torch
from torch import nn
from torch.autograd.profiler import profile

import fol
from fol.runtime.truth.aggregators import Aggregator
from tests.compiler.test_sizes import Centred, batch_sizes
from tests.properties.harness import IN_TORCH, as_if_huge

BUDGET, SMALL = 1 << 22, 1 << 20


def peak_of(action):
    gc.collect()  # what earlier calls left would be taken off the peak as it is freed
    with profile(profile_memory=True, use_kineto=True) as record:
        action()
    changes = [event for event in record.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns())))


def star(nodes):
    leaves = torch.arange(1, nodes)
    return torch.stack([torch.cat([leaves, leaves * 0]), torch.cat([leaves * 0, leaves])])


def bindings_for(source, rows):
    fields = {"c": torch.arange(rows) % 2, "t": torch.arange(rows), "f": torch.randn(rows, 4)}
    known = {
        "P": fol.logits(torch.randn(rows, requires_grad=True)),
        "E": star(rows),
        "N": fol.nn.MLP(4, hidden=[4]),
        "S": fol.nn.MLP(8, hidden=[32]),
        "Near": lambda a, b: (a - b).abs() < 2,
    }
    return {"D": fields} | {name: value for name, value in known.items() if f"{name}(" in source}


def slopes_of(value, bindings):
    inputs = [getattr(each, "grounding", each) for each in bindings.values()]
    leaves = [leaf for each in inputs if isinstance(each, nn.Module) for leaf in each.parameters()]
    return torch.autograd.grad(
        value, leaves + [each for each in inputs if getattr(each, "requires_grad", False)]
    )


LARGE = [
    ("forall x, y in D: S(x.f, y.f) -> ~N(x.f)", 350),
    ("forall x, y in D where x != y: S(x.f, y.f) -> P(y)", 300),
    ("forall x, y in D: N(x.f - detach(x.f * y.f)) -> P(y)", 400),
    ("forall x, y in D where x.c = y.c: N(x.f) <-> N(y.f)", 800),
    ("forall a, p, q in D where a.c = p.c & a.c != q.c: S(a.f, p.f) & ~S(a.f, q.f)", 120),
    ("forall x, y, z in D where E(x, y) & E(y, z): P(x) & P(y) -> P(z)", 1000),
    ("forall x, y in D: (exists z in D where E(x, z) & E(z, y): P(z)) -> P(x)", 700),
    ("forall x, y in D where Near(x.t, y.t): P(x) -> P(y)", 1000),
]


@pytest.mark.slow
@pytest.mark.parametrize(("source", "rows"), LARGE)
def test_a_large_call_stays_within_twice_the_budget_and_keeps_its_values(source, rows):
    bindings, found = bindings_for(source, rows), []

    def run(budget):
        loss = fol.compile(source, memory_budget=budget, optimize=IN_TORCH)(bindings).loss
        found.append((loss, slopes_of(loss, bindings)))

    assert peak_of(lambda: run(BUDGET)) < 2 * BUDGET < peak_of(lambda: run(1 << 34))
    torch.testing.assert_close(*found, rtol=2e-3, atol=1e-7)


def test_a_component_of_computed_vectors_holds_no_vectors():
    theory, rows = fol.compile("forall x, y: P((x - y)[1])", memory_budget=BUDGET), torch.rand(150, 256)
    found = []
    assert peak_of(lambda: found.append(theory(P=torch.sigmoid, Thing=rows).loss)) < 2 * BUDGET
    torch.testing.assert_close(found[0], (rows[:, 1] - rows[:, 1, None]).sigmoid().square().mean().sqrt())


@pytest.mark.parametrize(("source", "rows"), LARGE[:2] + LARGE[3:5])
def test_explain_gives_the_peak(source, rows):
    theory, bindings = (
        fol.compile(source, memory_budget=BUDGET, optimize=IN_TORCH),
        bindings_for(source, rows),
    )
    told = float(re.search(r"Peak memory: about ([\d.]+) MB", theory.explain(bindings))[1]) * 1e6
    assert 0.5 < told / peak_of(lambda: theory(bindings).loss.backward()) < 2


@pytest.mark.parametrize(
    ("source", "loss"),
    [
        ("forall x, y in D where x.c = y.c: P(x) -> P(y)", 0.25),
        ("forall x in D: exists y in D where x.c = y.c: P(y)", 0.5),
        ("@sample(100) forall x, y in D where x.c = y.c: P(x) <-> P(y)", 0.4375),
        ("@sample(100) forall x, y, z, w in D where E(x, y) & E(y, z) & z.t = w.t: P(x) -> P(w)", 0.25),
        ("forall x, y in D where x.t < y.t & y.t < x.t + 5: P(x) -> P(y)", 0.25),
        (
            "forall x, y in D where x.t < y.t & y.t < x.t + 3: P(x) -> P(y)\n"
            "forall x, y in D where x.t < y.t & y.t < x.t + 5: P(x) -> P(y)",
            0.25,
        ),
        (
            "forall x, y in D where y.t - x.t = 2: P(x) -> P(y)\n"
            "forall x, y in D where y.t - x.t = 3: P(x) -> P(y)",
            0.25,
        ),
        (
            "forall x, y in D where x.t < y.t / 2 & y.t / 2 < x.t + 4: P(x) -> P(y)\n"
            "forall x, y in D where x.t < y.t / 3 & y.t / 3 < x.t + 4: P(x) -> P(y)",
            0.25,
        ),
        ("forall x, y in D where y.t - x.t = 2: P(x) -> P(y)", 0.25),
        ("forall x, y in D where y.t > 1000 * x.t: P(x) -> P(y)", 0.25),
        ("forall x, y in D where E(x, y) | x = y: P(x) -> P(y)", 0.25),
        ("forall x, y, z in D where x.c = y.c & y.t = z.t & z.t = x.t: P(x) <-> P(z) & P(y)", 0.453125),
        ("forall x, y, z in D where E(x, y) & E(y, z) & E(x, z): P(x) & P(y) -> P(z)", 0),
        ("relation E(D, D)\nforall x, y in D where x != y: E(x, y) & P(x) -> P(y)", 0.25 * (2 / 3000) ** 0.5),
        ("relation E(D, D)\nforall x, y in D where x.c != y.c: E(x, y) -> P(y)", 0.5 * (2 / 3000) ** 0.5),
    ],
)
def test_the_work_follows_what_passes(source, loss):
    bindings = bindings_for(source, 3000) | {"P": torch.full((3000,), 0.5)}
    theory = fol.compile(source, max_instances=100_000, memory_budget=BUDGET, optimize=IN_TORCH)
    assert theory(bindings).loss.item() == pytest.approx(loss, rel=1e-3)


def test_a_long_at_most_one_stays_within_the_budget():
    source = "family C(D) = 70\nforall x, y in D: at_most_one(C(x), P(y))"
    bindings = {"C": (torch.rand(60, 70) / 50).requires_grad_(), "P": torch.rand(60)}
    theory = fol.compile(source, memory_budget=BUDGET, optimize=IN_TORCH)
    assert peak_of(lambda: theory(bindings).loss.backward()) < 2 * BUDGET


def test_a_range_rounds_as_its_comparisons_do_and_leaves_nan_out():
    times = torch.cat([torch.arange(2100) * 0.1, torch.tensor([torch.nan, torch.inf, -torch.inf])])
    gaps, p = times - times[:, None], torch.rand(len(times))
    theory = fol.compile("forall[mean] x, y where 0.1 <= y - x & y - x < 0.3: P(x)", max_instances=10**5)
    expected = p[((gaps >= 0.1) & (gaps < 0.3)).nonzero()[:, 0]].mean()
    torch.testing.assert_close(theory(Thing=times, P=p).sat, expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_range_leaves_out_the_difference_of_two_infinities(sign):
    values, p = torch.tensor([0, 1, 2, 3, *[torch.inf] * 5, torch.nan]) * sign, torch.rand(10, 10)
    guard = "x - y <= x" if sign > 0 else "x - y >= x"
    theory = fol.compile(f"forall[mean] x, y where {guard} & x != y: P(x, y)", optimize=IN_TORCH)
    x = values[:, None]
    passes = ((x - values) * sign <= x * sign) & ~torch.eye(10, dtype=torch.bool)
    with as_if_huge():
        torch.testing.assert_close(theory(Thing=values, P=p).sat, p[passes].mean())


def test_a_piece_weighs_as_much_as_its_pairs_however_long_its_runs_are():
    values = torch.tensor([0, 1, 1, 9, 0, 0, 0, 1, 9, 0, 1, 0, 0, 1.0])
    p, x = torch.rand(14, 14, dtype=torch.float64), values[:, None]
    theory = fol.compile("forall x, y where y - x >= x: P(x, y)", memory_budget=1500, optimize=IN_TORCH)
    with as_if_huge():
        loss = theory(Thing=values, P=p).loss
    torch.testing.assert_close(loss, (1 - p[values - x >= x]).square().mean().sqrt())


def test_a_sample_of_pieces_weighs_each_by_its_instances():
    source = "@sample(4000) forall[mean] x, y, z, w in D where E(x, y) & E(y, z) & E(z, w) & x.t < 200: P(x)"
    bindings = bindings_for(source, 600) | {"P": (torch.arange(600) == 0).float()}
    theory = fol.compile(source, memory_budget=SMALL, optimize=IN_TORCH)
    assert theory(bindings).sat.item() == pytest.approx(599 / (599 + 199), abs=0.04)


class Hidden(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values, gain):
        ctx.save_for_backward(values, gain)
        return values * gain

    @staticmethod
    def backward(ctx, gradient):
        values, gain = ctx.saved_tensors
        return gradient * gain, (gradient * values).sum()


@pytest.mark.parametrize("scale", [torch.mul, Hidden.apply])
def test_recomputed_chunks_have_the_same_dropout_and_reach_what_a_function_hides(scale):
    gain, points = torch.ones((), requires_grad=True), torch.randn(120, 4, requires_grad=True)
    net, doubled = fol.nn.MLP(8, hidden=[64], dropout=0.5, logits=True), gain * 2
    theory = fol.compile(
        "pred R(_, _)", {"R": lambda x, y: scale(net(x, y).sigmoid() / 4, doubled)}, memory_budget=SMALL
    )
    total = theory.query("x, y: R(x, y)", Thing=points).sum()
    net.eval()
    by_doubled, by_gain, by_points = torch.autograd.grad(total, [doubled, gain, points])
    torch.testing.assert_close([by_doubled * 2, by_gain], [total, total], rtol=1e-5, atol=0)
    assert by_points.all()


def test_recomputed_chunks_reach_hidden_weights_whose_results_go_on_through_torch():
    gain, points = torch.ones((), requires_grad=True), torch.randn(120, 4)
    net = fol.nn.MLP(8, hidden=[64])
    theory = fol.compile(
        "pred R(_, _)", {"R": lambda x, y: Hidden.apply(net(x, y), gain) / 2}, memory_budget=SMALL
    )
    total = theory.query("x, y: R(x, y)", Thing=points).sum()
    torch.testing.assert_close(torch.autograd.grad(total, gain)[0], total)


def test_recomputed_chunks_have_the_weights_of_a_functional_call():
    points, net, found = torch.randn(120, 4), fol.nn.MLP(8, hidden=[64]), []
    for budget in (SMALL, 1 << 30):
        theory = fol.compile("forall x, y: R(x, y)", {"R": net}, memory_budget=budget, optimize=IN_TORCH)
        weights = {name: each * 2 for name, each in theory.named_parameters()}
        loss = torch.func.functional_call(theory, weights, (), {"Thing": points}).loss
        found.append(torch.autograd.grad(loss, list(net.parameters())))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(("scale", "factor"), [(torch.mul, 1), (torch.mul, 0.5), (Hidden.apply, 0.5)])
def test_a_callable_that_reads_something_else_in_the_backward_pass_is_refused(scale, factor):
    gain, net = torch.ones((), requires_grad=factor == 1), fol.nn.MLP(8, hidden=[64])
    theory = fol.compile("pred R(_, _)", {"R": lambda x, y: scale(net(x, y), gain)}, memory_budget=SMALL)
    total = theory.query("x, y: R(x, y)", Thing=torch.randn(120, 4)).sum()
    gain = gain * factor
    with pytest.raises(fol.BindingError, match="was replaced between the call and its backward pass"):
        total.backward()


def test_a_change_of_plan_calls_no_grounding_twice():
    norm = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 1))
    source = "forall x, y in D where f(x.f) < f(y.f): N(x.f + y.f)"
    fol.compile(source, {"f": norm}, memory_budget=SMALL)(bindings_for(source, 300))
    assert norm[0].num_batches_tracked == 1


def test_rows_that_interact_stay_one_batch_in_pieces_too():
    net, points = Centred(), torch.randn(250, 1)
    seen = batch_sizes(net)
    sat = fol.compile("forall[mean] x, y where x != y: R(x, y)", memory_budget=SMALL)(R=net, Thing=points).sat
    assert max(seen) == 250 * 249
    rows = (~torch.eye(250, dtype=torch.bool)).nonzero().T
    torch.testing.assert_close(sat, net(*points[rows]).mean())


def test_violations_queries_and_an_enhancer_go_in_pieces_too():
    source = "forall x, y, z where E(x, y) & E(y, z): P(x) & P(y) -> P(z)"
    edges, logits = star(400), torch.randn(400, dtype=torch.float64)

    def results(budget):
        theory = fol.compile(
            source, {"E": edges, "P": fol.logits(logits)}, memory_budget=budget, optimize=IN_TORCH
        )
        worst = [(each.truth, each.individuals) for each in theory.violations(k=3)["#1"]]
        answer = theory.query("x, z: exists y where E(x, y) & E(y, z): P(y) & P(x)")
        return worst, answer, fol.Enhancer(source, memory_budget=budget)(E=edges, P=logits)["P"]

    (worst, *tables), (expected, *whole) = results(SMALL), results(1 << 30)
    assert worst == expected
    torch.testing.assert_close(tables, whole)


def test_lists_that_did_not_fit_are_not_kept():
    source = "forall x, y, z in D where E(x, y) & E(y, z): N(x.f) & N(y.f) -> N(z.f)"
    theory = fol.compile(source, memory_budget=BUDGET, optimize=IN_TORCH)

    def alive():
        gc.collect()
        return sum(each.numel() * each.itemsize for each in gc.get_objects() if type(each) is torch.Tensor)

    before = alive()
    theory(bindings_for(source, 350))
    assert alive() - before < BUDGET / 8


def test_what_cannot_fit_is_refused_with_its_place():
    with pytest.raises(fol.LimitError, match=r"(?s)an answer of shape \[300000, 300000\].*x, y: P"):
        fol.compile("").query("x, y: P(x) & P(y)", P=torch.rand(300_000))
    with pytest.raises(fol.LimitError, match="90,000,000,000 rows of predicate `R`"):
        fol.compile("forall x, y: R(x, y)")(Thing=torch.rand(300_000, 1), R=fol.nn.MLP(2))
    median = Aggregator("median", lambda values: values.median(-1).values)
    theory = fol.compile(
        "forall x: P(x)\nwide: forall x, y: P(x) -> P(y)", forall=median, memory_budget=BUDGET
    )
    with pytest.raises(fol.LimitError, match=r"(?s)must see all its values together.*wide: forall"):
        theory(P=torch.rand(2000))


@pytest.mark.parametrize("head", ["forall k in C: forall x, y in D", "forall x, y in D, k in C"])
def test_groups_take_an_axis_of_labels(head):
    source, groups = f"family C(D) = 3\n{head} where x.c = y.c: C(x, k) -> C(y, k)", torch.arange(100_000) % 2
    truths = torch.rand(100_000, 3, dtype=torch.float64)
    errors = [truths[at::2].square().mean(0) * (1 - truths[at::2]).square().mean(0) for at in range(2)]
    loss = fol.compile(source, max_instances=10**7)(D={"c": groups}, C=truths).loss
    torch.testing.assert_close(loss, torch.stack(errors).mean().sqrt())
