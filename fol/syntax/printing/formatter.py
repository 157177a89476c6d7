"""`fol fmt`: one way to space and indent a source.

It works on tokens, so comments, line breaks, brackets and the author's spellings all stay.
"""

from collections.abc import Iterator

from fol.errors import Error, Source
from fol.syntax import tree
from fol.syntax.limits import paused_collector, retry_if_deep
from fol.syntax.parsing.parser import Parser
from fol.syntax.parsing.scanner import Scanner
from fol.syntax.parsing.tokens import CLOSER_OF, CLOSERS, END, Token
from fol.syntax.report import Report

_INDENT = "    "
_NO_SPACE_BEFORE = CLOSERS | {"_COMMA", "_COLON", "_DOT", "LSQB"}
_NO_SPACE_AFTER = {*CLOSER_OF, "_DOT"}
_PREFIXES = {"NOT", "FORALL", "EXISTS"}
_ENDS_OPERAND = CLOSERS | {"NAME", "NUMBER", "TRUE", "FALSE"}
_TAKES_ARGUMENTS = {"NAME", "WEIGHT", "SAMPLE"}


@retry_if_deep
def format_source(source: Source) -> str:
    """Raises `SourceError` for a syntax error. Names need not make sense, and includes are not read."""
    with paused_collector(len(source.text)):
        statements = _parsed(source)
        text = "".join(f"{line}\n" for line in _lines(source, _body_starts(statements)))
        if _parsed(Source(source.name, text)) != statements:
            raise Error(f"formatting would change the meaning of {source.name}; please report this bug")
    return text


def _parsed(source: Source) -> list[tree.Statement]:
    with Report() as report:
        return Parser(report).statements(source)


def _body_starts(statements: list[tree.Statement]) -> set[int]:
    """Where a formula follows a head. Only the tree can tell that `∀x (P)` holds no call of `x`."""
    pending = [statement.formula for statement in statements if isinstance(statement, tree.Assertion)]
    starts = {formula.span.start for formula in pending}
    pending += [s.value for s in statements if isinstance(s, tree.Declaration) and s.value]
    while pending:
        node = pending.pop()
        if isinstance(node, tree.Quantification):
            starts.add(node.body.span.start)
        pending += tree.children(node)
    return starts


def _lines(source: Source, body_starts: set[int]) -> Iterator[str]:
    scanner = Scanner()
    ends = {token.end for token in scanner.statements(source) if token.type == END}
    line: list[str] = []
    last = None  # the statement's last token so far
    brackets = 0
    glued = blank = started = False
    for token in scanner.tokens(source):
        if token.type == "NEWLINE":
            if line:
                yield from [""] * (blank and started)
                yield "".join(line)
                started = True
            blank, line = not line, []
            continue
        brackets -= token.type in CLOSERS
        if not line:
            line.append(_INDENT * (brackets if token.type in CLOSERS or not last else max(1, brackets)))
        elif token.type == "COMMENT":
            line.append("  ")
        elif last and (token.start in body_starts or not (glued or _joins(last, token))):
            line.append(" ")
        if token.type == "COMMENT":
            line.append(token.text.rstrip())
            continue
        line.append(token.text)
        brackets += token.type in CLOSER_OF
        glued = _is_prefix(last, token, body_starts)
        last = None if token.end in ends else token


def _joins(last: Token, token: Token) -> bool:
    is_call = token.type == "LPAR" and last.type in _TAKES_ARGUMENTS
    return is_call or token.type in _NO_SPACE_BEFORE or last.type in _NO_SPACE_AFTER


def _is_prefix(last: Token | None, token: Token, body_starts: set[int]) -> bool:
    if token.type == "MINUS":
        return last is None or last.type not in _ENDS_OPERAND or token.start in body_starts
    return token.type in _PREFIXES and not token.text.isalpha()
