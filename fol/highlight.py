"""A Pygments lexer for .fol files. It colours the parser's own tokens, so the two cannot disagree."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pygments import token as styles
from pygments.lexer import Lexer

from fol.errors import Source
from fol.syntax.limits import Refusal
from fol.syntax.names import BUILT_IN, COUNTS
from fol.syntax.parsing.scanner import Scanner
from fol.syntax.parsing.tokens import ANNOTATIONS, BINARY, DECLARING, END, UNKNOWN, Token

Piece = tuple[int, Any, str]  # a position, a Pygments token type, and text

_WHOLE_NUMBER_FIRST = re.compile(r"\(\s*[0-9]+\s*[,)]")
_STYLES = {
    **dict.fromkeys([*DECLARING, "_ON"], styles.Keyword.Declaration),
    **dict.fromkeys(["FORALL", "EXISTS", "FOR", "_IN", "_WHERE"], styles.Keyword),
    **dict.fromkeys(["TRUE", "FALSE"], styles.Keyword.Constant),
    **dict.fromkeys([*BINARY, "NOT", "_DEFINE"], styles.Operator),
    **dict.fromkeys(ANNOTATIONS, styles.Name.Decorator),
    "NAME": styles.Name,
    "NUMBER": styles.Number,
    "STRING": styles.String,
    UNKNOWN: styles.Error,
}


class FolLexer(Lexer):
    name = "fol"
    aliases = ["fol"]  # noqa: RUF012
    filenames = ["*.fol"]  # noqa: RUF012
    mimetypes = ["text/x-fol"]  # noqa: RUF012

    def get_tokens_unprocessed(self, text: str) -> Iterator[Piece]:
        position = 0
        with suppress(Refusal):  # past the limit on nesting, the rest stays plain
            for token in Scanner().statements(Source("", text)):
                if token.type != END:
                    yield from _between(text, position, token.start)
                    yield token.start, _style(token), token.text
                    position = token.end
        yield from _between(text, position, len(text))


def _between(text: str, start: int, end: int) -> Iterator[Piece]:
    for match in re.finditer(r"#.*|[^#]+", text[start:end]):
        yield start + match.start(), styles.Comment.Single if match[0][0] == "#" else styles.Text, match[0]


def _style(token: Token) -> Any:
    style = _STYLES.get(token.type, styles.Punctuation)
    if style is styles.Name and token.source.text.startswith("(", token.end):
        counts = token.value in COUNTS and _WHOLE_NUMBER_FIRST.match(token.source.text, token.end)
        return styles.Name.Builtin if counts or token.value in BUILT_IN else styles.Name.Function
    return styles.Operator.Word if style is styles.Operator and token.text.isalpha() else style
