"""The error types, and the places in a source that they point at."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import Literal

_SHOWN_BEFORE = 80  # characters of a long line, on each side of the place
_SHOWN_AFTER = 120


def printable(text: str) -> str:
    """With escapes for the characters that a terminal would hide or obey."""
    return "".join(c if c.isprintable() else "    " if c == "\t" else ascii(c)[1:-1] for c in text)


def _abridged(text: str) -> str:
    """A message quotes names, and those can be of any length."""
    return printable(text if len(text) <= 600 else f"{text[:300]}...{text[-300:]}")


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    text: str = field(repr=False)  # lines end in "\n"

    @cached_property
    def line_starts(self) -> Sequence[int]:
        return array("I", (match.start() for match in re.finditer("^", self.text, re.MULTILINE)))


@dataclass(frozen=True, slots=True)
class Span:
    """The characters `source.text[start:end]`."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return bisect_right(self.source.line_starts, self.start)

    @property
    def column(self) -> int:
        return self.start - self.source.line_starts[self.line - 1] + 1

    def __str__(self) -> str:
        return f"{printable(self.source.name)}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The place, its line, and carets under the span."""
        from rich.cells import cell_len  # here, so that checking a correct file does not wait for it

        text, hidden = self.source.text, max(0, self.column - 1 - _SHOWN_BEFORE)
        before = ("..." if hidden else "") + printable(
            text[self.start - self.column + 1 + hidden : self.start]
        )
        rest = text[self.start : self.start + _SHOWN_AFTER + 1].partition("\n")[0]
        after = printable(rest[:_SHOWN_AFTER]) + ("..." if len(rest) > _SHOWN_AFTER else "")
        carets = "^" * max(1, cell_len(printable(rest[: min(self.end - self.start, _SHOWN_AFTER)])))
        gutter = " " * len(str(self.line))
        return (
            f"{gutter}--> {self}\n{gutter} |\n"
            f"{self.line} | {before}{after}\n{gutter} | {' ' * cell_len(before)}{carets}"
        )


@dataclass(frozen=True, slots=True)
class Diagnostic:
    message: str
    span: Span
    help: str | None = None
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        advice = f"\n  = help: {_abridged(self.help)}" if self.help else ""
        return f"{self.severity}: {_abridged(self.message)}\n{self.span.excerpt()}{advice}"


class Error(Exception):
    """The base of every error that fol raises."""


class SourceError(Error):
    """One or more mistakes in a source, in the order of their places."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


class SourceWarning(UserWarning):
    """Something in a source that is allowed, but is probably not what was meant."""


class BindingError(Error):
    """A symbol is bound to nothing, or to something that does not fit its use."""

    def __init__(self, message: str, span: Span | None = None, help: str | None = None) -> None:
        place = f"\n{span.excerpt()}" if span else ""
        super().__init__(message + place + (f"\n  = help: {help}" if help else ""))


class LimitError(BindingError):
    """The bindings make a job larger than `max_instances` or `max_size` allows."""


class TracingError(BindingError):
    """Something that has no form as one graph."""

    def __init__(self, what: str, span: Span | None = None, help: str | None = None) -> None:
        super().__init__(f"{what} cannot be exported or traced as one graph", span, help)


class ConflictError(BindingError):
    """No assignment obeys a Constraint's rules."""


class OptionError(Error, ValueError):
    """An option has a wrong name or value."""


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    near = get_close_matches(name, list(known), n=1)
    return f"did you mean `{near[0]}`?" if near and near[0] != name else None
