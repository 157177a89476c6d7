"""Reading a file piece by piece with places, and writing clauses."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from fol.errors import Diagnostic, Source, SourceError, Span
from fol.syntax.names import BUILT_IN, quote


class Piece(NamedTuple):
    text: str
    span: Span

    def parts(self, pattern: str) -> Iterator["Piece"]:
        """The matches, without the space around them."""
        for match in re.finditer(pattern, self.text):
            text = match[0].strip()
            start = self.span.start + match.start() + match[0].find(text)
            yield Piece(text, Span(self.span.source, start, start + len(text)))

    def split(self, separator: str) -> list["Piece"]:
        """Empty parts too. The separator is a pattern."""
        cuts = [
            0,
            *(at for match in re.finditer(separator, self.text) for at in match.span()),
            len(self.text),
        ]
        found = []
        for start, end in zip(cuts[::2], cuts[1::2], strict=True):
            text = self.text[start:end].strip()
            start = self.span.start + self.text.find(text, start)
            found.append(Piece(text, Span(self.span.source, start, start + len(text))))
        return found

    def error(self, message: str, help: str | None = None) -> SourceError:
        return SourceError([Diagnostic(message, self.span, help)])

    def unexpected(self, wanted: str, help: str | None = None) -> SourceError:
        return self.error(f"expected {wanted}, found {f'`{self.text}`' if self.text else 'nothing'}", help)


def lines_of(source: Source) -> list[Piece]:
    """Those that are not blank."""
    whole = Piece(source.text, Span(source, 0, len(source.text)))
    return [line for line in whole.parts("[^\n]+") if line.text]


class Literal(NamedTuple):
    atom: str
    holds: bool


def clause_text(literals: Sequence[Literal]) -> str:
    """As an implication, which reads best."""
    premises, conclusions = ([each.atom for each in literals if each.holds is side] for side in (False, True))
    if premises and conclusions:
        return f"{' & '.join(premises)} -> {' | '.join(conclusions)}"
    if len(premises) > 1:
        return f"~({' & '.join(premises)})"
    return " | ".join([*conclusions, *(f"~{atom}" for atom in premises)]) or "false"


def member_text(family: str, member: str, arguments: str) -> str:
    return (
        f"{family}({arguments}, {quote(member)})" if member in BUILT_IN else f"{quote(member)}({arguments})"
    )


def unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def listing(names: Sequence[str]) -> str:
    """In braces, on lines that are not too long."""
    lines = [""]
    for name in map(quote, names):
        lines += [""] * bool(lines[-1] and len(lines[-1]) + len(name) > 90)
        lines[-1] += f"{name}, "
    if len(lines) == 1:
        return f"{{{lines[0][:-2]}}}"
    return "{\n" + "".join(f"    {line.rstrip()}\n" for line in lines) + "}"
