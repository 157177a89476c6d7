"""The options of `fol.compile`, checked, and the operators that they stand for."""

from collections.abc import Collection
from copy import copy
from dataclasses import dataclass, fields, replace
from typing import Any

from fol.errors import OptionError, did_you_mean
from fol.syntax import parse_aggregator
from fol.syntax.core import Quantifier

from ..runtime.execute.pieces import SHARE
from ..runtime.limits import Limits
from ..runtime.truth.aggregators import Aggregate, Aggregator, Custom, Total, built_in
from ..runtime.truth.counting import Counting
from ..runtime.truth.logics import GODEL, IMPLICATIONS, LUKASIEWICZ, PRODUCT, Connective, Logic, find_logic
from ..runtime.truth.logs import Side

PASSES = ("flatten", "roll", "batch", "join", "share", "contract", "fuse", "tile")
# These two keep promises: one call for each tuple, and the memory budget.
UNOPTIMIZED = frozenset({"share", "tile"})


@dataclass(frozen=True)
class Options:
    logic: str | Logic = "product"
    implies: str | Connective | None = None
    forall: str | Aggregator = "pmean_error(2)"
    exists: str | Aggregator = "pmean(2)"
    sat: str | Aggregator = "pmean_error(2)"
    space: str = "linear"
    optimize: bool | Collection[str] = True
    validate: bool = True
    memory_budget: int = 1 << 28
    max_instances: int = 10**11
    sharded: Collection[str] = ()


def read_options(given: dict[str, Any]) -> Options:
    names = [field.name for field in fields(Options)]
    for name in given:
        if name not in names:
            hint = did_you_mean(name, names) or "groundings go in a dict, as the second argument"
            raise OptionError(f"unknown option `{name}`; the options are {', '.join(names)} ({hint})")
    return Options(**given)


class Semantics:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.in_log = _one_of("space", options.space, ("linear", "log")) == "log"
        self.logic = options.logic if isinstance(options.logic, Logic) else find_logic(str(options.logic))
        if self.in_log and self.logic not in (PRODUCT, GODEL):
            raise OptionError(f'space="log" needs the logic product or godel, not {self.logic}')
        self.implication: Logic | Connective = self.logic.implication or self.logic
        if callable(options.implies):
            self.implication = options.implies
        elif options.implies is not None:
            self.implication = IMPLICATIONS[_one_of("implies", options.implies, IMPLICATIONS)]
        self.forall, self.exists, self.sat = (
            self._option(name, options) for name in ("forall", "exists", "sat")
        )
        self.exponents = [each.p for each in (self.forall, self.exists, self.sat) if isinstance(each.p, str)]
        self.chains = self._chains()
        self.passes = _passes(options.optimize)
        _one_of("validate", options.validate, (True, False))
        self.limits = Limits(_positive("memory_budget", options), _positive("max_instances", options))
        if isinstance(options.sharded, str):
            raise OptionError(f"sharded takes a list of domains, as in sharded=[{options.sharded!r}]")
        self.sharded = frozenset(options.sharded)

    def linear(self) -> "Semantics":
        return Semantics(replace(self._options, space="linear"))

    def without_tiles(self) -> "Semantics":
        semantics = copy(self)
        semantics.passes = self.passes - {"tile"}
        return semantics

    def of_a_piece(self, may_fuse: bool) -> "Semantics":
        semantics = copy(self)
        semantics.limits = replace(self.limits, memory_budget=max(self.limits.memory_budget // SHARE, 1))
        semantics.passes = self.passes if may_fuse else self.passes - {"fuse"}
        return semantics

    def aggregate(self, quantifier: Quantifier) -> Aggregate:
        if quantifier.counts:  # it stands for the reducers that count, for which no other is mistaken
            adds = self.logic is LUKASIEWICZ
            return Aggregate(
                Total(False) if adds else Counting(self.in_log, quantifier.counts[1], Side.TRUTH)
            )
        if quantifier.aggregator is None:
            return self.forall if quantifier.kind == "forall" else self.exists
        return built_in(quantifier.aggregator.name, self.in_log, quantifier.aggregator.exponent)

    def _chains(self) -> tuple[Aggregate, ...]:
        """The aggregators that equal a chain of `|` and one of `&`, if the logic's laws give them."""
        laws, in_log = self.logic.laws, self.in_log
        if not {"commutative", "associative", "de_morgan"} <= laws:
            return ()
        if "multiplicative" in laws:
            return built_in("prob_sum", in_log), built_in("prod", in_log)
        if "additive" in laws:
            return built_in("sum", in_log), built_in("sum", in_log)._replace(side=Side.FALSITY)
        if {"idempotent", "monotone", "identity"} <= laws:  # only max and min have all these
            return built_in("max", in_log), built_in("min", in_log)
        return ()

    def _option(self, name: str, options: Options) -> Aggregate:
        value = getattr(options, name)
        if isinstance(value, Aggregator):
            return Aggregate(Custom(self.in_log, value))
        if not isinstance(value, str):
            raise OptionError(f'{name} takes a name such as "pmean(2)", or a fol.Aggregator; got {value!r}')
        spec = parse_aggregator(value)
        return built_in(spec.name, self.in_log, spec.exponent)


def _one_of(name: str, value: Any, allowed: Collection[Any]) -> Any:
    if value not in list(allowed):
        raise OptionError(f"{name} must be one of {', '.join(map(str, allowed))}; got {value!r}")
    return value


def _positive(name: str, options: Options) -> int:
    value = getattr(options, name)
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 1:
        raise OptionError(f"{name} must be a number, at least 1; got {value!r}")
    return int(min(value, 1 << 62))


def _passes(optimize: bool | Collection[str]) -> frozenset[str]:
    if isinstance(optimize, bool):
        return frozenset(PASSES) if optimize else UNOPTIMIZED
    if isinstance(optimize, str) or not isinstance(optimize, Collection):
        raise OptionError(
            f"optimize must be True, False or a set out of {', '.join(PASSES)}; got {optimize!r}"
        )
    return frozenset(_one_of("a pass in optimize", name, PASSES) for name in optimize)
