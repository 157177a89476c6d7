"""The benchmark's contestants compute the same thing."""

import pytest

from benchmarks import peers
from benchmarks.measuring import check_agreement
from benchmarks.workload import BATCHED, BY_HAND, FOL, WRITTEN


@pytest.mark.parametrize("name", peers.WORKLOADS)
def test_losses_and_gradients_agree(name):
    contest = peers.contest_of(name, "cpu")
    if name == "edges":
        del contest.steps[WRITTEN]  # it takes seconds and gigabytes
    assert check_agreement(contest) > 0


@pytest.mark.parametrize(("foreign", "gain"), [(3, 3), (9, 5)])
def test_a_gain_is_over_the_fastest_peer(foreign, gain):
    seconds = {FOL: 1, BY_HAND: 0.5, WRITTEN: 7, BATCHED: 5, peers.FOREIGN: foreign}
    outcome = peers.Outcome(peers.WORKLOADS["rules"], seconds, {}, {})
    assert (outcome.gain, outcome.best_ltntorch) == (gain, BATCHED)


def test_a_contestant_that_computes_something_else_is_noticed():
    contest = peers.contest_of("distinct", "cpu")
    right = contest.steps[BY_HAND]
    contest.steps[BY_HAND] = lambda: 2 * right() - right().detach()
    with pytest.raises(SystemExit, match="gradients"):
        check_agreement(contest)
