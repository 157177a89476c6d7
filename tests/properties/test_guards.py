"""Joins, groups, counts and pieces give what masks over all the combinations give."""

import random

import pytest
import torch

from tests.properties.harness import IN_TORCH, LONG_RUN, as_if_huge, compile_quietly

guards = pytest.importorskip("benchmarks.guards")
AGGREGATORS = ["pmean_error(2)", "pmean(2)", "mean", "sum", "prod", "prob_sum", "gmean"]


@pytest.mark.parametrize("seed", range(LONG_RUN or 20))
def test_a_random_guard(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    axiom = guards.random_axiom(draw)
    bindings = guards.random_bindings(axiom, 7, torch.float64)
    options = {"forall": draw.choice(AGGREGATORS), "exists": draw.choice(AGGREGATORS)}
    options |= {"space": draw.choice(["linear", "linear", "log"])}
    inputs = [bindings["D"]["f"], *([bindings["P"].grounding] if "P" in bindings else [])]

    def results(**more):
        loss = compile_quietly(guards.DECLARATIONS + axiom, **options, **more)(bindings).loss
        return loss, torch.autograd.grad(loss + 0 * inputs[0].sum(), inputs, materialize_grads=True)

    expected = results(optimize=set())
    for budget in (1 << 28, 3000):
        with as_if_huge():
            torch.testing.assert_close(results(optimize=IN_TORCH, memory_budget=budget), expected)
