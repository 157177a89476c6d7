"""Cutting text into tokens and statements, by the grammar's terminals.

Lark's own lexers cannot tell where a statement ends or when `set` is a keyword, and they take longer than
all the rest of the front end.
"""

import re
from collections.abc import Iterator
from functools import cache
from unicodedata import normalize

from fol.errors import Source
from fol.syntax.limits import MAX_NESTING, too_deep
from fol.syntax.parsing.builder import lark_parser
from fol.syntax.parsing.tokens import (
    CLOSER_OF,
    CLOSERS,
    DECLARING,
    END,
    JOINS_LAST_LINE,
    JOINS_NEXT_LINE,
    UNKNOWN,
    Token,
)


@cache
def terminals() -> dict[str, str]:
    """The regular expression of each terminal, in the order in which they are tried."""
    ordered = sorted(lark_parser().terminals, key=lambda terminal: -terminal.priority)
    return {terminal.name: terminal.pattern.to_regexp() for terminal in ordered}


@cache
def _lexeme() -> re.Pattern[str]:
    patterns = dict(terminals())
    space = patterns.pop("SPACE")
    # `@weights` is one unknown word, not `@weight` and a name.
    return re.compile(rf"(?:{space})?(@\w*|{'|'.join(patterns.values())}|.|\Z)")


@cache
def _terminal() -> re.Pattern[str]:
    patterns = dict(terminals())
    patterns["NAME"] = patterns.pop("NAME")  # last, so that keywords win
    return re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items()))


def terminal_of(text: str) -> str:
    match = _terminal().fullmatch(text)
    return (match and match.lastgroup) or UNKNOWN


def classify(text: str) -> tuple[str, str]:
    """The type and value of a token, with the keywords that depend on their place read as names."""
    kind = terminal_of(text)
    if kind in DECLARING or kind == "_ON":
        return "NAME", text
    if kind != "NAME":
        return kind, text
    if text[0] == "`":
        return (UNKNOWN, text) if text == "``" else (kind, text[1:-1].replace("``", "`"))
    return (kind, normalize("NFKC", text)) if text.isidentifier() else (UNKNOWN, text)


class Scanner:
    """Remembers each distinct token, for speed and to know which names are taken."""

    def __init__(self) -> None:
        self._known = {"": ("NEWLINE", "")}  # the end of the text ends a line

    @property
    def names(self) -> frozenset[str]:
        return frozenset(value for kind, value in self._known.values() if kind == "NAME")

    def tokens(self, source: Source, position: int = 0) -> Iterator[Token]:
        """Everything but spaces, from `position` on."""
        known = self._known
        for match in _lexeme().finditer(source.text, position):
            text = match[1]
            kind, value = known.get(text) or known.setdefault(text, classify(text))
            yield Token(kind, value, source, match.start(1), match.end())

    def statements(self, source: Source, position: int = 0) -> Iterator[Token]:
        """The tokens that the parser takes, with END after each statement."""
        first = last = None
        brackets = 0
        line_ended = False
        for token in self.tokens(source, position):
            kind = token.type
            if kind == "NEWLINE" or kind == "COMMENT":
                line_ended = True
                continue
            if line_ended:
                line_ended = False
                if last and not (brackets or last.type in JOINS_NEXT_LINE or kind in JOINS_LAST_LINE):
                    yield Token(END, "", source, last.end, last.end)
                    first = last = None
            if first is None or last is None:
                first = token
                self._promote_keyword(token)
            if kind in CLOSER_OF:
                brackets += 1
                # The brackets of the innermost atom are no level.
                if brackets > MAX_NESTING + (last is not None and last.type == "NAME"):
                    raise too_deep(token.span)
            elif kind in CLOSERS:
                brackets -= 1
            elif token.value == "on" and last and last.type == "RPAR" and first.type in ("PRED", "FAMILY"):
                token.type = "_ON" if token.text == "on" else kind
            last = token
            yield token
        if last:
            yield Token(END, "", source, last.end, last.end)

    def _promote_keyword(self, first: Token) -> None:
        if first.type == "NAME" and (keyword := terminal_of(first.text)) in DECLARING:
            following = next(self.tokens(first.source, first.end))
            if following.type in ("NAME", "STRING"):
                first.type = keyword
