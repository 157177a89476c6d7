"""fol.Constraint, on cases whose answers are known. tests/properties holds it to the reference."""

import copy
import pickle
import random
import tracemalloc
from collections import Counter
from math import exp, inf, log
from unittest.mock import patch

import mpmath
import pytest
import torch
from torch.autograd import forward_ad
from torch.nn.functional import logsigmoid, one_hot

import fol
from fol.compiler.circuits import library, search
from fol.runtime.circuits import evaluation
from fol.testing import Enumeration

BIO = """
family Tag(Text, Place) = {O, B, I}
relation Real(Text, Place)
continues: forall s, t where t > 0 & Real(s, t): I(s, t) -> B(s, t - 1) | I(s, t - 1)
starts: forall s: ~I(s, 0)
"""
COLOURS = "family Colour(Node) = 3\napart: for c in Colour: forall x, y where E(x, y): ~(c(x) & c(y))"
SUDOKU = """
family Digit(Board, Cell) = 9
forall b, c, d, k where Sees(c, d): ~(Digit(b, c, k) & Digit(b, d, k))
"""


@pytest.fixture(params=["kernel", "torch"])
def either_way(request, monkeypatch):
    torch.manual_seed(0)
    if request.param == "torch":
        monkeypatch.setattr(evaluation, "machine_for", lambda _: None)


@pytest.fixture
def circuits(monkeypatch):
    """Each one that is searched for."""
    found = []

    def noted(*arguments):
        found.append(search.smallest_circuit(*arguments))
        return found[-1]

    monkeypatch.setattr(library, "smallest_circuit", noted)
    return found


def softmax(logits):
    return fol.logits(logits, softmax=True)


def tagged(logits, rules=None, real=None):
    real = torch.ones(logits.shape[:2], dtype=torch.bool) if real is None else real
    return (rules or fol.Constraint(BIO))(Tag=softmax(logits), Real=real)


def forward_algorithm(logits):
    logs, moves = logits.double().log_softmax(-1), torch.tensor([[0, 0, -inf], [0, 0, 0], [0, 0, 0]])
    alpha = logs[:, 0] + moves[0]
    for step in logs[:, 1:].unbind(1):
        alpha = (alpha[..., None] + moves).logsumexp(1) + step
    return alpha.logsumexp(1)


def test_probabilities_are_exact():
    assert fol.Constraint("Wet | ~Wet")(Wet=0.3).log_holds == 0
    worlds = fol.Constraint("Rain -> Wet")(Rain=0.5, Wet=0.2)
    assert worlds.log_holds.shape == () and worlds.log_holds.item() == pytest.approx(log(0.6))
    assert worlds.marginals["Rain"].item() == pytest.approx(0.1 / 0.6)
    assert worlds.log_prob(Wet=True).item() == pytest.approx(log(0.2 / 0.6))
    assert worlds.mode == {"Rain": False, "Wet": False}


