"""The names of the aggregators, in a source and in options."""

from typing import cast

from fol.syntax import tree
from fol.syntax.core import AggregatorSpec, CountKind
from fol.syntax.names import COUNTS
from fol.syntax.report import Report

_WITHOUT_EXPONENT = {
    "mean": AggregatorSpec("pmean", 1.0),
    "gmean": AggregatorSpec("pmean", 0.0),
    "hmean": AggregatorSpec("pmean", -1.0),
    "min": AggregatorSpec("min"),
    "max": AggregatorSpec("max"),
    "prod": AggregatorSpec("prod"),
    "prob_sum": AggregatorSpec("prob_sum"),
    "sum": AggregatorSpec("sum"),
}
_WITH_EXPONENT = {"pmean": AggregatorSpec("pmean"), "pmean_error": AggregatorSpec("pmean_error")}
CHOICES = "the aggregators are " + ", ".join([*(f"{name}(p)" for name in _WITH_EXPONENT), *_WITHOUT_EXPONENT])


def parameter_value(node: tree.Phrase) -> float | str:
    """The number in `pmean(-1)` or `@weight(2)`, or the name in `pmean(p)`."""
    if isinstance(node, tree.Name):
        return node.text
    if isinstance(node, tree.Unary):
        return 0.0 - float(parameter_value(node.operand))
    assert isinstance(node, tree.Numeral)
    return float(node.value)


def read_count(node: tree.Setting, kind: str, report: Report) -> AggregatorSpec | None:
    count = node.parameter.value if isinstance(node.parameter, tree.Numeral) else None
    if kind != "exists":
        report.error(f"`{node.name}` counts the instances that hold", node.span, "write `exists` before it")
    elif not isinstance(count, int):
        report.error(f"`{node.name}` needs a whole number", node.span, f"write `{node.name}(2)`, for example")
    else:
        return AggregatorSpec(cast(CountKind, node.name), count)
    return None


def read_aggregator(node: tree.Setting, report: Report) -> AggregatorSpec | None:
    name = node.name
    if name in _WITH_EXPONENT:
        if node.parameter:
            return AggregatorSpec(_WITH_EXPONENT[name].name, parameter_value(node.parameter))
        report.error(f"`{name}` needs an exponent", node.span, f"write `{name}(2)`, for example")
    elif name in COUNTS:
        report.error(f"`{name}` belongs to one quantifier, as in `exists[{name}(2)] y`", node.span)
    elif name not in _WITHOUT_EXPONENT:
        advice = report.suggest(name, [*_WITH_EXPONENT, *_WITHOUT_EXPONENT, *COUNTS])
        report.error(
            f"unknown aggregator `{name}`", node.span, f"{advice} In all, {CHOICES}" if advice else CHOICES
        )
    elif node.parameter:
        report.error(f"`{name}` takes no exponent", node.span, "`pmean` and `pmean_error` do")
    else:
        return _WITHOUT_EXPONENT[name]
    return None
