"""From text to syntax trees. After a mistake, parsing goes on at the next statement."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, takewhile
from typing import Any, cast

from lark import Token as LarkToken
from lark import UnexpectedToken

from fol.errors import Source, SourceError, Span
from fol.syntax import tree
from fol.syntax.limits import MAX_NESTING, too_deep
from fol.syntax.parsing.builder import lark_parser
from fol.syntax.parsing.hints import explain, open_brackets, starts_line
from fol.syntax.parsing.scanner import Scanner
from fol.syntax.parsing.tokens import (
    CLOSER_OF,
    CLOSERS,
    DECLARING,
    END,
    JOINS_LAST_LINE,
    JOINS_NEXT_LINE,
    Token,
)
from fol.syntax.report import Report

# No level of nesting leaves more than this on the parser's stack, so a longer stack is refused unfinished.
_MAX_STACK = 12 * MAX_NESTING


@dataclass
class _Abandoned(Exception):
    """A statement has a mistake, which is in the report."""

    resume: int


@dataclass
class Parser:
    report: Report
    scanner: Scanner = field(default_factory=Scanner)
    lost_declaration: bool = False  # then checking the rest would blame statements that are right

    def statements(self, source: Source) -> list[tree.Statement]:
        statements: list[tree.Statement] = []
        annotations: list[tree.Setting] = []
        tokens = self.scanner.statements(source)
        while first := next(tokens, None):
            try:
                parsed = self._parse("statement", first, tokens)
            except _Abandoned as abandoned:
                self.lost_declaration |= first.type in DECLARING
                tokens = self.scanner.statements(source, abandoned.resume)
                annotations.clear()
                continue
            if isinstance(parsed, tuple):
                annotations += parsed
                continue
            if annotations:
                self._annotate(parsed[0], annotations)
                annotations.clear()
            statements += parsed
        if annotations:
            self._annotate(None, annotations)
        return statements

    def only(self, rule: str, source: Source) -> Any:
        """The tree of a text that is one `formula`, `query` or `aggregator`; None after a mistake."""
        tokens = self.scanner.statements(source)
        first = next(tokens, None)
        if first is None:
            self.report.error(f"expected a {rule}, but the text holds none", Span(source, 0, 0))
            return None
        try:
            parsed = self._parse(rule, first, tokens)
        except _Abandoned:
            return None
        if extra := next(tokens, None):
            self.report.error(
                f"expected one {rule}, but a second begins here", extra.span, "join them with `&`"
            )
        return parsed

    def _annotate(self, statement: tree.Statement | None, annotations: list[tree.Setting]) -> None:
        if isinstance(statement, tree.Assertion):
            statement.annotations = (*annotations, *statement.annotations)
        else:
            last = annotations[-1]
            self.report.error(f"no axiom follows `{last.name}`", last.span, "only axioms take annotations")

    def _parse(self, rule: str, first: Token, rest: Iterator[Token]) -> Any:
        parser = lark_parser().parse_interactive(start=rule)
        feed, stack = parser.parser_state.feed_token, parser.parser_state.state_stack
        token = first
        try:
            # Lark reads nothing but the type of a token, so ours can stand in for its own.
            for token in chain([first], rest):
                if token.type == END:
                    break
                feed(cast(LarkToken, token))
                if len(stack) > _MAX_STACK:
                    raise too_deep(token.span)
            return feed(cast(LarkToken, token), True)
        except UnexpectedToken:
            before = self._tokens_between(first, token)
            found = explain(before, token, parser.accepts())  # type: ignore[no-untyped-call]
        except SourceError as error:
            before = self._tokens_between(first, token)
            found = error.diagnostics[0]
        self.report.error(found.message, found.span, found.help)
        raise _Abandoned(self._next_statement(before, token))

    def _tokens_between(self, first: Token, stop: Token) -> list[Token]:
        again = self.scanner.statements(first.source, first.start)
        return list(takewhile(lambda token: token.start < stop.start, again))

    def _next_statement(self, before: list[Token], wrong: Token) -> int:
        """Where to go on. Brackets may never close, so here alone indentation has a say."""
        if wrong.type == END:
            return wrong.end
        margin = (before[0] if before else wrong).span.column
        brackets = len(open_brackets(before))
        last = before[-1] if before else None
        for token in self.scanner.tokens(wrong.source, wrong.start):
            if token.type in ("NEWLINE", "COMMENT"):
                continue
            if (
                last
                and starts_line(last, token)
                and last.type not in JOINS_NEXT_LINE
                and last.type not in CLOSER_OF
                and token.type not in JOINS_LAST_LINE
                and token.type not in CLOSERS
                and (brackets <= 0 or token.span.column <= margin)
            ):
                return token.start
            brackets += (token.type in CLOSER_OF) - (token.type in CLOSERS)
            last = token
        return len(wrong.source.text)
