"""The ways in: from text or a file to a knowledge base, a query, a formula's tree or an aggregator."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from fol.errors import Diagnostic, OptionError, Source, SourceError, Span
from fol.syntax import tree
from fol.syntax.checking.aggregators import CHOICES, read_aggregator
from fol.syntax.checking.checker import check, check_query
from fol.syntax.core import AggregatorSpec
from fol.syntax.knowledge import KnowledgeBase, Query
from fol.syntax.limits import paused_collector
from fol.syntax.parsing.parser import Parser
from fol.syntax.parsing.sources import Reader, Sets
from fol.syntax.report import Report

SourceLike = KnowledgeBase | str | os.PathLike[str]

_FILE_NAME = re.compile(r"[^\n#(]{0,1000}\.fol")


def parse(text: str, sets: Sets | None = None) -> KnowledgeBase:
    """Check source text. An `include` in it is relative to the working directory.

    `sets` defines sets from Python: lists of names, or of tuples of names. All mistakes are raised together
    as one `SourceError`; warnings are left in the result.
    """
    try:
        return _read(lambda reader: reader.statements(reader.from_text("<source>", text), Path()), sets)
    except SourceError:
        if not _FILE_NAME.fullmatch(text):
            raise
    span = Span(Source("<source>", text), 0, len(text))
    advice = "read a file with `fol.load(path)`, or give `fol.compile` a `pathlib.Path`"
    raise SourceError([Diagnostic("this is a file name, but a string is taken as source text", span, advice)])


def load(path: str | os.PathLike[str], sets: Sets | None = None) -> KnowledgeBase:
    """Check a .fol file and all that it includes, as `parse` checks text."""
    return _read(lambda reader: reader.file_statements(Path(path)), sets)


def read(source: SourceLike, sets: Sets | None = None) -> KnowledgeBase:
    """A source in any of its forms: a string is text, and a path is a file."""
    if isinstance(source, str):
        return parse(source, sets)
    if isinstance(source, os.PathLike):
        return load(source, sets)
    if not isinstance(source, KnowledgeBase):
        raise TypeError(f"expected source text, a Path or a KnowledgeBase, got {type(source).__name__}")
    if sets is not None:
        raise OptionError(
            "sets= cannot change a KnowledgeBase, which is already checked; "
            "pass the sets to fol.parse or fol.load, or give the text or the Path here"
        )
    return source


def parse_formula(text: str) -> tree.Phrase:
    """The syntax tree of one formula, with no check of what its names mean."""
    with Report() as report:
        reader = Reader(report)
        formula: tree.Phrase = reader.parser.only("formula", reader.from_text("<formula>", text))
    return formula


def parse_query(knowledge: KnowledgeBase, text: str) -> Query:
    """Check a formula, with an optional head such as `x, y in Box:`, against a knowledge base."""
    with Report() as report:
        reader = Reader(report)
        node = reader.parser.only("query", reader.from_text("<query>", text))
    with Report() as report:
        return check_query(knowledge, node, reader.parser.scanner.names, report)


def parse_aggregator(text: str) -> AggregatorSpec:
    """An option such as `"pmean(2)"`. The exponent is a string if the text has a name in its place."""
    cause = ""
    try:
        with Report() as report:
            node = (
                Parser(report).only("aggregator", Source("<option>", text)) if isinstance(text, str) else None
            )
            aggregator = read_aggregator(node, report) if node else None
        if aggregator:
            return aggregator
    except SourceError as error:
        cause = f" ({error.diagnostics[0].message})"
    raise OptionError(f"{text!r} is not an aggregator{cause}; {CHOICES}")


def _read(
    statements_of: Callable[[Reader], list[tree.Assertion | tree.Declaration]], sets: Sets | None
) -> KnowledgeBase:
    with Report() as report:
        reader = Reader(report)
        statements = reader.set_statements(sets) + statements_of(reader)
        with paused_collector(reader.bytes_read):
            return check(
                [] if reader.parser.lost_declaration else statements, reader.parser.scanner.names, report
            )
