"""Whatever plan the compiler takes, its values and gradients are the reference interpreter's."""

import re
import warnings
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import fol
from fol import testing
from fol.compiler.options import PASSES
from fol.runtime.truth import moves
from fol.testing import assert_agrees, problems, rule_bases
from tests.properties.harness import (
    IN_TORCH,
    as_if_huge,
    as_if_large,
    check,
    compile_quietly,
    examples,
    reference_of,
    run,
)
from tests.properties.operators import EINSTEIN, LOPSIDED, MEAN_OF_SINES, WEIGHTED_MEAN, soft_implication

CONTRACTIBLE = st.fixed_dictionaries(
    {"logic": st.just("product")},
    optional={
        "forall": st.sampled_from(["mean", "pmean_error(3)", "pmean_error(0.5)"]),
        "exists": st.sampled_from(["mean", "sum", "pmean(4)"]),
        "space": st.just("log"),
    },
)
OWN_AGGREGATORS = st.sampled_from([WEIGHTED_MEAN, MEAN_OF_SINES, "mean"])
OWN_OPERATORS = st.fixed_dictionaries(
    {"logic": st.sampled_from([EINSTEIN, LOPSIDED]), "forall": OWN_AGGREGATORS, "exists": OWN_AGGREGATORS},
    optional={"sat": st.just(WEIGHTED_MEAN), "implies": st.just(soft_implication)},
)
SURE_DISJUNCTS = testing.Problem(
    "forall x, y where x != y: x = y & ~P(y) -> P(x) | Q(y)",
    {"P": torch.tensor([1, 0.7, 0.1]).double().requires_grad_(), "Q": torch.ones(3).double()},
    {"forall": "pmean_error(3)", "space": "log"},
)
BUDGETS = st.sampled_from([64, 256, 1024])
ROOMS = st.sampled_from([16, 200, 1000, 1 << 20])


@contextmanager
def unless_a_count_has_no_room():
    try:
        yield
    except fol.LimitError as error:  # a count sees its values together, and a budget here is a few bytes
        assert "values together" in str(error) and re.search(r"at_least|at_most|exactly", str(error))


@examples(60)
@given(problems())
def test_the_default_plan(problem):
    check(problem)


@examples(20)
@given(problems())
def test_without_any_pass(problem):
    check(problem, optimize=False)


@pytest.mark.slow
@examples(5)
@given(problems(), BUDGETS)
def test_each_pass_alone_and_each_left_out(problem, budget):
    reference = reference_of(problem)
    for name in PASSES:
        for chosen in ({name}, set(PASSES) - {name}):
            with as_if_large():
                result = run(problem, optimize=chosen, memory_budget=budget)
            assert_agrees(result, reference, problem.bindings)


@examples(30)
@given(problems(), BUDGETS)
def test_in_tiles(problem, budget):
    check(problem, memory_budget=budget, optimize=IN_TORCH)


@examples(40)
@given(problems(), ROOMS, st.sampled_from([IN_TORCH] * 7 + [True, False]))
def test_in_pieces(problem, budget, optimize):
    with as_if_huge(), unless_a_count_has_no_room():
        check(problem, memory_budget=budget, optimize=optimize)


@examples(60)
@given(problems())
def test_without_loops_as_on_another_device(problem):
    check(problem, optimize=IN_TORCH)


@examples(30)
@given(problems())
def test_with_the_plans_for_large_inputs(problem):
    with as_if_large():
        check(problem)


@examples(45)
@example(SURE_DISJUNCTS)
@given(problems(rule_bases() | testing.knowledge_bases(depth=2), CONTRACTIBLE))
def test_contracted(problem):
    with as_if_large():
        check(problem, optimize=IN_TORCH)


@examples(25)
@given(problems(settings=OWN_OPERATORS), st.sampled_from([256, 2**30]))
def test_own_operators_are_rewritten_only_as_their_laws_allow(problem, budget):
    with as_if_large():
        check(problem, memory_budget=budget)


@examples(20)
@given(problems(), st.data())
def test_bindings_given_at_compile_time_and_without_checks(problem, data):
    early = {name: value for name, value in problem.bindings.items() if data.draw(st.booleans(), label=name)}
    late = {name: value for name, value in problem.bindings.items() if name not in early}
    theory = compile_quietly(problem.knowledge, early, validate=False, **problem.options)
    reference = reference_of(problem)
    for _ in range(2):
        assert_agrees(theory(late), reference, problem.bindings)


@examples(15)
@given(problems())
def test_numpy_arrays_stand_for_tensors(problem):
    def as_array(value):
        return value.numpy() if torch.is_tensor(value) and not value.requires_grad else value

    check(replace(problem, bindings={name: as_array(value) for name, value in problem.bindings.items()}))


@examples(15)
@given(problems(rule_bases().filter(lambda source: not re.search(r"Big|\[", source)), forms=("table",)))
def test_tables_and_names_give_the_sizes_of_unbound_domains(problem):
    tables = {name for name in ("P", "Q", "R", "S") if re.search(rf"forall.*\b{name}\(", problem.source)}
    unbound = {"Person", "A"} if tables else {"Person"}
    check(replace(problem, bindings={n: value for n, value in problem.bindings.items() if n not in unbound}))


@examples(15)
@given(problems(), st.data())
def test_one_theory_takes_other_bindings_in_turn(first, data):
    second = data.draw(problems(st.just(first.source), st.just(first.options)))
    theory = compile_quietly(first.knowledge, **first.options)
    for problem in (first, second, first):
        assert_agrees(theory(problem.bindings), reference_of(problem), problem.bindings)


@examples(25)
@given(testing.queries(), st.sampled_from([200, 1 << 28]), st.data())
def test_queries(text, budget, data):
    # As an axiom, the query gets its symbols declared and bound.
    problem = data.draw(problems(st.just(f"{testing.declare(text)}forall {text}\n")))
    theory = compile_quietly(problem.knowledge, memory_budget=budget, **problem.options)
    with warnings.catch_warnings(action="ignore", category=fol.SourceWarning), as_if_huge():
        answer = testing.query(problem.knowledge, text, problem.bindings, **problem.options)
        with unless_a_count_has_no_room():
            assert_agrees(theory.query(text, **problem.bindings), answer, problem.bindings)


@pytest.mark.parametrize("large", [False, True])
@examples(25)
@given(
    problems(rule_bases(), st.just({}), forms=("logit table",)), st.sampled_from([0.5, 2.0]), st.booleans()
)
def test_the_enhancer(large, problem, weight, as_if_extreme):
    bindings = {name: getattr(value, "grounding", value) for name, value in problem.bindings.items()}
    expected = testing.enhance(problem.knowledge, bindings, weight)
    with warnings.catch_warnings(action="ignore", category=fol.SourceWarning):
        budget = 200 if large and weight > 1 else 1 << 28
        enhancer = fol.Enhancer(problem.knowledge, initial_weight=weight, memory_budget=budget).double()
    moderate = patch.object(moves, "MODERATE_LOGIT", 0 if as_if_extreme else moves.MODERATE_LOGIT)
    with as_if_large() if large else nullcontext(), as_if_huge() if large else nullcontext(), moderate:
        actual = enhancer(bindings)
    # The weights started out in float32.
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=1e-6)
    inputs = testing.learnables(bindings)
    for name in expected:
        slopes = (testing.gradients(tables[name], inputs) for tables in (actual, expected))
        torch.testing.assert_close(*slopes, rtol=1e-6, atol=1e-6)
