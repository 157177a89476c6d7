"""The plan that is shown and checked is the plan that runs, and what is cached dies with its owner."""

import gc
import linecache
import weakref

import pytest
import torch

import fol
from fol.compiler.ir import build, operations
from fol.compiler.ir.nodes import Axis, Map, Pending, Take
from fol.compiler.ir.verifier import verify
from fol.runtime.truth import primitives

RULE = "forall x, y, z: R(x, y) & R(y, z) -> S(x, z)"
FEW = 60**3 // 4


def compared(bindings, source=RULE, **options):
    """A call that may not visit its instances, against one that does."""
    learned = [value for value in bindings.values() if value.requires_grad]
    results = (
        fol.compile(source, **options, **more)(bindings)
        for more in ({"max_instances": FEW}, {"optimize": False})
    )
    fast, plain = ((result.log_sat, torch.autograd.grad(result.log_sat, learned)) for result in results)
    torch.testing.assert_close(fast, plain, rtol=1e-4, atol=0)


@pytest.mark.parametrize("space", ["linear", "log"])
@pytest.mark.parametrize("p", [2.0, 1.0, 0.3, -1.5])
def test_a_learned_exponent_keeps_the_contraction(p, space):
    bindings = {name: (0.1 + 0.8 * torch.rand(60, 60)).double().requires_grad_() for name in "RS"}
    bindings["p"] = torch.tensor(p, dtype=torch.float64, requires_grad=True)
    compared(bindings, forall="pmean_error(p)", space=space)
    assert "contract" in fol.compile(RULE, forall="pmean_error(p)", max_instances=FEW).explain(bindings)


@pytest.mark.parametrize("space", ["linear", "log"])
@pytest.mark.parametrize(
    "aggregator", ["pmean_error(2)", "mean", "pmean_error(0.5)", "pmean_error(-2)", "pmean_error(0)"]
)
@pytest.mark.parametrize("tiny", [1e-3, 1e-30])
@pytest.mark.parametrize("guard", ["", " where x != y"])
def test_a_nearly_false_axiom_keeps_the_contraction(space, aggregator, tiny, guard):
    if guard and aggregator == "pmean_error(0)":
        pytest.skip("a geometric mean under a mask visits its instances at any truth")
    bindings = {name: (tiny * (1 + torch.rand(60, 60))).requires_grad_() for name in "ABC"}
    compared(bindings, f"forall x, y, z{guard}: A(x, y) | B(y, z) | C(x, z)", forall=aggregator, space=space)


def test_an_axiom_that_is_exactly_false_keeps_the_contraction():
    result = fol.compile(RULE, max_instances=FEW)(R=torch.ones(60, 60), S=torch.zeros(60, 60))
    assert result.sat == 0


def test_what_runs_only_for_some_values_is_shown_and_checked_for_all():
    logic = fol.Logic("own", torch.mul, torch.maximum, laws={"multiplicative"})
    source, r = "~exists x, y, z: R(x, y) & R(y, z)", torch.rand(60, 60)
    assert "exists x, y, z, if nearly false  60 x 60 x 60  loops" in fol.compile(source, logic=logic).explain(
        R=r
    )
    with pytest.raises(fol.LimitError):
        fol.compile(source, logic=logic, max_instances=FEW)(R=r)


def test_an_enhancer_has_a_budget_and_a_plan():
    source, z = "forall x, y, z: R(x, y) & R(y, z) -> R(x, z)", torch.randn(40, 40)
    small = fol.Enhancer(source, memory_budget=100_000).to("meta")
    assert "tiles of" in small.explain(R=z.to("meta"))
    torch.testing.assert_close(fol.Enhancer(source, memory_budget=100_000)(R=z), fol.Enhancer(source)(R=z))


@pytest.mark.parametrize("make", [fol.compile, fol.Enhancer])
def test_what_is_kept_dies_with_its_owner(make):
    def tensors():
        gc.collect()
        return {id(each): weakref.ref(each) for each in gc.get_objects() if type(each) is torch.Tensor}

    def run():
        owner = make("family T(_) = 8\nfor t in T: forall x, y where E(x, y): t(x) -> t(y)")
        owner(T=torch.rand(5000, 8), E=torch.randint(5000, (2, 50_000)))

    before = tensors()
    run()
    assert [ref().shape for key, ref in tensors().items() if key not in before and ref().numel() > 1000] == []


def test_the_source_of_a_query_is_not_kept_for_good():
    theory = fol.compile("forall x: P(x)", {"P": torch.rand(3)})
    theory.query("x: P(x)")
    before = len(linecache.cache)
    for number in range(20):
        theory.query(f"x: P(x) & x < {number}")
    assert len(linecache.cache) == before


def test_the_verifier_can_fail():
    axis = Axis((1, 0), build.node_of(3))
    rows = build.iota(axis)
    verify([build.pointwise(primitives.ADD, rows, rows)])
    for wrong, message in [
        (Map((), primitives.ADD, (rows, rows)), "other axes"),
        (Map((axis,), torch.add, (rows, rows)), "other than a primitive"),
        (Take((axis,), rows, (rows,), (build.ROWS,)), "that its source lacks"),
        (build.op(operations.LENGTH, Pending((), "late")), "left over"),
    ]:
        with pytest.raises(AssertionError, match=message):
            verify([wrong], gone={Pending})


@pytest.mark.parametrize("space", ["linear", "log"])
def test_tiny_errors_under_a_high_power_keep_the_contraction(space):
    bindings = {
        "R": (1e-9 * (1 + torch.rand(60, 60))).double().requires_grad_(),
        "S": torch.rand(60, 60).double(),
    }
    theories = (
        fol.compile(RULE, forall="pmean_error(20)", space=space, **more)
        for more in ({"max_instances": FEW}, {"optimize": False})
    )
    torch.testing.assert_close(*(theory(bindings).loss for theory in theories), rtol=1e-6, atol=0)
