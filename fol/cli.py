"""The `fol` command. Only `explain` imports torch."""

import io
import json
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fol.errors import Error, LimitError, OptionError, SourceError, did_you_mean, printable
from fol.files import atomic_write
from fol.rule_files import FORMATS, convert
from fol.syntax import KnowledgeBase, load
from fol.syntax.parsing.sources import Reader
from fol.syntax.printing.formatter import format_source
from fol.syntax.report import Report, counted

SUCCESS, FINDINGS, WRONG_USE = range(3)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names need not fit the terminal's encoding
    arguments = _parser().parse_args(argv)
    return max([_run(arguments, path) for path in arguments.files])


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="fol", description="Check, format, explain and convert rules.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    check = commands.add_parser("check", help="report every mistake in the files")
    check.add_argument("files", metavar="FILE", nargs="+", type=Path)
    check.set_defaults(command=_check)

    fmt = commands.add_parser("fmt", help="space and indent the files, in place")
    fmt.add_argument("files", metavar="FILE", nargs="+", type=Path)
    fmt.add_argument("--check", action="store_true", help="only list the files that would change")
    fmt.set_defaults(command=_format)

    explain = commands.add_parser("explain", help="show the plan, work and memory for given sizes")
    explain.add_argument("files", metavar="FILE", nargs=1, type=Path)
    explain.add_argument(
        "--size",
        metavar="NAME=N",
        type=_size,
        action="append",
        default=[],
        help="the rows of a domain or the tuples of a relation; give one for each",
    )
    explain.add_argument("--logic", help="such as product or lukasiewicz")
    explain.add_argument("--forall", metavar="AGGREGATOR", help="such as 'pmean_error(2)'")
    explain.add_argument("--exists", metavar="AGGREGATOR", help="such as max")
    explain.set_defaults(command=_explain)

    converter = commands.add_parser("convert", help="print another system's rules as .fol")
    converter.add_argument("files", metavar="FILE", nargs=1, type=Path)
    converter.add_argument("--from", dest="format", choices=FORMATS, help="if the content does not tell")
    converter.add_argument(
        "--names", metavar="FILE", type=Path, help="of numbered variables, one on each line"
    )
    converter.add_argument("--out", metavar="FILE", type=Path, help="write there instead")
    converter.set_defaults(command=_convert)

    for command in (check, explain):
        command.add_argument(
            "--sets", metavar="FILE.json", type=_sets, help="what Python would pass as sets="
        )
    return parser


def _size(text: str) -> tuple[str, int]:
    name, _, number = text.rpartition("=")
    if not (name and number.isdecimal() and len(number) < 19):
        raise ArgumentTypeError(f"expected a name and a whole number, such as Box=500, got {text!r}")
    return name, int(number)


def _sets(path: str) -> dict[str, Any]:
    try:
        sets = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise ArgumentTypeError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ArgumentTypeError(f"cannot read {path} as JSON: {error}") from None
    if not isinstance(sets, dict):
        raise ArgumentTypeError(f'{path} must map names to lists, as in {{"Pets": ["Cat", "Dog"]}}')
    return sets


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, times in Counter(name for name, _ in pairs).items():
        if times > 1:
            raise OptionError(f"{name!r} is given twice")
    return dict(pairs)


def _run(arguments: Namespace, path: Path) -> int:
    try:
        status: int = arguments.command(arguments, path)
    except SourceError as error:
        _complain(f"{error}\n\n{printable(str(path))}: {counted(len(error.diagnostics), 'error')}")
        return FINDINGS
    except Error as error:
        _complain(f"error: {error}")
        return FINDINGS if isinstance(error, LimitError) else WRONG_USE
    except OSError as error:
        named = error.filename if arguments.command is _convert and error.filename else path
        _complain(f"error: {printable(str(named))}: {error.strerror}")
        return WRONG_USE
    return status


def _complain(text: str) -> None:
    print(text, file=sys.stderr)


def _load(arguments: Namespace, path: Path) -> KnowledgeBase:
    knowledge = load(path, arguments.sets)
    for warning in knowledge.warnings:
        _complain(f"{warning}\n")
    return knowledge


def _check(arguments: Namespace, path: Path) -> int:
    knowledge = _load(arguments, path)
    warnings = f", {counted(len(knowledge.warnings), 'warning')}" if knowledge.warnings else ""
    print(f"{printable(str(path))}: {counted(len(knowledge.axioms), 'axiom')}{warnings}")
    return SUCCESS


def _format(arguments: Namespace, path: Path) -> int:
    with Report() as report:
        source = Reader(report).from_file(path)
    formatted = format_source(source).encode()
    if formatted == path.read_bytes():
        return SUCCESS
    if arguments.check:
        print(f"would format {printable(str(path))}")
        return FINDINGS
    with atomic_write(path) as file:
        file.write(formatted)
    print(f"formatted {printable(str(path))}")
    return SUCCESS


def _convert(arguments: Namespace, path: Path) -> int:
    text, out = convert(path, arguments.format, arguments.names), arguments.out
    if out is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode())  # a source is UTF-8, whatever the terminal's encoding
        return SUCCESS
    if out.exists() and any(out.samefile(each) for each in (path, arguments.names) if each):
        raise OptionError(f"--out would overwrite {printable(str(out))}, which is being read")
    try:
        with atomic_write(out) as file:
            file.write(text.encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, out) from None
    return SUCCESS


def _explain(arguments: Namespace, path: Path) -> int:
    knowledge = _load(arguments, path)
    sizes = _without_repeats(arguments.size)
    sized = [name for name, symbol in knowledge.symbols.items() if symbol.role in ("domain", "relation")]
    for name in sizes:
        if name not in sized:
            advice = did_you_mean(name, sized) or f"it has {', '.join(sized) or 'none'}"
            raise OptionError(printable(f"--size: {path} has no domain or relation `{name}`; {advice}"))
    options = {name: getattr(arguments, name) for name in ("logic", "forall", "exists")}

    from fol.compiler.api.estimates import explain_sizes

    print(explain_sizes(knowledge, sizes, **{name: v for name, v in options.items() if v is not None}))
    return SUCCESS