@pytest.mark.parametrize(("rows", "length", "scale"), [(1, 9, 1), (17, 30, 3), (70, 5, 100), (3, 700, 100)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_chain_at_any_size_and_scale(either_way, rows, length, scale, dtype):
    z = (scale * torch.randn(rows, length, 3).clamp(-1, 1)).to(dtype).requires_grad_()
    worlds, expected, weights = tagged(z), forward_algorithm(z), torch.randn(rows, length, 3, dtype=dtype)
    (slope,) = torch.autograd.grad(expected.sum(), z, create_graph=True)
    marginals = slope + z.softmax(-1)
    close = {"rtol": 1e-4, "atol": 1e-5} if dtype == torch.float32 else {"rtol": 1e-8, "atol": 1e-8}
    torch.testing.assert_close(worlds.log_holds, expected.to(dtype), **close)
    torch.testing.assert_close(torch.autograd.grad(worlds.log_holds.sum(), z)[0], slope, **close)
    torch.testing.assert_close(worlds.marginals["Tag"], marginals, **close)
    pulled = [torch.autograd.grad(each, z, weights)[0] for each in (worlds.marginals["Tag"], marginals)]
    torch.testing.assert_close(*pulled, **close)
    own = z.double().log_softmax(-1).gather(2, worlds.mode["Tag"][..., None]).sum((1, 2))
    torch.testing.assert_close(worlds.log_prob(worlds.mode), (own - expected).to(dtype), **close)


def test_thousands_of_hopeless_atoms_keep_their_gradient(either_way):
    z = torch.full((2, 3000), -100.0, requires_grad=True)
    logs = fol.Constraint("forall s in S, t in T: P(s, t)")(P=fol.logits(z)).log_holds
    assert logs.tolist() == [-300_000] * 2 and torch.autograd.grad(logs.sum(), z)[0].eq(1).all()
    logs = fol.Constraint("forall s in S: exists t in T: P(s, t)")(P=fol.logits(z)).log_holds
    assert logs[0].item() == pytest.approx(float(mpmath.log(3000) - 100))
    torch.testing.assert_close(torch.autograd.grad(logs.sum(), z)[0], torch.full_like(z, 1 / 3000))


def test_a_truth_of_exactly_0_has_its_gradient(either_way):
    p = torch.tensor([0.0, 0.25], requires_grad=True)
    fol.Constraint("exists x: P(x)")(P=p).log_holds.backward()
    assert p.grad.tolist() == pytest.approx([3, 4])


def test_infinite_logits_rule_values_out(either_way):
    z = torch.tensor([[[0, -inf, 0], [0, 0, 0]]], requires_grad=True)
    worlds = tagged(z)
    assert worlds.log_holds.item() == pytest.approx(log(1 / 2 * 2 / 3))
    assert torch.autograd.grad(worlds.log_holds + worlds.marginals["Tag"][0, 1, 0], z)[0].isfinite().all()
    p = fol.logits(torch.tensor([inf, -inf, 0]))
    assert fol.Constraint("forall x where x > 0: P(0) -> P(x) | P(2)")(P=p).log_holds.item() == pytest.approx(
        log(0.5)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rules_can_overrule_a_finite_mask(either_way, dtype):
    z = torch.tensor([[0, torch.finfo(dtype).min, torch.finfo(dtype).min]], dtype=dtype, requires_grad=True)
    worlds = fol.Constraint("family C(S) = 3\nforall s: ~C(s, 0)")(C=softmax(z))
    assert worlds.marginals["C"][0].tolist() == pytest.approx([0, 0.5, 0.5], abs=1e-3)
    assert torch.autograd.grad(worlds.log_holds, z)[0][0].tolist() == pytest.approx([-1, 0.5, 0.5], abs=1e-3)


def test_higher_derivatives():
    z = torch.randn(2, 3, 3, dtype=torch.float64, requires_grad=True)
    labels, rules = torch.tensor([[1, -100, 2], [0, 0, -100]]), fol.Constraint(BIO)
    for member in (lambda w: w.log_holds, lambda w: w.marginals["Tag"], lambda w: w.log_prob(Tag=labels)):
        assert torch.autograd.gradgradcheck(
            lambda z, member=member: member(tagged(z, rules)), z, fast_mode=True
        )


def test_draws_follow_the_distribution_and_the_seed(either_way):
    z, rules, count = torch.randn(1, 3, 3), fol.Constraint(BIO), 40_000
    worlds = tagged(z.expand(count, -1, -1), rules)
    state, drawn = torch.get_rng_state(), worlds.sample()["Tag"]
    reference = Enumeration(BIO, {"Tag": softmax(z), "Real": torch.ones(1, 3, dtype=torch.bool)})
    seen = Counter(map(tuple, drawn.tolist()))
    expected = {tags: count * exp(reference.log_prob({"Tag": torch.tensor([tags])})) for tags in seen}
    assert len(seen) == 13
    assert sum((seen[tags] - each) ** 2 / each for tags, each in expected.items()) < 40  # chi², 12 degrees
    assert not torch.equal(worlds.sample()["Tag"], drawn)
    torch.set_rng_state(state)
    assert torch.equal(worlds.sample()["Tag"], drawn)


def test_draws_from_a_large_softmax(either_way):
    z = torch.randn(50)
    rules = fol.Constraint("family C(Row) = 50\nforall s: ~C(s, 7)")
    shares = rules(C=softmax(z.expand(40_000, -1))).sample()["C"].bincount(minlength=50) / 40_000
    torch.testing.assert_close(shares, z.index_fill(0, torch.tensor(7), -inf).softmax(0), rtol=0, atol=0.007)


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        ("forall x in A: P(x) -> Q(x)", (3,)),
        ("forall y in B, x in A where y > 0: W(x, y) -> P(x)", (3,)),
        ("forall y in B: forall x in A: W(x, y)", (3,)),
        ("(forall x in A: P(x)) & ~(exists y in A: Q(y))", (3,)),
        ("forall x in A: P(x)\nforall x in A: x < 5", (3,)),
        ("forall x, y in A: P(x) -> Q(y)", ()),
        ("exists x in A: P(x)", ()),
        ("forall x in A: P(x) -> Rain", ()),
        ("forall x in A where x > 0: P(x) -> P(x - 1)", ()),
        ("forall x in A: P(x)\nforall y in B: U(y)", ()),
    ],
)
def test_when_rows_are_independent(source, shape):
    tables = {
        "A": 3,
        "P": torch.rand(3),
        "Q": torch.rand(3),
        "W": torch.rand(3, 2),
        "U": torch.rand(2),
        "Rain": torch.rand(()),
    }
    rules = fol.Constraint(source)
    bound = {name: table for name, table in tables.items() if name in rules.knowledge.symbols}
    worlds = rules(bound)
    assert worlds.log_holds.shape == rules.holds(worlds.mode).shape == shape
    assert worlds.log_holds.sum().item() == pytest.approx(
        Enumeration(source, bound).log_holds.item(), rel=1e-5
    )


def test_a_new_batch_mask_or_total_compiles_nothing(circuits):
    rules = fol.Constraint(BIO)
    for rows in (1, 5, 40, 0):
        real = torch.arange(6) < torch.randint(7, (rows, 1))
        assert tagged(torch.randn(rows, 6, 3), rules, real if rows % 2 else real.long()).log_holds.shape == (
            rows,
        )
    assert len(circuits) == 1
    rules = fol.Constraint(
        "family D(S, _) = 10\nforall s: exists d, e where d + e = s.sum: D(s, 0, d) & D(s, 1, e)"
    )
    for sums in ([0, 9], [18, 3, 10]):
        logs = rules(D=softmax(torch.zeros(len(sums), 2, 10)), S={"sum": torch.tensor(sums)}).log_holds
        assert logs.exp().tolist() == pytest.approx([(10 - abs(total - 9)) / 100 for total in sums])
    assert len(circuits) == 2


def test_labels_in_the_data_pick_atoms(circuits):
    z, labels = torch.randn(4, 1000), torch.tensor([3, 999, 0, 3])
    rules = fol.Constraint("family C(S) = 1000\nforall s: C(s, s.label)")
    expected = z.log_softmax(1).gather(1, labels[:, None])[:, 0]
    torch.testing.assert_close(rules(C=softmax(z), S={"label": labels}).log_holds, expected)
    assert len(circuits[0].edges) <= 2000
    with pytest.raises(fol.BindingError, match="index from 0 to 999, got 1000"):
        rules(C=softmax(z), S={"label": labels + 1})


def test_an_index_is_checked_only_where_a_row_needs_it():
    rules = fol.Constraint("forall s in S, t in T where Real(s, t): P(s, t - 1)")
    p, real = torch.full((2, 2), 0.5), torch.tensor([[False, True], [False, False]])
    assert rules(P=p, Real=real).log_holds.exp().tolist() == [0.5, 1]
    with pytest.raises(fol.BindingError, match="got -1"):
        rules(P=p, Real=~real)


def test_the_size_does_not_follow_the_order_of_the_file(circuits):
    parents = {child: random.Random(child).randrange(child) for child in range(1, 150)}
    for seed in range(4):
        names = [f"c{at}" for at in range(150)]
        edges = random.Random(seed).sample(
            [(names[child], names[parent]) for child, parent in parents.items()], 149
        )
        sets = {"Classes": random.Random(seed).sample(names, 150), "IsA": edges}
        rules = fol.Constraint("family C(_) = Classes\nfor (c, p) in IsA: forall x: c(x) -> p(x)", sets=sets)
        assert rules.holds(rules(C=torch.rand(2, 150)).mode).all()
    assert max(len(circuit.edges) for circuit in circuits) < 6 * 150


def test_crisp_data_under_exists_stays_linear(circuits):
    z, near = torch.randn(3, 200), torch.rand(3, 200) < 0.02
    logs = fol.Constraint("forall s in S: exists y in Y where Near(s, y): P(s, y)")(
        P=fol.logits(z), Near=near
    ).log_holds
    torch.testing.assert_close(logs.exp(), -(logsigmoid(-z) * near).sum(1).expm1())
    assert len(circuits) == 1 and len(circuits[0].edges) < 10 * 200


def test_each_row_may_have_a_graph_of_its_own(circuits):
    source = "family C(Graph, Node) = 3\nforall g, x, y, c where E(g, x, y): ~(C(g, x, c) & C(g, y, c))"
    edges = torch.zeros(3, 14, 14, dtype=torch.bool)
    edges[0], edges[2], edges[1, 0, 1] = torch.ones(13).diag(1), torch.ones(13).diag(1), True
    worlds = fol.Constraint(source, max_size=20_000)(C=softmax(torch.zeros(3, 14, 3)), E=edges)
    assert worlds.log_holds.tolist() == pytest.approx([13 * log(2 / 3), log(2 / 3), 13 * log(2 / 3)])
    assert circuits[0] is None and len(circuits) == 3


def test_a_row_that_nothing_satisfies(either_way):
    source = "family C(S) = 3\nidle: forall s: C(s, 0) -> Q(s)\nlow: forall s where Low(s): ~C(s, 2)"
    rules = fol.Constraint(source + "\nhigh: forall s where High(s): C(s, 2)")
    z, flags = torch.randn(3, 3, requires_grad=True), torch.tensor([[True, False, True], [False, True, True]])
    worlds = rules(C=softmax(z), Q=torch.rand(3), Low=flags[0], High=flags[1])
    assert worlds.log_holds.isinf().tolist() == [False, False, True]
    assert torch.autograd.grad(worlds.log_holds.sum(), z)[0].any(1).tolist() == [True, True, False]
    for ask in (lambda: worlds.marginals, lambda: worlds.mode, worlds.sample, worlds.log_prob):
        with pytest.raises(fol.ConflictError, match="in row 2: `low`, `high` cannot hold together"):
            ask()


def test_labels_that_break_a_rule_have_probability_0(either_way):
    z = torch.randn(2, 2, 3, requires_grad=True)
    logs = tagged(z).log_prob(Tag=torch.tensor([[0, 2], [1, 2]]))
    assert logs.isinf().tolist() == [True, False]
    assert torch.autograd.grad(logs.sum(), z)[0].flatten(1).any(1).tolist() == [False, True]


@pytest.mark.parametrize("has_circuit", [True, False])
def test_certain_truths_give_way_in_the_mode(has_circuit, monkeypatch):
    if not has_circuit:
        monkeypatch.setattr(library, "smallest_circuit", lambda *_: None)
    worlds = fol.Constraint("A -> B\nA -> C\nD | E")(A=1.0, B=0.0, C=0.0, D=0.2, E=0.3)
    assert worlds.mode == {"A": False, "B": False, "C": False, "D": False, "E": True}


@pytest.mark.parametrize("has_circuit", [True, False])
def test_large_logits_keep_their_order_in_the_mode(has_circuit, monkeypatch):
    if not has_circuit:
        monkeypatch.setattr(library, "smallest_circuit", lambda *_: None)
    a, b = torch.tensor([1e9, 1e7, inf, 1e9, inf]), -torch.tensor([1e7, 1e9, 1e9, inf, inf])
    mode = fol.Constraint("forall s: A(s) -> B(s)")(A=fol.logits(a), B=fol.logits(b)).mode
    assert mode["A"].tolist()[:4] == mode["B"].tolist()[:4] == [True, False, True, False]


def test_a_wide_softmax_takes_little_memory():
    rules, z = fol.Constraint("family C(S) = 40000\nforall s: ~C(s, 7)"), torch.zeros(1, 40_000).double()
    worlds = rules(C=softmax(z))
    tracemalloc.start()
    try:
        assert worlds.log_holds.item() == pytest.approx(log(1 - 1 / 40_000))
        assert tracemalloc.get_traced_memory()[1] < 50e6  # a set for each member would take 100 MB
    finally:
        tracemalloc.stop()


def test_the_literals_of_a_wide_softmax_count_towards_the_limit():
    rules = fol.Constraint("family C(S) = 100000\nforall s: C(s, s.label)", max_size=200_000)
    with patch.object(library, "smallest_circuit", None), pytest.raises(fol.LimitError, match="too hard"):
        rules(C=softmax(torch.zeros(1, 100_000)), S={"label": torch.tensor([3])}).log_holds  # noqa: B018


def sudoku_of(logits, **options):
    cell = torch.arange(81)
    groups = torch.stack([cell // 9, cell % 9, cell // 27 * 3 + cell % 9 // 3])
    sees = (groups[:, :, None] == groups[:, None]).any(0).triu(1)
    rules = fol.Constraint(SUDOKU, max_size=30_000, **options)
    worlds = rules(Digit=softmax(logits), Sees=sees)
    return worlds, lambda: rules.holds(worlds.mode, Sees=sees)


def test_past_the_limit_the_mode_comes_from_a_solver():
    cell = torch.arange(81)
    solved = (cell // 9 * 3 + cell // 27 + cell) % 9
    z = 3.0 * one_hot(solved).repeat(2, 1, 1)
    z[1, [0, 40, 77], (solved[[0, 40, 77]] + 1) % 9] = 4
    worlds, holds = sudoku_of(z, solver_seconds=60)
    with pytest.raises(fol.LimitError, match="max_size"):
        worlds.log_holds  # noqa: B018
    assert worlds.mode["Digit"].eq(solved).all() and worlds.mode_is_proven.all() and holds().all()


def test_a_mode_is_valid_even_if_the_solver_has_no_time():
    worlds, holds = sudoku_of(torch.randn(1, 81, 9), solver_seconds=1e-6)
    with pytest.warns(RuntimeWarning, match="not proven"):
        assert holds().all() and not worlds.mode_is_proven.any()


def test_a_world_too_large_for_the_solver_says_so():
    worlds = fol.Constraint("pred P(A)\nP(0) | P(1)", max_size=1000)(P=torch.full((3000,), 0.1))
    with pytest.raises(fol.LimitError, match="too many atoms and instances"):
        worlds.mode  # noqa: B018


def test_the_solver_names_a_conflict():
    with (
        patch.object(library, "smallest_circuit", lambda *_: None),
        pytest.raises(fol.ConflictError, match="`apart"),
    ):
        fol.Constraint(COLOURS)(Colour=softmax(torch.randn(4, 3)), E=torch.ones(4, 4).triu(1).bool()).mode  # noqa: B018


@pytest.mark.parametrize("guard", ["", "where x != y"])
def test_too_many_instances_are_refused_before_they_are_made(guard):
    with pytest.raises(fol.LimitError, match="1,000,000,000,000 instances"):
        fol.Constraint(f"forall x, y {guard}: P(x) -> P(y)")(P=torch.rand(10**6))


def test_which_axioms_count():
    source = """
    family C(S) = {a, b}
    one: for k in C: forall s: k(s)
    @weight(0) two: false
    @weight(w) three: forall s: Q(s)
    """
    bound = {"C": torch.tensor([[0.5, 0.25]]), "Q": torch.tensor([0.1])}

    def chance(axioms=None, **more):
        return fol.Constraint(source, axioms=axioms)(bound, **more).log_holds.exp().item()

    assert [chance(), chance(w=0), chance(w=7), chance(["one[b]", "three"]), chance([])] == pytest.approx(
        [0.0125, 0.125, 0.0125, 0.025, 1]
    )
    torch.testing.assert_close(fol.Constraint(source, axioms=["one"])(bound).marginals["Q"], bound["Q"])
    with pytest.raises(fol.Error, match="did you mean `three`"):
        chance(["tree"])


def test_the_share_that_breaks_each_axiom():
    rules, tags = fol.Constraint(BIO), torch.tensor([[2, 2], [0, 2], [0, 2], [1, 2]])
    real = torch.tensor([[1, 1], [1, 1], [1, 0], [1, 1]]).bool()
    for hard in (tags, one_hot(tags), one_hot(tags).bool(), tags.numpy()):
        assert rules.holds(Tag=hard, Real=real).tolist() == [False, False, True, True]
    broken = rules.broken(Tag=tags, Real=real)
    assert broken == {"continues": 0.25, "starts": 0.25} and "continues  25.00%" in repr(broken)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda rules, z, real: rules(Tag=z, Real=real), "expected truths in"),
        (lambda rules, z, real: rules(Tag=softmax(z * torch.nan), Real=real), "got NaN"),
        (lambda rules, z, real: rules(Tag=softmax(torch.nn.Linear(2, 3)), Real=real), "expected a table"),
        (lambda rules, z, real: rules(Real=real), "`Tag` is not bound"),
        (lambda rules, z, real: rules(Tag=softmax(z), Real=real[:1]), "entries along axis 0"),
        (lambda rules, z, real: rules.holds(Tag=z.softmax(-1), Real=real), "expected bools"),
        (lambda rules, z, real: rules.holds(Tag=softmax(z), Real=real), "expected hard predictions"),
        (lambda rules, z, real: rules.holds(Tag=real * 3, Real=real), "from 0 to 2, got the value 3"),
        (
            lambda rules, z, real: tagged(z).log_prob(Tag=real * -1),
            "or -100 for unknown ones, got the value -1",
        ),
        (lambda rules, z, real: tagged(z).log_prob(Tag=real.t()), r"labels of shape \[2, 4\]"),
        (lambda rules, z, real: tagged(z).log_prob(Real=real), "takes no labels"),
    ],
)
def test_bad_input_names_its_cause(ask, message):
    with pytest.raises(fol.BindingError, match=message):
        ask(fol.Constraint(BIO), 5 * torch.randn(2, 4, 3), torch.ones(2, 4, dtype=torch.bool))


def test_similarity_is_a_located_error():
    source = "a: forall x: P(x)\nb: forall x: f(x) ~= x"
    with pytest.raises(fol.SourceError, match=r"(?s)`~=` is a matter of degree.*:2:4"):
        fol.Constraint(source)
    assert fol.Constraint(source, axioms=["a"])(P=torch.ones(1)).log_holds == 0


def test_answers_follow_the_grad_mode_and_not_later_edits(either_way):
    z, real = torch.randn(2, 3, 3, requires_grad=True), torch.ones(2, 3, dtype=torch.bool)
    worlds = tagged(z, real=real)
    real.fill_(False)
    with torch.no_grad():
        plain = worlds.log_holds
    with torch.inference_mode():
        torch.testing.assert_close(tagged(z * 1).marginals["Tag"], worlds.marginals["Tag"])
    assert worlds.log_holds.requires_grad and not plain.requires_grad and worlds.log_holds is worlds.log_holds
    torch.testing.assert_close(plain, forward_algorithm(z).float())


def test_a_table_that_is_edited_later_changes_no_answer():
    z = torch.tensor([[[0.0, 1, 0]]])
    worlds = tagged(z)
    z[0, 0, 0] = 5
    assert worlds.mode["Tag"].tolist() == [[1]]


def test_answers_from_inference_mode_stay_there():
    z = torch.tensor([[[0.0, 1, 0]]], requires_grad=True)
    worlds = tagged(z)
    with torch.inference_mode():
        assert worlds.mode["Tag"].tolist() == [[1]]
    z.gather(2, worlds.mode["Tag"][..., None]).sum().backward()
    assert z.grad.tolist() == [[[0, 1, 0]]]


def test_marginals_of_several_tables_can_be_edited_in_place(either_way):
    a = torch.tensor([0.5], requires_grad=True)
    marginals = fol.Constraint("forall s: A(s) | B(s)")(A=a, B=torch.tensor([0.5])).marginals
    marginals["A"].mul_(9).backward()
    assert a.grad.item() == pytest.approx(8) and marginals["B"].item() == pytest.approx(2 / 3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_forward_mode_derivatives():
    z, tangent = torch.randn(2, 2, 3, 3, dtype=torch.float64)
    for member in (lambda w: w.log_holds, lambda w: w.marginals["Tag"], lambda w: w.log_prob(w.mode)):
        with forward_ad.dual_level():
            actual = forward_ad.unpack_dual(member(tagged(forward_ad.make_dual(z, tangent)))).tangent
        expected = torch.autograd.functional.jvp(lambda z, member=member: member(tagged(z)), z, tangent)[1]
        torch.testing.assert_close(actual, expected)


def test_worlds_can_be_copied_and_pickled():
    worlds = tagged(torch.randn(2, 3, 3))
    expected = worlds.log_holds
    for other in (copy.deepcopy(worlds), pickle.loads(pickle.dumps(worlds))):
        assert torch.equal(other.log_holds, expected) and torch.equal(other.mode["Tag"], worlds.mode["Tag"])


@pytest.mark.parametrize("axioms", ["starts", 3, [["starts"]]])
def test_axioms_are_a_list_of_names(axioms):
    with pytest.raises(fol.Error, match="axioms takes a list of names"):
        fol.Constraint(BIO, axioms=axioms)


def test_copies_pickles_and_half_precision():
    rules, z = fol.Constraint(BIO), torch.randn(2, 3, 3).bfloat16()
    expected = tagged(z.float(), rules).log_holds
    for other in (copy.deepcopy(rules), pickle.loads(pickle.dumps(rules))):
        assert torch.equal(tagged(z, other).log_holds, expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_inside_torch_compile():
    rules, z = fol.Constraint(BIO), torch.randn(2, 3, 3, requires_grad=True)

    def loss(logits):
        worlds = tagged(2 * logits, rules)
        return (
            worlds.marginals["Tag"].square().sum()
            - worlds.log_prob(worlds.mode).sum()
            - worlds.log_holds.sum()
        )

    torch.compiler.reset()
    torch.testing.assert_close(
        *(torch.autograd.grad(each(z), z) for each in (torch.compile(loss, backend="eager"), loss))
    )
