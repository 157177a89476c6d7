"""Figures as text, each beside its target."""

from collections.abc import Sequence


def markdown(rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines.insert(1, "|---" + "|--:" * (len(rows[0]) - 1) + "|")
    return "\n".join(lines)


def three_digits(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else three_digits(seconds * 1e3)


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{three_digits(ratio)}x"


def at_least(ratio: float | None, target: float | None) -> str:
    if ratio is None or target is None:
        return times(ratio)
    return f"{times(ratio)}, target {target:g}{missed(ratio >= target)}"


def at_most(ratio: float, limit: float) -> str:
    return f"{times(ratio)}, limit {limit:g}{missed(ratio <= limit)}"


def missed(is_met: bool) -> str:
    return "" if is_met else " (missed)"
