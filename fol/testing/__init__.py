"""Tools for testing theories, operators and the compiler itself. Needs hypothesis."""

from fol.testing.agreement import assert_agrees, gradients, learnables
from fol.testing.equivalence import Counterexample, find_counterexample
from fol.testing.laws import check_laws
from fol.testing.reference.enhancement import enhance
from fol.testing.reference.enumeration import Enumeration
from fol.testing.reference.interpreter import Answer, Reference, evaluate, query
from fol.testing.strategies.bindings import bindings
from fol.testing.strategies.groundings import Wave
from fol.testing.strategies.problems import IMPLICATIONS, LOGICS, Problem, options, problems
from fol.testing.strategies.sources import (
    AGGREGATORS,
    formulas,
    hard_rules,
    knowledge_bases,
    queries,
    rule_bases,
)
from fol.testing.strategies.vocabulary import declare

__all__ = [
    "AGGREGATORS",
    "IMPLICATIONS",
    "LOGICS",
    "Answer",
    "Counterexample",
    "Enumeration",
    "Problem",
    "Reference",
    "Wave",
    "assert_agrees",
    "bindings",
    "check_laws",
    "declare",
    "enhance",
    "evaluate",
    "find_counterexample",
    "formulas",
    "gradients",
    "hard_rules",
    "knowledge_bases",
    "learnables",
    "options",
    "problems",
    "queries",
    "query",
    "rule_bases",
]
