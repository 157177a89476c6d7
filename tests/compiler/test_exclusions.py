"""`at_most_one` and `exactly_one` of many operands have the values of their pairs."""

from unittest.mock import patch

import pytest
import torch

import fol
from tests.properties.harness import IN_TORCH

SOURCE = (
    "family C(D) = 7\nrelation M(D)\nfor q in {P, Q}: forall x: exactly_one(C(x), ~q(x), M(x), P(x) & Q(x))"
)
SETTINGS = [
    ("product", "linear"),
    ("product", "log"),
    ("lukasiewicz", "linear"),
    ("godel", "log"),
    ("yager(2)", "linear"),
]


def unpaired(source):
    with patch("fol.syntax.checking.formulas.MAX_PAIRED", 1):
        return fol.parse(source)


@pytest.mark.parametrize(("logic", "space"), SETTINGS)
@pytest.mark.parametrize(("shift", "spread"), [(-4, 2), (0, 1), (3, 1), (-30, 25)])
@pytest.mark.parametrize("sign", ["", "~"])
def test_values_and_two_derivatives_are_those_of_the_pairs(logic, space, shift, spread, sign):
    source = SOURCE.replace("exactly", f"{sign}exactly")
    inputs = [(torch.randn(shape).double() * spread + shift).requires_grad_() for shape in ((6, 7), 6, 6)]
    bindings = dict(zip("CPQ", map(fol.logits, inputs), strict=True)) | {"M": [(0,)]}

    def results(knowledge):
        truths = fol.compile(knowledge, logic=logic, space=space, forall="mean", optimize=IN_TORCH)(
            bindings
        ).truths
        slopes = torch.autograd.grad(truths.sum(), inputs, create_graph=True)
        return truths, slopes, torch.autograd.grad(slopes[0].square().sum(), inputs, materialize_grads=True)

    torch.testing.assert_close(results(unpaired(source)), results(source), rtol=1e-7, atol=1e-13)


@pytest.mark.parametrize("space", ["linear", "log"])
@pytest.mark.parametrize("row", [[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1], [1, 0.5, 0]])
def test_crisp_operands_give_crisp_values_and_keep_their_gradients(row, space):
    source, table = (
        "family C(D) = 3\nforall x: at_most_one(C(x))",
        torch.tensor([row]).double().requires_grad_(),
    )
    found = [
        fol.compile(each, space=space, optimize=IN_TORCH)(C=table).sat for each in (unpaired(source), source)
    ]
    torch.testing.assert_close(*found, rtol=1e-12, atol=0)
    torch.testing.assert_close(*(torch.autograd.grad(each, table) for each in found))


def test_ten_thousand_classes_are_not_paired():
    theory = fol.compile("family C(D) = 10000\nforall x: exactly_one(C(x))", optimize=IN_TORCH)
    pairs, some = (1 - 1e-8) ** (10000 * 9999 / 2), 1 - (1 - 1e-4) ** 10000
    assert theory(C=fol.logits(torch.zeros(2, 10000), softmax=True)).sat.item() == pytest.approx(
        pairs * some, 1e-4
    )


def test_the_other_uses_of_a_long_list():
    knowledge = unpaired("relation A(D)\nrelation B(D)\nforall x where at_most_one(A(x), B(x)): P(x)")
    table = torch.tensor([0.1, 0.2, 0.6])
    assert fol.compile(knowledge, forall="mean")(
        A=[(0,), (1,)], B=[(0,)], P=table
    ).sat.item() == pytest.approx(0.4)
    source = "family C(D) = 70\nforall x: at_most_one(C(x))"
    assert fol.Constraint(source)(C=torch.full((1, 70), 0.5)).log_holds.exp().item() == pytest.approx(
        71 / 2**70, 1e-4
    )
    with pytest.raises(fol.SourceError, match="more than 64 clauses"):
        fol.Enhancer(source)
    with pytest.raises(fol.LimitError, match="needs each pair of these 3,000 operands"):
        fol.compile(source.replace("70", "3000"), logic="yager(2)")(C=torch.rand(1, 3000))
