"""fol against LTNtorch with `stable=False`, which is the setting in which its values are exact."""

from functools import reduce

import ltn
import pytest
import torch
from ltn import fuzzy_ops as ops
from torch import nn

import fol
from fol.testing import gradients, learnables

pytestmark = pytest.mark.usefixtures("seeded_on_the_cpu")

PRODUCT = ops.AndProd(stable=False), ops.OrProbSum(stable=False), ops.ImpliesReichenbach(stable=False)
LOGICS = {
    ("product", None): PRODUCT,
    ("product", "goguen"): (*PRODUCT[:2], ops.ImpliesGoguen(stable=False)),
    ("lukasiewicz", None): (ops.AndLuk(), ops.OrLuk(), ops.ImpliesLuk()),
    ("godel", None): (ops.AndMin(), ops.OrMax(), ops.ImpliesKleeneDienes()),
    ("godel", "godel"): (ops.AndMin(), ops.OrMax(), ops.ImpliesGodel()),
}
AGGREGATORS = {
    "min": ops.AggregMin(),
    "mean": ops.AggregMean(),
    **{f"pmean({p})": ops.AggregPMean(p, stable=False) for p in (1, 2, 6)},
    **{f"pmean_error({p})": ops.AggregPMeanError(p, stable=False) for p in (1, 2, 6)},
}

Not = ltn.Connective(ops.NotStandard())
And, Or, Implies = map(ltn.Connective, PRODUCT)
Equiv = ltn.Connective(ops.Equiv(PRODUCT[0], PRODUCT[2]))
Forall = ltn.Quantifier(AGGREGATORS["pmean_error(2)"], "f")
Exists = ltn.Quantifier(AGGREGATORS["pmean(2)"], "e")


