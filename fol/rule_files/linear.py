"""PiShield's linear inequalities. Their variables are any numbers, not truths, so `Label` is a function."""

import re
from collections.abc import Callable, Sequence
from math import isfinite

from fol.rule_files.clauses import NUMBER, check_names
from fol.rule_files.text import Piece, listing, unused
from fol.syntax.names import quote

_DECIMAL = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TERM = re.compile(rf"([-+]?)\s*({_DECIMAL})?\s*\*?\s*y_?({NUMBER})")


def convert_linear(lines: Sequence[Piece], names: Sequence[str] | None) -> str:
    function, domain, row, named = (unused(name, names or ()) for name in ("Label", "Row", "x", "Column"))

    def variable(column: int) -> str:
        if names is not None:
            check_names(names, column + 1)
        return f"{function}({row})[{quote(names[column]) if names else column}]"

    axioms = []
    for line in lines:
        # The ordering is that in which PiShield corrects the variables, and says nothing of them.
        if not line.text.startswith("ordering"):
            parts = [_inequality(part, variable) for part in line.split(r"\bor\b")]
            remark = "  # strictly, which a bound cannot tell" * any(is_strict for _, is_strict in parts)
            axioms.append(f"forall {row}: {' | '.join(text for text, _ in parts)}{remark}")
    head = [f"func {function}({domain})", *([f"domain {named} = {listing(names)}"] if names else [])]
    return "\n".join([*head, "", *axioms, ""])


def _inequality(part: Piece, variable: Callable[[int], str]) -> tuple[str, bool]:
    """The bound, and whether it is strict."""
    *negation, inequality = part.split(r"^neg\b")
    sides = inequality.split(">=?")
    if len(sides) != 2:
        raise inequality.unexpected("a sum, `>=` or `>`, and a number, as in `y_0 - 3y_2 >= 1`")
    if not re.fullmatch(f"[-+]?{_DECIMAL}", sides[1].text):
        raise sides[1].unexpected("a number")
    if negation and float(sides[1].text):
        advice = "PiShield turns the sum's signs and not the number's; write the inequality that you mean"
        raise part.error("`neg` is ambiguous unless the number is 0", advice)
    terms: list[str] = []
    for term in sides[0].split(r"(?<=[^eE])(?=[-+])"):
        if not (match := _TERM.fullmatch(term.text)):
            raise term.unexpected("a term such as `y_0` or `- 3y_2`")
        factor = f"{_number(match[2], term)} * " if match[2] else ""
        sign = f" {match[1]} " if terms else match[1].strip("+")
        terms.append(f"{sign}{factor}{variable(int(match[3]))}")
    text = f"{''.join(terms)} {'~<=' if negation else '~>='} {_number(sides[1].text, sides[1])}"
    return text, (">=" in inequality.text) == bool(negation)


def _number(text: str, place: Piece) -> str:
    if not isfinite(value := float(text)):
        raise place.error("this number does not fit in 64 bits")
    return repr(int(value) if value.is_integer() and abs(value) < 2**53 else value)
