"""Each pass, shown by counting work."""

import pytest
import torch

import fol
from fol import testing
from tests.properties.harness import IN_TORCH


def family(name, signature, count):
    return f"family {name}({signature}) = {{{', '.join(f'{name}{at}' for at in range(count))}}}\n"


def graph_size(theory, **bindings):
    return len(theory.code(**bindings).splitlines())


class Recorder:
    """A grounding over row numbers that notes every tuple that it is given."""

    def __init__(self, columns=None):
        self.calls, self.columns = [], columns

    def __call__(self, *arguments):
        self.calls.append(list(zip(*(argument.tolist() for argument in arguments), strict=True)))
        truths = torch.sin(sum(argument * (at + 1.0) for at, argument in enumerate(arguments))).square()
        return truths if self.columns is None else truths[:, None].expand(-1, self.columns)

    @property
    def tuples(self):
        return sorted(row for call in self.calls for row in call)


@pytest.mark.parametrize("logic", ["product", "lukasiewicz"])
@pytest.mark.parametrize("guard", ["", "where E(x, y)"])
def test_ten_and_five_thousand_axioms_of_one_shape_give_the_same_graph(logic, guard):
    def size(count):
        rules = "".join(
            f"forall x, y {guard}: R{at % 70}(x, y) -> ~C{at * 7 % 100}(x)\n" for at in range(count)
        )
        theory = fol.compile(
            family("R", "_, _", 70) + family("C", "_", 100) + "relation E(_, _)\n" + rules, logic=logic
        )
        return graph_size(theory, R=torch.rand(3, 3, 70), C=torch.rand(3, 100), E=[(0, 1)])

    # Under a guard, fewer axioms than predicates pick their predicates before their rows, and more after.
    assert size(200 if guard else 10) == size(5000)


def test_axioms_over_separate_predicates_grow_the_graph_by_symbols_and_not_by_axioms():
    def size(count):
        rules = "".join(
            f"forall x: P{at % 4}(x) -> {'~' * (at % 8 < 4)}P{(at + 1) % 4}(x)\n" for at in range(count)
        )
        return graph_size(fol.compile(rules), **{f"P{at}": torch.rand(3) for at in range(4)})

    assert size(16) == size(800)


def test_facts_are_batched():
    def size(count):
        people = ", ".join(f"p{at}" for at in range(30))
        facts = "".join(f"Knows(p{at // 30}, p{at % 30})\n" for at in range(25, 25 + count))
        return graph_size(fol.compile(f"domain Person = {{{people}}}\n{facts}"), Knows=Recorder())

    assert size(10) == size(500)


def test_a_long_chain_is_rolled():
    def size(count):
        theory = fol.compile(family("C", "_", count) + "forall x: at_most_one(C(x))")
        return graph_size(theory, C=torch.rand(3, count))

    assert size(6) == size(60)


def test_a_flat_chain_of_ten_thousand():
    truths = torch.full((1, 10_000), 0.9999, dtype=torch.float64)
    source = "family C(_) = 10000\nforall x: " + " & ".join(f"C(x, {at})" for at in range(10_000))
    for logic, expected in [("product", 0.9999**10_000), ("godel", 0.9999)]:
        assert fol.compile(source, logic=logic)(C=truths).sat.item() == pytest.approx(expected)


def test_a_grounding_sees_each_tuple_once_in_one_call():
    ride = Recorder()
    fol.compile("forall x, y: ride(x, y) -> ~ride(y, x)\nforall x: ~ride(x, x)\nexists a, b: ride(b, a)")(
        Thing=4, ride=ride
    )
    assert len(ride.calls) == 1
    assert ride.tuples == [(x, y) for x in range(4) for y in range(4)]


def test_a_guard_that_keeps_ten_pairs_shows_the_model_ten_rows():
    pairs, near = [(at, 99 - at) for at in range(10)], Recorder(columns=2)
    source = "family Near(_, _) = {a, b}\nforall x, y where Pair(x, y): a(x, y) -> b(x, y)"
    for pair in (pairs, lambda x, y: (x < 10) & (x + y == 99)):
        near.calls.clear()
        fol.compile(source)(Thing=100, Pair=pair, Near=near)
        assert near.calls == [pairs]


def test_a_mask_hides_its_pairs_from_the_model():
    near = Recorder()
    fol.compile("forall x, y where x != y: Near(x, y)")(Thing=3, Near=near)
    assert near.tuples == [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)]