@pytest.fixture
def seeded_on_the_cpu(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(ltn, "device", torch.device("cpu"))


class Labelled(nn.Module):
    """LTNtorch's way to write a family: the label picks a column of the softmax."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x, label):
        return self.network(x).softmax(1).gather(1, label.long().reshape(-1, 1))


def network(features, members=None, **options):
    return fol.nn.MLP(features, members, hidden=[8], activation=nn.Tanh, **options)


def points(count):
    return torch.randn(count, 2, requires_grad=True)


def assert_same(source, bindings, formulas, **options):
    """LTNtorch computes in float32, and that sets the tolerance."""
    result = fol.compile(source, **options)(bindings)
    truths = [formula.value.float() for formula in formulas]
    sat = ops.SatAgg(AGGREGATORS["pmean_error(2)"])(*truths)
    ours, theirs = torch.cat([result.truths, result.sat[None]]), torch.stack([*truths, sat])
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-6)
    slopes = [gradients(values, learnables(bindings)) for values in (ours, theirs)]
    assert any(slope.any() for slope in slopes[0].values())
    torch.testing.assert_close(*slopes, rtol=1e-3, atol=5e-6)


@pytest.mark.parametrize(("logic", "implies"), LOGICS)
def test_connectives(logic, implies):
    bindings = {"X": 3 * points(6).detach(), "Y": 3 * points(5).detach(), "P": network(2), "R": network(4)}
    x, y = ltn.Variable("x", bindings["X"]), ltn.Variable("y", bindings["Y"])
    P, R = ltn.Predicate(bindings["P"]), ltn.Predicate(bindings["R"])
    both, either, arrow = LOGICS[logic, implies]
    operators = {"&": both, "|": either, "->": arrow, "<->": ops.Equiv(both, arrow)}
    source = "".join(f"forall x in X, y in Y: P(x) {s} {n}R(x, y)\n" for s in operators for n in ("", "~"))
    formulas = [
        Forall([x, y], ltn.Connective(operator)(P(x), right))
        for operator in operators.values()
        for right in (R(x, y), Not(R(x, y)))
    ]
    assert_same(source, bindings, formulas, logic=logic, implies=implies)


@pytest.mark.parametrize("name", AGGREGATORS)
def test_aggregators_plain_nested_guarded_and_diagonal(name):
    source = """
    forall x in X, y in Y: R(x, y)
    forall x in X: exists y in Y: R(x, y)
    forall x in X, y in Y where x[0] < y[0]: R(x, y)
    exists y in Y: forall x in X where x[1] < y[1] + 2: R(x, y)
    forall (x, y) in Both: R(x, y)
    forall (x, y) in Both where x[0] < y[0]: R(x, y)
    """
    xs, ys = points(6), points(6)
    bindings = {"X": xs, "Y": ys, "Both": (xs, ys), "R": network(4)}
    x, y, R = ltn.Variable("x", xs), ltn.Variable("y", ys), ltn.Predicate(bindings["R"])
    every, some = (ltn.Quantifier(AGGREGATORS[name], kind) for kind in "fe")
    left = {"cond_vars": [x, y], "cond_fn": lambda x, y: x.value[:, 0] < y.value[:, 0]}
    below = {"cond_vars": [x, y], "cond_fn": lambda x, y: x.value[:, 1] < y.value[:, 1] + 2}
    formulas = [
        every([x, y], R(x, y)),
        every(x, some(y, R(x, y))),
        every([x, y], R(x, y), **left),
        some(y, every(x, R(x, y), **below)),
        every(ltn.diag(x, y), R(x, y)),
        every(ltn.diag(x, y), R(x, y), **left),
    ]
    assert_same(source, bindings, formulas, forall=name, exists=name)


def test_functions_constants_and_regression():
    source = "forall (x, y) in Data: f(x) ~= y\nexists (x, _y) in Data: f(centre) ~= x & ~P(f(x))"
    xs, ys, centre = points(7), points(7), torch.randn(2, requires_grad=True)
    bindings = {"Data": (xs, ys), "centre": centre, "f": network(2, 2, logits=True), "P": network(2)}
    x, y, c = ltn.Variable("x", xs), ltn.Variable("y", ys), ltn.Constant(centre)
    f, P = ltn.Function(bindings["f"]), ltn.Predicate(bindings["P"])
    Equal = ltn.Predicate(func=lambda a, b: torch.exp(-(a - b).norm(dim=1)))
    formulas = [Forall(ltn.diag(x, y), Equal(f(x), y)), Exists(x, And(Equal(f(c), x), Not(P(f(x)))))]
    assert_same(source, bindings, formulas)


def test_classification():
    source = """
    family Class(_) = {A, B, C}
    forall x in First: A(x)
    forall (x, label) in Data: Class(x, label)
    forall (x, _label) in Data: ~(B(x) & C(x))
    """
    logits, first, xs, labels = network(2, 3, logits=True), points(4), points(9), torch.arange(9) % 3
    bindings = {"Class": fol.logits(logits, softmax=True), "First": first, "Data": (xs, labels)}
    Class, x, label = ltn.Predicate(Labelled(logits)), ltn.Variable("x", xs), ltn.Variable("label", labels)
    a, b, c = (ltn.Constant(torch.tensor([number])) for number in range(3))
    z = ltn.Variable("z", first)
    formulas = [
        Forall(z, Class(z, a)),
        Forall(ltn.diag(x, label), Class(x, label)),
        Forall(x, Not(And(Class(x, b), Class(x, c)))),
    ]
    assert_same(source, bindings, formulas)


def test_digit_addition():
    source = """
    family Digit(_) = 4
    forall (x, y, n) in Data: exists d, e in Digit where d + e = n: Digit(x, d) & Digit(y, e)
    """
    logits, data = network(2, 4, logits=True), (points(7), points(7), torch.arange(7))
    Digit = ltn.Predicate(Labelled(logits))
    x, y, n = (ltn.Variable(name, column) for name, column in zip("xyn", data, strict=True))
    d, e = (ltn.Variable(name, torch.arange(4)) for name in "de")
    guard = {"cond_vars": [d, e, n], "cond_fn": lambda d, e, n: d.value + e.value == n.value}
    formula = Forall(ltn.diag(x, y, n), Exists([d, e], And(Digit(x, d), Digit(y, e)), **guard))
    assert_same(source, {"Digit": fol.logits(logits, softmax=True), "Data": data}, [formula])


def test_clustering():
    source = """
    family Cluster(Point) = 3
    forall x in Point: exists c in Cluster: Cluster(x, c)
    forall c in Cluster: exists x in Point: Cluster(x, c)
    forall c in Cluster, x, y in Point where distance(x, y) < 1: Cluster(x, c) <-> Cluster(y, c)
    forall c in Cluster, x, y in Point where distance(x, y) > 2: ~(Cluster(x, c) & Cluster(y, c))
    """
    logits, xs, distance = network(2, 3, logits=True), points(10), torch.pairwise_distance
    C, c = ltn.Predicate(Labelled(logits)), ltn.Variable("c", torch.arange(3))
    x, y = ltn.Variable("x", xs), ltn.Variable("y", xs)
    formulas = [
        Forall(x, Exists(c, C(x, c))),
        Forall(c, Exists(x, C(x, c))),
        Forall([c, x, y], Equiv(C(x, c), C(y, c)), [x, y], lambda x, y: distance(x.value, y.value) < 1),
        Forall([c, x, y], Not(And(C(x, c), C(y, c))), [x, y], lambda x, y: distance(x.value, y.value) > 2),
    ]
    bindings = {"Cluster": fol.logits(logits, softmax=True), "Point": xs, "distance": distance}
    assert_same(source, bindings, formulas)


def test_smokers_and_friends():
    source = """
    domain Person = {anna, bob, carl, dora}
    Friends(anna, bob) & Smokes(anna) & ~Cancer(dora)
    forall x in Person: ~Friends(x, x)
    forall x, y in Person: Friends(x, y) -> Friends(y, x)
    forall x in Person: exists y in Person: Friends(x, y)
    forall x, y in Person: Friends(x, y) & Smokes(x) -> Smokes(y)
    forall x in Person: Cancer(x) | ~Smokes(x)
    """
    people = points(4)
    bindings = {"Person": people, "Friends": network(4), "Smokes": network(2), "Cancer": network(2)}
    F, S, C = (ltn.Predicate(bindings[name]) for name in ("Friends", "Smokes", "Cancer"))
    anna, bob, _, dora = map(ltn.Constant, people)
    x, y = ltn.Variable("x", people), ltn.Variable("y", people)
    formulas = [
        reduce(And, [F(anna, bob), S(anna), Not(C(dora))]),
        Forall(x, Not(F(x, x))),
        Forall([x, y], Implies(F(x, y), F(y, x))),
        Forall(x, Exists(y, F(x, y))),
        Forall([x, y], Implies(And(F(x, y), S(x)), S(y))),
        Forall(x, Or(C(x), Not(S(x)))),
    ]
    assert_same(source, bindings, formulas)
