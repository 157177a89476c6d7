"""What to say when `at_most_one` or `exactly_one` has no two formulas to choose between."""

from fol.syntax import core, tree
from fol.syntax.knowledge import Namespace
from fol.syntax.names import BUILT_IN, quote
from fol.syntax.report import Report


def warn_of_too_few(
    node: tree.Call, operands: list[core.Formula], namespace: Namespace, report: Report
) -> None:
    name = node.name.text
    exactly = name == "exactly_one"
    if not operands:
        message = f"`{name}` of nothing is always {'false' if exactly else 'true'}"
        report.warn(message, node.span, f"list the alternatives: `{name}(A, B)`")
        return
    (operand,), (written,) = operands, node.arguments
    if isinstance(written, tree.Chain):
        advice = f"it counts its arguments, so put commas between them: `{name}(A, B)`"
    else:
        advice = f"it counts its arguments, not individuals. {_over_individuals(written, exactly)}"
    if isinstance(operand, core.Atom) and namespace.is_family(operand.symbol):
        advice += f". To count labels, give the family with none: `{name}({quote(operand.symbol)}(...))`"
    outcome = "is just that formula" if exactly else "is always true"
    report.warn(f"`{name}` of one formula {outcome}", node.span, advice)


def _over_individuals(written: tree.Phrase, exactly: bool) -> str:
    predicate = "P"
    if isinstance(written, tree.Call) and len(written.arguments) == 1 and written.name.text not in BUILT_IN:
        predicate = quote(written.name.text)
    words, count = ("exactly", "exactly") if exactly else ("at most", "at_most")
    return f"For {words} one individual of `D`, write `exists[{count}(1)] x in D: {predicate}(x)`"
