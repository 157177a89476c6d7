"""Gathering statements from text, from files with their includes, and from Python's sets."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fol.errors import OptionError, Source, Span
from fol.syntax import tree
from fol.syntax.limits import MAX_BYTES, MAX_NESTING, Refusal, paused_collector, too_deep
from fol.syntax.names import quote
from fol.syntax.parsing.parser import Parser
from fol.syntax.report import Report

Sets = Mapping[str, Iterable[str | Iterable[str]]]


def _source(name: str, text: str) -> Source:
    return Source(name, text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))


class _Unread(NamedTuple):
    """The rest of a source, while a file that it includes is read."""

    statements: Iterator[tree.Statement]
    folder: Path
    real_path: str | None


class Reader:
    """Reads the sources of one knowledge base, which share the limit on size."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.parser = Parser(report)
        self.bytes_read = 0
        self._seen: set[str] = set()
        self._reading: dict[str, Path] = {}  # the chain of includes, by real path

    def from_text(self, name: str, text: str) -> Source:
        if not isinstance(text, str):
            raise TypeError(f"expected source text, got a {type(text).__name__}; fol.load reads a file")
        self._spend(name, len(text[: MAX_BYTES + 1].encode(errors="replace")), text[:80])
        return _source(name, text)

    def from_file(self, path: Path) -> Source:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES - self.bytes_read + 1)
        self._spend(str(path), len(data), data[:80].decode(errors="replace"))
        try:
            return _source(str(path), data.decode())
        except UnicodeDecodeError as error:
            start = len(_source("", data[: error.start].decode()).text)
            span = Span(_source(str(path), data.decode(errors="replace")), start, start + 1)
            message = f"this file is not UTF-8: byte 0x{data[error.start]:02X} cannot stand here"
            raise Refusal(message, span, "save it with the encoding UTF-8") from None

    def file_statements(self, path: Path) -> list[tree.Assertion | tree.Declaration]:
        return self._flatten(self._open(path))

    def statements(self, source: Source, folder: Path) -> list[tree.Assertion | tree.Declaration]:
        return self._flatten(self._parse(source, folder))

    def set_statements(self, sets: Sets | None) -> list[tree.Assertion | tree.Declaration]:
        """Python's sets go through the parser too, so that a message about one can show it."""
        if sets is None:
            return []
        if not isinstance(sets, Mapping):
            raise OptionError(f"sets must map names to lists, but it is a {type(sets).__name__}")
        lines = [f"set {_name(name, name)} = {{{_elements(name, sets[name])}}}\n" for name in sets]
        return self.statements(self.from_text("<sets>", "".join(sorted(lines))), Path())

    def _parse(self, source: Source, folder: Path, real: str | None = None) -> _Unread:
        with paused_collector(self.bytes_read):
            return _Unread(iter(self.parser.statements(source)), folder, real)

    def _open(self, path: Path) -> _Unread:
        real = os.path.realpath(path)
        source = self.from_file(path)
        self._seen.add(real)
        self._reading[real] = path
        return self._parse(source, path.parent, real)

    def _flatten(self, first: _Unread) -> list[tree.Assertion | tree.Declaration]:
        """With each `include` replaced by what it holds."""
        statements: list[tree.Assertion | tree.Declaration] = []
        chain = [first]
        while chain:
            statement = next(chain[-1].statements, None)
            if statement is None:
                if real := chain.pop().real_path:
                    del self._reading[real]
            elif not isinstance(statement, tree.Include):
                statements.append(statement)
            elif included := self._included(chain[-1].folder / statement.path, statement.span):
                chain.append(included)
        return statements

    def _included(self, path: Path, span: Span) -> _Unread | None:
        advice = None
        try:
            real = os.path.realpath(path)
            if real in self._reading:
                cycle = list(self._reading.values())[list(self._reading).index(real) :]
                self.report.error(
                    "this file includes itself", span, " includes ".join(map(str, [*cycle, path]))
                )
                return None
            if real in self._seen:
                return None
            if len(self._reading) > MAX_NESTING:
                raise too_deep(span, "this `include`")
            if path.is_file():
                return self._open(path)
            cause = "it is not a regular file" if path.exists() else "there is no such file"
            advice = self.report.suggest(path.name, sorted(file.name for file in path.parent.glob("*.fol")))
        except OSError as error:
            cause = str(error.strerror)
        except ValueError:
            cause = "that is not a possible file name"
        self.parser.lost_declaration = True
        self.report.error(f"cannot include `{path}`: {cause}", span, advice)
        return None

    def _spend(self, name: str, size: int, beginning: str) -> None:
        self.bytes_read += size
        if self.bytes_read > MAX_BYTES:
            raise Refusal(
                f"this goes past the limit of {MAX_BYTES // 2**20} MB of source",
                Span(_source(name, beginning), 0, 1),
                "bind facts as tensors, and write rules of one shape with `for`",
            )


def _name(owner: object, name: object) -> str:
    if not isinstance(name, str) or not name or "\n" in name or "\r" in name:
        raise OptionError(
            f"sets[{owner!r}]: {name!r} is not a name; a name is a non-empty string on one line"
        )
    return quote(name)


def _ordered(owner: str, items: object) -> Iterable[object]:
    if isinstance(items, set | frozenset):
        raise OptionError(
            f"sets[{owner!r}]: a Python set has no fixed order; pass a list, such as sorted(...)"
        )
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise OptionError(
            f"sets[{owner!r}] must be a list of names or of tuples of names, but has {items!r:.60}"
        )
    return items


def _elements(owner: str, elements: object) -> str:
    written = []
    for element in _ordered(owner, elements):
        names = [
            _name(owner, name)
            for name in ([element] if isinstance(element, str) else _ordered(owner, element))
        ]
        if not names:
            raise OptionError(f"sets[{owner!r}] holds an empty tuple")
        written.append(names[0] if len(names) == 1 else f"({', '.join(names)})")
    return ", ".join(written)
