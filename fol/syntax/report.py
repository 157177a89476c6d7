"""Collecting diagnostics, so that one run shows them all."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Self

from fol.errors import Diagnostic, SourceError, Span, did_you_mean
from fol.syntax.limits import MAX_ERRORS, Refusal


class Report:
    """A context manager that raises its errors, if it has any, as one `SourceError` at the end."""

    def __init__(self) -> None:
        # Keyed, because `for` and `def` bring the checker to one place many times.
        self._errors: dict[tuple[str, Span], Diagnostic] = {}
        self._warnings: dict[tuple[str, Span], Diagnostic] = {}
        self._comparisons_left = 100_000  # or many mistakes among many names would take quadratic time

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        last = [error.diagnostic] if isinstance(error, Refusal) else []
        if last or (error is None and self.failed):
            raise SourceError([*_in_order(self._errors.values()), *last]) from None

    @property
    def failed(self) -> bool:
        return bool(self._errors)

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        return _in_order(self._warnings.values())

    def error(self, message: str, span: Span, help: str | None = None) -> None:
        if (message, span) not in self._errors:
            if len(self._errors) == MAX_ERRORS:
                raise Refusal(f"stopped here, after {MAX_ERRORS:,} errors", span)
            self._errors[message, span] = Diagnostic(message, span, help)

    def warn(self, message: str, span: Span, help: str | None = None) -> None:
        if (message, span) not in self._warnings:
            self._warnings[message, span] = Diagnostic(message, span, help, "warning")

    def suggest(self, name: str, known: Collection[str]) -> str | None:
        """Help for a name that is certainly wrong."""
        return did_you_mean(name, known) if self._can_compare(name, known) else None

    def misspelling_of(self, name: str, known: Collection[str]) -> str | None:
        """A stricter search, for a name that may be right. Numbered names are alike on purpose."""
        if len(name) < 3 or any(map(str.isdigit, name)) or not self._can_compare(name, known):
            return None
        alike = [other for other in known if abs(len(other) - len(name)) <= 1 and other != name]
        return next(iter(get_close_matches(name, alike, n=1, cutoff=0.8)), None)

    def _can_compare(self, name: str, known: Collection[str]) -> bool:
        if len(name) > 100 or len(known) > self._comparisons_left:
            return False
        self._comparisons_left -= len(known)
        return True


def _in_order(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    return tuple(sorted(diagnostics, key=lambda found: (found.span.source.name, found.span.start)))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
