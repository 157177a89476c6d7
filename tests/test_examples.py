"""Each small example runs as a program, and what it prints shows that it learned."""

import runpy

import pytest


@pytest.fixture
def figures(capsys):
    def run(name):
        runpy.run_module(f"fol.examples.{name}", run_name="__main__")
        return [float(line.rpartition(": ")[2]) for line in capsys.readouterr().out.splitlines()]

    return run


def test_addition(figures):
    (accuracy,) = figures("addition")
    assert accuracy > 0.93


def test_smokers(figures):
    accuracy, risk_of_smokers, risk_of_others = figures("smokers")
    assert accuracy > 0.9
    assert risk_of_smokers > risk_of_others + 0.5


def test_hierarchy(figures):
    without_rules, _, with_rules, valid, guaranteed, always_valid = figures("hierarchy")
    assert with_rules > max(0.75, without_rules + 0.05)
    assert guaranteed > with_rules + 0.03 and valid < always_valid == 1


def test_tagging(figures):
    right, valid, right_with_rules, always_valid = figures("tagging")
    assert right_with_rules > right + 0.1 and valid < always_valid == 1


def test_sudoku(figures):
    plain, by_mode, trained, trained_by_mode = figures("sudoku")
    assert by_mode > plain + 0.3 and trained > plain + 0.3 and trained_by_mode > 0.95


def test_regression(figures):
    ridge, alone, with_knowledge = figures("regression")
    assert with_knowledge > max(0.3, ridge + 0.05, alone + 0.05)


def test_clustering(figures):
    (agreement,) = figures("clustering")
    assert agreement > 0.9


def test_citations(figures):
    plain, one_layer, three_layers = figures("citations")
    assert plain + 0.1 < one_layer < three_layers
