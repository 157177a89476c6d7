"""What the property tests share. FOL_EXAMPLES=5000 makes a long run, with new examples each time."""

import os
import warnings
from unittest.mock import patch

from hypothesis import HealthCheck, Phase, settings

import fol
from fol.compiler.options import PASSES
from fol.runtime import thresholds
from fol.testing import assert_agrees, evaluate

IN_TORCH = frozenset(PASSES) - {"fuse"}
LONG_RUN = int(os.environ.get("FOL_EXAMPLES", "0"))
SIZES = ["DIRECT_INSTANCES", "CONTRACTION_SETUP", "POWER_BY_PRODUCTS", "DISTANCE_TABLE", "MATCH_BY_SORTING"]
SIZES += ["DENSE_ENTRIES"]


def examples(count):
    return settings(
        max_examples=LONG_RUN or count,
        derandomize=not LONG_RUN,
        database=None,
        deadline=None,
        phases=[Phase.explicit, Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )


def compile_quietly(source, groundings=None, **options):
    with warnings.catch_warnings(action="ignore", category=fol.SourceWarning):
        return fol.compile(source, groundings, **options)


def as_if_large():
    """Makes tiny inputs take the paths that are meant for large ones, contraction among them."""
    return patch.multiple(thresholds, **dict.fromkeys(SIZES, 0))


def as_if_huge():
    """With a tiny budget, tiny inputs then go in pieces, and their inequalities are joined."""
    return patch.multiple(thresholds, SMALLEST_ROOM=0, MASKED_COMBINATIONS=0, MASKED_SHARE=0.7)


def reference_of(problem):
    return evaluate(problem.knowledge, problem.bindings, **problem.options)


def run(problem, **options):
    return compile_quietly(problem.knowledge, **problem.options, **options)(problem.bindings)


def check(problem, **options):
    assert_agrees(run(problem, **options), reference_of(problem), problem.bindings)
