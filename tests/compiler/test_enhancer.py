import copy
import json
import os
import pickle
from pathlib import Path

import pytest
import torch

import fol
from fol import testing

KENN = Path(os.environ.get("FOL_DATA", "../shared/data"), "kenn", "two_layers.json")
GRAPH = """
relation E(Node, Node)
family C(Node) = {a, b, c}
family R(Node, Node) on E = {r, s}
"""


def tables():
    edges = torch.tensor([[0, 1, 1, 2, 3, 0], [1, 0, 2, 3, 3, 2]])
    return {
        "E": edges,
        "C": torch.randn(4, 3, dtype=torch.float64),
        "R": torch.randn(6, 2, dtype=torch.float64),
    }


@pytest.mark.skipif(not KENN.exists(), reason=f"KENN2's outputs are not at {KENN}")
def test_two_layers_are_kenn2s_relational_layer():
    case = json.loads(KENN.read_text())
    unary = fol.Enhancer(case["unary_source"])(U=torch.tensor(case["U"]))["U"]
    both = fol.Enhancer(case["binary_source"])(
        U=unary, Rel=torch.tensor(case["Rel"]), Pair=torch.tensor(case["Pair"])
    )
    for actual, name in [
        (unary, "U_after_unary"),
        (both["U"], "U_after_both"),
        (both["Rel"], "Rel_after_both"),
    ]:
        torch.testing.assert_close(actual, torch.tensor(case[name]), rtol=0, atol=1e-5)


@pytest.mark.filterwarnings("ignore::fol.SourceWarning")
@pytest.mark.parametrize(
    "rules",
    [
        "forall x, y: r(x, y) -> s(y, x)",
        "forall x, y, z where E(x, y) & E(y, z): r(x, y) & a(z) -> r(x, z)",
        "forall x, y, z: a(x) & b(y) -> c(z)",
        "forall x, y: E(x, y) & x != y -> (a(x) <-> a(y))",
        "forall x: (exists y: r(x, y)) & (exists y: s(y, x)) -> a(x)",
        "forall x: a(x)\nforall x: a(x)",
        "for k in C, q in R: forall x, y where E(x, y): s(y, y) -> a(x) | ~a(y)",
        "for k in C: forall x where k != b: k(x) | false\nforall x: a(x) | true",
    ],
)
def test_moves_are_the_references(rules):
    bindings, enhancer = tables(), fol.Enhancer(GRAPH + rules).double()
    torch.testing.assert_close(enhancer(bindings), testing.enhance(GRAPH + rules, bindings))


def test_infinite_logits_move_nothing_to_nan():
    z = torch.tensor([[torch.inf, -torch.inf, 0.0]])
    assert fol.Enhancer(GRAPH + "forall x: a(x) & ~b(x) -> c(x)\nforall x: a(x) -> b(x)")(C=z)[
        "C"
    ].tolist() == [[torch.inf, -torch.inf, 0.5]]


def test_weights_are_named_and_start_undivided():
    source = """
        one: forall x: a(x) & b(x) -> c(x)
        @weight(2) two: forall x: a(x) <-> b(x)
        @weight(3) @fixed for k in {a, b}: forall x: k(x)
    """
    enhancer = fol.Enhancer(GRAPH + source, initial_weight=0.25)
    assert enhancer.weights == {"one": 0.25, "two/1": 2, "two/2": 2, "#3[a]": 3, "#3[b]": 3}
    assert [parameter.numel() for parameter in enhancer.parameters()] == [3]


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adam, torch.optim.RMSprop])
def test_a_weight_reaches_zero_and_leaves_it(optimizer):
    enhancer = fol.Enhancer("rule: forall x: P(x)")
    optimizer = optimizer(enhancer.parameters(), lr=0.1)
    for direction in (1, -1):
        for _ in range(60):
            optimizer.zero_grad()
            (direction * enhancer(P=torch.zeros(1))["P"].sum()).backward()
            optimizer.step()
        assert enhancer.weights["rule"] == 0 if direction == 1 else enhancer.weights["rule"] > 0.5


@pytest.mark.filterwarnings("ignore::fol.SourceWarning")
def test_learned_weights_are_written_back_and_copied(tmp_path):
    rules = """
        for k in C: forall x, y where E(x, y): r(x, y) -> (k(x) <-> k(y))
        @fixed `a``b`: forall x: ~a(x) | ~b(x)
        forall x: (exists y: r(x, y)) & (exists y: s(y, x)) -> a(x)
    """
    enhancer, bindings = (
        fol.Enhancer(GRAPH + rules),
        tables(),
    )
    with torch.no_grad():
        enhancer.learned.normal_()
    enhancer.save(tmp_path / "learned.fol")
    for other in (
        fol.Enhancer(tmp_path / "learned.fol"),
        copy.deepcopy(enhancer),
        pickle.loads(pickle.dumps(enhancer)),
    ):
        assert other.weights == enhancer.weights
        torch.testing.assert_close(other(bindings), enhancer(bindings), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("forall x: exists y: R(x, y)", "`exists` in a positive place"),
        ("forall x: " + " | ".join(f"A{at}(x) & B{at}(x)" for at in range(7)), "more than 64 clauses"),
        ("forall x: " + " <-> ".join(f"A{at}(x)" for at in range(90)), "more than 64 clauses"),
        ("forall x, y: x ~= y", "have none"),
        ("@weight(w) forall x: P(x)", "needs a number"),
    ],
)
def test_what_is_no_clause_is_refused_at_its_place(source, message):
    with pytest.raises(fol.SourceError, match=rf"{message}(?s:.*)\^"):
        fol.Enhancer(source)


@pytest.mark.parametrize(
    ("table", "message"), [(torch.sigmoid, "a table of logits"), (torch.tensor([torch.nan]), "got NaN")]
)
def test_wrong_tables(table, message):
    with pytest.raises(fol.BindingError, match=message):
        fol.Enhancer("forall x: P(x)")(P=table)


@pytest.mark.parametrize("largest", [5, 20, 21, 40, 300])
def test_float32_on_both_sides_of_a_moderate_logit(largest):
    source = "forall x, y, z: R(x, y) & R(y, z) -> R(x, z)\nforall x: R(x, x) -> P(x)"
    generator = torch.Generator().manual_seed(largest)
    tables = {"R": torch.randn(4, 4, generator=generator), "P": torch.randn(4, generator=generator)}
    tables = {
        name: (each * largest).clamp(-largest, largest).requires_grad_() for name, each in tables.items()
    }
    outcomes = []
    for found in (fol.Enhancer(source)(tables), fol.testing.enhance(source, tables)):
        moved = torch.cat([found["R"].flatten(), found["P"]]).float()
        outcomes.append([moved, *torch.autograd.grad(moved @ torch.arange(20.0).sin(), [*tables.values()])])
    torch.testing.assert_close(*outcomes, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("largest", [20, 40])
@pytest.mark.parametrize("sign", [1, -1])
def test_second_derivatives_of_a_scaled_loss_in_float32(largest, sign):
    source = "forall x, y: P(x) | P(y) | R(x, y)"
    torch.manual_seed(0)
    tables = {"P": torch.rand(4), "R": torch.rand(4, 4)}
    tables = {name: (sign * (largest - each)).requires_grad_() for name, each in tables.items()}
    outcomes = []
    for found in (fol.Enhancer(source)(tables), fol.testing.enhance(source, tables)):
        (slopes,) = torch.autograd.grad(2**16 * found["P"].sum(), tables["P"], create_graph=True)
        outcomes.append([slopes / 2**16, *torch.autograd.grad(slopes[0] / 2**16, tables["P"])])
    torch.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-5)
