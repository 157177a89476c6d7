"""The suite has teeth: given a compiler that is wrong in one small way, it fails."""

from dataclasses import replace
from importlib import import_module

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from fol.testing import Problem, assert_agrees, problems, rule_bases
from tests.properties import wrong_rewrites as wrong
from tests.properties.harness import IN_TORCH, as_if_large, check, compile_quietly, examples, reference_of
from tests.properties.operators import EINSTEIN, MEAN_OF_SINES

SEARCH = settings(examples(1), max_examples=3000, phases=[Phase.generate])

# For each rewrite, the formula and the options that hypothesis shrinks its failure to.
SHRUNK = {
    wrong.implication_as_disjunction: ("forall x in A: R(x, x) -> R(x, x)", {"implies": "lukasiewicz"}),
    wrong.exists_as_not_forall_not: ("exists x in A: R(x, x)", {"forall": "mean"}),
    wrong.forall_over_conjunction: ("forall x in A: R(x, x) & R(x, x)", {}),
    wrong.guarded_mean_as_nested_means: ("forall x, y in A where E(y, x): R(y, x)", {}),
    wrong.guard_as_premise: ("forall x in A where E(x, x): R(x, x)", {}),
    wrong.arguments_in_one_order: ("forall x, y, z in A: R(z, y) | R(x, z)", {}),
    wrong.detach_as_identity: ("forall x in A: detach(R(x, x))", {}),
}
each_rewrite = pytest.mark.parametrize("rewrite", SHRUNK, ids=lambda rewrite: rewrite.__name__)


def check_with(rewrite, problem):
    planted = wrong.plant(rewrite, problem.knowledge)
    if planted.axioms != problem.knowledge.axioms:
        result = compile_quietly(planted, **problem.options)(problem.bindings)
        assert_agrees(result, reference_of(problem), problem.bindings)


@each_rewrite
def test_the_search_catches_a_wrong_rewrite(rewrite):
    @SEARCH
    @given(problems())
    def search(problem):
        check_with(rewrite, problem)

    with pytest.raises(AssertionError):
        search()


@each_rewrite
def test_the_shrunk_case_passes_without_the_rewrite_and_fails_with_it(rewrite):
    source, options = SHRUNK[rewrite]
    truths = torch.tensor([[0.4607, 0.3579], [0.1747, 0.6348]], dtype=torch.float64, requires_grad=True)
    edges = {"E": [(0, 0), (1, 0), (0, 1)]} if "E(" in source else {}
    problem = Problem(source, {"R": truths} | edges, options)
    check(problem)
    with pytest.raises(AssertionError):
        check_with(rewrite, problem)


@pytest.mark.parametrize(
    ("options", "limits"),
    [
        ({"logic": replace(EINSTEIN, laws=EINSTEIN.laws | {"multiplicative"})}, {}),
        ({"forall": replace(MEAN_OF_SINES, laws={"decomposable"})}, {"memory_budget": 64}),
    ],
    ids=["contraction", "tiling"],
)
def test_the_search_catches_a_pass_that_a_false_law_lets_in(options, limits):
    @SEARCH
    @given(problems(rule_bases(), st.just(options)))
    def search(problem):
        with as_if_large():
            check(problem, optimize=IN_TORCH, **limits)

    with pytest.raises(AssertionError):
        search()


@pytest.mark.parametrize(
    ("place", "fault"),
    [
        ("gradients._RULES", lambda rules: rules | {"mul": lambda g, y, a, b: (g * a, g * b)}),
        ("instructions.FLOAT", lambda table: table | {"lt": "fcmp ogt"}),
        ("generating._ACROSS_LANES", lambda table: table | {"max": "fmin", "min": "fmax"}),
        ("elementary._LOG_2_LOW", lambda _: 0.0),
    ],
    ids=["derivative", "comparison", "lanes", "polynomial"],
)
def test_the_search_catches_a_fault_in_the_loops(place, fault, monkeypatch):
    module, name = f"fol.runtime.loops.{place}".rsplit(".", 1)
    monkeypatch.setattr(f"{module}.{name}", fault(getattr(import_module(module), name)))

    @SEARCH
    @given(problems())
    def search(problem):
        check(problem)

    with pytest.raises(AssertionError):
        search()
