"""Run by test_devices.py in a process of its own: on a fake device all gives what it gives on the CPU."""

import numpy
import pytest
import torch
from torch.utils._pytree import tree_map_only

import fol
from tests.compiler.accelerator import DEVICE, Accelerator

SOURCE = """
family C(Thing) = {a, b, c}
relation E(Thing, Thing)
@weight(w) spread: for k in C: forall x, y where E(x, y): k(x) & P(y.point) -> k(y)
@weight(2) forall x, y, z: R(x, y) & R(y, z) -> R(x, z)
@sample(100000) forall x, y where x.t < y.t - 0.5: x.point ~= y.point | R(x, y)
forall[pmean_error(p)] x: exists y where x.t = y.t: R(x, y) & Tiny(x)
forall x, y: E(x, y) -> R(y, x)
"""
OPTIONS = [{}, {"space": "log"}, {"logic": "lukasiewicz", "memory_budget": 100_000}, {"validate": False}]


@pytest.fixture(params=["with float64", "without"])
def accelerator(request, monkeypatch):
    if request.param == "without":
        monkeypatch.setattr("fol.runtime.tensors.devices.WITHOUT_FLOAT64", {DEVICE.type})
    with Accelerator(has_float64=request.param != "without"):
        yield


def bindings_on(device):
    torch.manual_seed(0)
    tensors = {
        "Thing": {"point": torch.rand(30, 2), "t": torch.arange(30) // 3},
        "R": torch.rand(30, 30),
        "Tiny": torch.full((30,), 1e-20),
        "p": torch.tensor(3.0),
    }
    others = {
        "P": fol.nn.MLP(2, hidden=[3]).to(device),
        "C": torch.rand(30, 3).numpy()[::-1],
        "E": torch.randint(30, (2, 50)).numpy(),
        "w": 0.5,
    }
    bindings = tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), tensors) | others
    bindings["R"].requires_grad_()
    return bindings


def compare(function):
    found, expected = function(DEVICE), function(torch.device("cpu"))
    assert {tensor.device for tensor in found} == {DEVICE}
    torch.testing.assert_close([tensor.cpu() for tensor in found], expected, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("options", OPTIONS)
def test_a_theory(accelerator, options):
    def run(device):
        theory, bindings = fol.compile(SOURCE, **options), bindings_on(device)
        result = theory(bindings)
        slopes = torch.autograd.grad(result.loss, [bindings["R"], *bindings["P"].parameters()])
        answer = theory.query("x, y: E(x, y) | a(x)", bindings)
        return [result.truths, result.sat, result.log_sat, result["spread"], answer, *slopes]

    compare(run)


def test_violations_and_the_plan(accelerator):
    theory = fol.compile(SOURCE)
    found, expected = (theory.violations(bindings_on(device), k=1) for device in (DEVICE, "cpu"))
    assert [each.truth for (each,) in found.values()] == pytest.approx(
        [each.truth for (each,) in expected.values()]
    )
    assert "30 x 30 x 30" in theory.explain(bindings_on(DEVICE))


def test_a_domain_of_records_alone_gives_the_device(accelerator):
    theory, record = fol.compile("forall x, y: x.v ~= y.v"), {"v": torch.tensor([0.0, 1.0]).to(DEVICE)}
    assert theory.violations(Thing=record, k=1)["#1"][0].truth == pytest.approx(numpy.exp(-1))
    assert theory(Thing=record).sat.device == DEVICE


def test_arrays_go_to_the_device_of_the_network(accelerator):
    def run(device):
        torch.manual_seed(0)
        net = fol.nn.MLP(2).to(device)
        theory = fol.compile(
            "forall x: P(x) -> Q(row(x))", {"P": net, "Thing": numpy.eye(2, dtype="float32")}
        )
        return [theory(Q=lambda rows: numpy.full(len(rows), 0.5, "float32")).sat]

    compare(run)


def test_an_enhancer(accelerator):
    def run(device):
        layer = fol.Enhancer("forall x, y where E(x, y): P(x) & Q(x) -> P(y)").to(device)
        p = torch.linspace(-1, 1, 3).to(device).requires_grad_()
        moved = layer(P=p, Q=numpy.ones(3, "float32"), E=[(0, 1), (2, 1)])
        return [*moved.values(), *torch.autograd.grad(moved["P"].square().sum(), [p, layer.learned])]

    compare(run)


def test_a_constraint(accelerator):
    def run(device):
        rules = fol.Constraint(
            "family C(S, T) = 3\nforall s, t where t > 0 & Real(s, t): C(s, t, 2) -> C(s, t - 1, s.k) | P(s)"
        )
        z, p = (
            torch.arange(18.0).sin().view(2, 3, 3).to(device).requires_grad_(),
            torch.tensor([0.2, 0.4]).to(device),
        )
        crisp = {"Real": numpy.ones((2, 3), bool), "S": {"k": torch.tensor([0, 1]).to(device)}}
        worlds = rules(crisp, C=fol.logits(z, softmax=True), P=p)
        floats = [worlds.log_holds, worlds.marginals["C"], worlds.log_prob(worlds.mode)]
        slopes = [torch.autograd.grad(each.square().sum(), z, retain_graph=True)[0] for each in floats]
        return [
            *floats,
            *slopes,
            *worlds.mode.values(),
            worlds.mode_is_proven,
            rules.holds(crisp, **worlds.sample()),
        ]

    compare(run)
