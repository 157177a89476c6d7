"""The benchmark's contestants compute the same thing."""

import pytest

from benchmarks import peers
from benchmarks.measuring import check_agreement
from benchmarks.workload import BY_HAND, WRITTEN


@pytest.mark.parametrize("name", peers.WORKLOADS)
def test_losses_and_gradients_agree(name):
    contest = peers.contest_of(name, "cpu")
    if name == "edges":
        del contest.steps[WRITTEN]  # it takes seconds and gigabytes
    assert check_agreement(contest) > 0


def test_a_contestant_that_computes_something_else_is_noticed():
    contest = peers.contest_of("distinct", "cpu")
    right = contest.steps[BY_HAND]
    contest.steps[BY_HAND] = lambda: 2 * right() - right().detach()
    with pytest.raises(SystemExit, match="gradients"):
        check_agreement(contest)
