"""The reference itself, against numbers worked out from the definitions, and what the strategies reach."""

import math
from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fol
from fol import testing
from fol.testing import enhance, evaluate, gradients, learnables, problems, query
from tests.properties.harness import examples


def table(values, learnable=False):
    return torch.tensor(values, dtype=torch.float64, requires_grad=learnable)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.48, 0.92, 0.68]),
        ({"logic": "lukasiewicz"}, [0.4, 1, 0.8]),
        ({"logic": "godel"}, [0.6, 0.8, 0.6]),
        ({"logic": "yager(2)"}, [1 - 0.2**0.5, 1, 0.4**0.5]),
        ({"implies": "godel"}, [0.48, 0.92, 0.6]),
        ({"implies": "goguen"}, [0.48, 0.92, 0.75]),
    ],
)
def test_connectives(options, expected):
    reference = evaluate("A & B\nA | B\nA -> B", {"A": 0.8, "B": 0.6}, **options)
    assert reference.truths.tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("aggregator", "expected"),
    [
        ("mean", 0.45),
        ("gmean", 0.08**0.5),
        ("hmean", 2 / 11.25),
        ("pmean(2)", 0.325**0.5),
        ("pmean_error(2)", 1 - 0.425**0.5),
        ("min", 0.1),
        ("max", 0.8),
        ("prod", 0.08),
        ("prob_sum", 0.82),
        ("sum", 0.9),
    ],
)
def test_aggregators(aggregator, expected):
    source = "forall x where M(x): P(x)\nforall x where false: P(x)\nexists x where false: P(x)"
    bindings = {"P": table([0.1, math.nan, 0.8]), "M": [(0,), (2,), (2,)]}
    reference = evaluate(source, bindings, forall=aggregator, exists=aggregator)
    assert reference.truths.tolist() == pytest.approx([expected, 1, 0])


def test_a_weight_is_divided_among_the_axioms_of_a_statement():
    source = "@weight(w) A\n@weight(0) false\n{} for q in {{B, C}}: q"
    bindings = {"w": 3, "A": 0.2, "B": 0.4, "C": 0.9}
    assert evaluate(source.format(""), bindings, sat="mean").sat.item() == pytest.approx(1.25 / 4)
    assert evaluate(source.format("@each"), bindings, sat="prod").sat.item() == pytest.approx(0.008 * 0.36)


def test_terms_labels_and_queries():
    source = """
    family Tag(Step) = {B, I}
    forall s in Sample where s.step > 0: Tag(s.step - 1, s.label) & f(s.point) ~= centre
    """
    samples = {"step": torch.tensor([0, 2]), "label": torch.tensor([9, 1]), "point": table([[0, 0], [3, 4]])}
    tags = table([[0.1, 0.2], [0.3, 0.4]])
    bindings = {"Sample": samples, "Tag": tags, "f": lambda x: 2 * x, "centre": table([3, 4])}
    assert evaluate(source, bindings).truths.tolist() == pytest.approx([0.4 * math.exp(-5)])
    assert torch.equal(query(source, "k in Tag, t in Step: Tag(t, k)", bindings).truths, tags.T)


@pytest.mark.parametrize(
    ("formula", "options", "stable", "smooth"),
    [
        ("A & B", {}, True, True),
        ("A & B", {"logic": "godel"}, True, False),
        ("~A & ~A", {"logic": "godel"}, True, True),
        ("A | ~B", {"logic": "lukasiewicz"}, True, False),
        ("A -> B", {"implies": "goguen"}, True, False),
        ("A -> B", {"implies": "godel"}, False, False),
        ("A & ~A\nB", {"logic": "lukasiewicz", "sat": "gmean"}, False, False),
        ("A & A & A", {"logic": "lukasiewicz", "sat": "gmean"}, True, True),
    ],
)
def test_kinks_and_jumps_are_noticed(formula, options, stable, smooth):
    reference = evaluate(formula, {"A": table(0.3, True), "B": table(0.3 + 1e-9, True)}, **options)
    assert (reference.stable, reference.smooth) == (stable, smooth)


def test_a_truth_out_of_range_is_refused():
    with pytest.raises(fol.BindingError, match="`P` must give one truth"):
        evaluate("forall x: P(x)", {"P": table([0.5, math.nan])})


def test_enhancement_adds_the_moves_of_all_instances():
    source = "relation M(_)\n@weight(2) forall x, y where E(x, y): P(x) & M(y) -> P(y)"
    bindings = {"P": table([math.log(3), 0]), "E": [(0, 1), (1, 1), (1, 0)], "M": [(1,)]}
    # On the loop the two moves cancel, and M drops the last edge.
    assert enhance(source, bindings)["P"].tolist() == pytest.approx([math.log(3) - 0.5, 1.5])


def test_most_generated_problems_put_gradients_to_the_test():
    seen = Counter()

    @settings(examples(1), max_examples=150, derandomize=True)
    @given(problems())
    def count(problem):
        reference = evaluate(problem.knowledge, problem.bindings, **problem.options)
        slopes = gradients(reference.truths, learnables(problem.bindings)).values()
        seen.update(all=1, stable=reference.stable, tested=reference.smooth and any(s.any() for s in slopes))

    count()
    assert seen["stable"] > 0.8 * seen["all"]
    assert seen["tested"] > 0.5 * seen["all"]


def test_weights_that_are_all_zero_give_no_sat_but_an_idle_enhancer():
    source, bound = "@weight(0) forall x: P(x)", {"P": table([0.2, 0.7])}
    with pytest.raises(fol.SourceError, match="every axiom has weight 0"):
        evaluate(source, bound)
    with pytest.raises(fol.SourceError, match="every axiom has weight 0"):
        query(source, "x: P(x)", bound)
    with pytest.raises(fol.BindingError, match="every axiom has the weight 0"):
        evaluate("@weight(w) forall x: P(x)", {**bound, "w": 0})
    assert enhance(source, bound)["P"].tolist() == [0.2, 0.7]


SETS, OVER_SETS = {"S": ["A", "B"]}, "for q in S: forall x: q(x)"


def test_the_reference_takes_sets():
    bound = {"A": table([0.25]), "B": table([0.5])}
    assert evaluate(OVER_SETS, bound, sets=SETS).truths.tolist() == pytest.approx([0.25, 0.5])
    assert query(OVER_SETS, "x: S(x)", bound, sets=SETS).truths.tolist() == pytest.approx([0.625])
    assert enhance(OVER_SETS, bound, sets=SETS)["A"].tolist() == [0.75]
    assert testing.find_counterexample("S", "A | B", sets=SETS, attempts=20) is None
    assert testing.find_counterexample("S", "A", sets=SETS)
    with pytest.raises(fol.Error, match="already checked"):
        evaluate(fol.parse(OVER_SETS, SETS), bound, sets=SETS)


@examples(5)
@given(testing.bindings(OVER_SETS, sets=SETS), problems(st.just(OVER_SETS), sets=SETS))
def test_the_strategies_take_sets(bound, problem):
    assert bound.keys() == problem.bindings.keys() == problem.knowledge.symbols.keys() == {"A", "B", "Thing"}
