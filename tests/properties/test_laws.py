"""The laws of the built-in operators, and the tools that find a broken one."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fol
from fol.runtime.truth.logics import find_logic
from fol.testing import LOGICS, check_laws, evaluate, find_counterexample
from tests.properties.harness import examples
from tests.properties.operators import EINSTEIN, LOPSIDED, MEAN_OF_SINES, WEIGHTED_MEAN

T_NORM = {"commutative", "associative", "monotone", "identity", "de_morgan"}


@pytest.mark.parametrize("name", [*LOGICS, "yager(0.5)", "yager(30)"])
def test_a_built_in_logic_is_a_t_norm_with_its_dual(name):
    logic = find_logic(name)
    assert logic.laws >= T_NORM
    check_laws(logic)


@pytest.mark.parametrize("operator", [EINSTEIN, LOPSIDED, WEIGHTED_MEAN, MEAN_OF_SINES], ids=str)
def test_true_declarations_pass(operator):
    check_laws(operator)


@pytest.mark.parametrize(
    ("operator", "law"),
    [
        *((LOPSIDED, law) for law in sorted(T_NORM - {"monotone"})),
        *((EINSTEIN, law) for law in ("idempotent", "multiplicative", "additive")),
        (fol.Logic("falling", lambda a, b: a * (1 - b), torch.maximum), "monotone"),
        (MEAN_OF_SINES, "decomposable"),
        (fol.Aggregator("mean", lambda values: values.mean(-1)), "decomposable"),
        (fol.Aggregator("deaf", lambda values, weights: values.mean(-1)), "weighted"),
    ],
    ids=str,
)
def test_a_false_declaration_is_named_with_a_counterexample(operator, law):
    with pytest.raises(AssertionError, match=f"laws:\n  {law}: .* fails at .* against"):
        check_laws(replace(operator, laws={law}))


def test_an_operator_must_give_truths():
    with pytest.raises(AssertionError, match=r"bounded: 0 <= a \| b <= 1 fails at a = 0.5, b = 1"):
        check_laws(fol.Logic("overflowing", torch.mul, torch.add))


MEAN = fol.compile("forall[pmean(p)] x: P(x)\nforall[pmean_error(p)] x: ~P(x)")
VALUES = st.lists(st.floats(1e-30, 1) | st.just(0.0), min_size=1, max_size=6)
EXPONENTS = st.integers(-400, 400).map(lambda quarters: quarters / 4)


def mean(values, p):
    return MEAN(P=torch.tensor(values, dtype=torch.float64), p=p).truths[0].item()


@examples(100)
@given(VALUES, EXPONENTS, EXPONENTS, st.floats(0.001, 1))
def test_the_laws_of_power_means(values, p, q, factor):
    slack, value = 1 + 1e-9, mean(values, p)
    assert min(values) / slack <= value <= max(values) * slack
    assert mean(values, min(p, q)) <= mean(values, max(p, q)) * slack
    assert mean([max(values), *values[1:]], p) * slack >= value
    assert mean(values[::-1] * 2, p) == pytest.approx(value, rel=1e-9, abs=0)
    assert mean([factor * each for each in values], p) == pytest.approx(factor * value, rel=1e-9, abs=0)


@examples(50)
@given(st.lists(st.floats(0.001, 1), min_size=1, max_size=6), EXPONENTS)
def test_the_mean_of_errors_is_the_dual(values, p):
    assert MEAN(P=torch.tensor(values, dtype=torch.float64), p=p).truths.sum().item() == pytest.approx(1)


@pytest.mark.parametrize(
    ("left", "right", "equal_under", "different_under"),
    [
        ("A & A", "A", {"logic": "godel"}, {}),
        ("A -> B", "~B -> ~A", {}, {"implies": "goguen"}),
        ("forall x: P(x)", "~exists x: ~P(x)", {}, {"forall": "hmean"}),
        ("forall x, y: R(x, y)", "forall x: forall y: R(x, y)", {}, {"forall": MEAN_OF_SINES}),
        (
            "forall x, y where E(x, y): R(x, y)",
            "forall x: forall y where E(x, y): R(x, y)",
            {"forall": "min"},
            {"forall": "mean"},
        ),
    ],
)
def test_the_search_tells_equivalent_formulas_from_others(left, right, equal_under, different_under):
    assert find_counterexample(left, right, attempts=60, **equal_under) is None
    found = find_counterexample(left, right, **different_under)
    assert evaluate(f"{left}\n{right}", found.bindings, **different_under).truths.tolist() == [
        found.left,
        found.right,
    ]
    assert found.left != found.right
    assert len(found.bindings.get("Thing", ())) <= 2
