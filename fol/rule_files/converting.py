"""Telling a file's format, and converting it."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from fol.errors import Diagnostic, OptionError, Source, SourceError, Span, printable
from fol.rule_files.clauses import read_clauses, read_dimacs, read_horn, write_numbered
from fol.rule_files.kenn import convert_kenn
from fol.rule_files.linear import convert_linear
from fol.rule_files.text import Piece, lines_of
from fol.syntax.parsing.sources import Reader
from fol.syntax.report import Report

# What a line has only in that format. The first such line decides.
_SIGNS = {
    "kenn": r"(_|[0-9.]+)\s*:(?!-).*",
    "pishield-horn": r"(?!c).*:-.*",
    "pishield-linear": r"ordering\s+y.*|(?!c).*y_?[0-9].*>.*",
    "pishield-clauses": r"(not\s+)?y_[0-9]+(\s.*)?",
    "dimacs": r"p\s+cnf\b.*|[-0-9\s]+\s0",
}
FORMATS = tuple(_SIGNS)
_NUMBERED = {"dimacs": read_dimacs, "pishield-horn": read_horn, "pishield-clauses": read_clauses}


def convert(
    rules: str | os.PathLike[str],
    format: str | None = None,
    names: Iterable[str] | os.PathLike[str] | None = None,
) -> str:
    """The `.fol` source for another system's rules. A string is their text, and a `Path` their file.

    `names` are those of numbered variables: a list, or a file with one on each line.
    """
    if format not in (None, *FORMATS):
        raise OptionError(f"format must be one of {', '.join(FORMATS)}; got {format!r}")
    source, listed = _read(rules), _names(names)
    if not (lines := lines_of(source)):
        raise SourceError([Diagnostic("there are no rules to convert", Span(source, 0, 0))])
    format = format or _format_of(lines)
    if format == "kenn" and listed is not None:
        raise OptionError("names are for numbered variables, and a KENN file has its own")
    if format in _NUMBERED:
        return write_numbered(_NUMBERED[format](lines), listed)
    return convert_kenn(lines) if format == "kenn" else convert_linear(lines, listed)


def _read(rules: str | os.PathLike[str]) -> Source:
    with Report() as report:
        reader = Reader(report)
        return reader.from_text("<rules>", rules) if isinstance(rules, str) else reader.from_file(Path(rules))


def _names(names: Iterable[str] | os.PathLike[str] | None) -> list[str] | None:
    if names is None:
        return None
    if isinstance(names, str):
        raise OptionError("names takes a list, or the Path of a file with one name on each line")
    listed = [line.text for line in lines_of(_read(names))] if isinstance(names, os.PathLike) else list(names)
    for name, times in Counter(listed).items():
        if not (isinstance(name, str) and name and name.isprintable()):
            raise OptionError(f"a name is text on one line, without tabs; got {name!r}")
        if times > 1:
            raise OptionError(f"the name `{printable(name)}` is listed twice")
    return listed


def _format_of(lines: Sequence[Piece]) -> str:
    for line in lines:
        for format, sign in _SIGNS.items():
            if re.fullmatch(sign, line.text[:200]):
                return format
    advice = f"the formats are {', '.join(FORMATS)}; name one to see where the file departs from it"
    if len(lines) == 1 and "." in lines[0].text and lines[0].span.source.name == "<rules>":
        advice = "a string is taken as the rules' text; give a file as a `pathlib.Path`"
    raise lines[0].error("this is in no known format", advice)
