"""Every member of a Constraint's worlds, and its gradient, equals that of the enumerating reference."""

import warnings
from contextlib import nullcontext
from unittest.mock import patch

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

import fol
from fol.compiler.circuits.library import Library
from fol.runtime.circuits import evaluation, kernel, native
from fol.testing import Enumeration, gradients, hard_rules, learnables, problems
from tests.properties.harness import examples

TABLES = ("table", "logit table", "logit table")


def hard_problems(**options):
    sizes = st.sampled_from([2, 3, 1, 2])
    return problems(hard_rules(**options), st.just({}), forms=TABLES, sizes=sizes)


def without_shared_circuit(evaluator=Library.evaluator):
    def only_by_rows(library, question, gates=None):
        return None if gates is None and question.gates else evaluator(library, question, gates)

    return patch.object(Library, "evaluator", only_by_rows)


def in_wide_numbers():
    address = native._address
    return patch.object(
        native,
        "_address",
        lambda machine, variant: (
            address(machine, variant)
            if variant.is_wide or variant.job is kernel.Job.MODE
            else machine.address(ALWAYS_STOPS)
        ),
    )


ALWAYS_STOPS = "define i64 @NAME(ptr %row, ptr %frame, ptr %bases) { ret i64 2 }"
WAYS = {
    "kernel": nullcontext,
    "wide": in_wide_numbers,
    "torch": lambda: patch.object(evaluation, "machine_for", lambda _: None),
    "by rows": without_shared_circuit,
}


def rules_of(problem):
    with warnings.catch_warnings(action="ignore", category=fol.SourceWarning):
        return fol.Constraint(problem.knowledge)


def reference_for(source, bindings):
    try:
        reference = Enumeration(source, bindings)
    except fol.LimitError:
        assume(False)
    assume(reference.stable)
    return reference


def assert_close(actual, expected, inputs):
    torch.testing.assert_close(actual.double(), expected, rtol=1e-9, atol=1e-9)
    torch.testing.assert_close(gradients(actual, inputs), gradients(expected, inputs), rtol=1e-7, atol=1e-8)


def partly_known(labels):
    return {
        name: each.long().masked_fill(torch.rand(each.shape) < 0.4, -100) for name, each in labels.items()
    }


def at_random(worlds, bindings):
    return {
        name: torch.randint(bindings[name].grounding.shape[-1] if each.dtype == torch.long else 2, each.shape)
        for name, each in worlds.mode.items()
    }


def check_whole(problem):
    torch.manual_seed(0)
    bound, inputs = problem.bindings, learnables(problem.bindings)
    reference, rules = reference_for(problem.knowledge, bound), rules_of(problem)
    worlds = rules(bound)
    assume(worlds.log_holds.dtype == torch.float64 and worlds.log_holds.numel())
    if not reference.is_satisfiable:
        assert worlds.log_holds.min() == -torch.inf
        with pytest.raises(fol.ConflictError, match="cannot hold"):
            worlds.mode  # noqa: B018
        return
    assert reference.holds(worlds.mode) and rules.holds({**bound, **worlds.mode}).all()
    guess = at_random(worlds, bound)
    assert rules.holds({**bound, **guess}).all() == reference.holds(guess)
    if reference.log_holds == -torch.inf:
        assert worlds.log_holds.min() == -torch.inf
        with pytest.raises(fol.ConflictError, match="probability 0"):
            worlds.sample()
        return
    assert_close(worlds.log_holds.sum(), reference.log_holds, inputs)
    for name, expected in reference.marginals.items():
        assert_close(worlds.marginals[name], expected, inputs)
    assert worlds.mode_is_proven.all()
    torch.testing.assert_close(reference.log_prob(worlds.mode), reference.best)
    drawn = worlds.sample()
    assert reference.holds(drawn) and rules.holds({**bound, **drawn}).all()
    assert_close(worlds.log_prob(labels := partly_known(drawn)).sum(), reference.log_prob(labels), inputs)
    torch.testing.assert_close(
        worlds.log_prob(labels := partly_known(guess)).sum(), reference.log_prob(labels)
    )


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("by_rows", [False, True])
@examples(15)
@given(st.data())
def test_worlds_equal_the_reference(way, by_rows, data):
    with WAYS[way]():
        check_whole(data.draw(hard_problems(by_rows=by_rows)))


@examples(40)
@given(hard_problems(by_rows=True, depth=3))
def test_each_row_is_a_world_of_its_own(problem):
    logs, inputs = rules_of(problem)(problem.bindings).log_holds, learnables(problem.bindings)
    assume(logs.dtype == torch.float64 and "F" not in problem.bindings)  # whose rows are tuples
    assert logs.shape == (len(problem.bindings["A"]),)
    for row, actual in enumerate(logs):
        source = problem.source.replace("forall x in A: (", f"forall x in A where row(x) = {row}: (")
        assert_close(actual, reference_for(source, problem.bindings).log_holds, inputs)


@examples(20)
@given(hard_problems())
def test_the_solver_finds_the_mode(problem):
    reference = reference_for(problem.knowledge, problem.bindings)
    assume(reference.log_holds > -torch.inf)
    with patch.object(Library, "evaluator", lambda *_: None):
        mode = rules_of(problem)(problem.bindings).mode
    torch.testing.assert_close(reference.log_prob(mode), reference.best)
