"""The benchmark's contestants compute the same thing."""

import shutil
from collections import Counter
from itertools import product

import pytest

from benchmarks import constraints, grid, peers, report
from benchmarks.bodies import LOGICS, LOSSES
from benchmarks.catalogue import WORKLOADS, contest_of
from benchmarks.figures import at_least, at_most
from benchmarks.measuring import check_agreement, fastest_forms, in_turns
from benchmarks.remote import HERE, under_checkout
from benchmarks.workload import BATCHED, BY_HAND, COMPILED, FOL, FOREIGN, WRITTEN, Plain, form_of


@pytest.mark.parametrize("name", WORKLOADS)
def test_losses_and_gradients_agree(name):
    if reason := WORKLOADS[name].reason_to_skip:
        pytest.skip(reason)
    contest = contest_of(name, "cpu")
    if name == "edges":
        del contest.steps[WRITTEN]  # it takes seconds and gigabytes
    assert contest.plain
    assert check_agreement(contest.with_plain(Plain.eager)) > 0


@pytest.mark.slow
def test_the_grid_is_balanced_and_its_cells_agree():
    drawn = grid.Grid(seed=0, size=12)
    assert Counter((cell.logic, cell.aggregator) for cell in drawn.cells) == dict.fromkeys(
        product(LOGICS, LOSSES), 2
    )
    assert len({cell.body for cell in drawn.cells}) == 12
    assert {cell.logic for cell in drawn.sample} == set(LOGICS)
    assert {cell.aggregator for cell in drawn.sample} == set(LOSSES)
    for cell in drawn.cells:
        assert 0 < check_agreement(drawn.contest(cell)) < 1, cell


def test_the_crf_agrees_with_the_constraint():
    for decodes in (False, True):
        assert check_agreement(constraints.tagging(decodes, rows=5, length=11)) > 0


def test_the_seed_decides_the_grid():
    first, again, other = (grid.Grid(seed, size=4) for seed in (1, 1, 2))
    assert (first.cells, first.sample) == (again.cells, again.sample)
    assert first.bodies != other.bodies


@pytest.mark.parametrize(("foreign", "compiled", "gain"), [(3, 4, 3), (9, 8, 5), (9, 2, 2)])
def test_a_gain_is_over_the_fastest_form_of_the_fastest_peer(foreign, compiled, gain):
    forms = {form_of(COMPILED, "a"): compiled, form_of(COMPILED, "b"): 20}
    seconds = fastest_forms({FOL: 1, BY_HAND: 0.5, WRITTEN: 7, BATCHED: 5, FOREIGN: foreign, **forms})
    assert peers.Outcome(WORKLOADS["rules"], seconds).gain == gain


def test_turns_give_the_time_of_one_step_however_slow():
    costs = {"quick": 1e-5, "slow": 0.4, "timed once": 2.0}
    timers = {name: lambda count, cost=cost: count * cost for name, cost in costs.items()}
    assert in_turns(timers) == pytest.approx(costs)


def test_a_missed_target_says_so():
    assert [at_least(3, 3), at_least(2.5, 3)] == ["3x, target 3", "2.5x, target 3 (missed)"]
    assert [at_most(1, 1), at_most(1.2, 1)] == ["1x, limit 1", "1.2x, limit 1 (missed)"]


def test_a_contestant_that_computes_something_else_is_noticed():
    contest = contest_of("distinct", "cpu")
    right = contest.steps[BY_HAND]
    contest.steps[BY_HAND] = lambda: 2 * right() - right().detach()
    with pytest.raises(SystemExit, match="gradients"):
        check_agreement(contest)


@pytest.mark.slow
def test_another_process_builds_the_same_workload():
    with under_checkout(HERE.parent, "two-axioms", FOL, "cpu") as remote:
        remote.wait_until_loaded()
        assert remote.start().loss == pytest.approx(check_agreement(contest_of("two-axioms", "cpu")))
        assert remote.timer(2) > 0


@pytest.mark.parametrize(
    "section", ["speed", "ratios", "counts", "grid", "cold", "scale", "tools", "constraints", "hierarchies"]
)
def test_the_page_has_a_place_for_each_table(section, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "PAGE", tmp_path / "page.md")
    shutil.copy(HERE.parent / "docs" / "performance.md", report.PAGE)
    report.write_section(section, "new figures")
    assert report.PAGE.read_text(encoding="utf-8").count("new figures") == 1