def test_a_function_in_a_guard_and_in_the_body_sees_no_tuple_twice():
    f = Recorder()
    source = "forall x, y where E(x, y) & f(x, y) > 0.5: P(f(y, x))"
    fol.compile(source)(Thing=3, E=[(0, 1), (1, 0), (0, 2), (2, 1)], f=f, P=lambda value: value)
    assert f.tuples == [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)]


def test_shifted_positions_share_a_call():
    tag = Recorder()
    fol.compile("forall t where t > 0: Tag(t) -> Tag(t - 1)")(Thing=4, Tag=tag)
    assert tag.tuples == [(0,), (1,), (2,), (3,)]


def test_a_function_is_worked_out_before_it_is_crossed():
    f = Recorder()
    fol.compile("forall x, y: R(f(x), y)")(Thing=50, f=f, R=lambda a, b: a)
    assert len(f.tuples) == 50


def test_dropout_is_drawn_once_for_all_axioms():
    noisy = fol.compile("forall x: P(x)\nforall y: ~P(y)", {"P": lambda x: torch.rand(len(x))}, forall="mean")
    assert noisy(Thing=20).truths.sum().item() == pytest.approx(1)


@pytest.mark.parametrize(
    ("guard", "count"),
    [
        ("E(x, y) & E(y, z)", 99_998),
        ("E(x, y) & E(y, z) & ~E(x, z) & x != z", 99_998),
        ("(E(x, y) | E(y, x)) & z = x", 199_998),
        ("x.image = y.image & y.image = z.image", 200_000),
    ],
)
def test_joins_take_no_dense_step(guard, count):
    n = 100_000
    chain = torch.stack([torch.arange(n - 1), torch.arange(1, n)])
    theory = fol.compile(
        f"relation E(Thing, Thing)\nforall x, y, z where {guard}: P(x) & P(y) -> P(z)", max_instances=10 * n
    )
    bindings = {"Thing": {"image": torch.arange(n) // 2}, "E": chain, "P": torch.full((n,), 0.5)}
    assert theory(bindings).loss.item() == pytest.approx(0.125)
    assert f"{count:,}" in theory.explain(bindings)


@pytest.mark.parametrize(
    "aggregator", ["pmean_error(2)", "mean", "hmean", "min", "max", "prod", "prob_sum", "sum"]
)
@pytest.mark.parametrize(
    "rule", ["forall x, y: E(x, y) & P(x) -> P(y)", "forall x: exists y: E(x, y) & P(y)"]
)
def test_a_sparse_relation_in_the_body_is_joined_too(rule, aggregator):
    source, p = f"relation E(Thing, Thing)\n{rule}", torch.rand(300, dtype=torch.float64, requires_grad=True)
    bindings, options = (
        {"E": torch.randint(300, (2, 900)), "P": p},
        {"forall": aggregator, "exists": aggregator},
    )
    joined = fol.compile(source, max_instances=3000, **options)(bindings).sat
    dense = fol.compile(source, optimize=False, memory_budget=200_000, **options)(bindings).sat
    torch.testing.assert_close(joined, dense)
    if aggregator not in ("min", "max"):
        torch.testing.assert_close(torch.autograd.grad(joined, p), torch.autograd.grad(dense, p))


@pytest.mark.parametrize("logic", ["product", "lukasiewicz", "godel"])
@pytest.mark.parametrize("aggregator", ["pmean_error(2)", "pmean_error(3.5)", "mean", "hmean", "sum"])
@pytest.mark.parametrize("guard", ["", "where x != y"])
@pytest.mark.parametrize(
    "head",
    ["forall x, y {}: k(x) & R(x, y) -> k(y)", "for j in {{b, a}}: forall x, y {}: j(x) & R(x, y) -> j(y)"],
)
def test_loops_keep_values_and_two_derivatives(logic, aggregator, guard, head):
    source = "family C(_) = {a, k, b}\n" + head.format(guard)
    inputs = [torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in ((6, 3), (6, 6))]

    def derivatives(**options):
        theory = fol.compile(source, logic=logic, forall=aggregator, **options)
        loss = theory(C=inputs[0], R=inputs[1]).loss
        first = torch.autograd.grad(loss, inputs, retain_graph=True)
        again = torch.autograd.grad(loss, inputs, create_graph=True)
        return loss, first, torch.autograd.grad(loss + sum(slope.square().sum() for slope in again), inputs)

    theory = fol.compile(source, logic=logic, forall=aggregator, optimize={"flatten", "batch", "fuse"})
    assert "loops" in theory.explain(C=inputs[0], R=inputs[1])
    torch.testing.assert_close(
        derivatives(optimize={"flatten", "batch", "fuse"}), derivatives(optimize=set())
    )


@pytest.mark.parametrize("logic", ["product", "godel"])
def test_the_weights_of_many_facts_are_no_mask(logic):
    theory = fol.compile(
        "domain D = {a, b}\n@weight(0.1) P(a) & Q(a)\n@weight(0.3) P(b) & Q(b)", logic=logic, sat="pmean(3)"
    )
    assert theory(P=torch.full((2,), 0.5), Q=torch.ones(2)).sat.item() == pytest.approx(0.5)


def test_a_large_quantifier_whose_mask_excludes_everything():
    theory = fol.compile("forall x, y where x + y < 0: P(x) -> P(y)", {"P": Recorder()}, logic="lukasiewicz")
    assert "loops" in theory.explain(Thing=1000)
    assert theory(Thing=1000).sat == 1


def test_a_module_on_two_small_domains_is_called_once():
    net, batches = torch.nn.Linear(2, 1), []
    net.register_forward_pre_hook(lambda _, arguments: batches.append(len(arguments[0])))
    a, b = torch.rand(3, 2), torch.rand(4, 2)
    result = fol.compile("forall x in A: P(x)\nforall x in B: P(x)", {"P": fol.logits(net)}, forall="mean")(
        A=a, B=b
    )
    assert batches == [7]
    torch.testing.assert_close(result.truths, torch.stack([net(a).sigmoid().mean(), net(b).sigmoid().mean()]))


def test_one_false_axiom_does_not_make_a_contracted_one_visit_its_instances():
    theory = fol.compile(
        "forall x, y, z: R(x, y) & R(y, z) -> R(x, z)\nforall x: P(x)", max_instances=100_000
    )
    result = theory(R=torch.rand(100, 100), P=torch.full((100,), 1e-20))
    assert result.truths[1].item() == pytest.approx(1e-20, rel=1e-5, abs=0)


def test_a_nested_guarded_quantifier_takes_no_dense_step():
    n = 100_000
    chain = torch.stack([torch.arange(n // 2), torch.arange(1, n // 2 + 1)])
    theory = fol.compile("forall x: exists y where E(x, y): P(y)", forall="mean", max_instances=10 * n)
    assert theory(E=chain, P=torch.full((n,), 0.5)).sat.item() == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("forall x, y, z: R(x, y) & R(y, z) -> R(x, z)", {}),
        ("forall x, y, z: R(x, y) & R(y, z) -> R(x, z)", {"forall": "mean"}),
        ("forall x, y, z: R(x, y) & R(y, z) -> R(x, z)", {"forall": "pmean_error(0.3)"}),
        ("forall x, y, z: R(x, y) & R(y, z) -> R(x, z)", {"forall": "pmean_error(7)", "space": "log"}),
        ("forall x, y, z where x != y & y != z & x != z: R(x, y) & R(y, z) -> R(x, z)", {}),
        ("forall x, y: R(x, y) -> exists z: R(x, z) & R(z, y)", {}),
        ("forall x, y: R(x, y) -> exists[sum] z: R(x, z) & R(z, y) & R(z, z) & R(x, x) & R(y, y)", {}),
        ("exists[hmean] x, y, z: R(x, y) & R(y, z)", {}),
        ("exists[gmean] x, y, z: R(x, y) & R(y, z)", {}),
        ("forall x, y, z: R(x, y) -> R(y, z)", {"forall": "min", "logic": "godel"}),
        ("forall x, y, z: R(x, y) -> R(y, z)", {"forall": "min", "logic": "lukasiewicz"}),
    ],
)
def test_contraction_visits_no_cube_and_keeps_values_and_gradients(source, options):
    torch.manual_seed(0)
    r = (0.05 + 0.4 * torch.rand(60, 60, dtype=torch.float64)).requires_grad_()
    fast = fol.compile(source, max_instances=60**3 // 4, **options)(R=r).sat
    plain = fol.compile(source, optimize=False, **options)(R=r).sat
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(torch.autograd.grad(fast, r), torch.autograd.grad(plain, r))


def test_a_batch_of_rules_is_one_matrix_product():
    source = family("R", "_", 20) + family("C", "_", 30) + "for r in R, c in C: forall p: r(p) -> ~c(p)"
    bindings = {"R": torch.rand(500, 20), "C": torch.rand(500, 30)}
    theory = fol.compile(source, optimize=IN_TORCH)
    assert "contract cb,db->cd" in theory.explain(bindings)
    expected = 1 - (bindings["R"].square().t() @ bindings["C"].square() / 500).sqrt()
    torch.testing.assert_close(theory(bindings).truths, expected.view(-1))


@pytest.mark.parametrize(
    "options", [{}, {"space": "log"}, {"forall": "pmean_error(30)"}, {"forall": "pmean_error(-1)"}]
)
def test_rules_over_edges_are_one_loop(options):
    source = family("T", "_", 8) + "for t in T: forall x, y where E(x, y): t(x) & t(x) -> t(y)"
    z = torch.randn(2000, 8, dtype=torch.float64, requires_grad=True)
    theory = fol.compile(source, **options)
    for _ in range(2):
        bindings = {"T": fol.logits(z), "E": torch.randint(1900, (2, 5000))}
        assert "join, loops" in theory.explain(bindings)
        fast, plain = (
            theory(bindings).truths,
            fol.compile(source, optimize={"join"}, **options)(bindings).truths,
        )
        torch.testing.assert_close(fast, plain)
        torch.testing.assert_close(
            *(torch.autograd.grad(truths.square().sum(), z) for truths in (fast, plain))
        )


@pytest.mark.parametrize(("p", "low"), [(16, 0.001), (100, 1e-6)])
@pytest.mark.parametrize("optimize", [True, IN_TORCH])
def test_contraction_survives_underflow(p, low, optimize):
    """Each factor has large entries, but no instance has three, so no scaling of the factors can help."""
    r = torch.full((40, 40), low)
    r[:20, 20:] = 0.999
    r.requires_grad_()
    source, options = "forall x, y, z: R(x, y) & R(y, z) -> R(x, z)", {"forall": f"pmean_error({p})"}
    loss = fol.compile(source, optimize=optimize, **options)(R=r).loss
    wide = r.double()
    errors = wide[:, :, None] * wide * (1 - wide[:, None])
    expected = ((errors / errors.max().item()) ** p).mean() ** (1 / p) * errors.max().item()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
    torch.testing.assert_close(
        *(torch.autograd.grad(value, r)[0] for value in (loss, expected)), rtol=1e-3, atol=1e-12
    )


def test_contraction_is_exact_under_autocast():
    r, theory = (
        torch.rand(60, 60),
        fol.compile("forall x, y, z: R(x, y) & R(y, z) -> R(x, z)", optimize=IN_TORCH),
    )
    with torch.autocast("cpu", torch.bfloat16):
        inside = theory(R=r).sat
    assert inside == theory(R=r).sat


class LargestTensor(torch.utils._python_dispatch.TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and function is not torch.ops.aten.empty.memory_format:
            self.size = max(self.size, result.untyped_storage().nbytes())
        return result


@pytest.mark.parametrize(
    "source",
    [
        "forall x, y, z: R(x, y) & R(y, z) -> R(x, z)",
        "forall x, y, z where x != y & y != z: R(x, y) & R(y, z) -> R(x, z)",
        "forall x, y, z: R(x, y) -> exists w in Few: R(y, z) & S(w, z) & R(x, z)",
        "forall x, y, z: x ~= y | R(x, z)",
    ],
)
@pytest.mark.parametrize("optimize", [True, IN_TORCH])
def test_no_tensor_exceeds_the_budget_in_either_pass(source, optimize):
    n, budget = 100, 400_000
    bindings = {"Thing": torch.rand(n, 3), "R": torch.rand(n, n, requires_grad=True)}
    bindings |= {"S": torch.rand(2, n)} if "Few" in source else {}
    theory = fol.compile(source, logic="lukasiewicz", memory_budget=budget, optimize=optimize)
    with LargestTensor() as watch:
        result = theory(bindings)
        (slope,) = torch.autograd.grad(result.loss, bindings["R"])
        if "exists" not in source:
            theory.violations(bindings, k=2)
    assert watch.size <= budget
    whole = fol.compile(source, logic="lukasiewicz", optimize=set())(bindings)
    torch.testing.assert_close(result.loss, whole.loss)
    torch.testing.assert_close(slope, torch.autograd.grad(whole.loss, bindings["R"])[0])


@pytest.mark.parametrize("logic", ["product", "lukasiewicz"])
@pytest.mark.parametrize("form", [lambda table: table, lambda table: table.nonzero().t()])
def test_a_chain_of_dense_relations_is_not_listed(logic, form):
    source = "forall x, y, z where E(x, y) & E(y, z): R(x, y) & R(y, z) -> R(x, z)"
    table, r = torch.rand(150, 150) < 0.5, torch.rand(150, 150, requires_grad=True)
    with LargestTensor() as watch:
        loss = fol.compile(source, logic=logic, memory_budget=1 << 21)(E=form(table), R=r).loss
        (slope,) = torch.autograd.grad(loss, r)
    assert watch.size <= 1 << 21
    listed = fol.compile(source, logic=logic)(E=table.nonzero().tolist(), R=r).loss
    torch.testing.assert_close((loss, slope), (listed, *torch.autograd.grad(listed, r)))


def test_the_parameters_of_an_own_operator_get_their_gradient_in_tiles():
    slope, r = torch.tensor(0.5, requires_grad=True), torch.rand(20, 20)
    logic = fol.Logic("learned", lambda a, b: a * b * slope, torch.maximum)
    found = [
        torch.autograd.grad(
            fol.compile("forall x, y: R(x, y) & R(y, x)", logic=logic, memory_budget=budget)(R=r).sat, slope
        )
        for budget in (2000, 10**9)
    ]
    torch.testing.assert_close(*found)


def test_too_many_instances_are_refused_before_any_grounding_runs():
    r = Recorder()
    theory = fol.compile("forall x, y, z: R(x, y) & R(y, z) -> R(x, z)", {"R": r}, logic="lukasiewicz")
    with pytest.raises(fol.LimitError, match=r"(?s)1,000,000,000,000,000 instances.*`where`.*`@sample"):
        theory(Thing=100_000)
    assert r.calls == []


def test_a_huge_join_is_refused_before_it_is_listed():
    theory = fol.compile("forall x, y where x.kind = y.kind: R(x, y)", {"R": Recorder()})
    with pytest.raises(fol.LimitError, match="tuples for predicate `R`"):
        theory(Thing={"kind": torch.zeros(300_000, dtype=torch.long)})


def test_a_new_batch_size_does_not_compile_again(monkeypatch):
    theory = fol.compile("forall x, y: P(x) -> P(y)")
    theory(P=torch.rand(3))
    monkeypatch.setattr("fol.compiler.driver.driver.compile_task", None)
    assert theory(P=torch.ones(500)).sat == 1


def test_kept_indexes_follow_a_relation_that_changes_in_place():
    edges, p = torch.tensor([[0, 1], [1, 2]]).numpy(), torch.tensor([0.1, 0.5, 0.9, 0.3])
    theory = fol.compile("forall x, y where E(x, y): P(x) -> P(y)")
    for target in (2, 3, 0):
        edges[1, 1] = target
        bindings = {"E": edges, "P": p}
        assert theory(bindings).sat.item() == pytest.approx(
            testing.evaluate(theory.knowledge, bindings).sat.item()
        )


def test_a_call_in_inference_mode_does_not_spoil_training():
    theory = fol.compile("family C(_) = {a, b}\nfor c in {b, a}: forall x, y where E(x, y): c(x) -> c(y)")
    bindings = {"E": [(0, 1), (2, 1)], "C": torch.rand(3, 2, requires_grad=True)}
    with torch.inference_mode():
        theory(bindings)
    theory(bindings).loss.backward()
    assert bindings["C"].grad.abs().sum() > 0


@pytest.mark.parametrize(
    ("labels", "is_table", "joins"), [(10, True, False), (10, False, True), (30, True, True)]
)
def test_an_equality_with_few_labels_is_a_mask_over_tables(labels, is_table, joins):
    source = f"family D(S) = {labels}\nforall s: exists d, e in D where d + e = s.sum: D(s, d) & D(s, e)"
    table = torch.rand(4, labels, dtype=torch.float64)
    bound = {"S": {"sum": torch.tensor([0, 3, 9, 99]), "at": torch.arange(4)}}
    bound["D"] = table if is_table else lambda s: table[s["at"]]
    theory = fol.compile(source)
    assert ("join" in theory.explain(bound)) == joins
    fol.testing.assert_agrees(theory(bound), fol.testing.evaluate(source, bound), bound)
