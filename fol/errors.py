"""The error types, and the places in a source that they point at."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Literal


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    name: str
    text: str = field(repr=False)  # lines end in "\n"


@dataclass(frozen=True, slots=True)
class Span:
    """The characters `source.text[start:end]`."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def excerpt(self) -> str:
        """The place, its line, and carets under the span."""
        text = self.source.text[self.start - self.column + 1 :].partition("\n")[0]
        carets = "^" * max(1, min(self.end - self.start, len(text) - self.column + 1))
        gutter = " " * len(str(self.line))
        return (
            f"{gutter}--> {self.source.name}:{self.line}:{self.column}\n{gutter} |\n"
            f"{self.line} | {text}\n{gutter} | {' ' * (self.column - 1)}{carets}"
        )


@dataclass(frozen=True, slots=True)
class Diagnostic:
    message: str
    span: Span
    help: str | None = None
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        advice = f"\n  = help: {self.help}" if self.help else ""
        return f"{self.severity}: {self.message}\n{self.span.excerpt()}{advice}"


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
    """The bindings make a job larger than `max_instances` allows."""


class OptionError(Error, ValueError):
    """An option has a wrong name or value."""


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    near = get_close_matches(name, list(known), n=1)
    return f"did you mean `{near[0]}`?" if near else None
