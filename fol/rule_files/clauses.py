"""Clauses over numbered variables: DIMACS, and PiShield's two forms."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from fol.errors import OptionError
from fol.rule_files.text import Literal, Piece, clause_text, listing, member_text, unused

NUMBER = "[0-9]{1,9}"


class Numbered(NamedTuple):
    clauses: list[list[tuple[int, bool]]]  # of columns, each with whether it is wanted true
    columns: int = 0  # if the file says how many there are


def read_dimacs(lines: Sequence[Piece]) -> Numbered:
    header, columns, promised = None, 0, 0
    clauses: list[list[tuple[int, bool]]] = [[]]
    for line in lines:
        if line.text.startswith("%"):
            break
        if line.text.startswith("p"):
            match = re.fullmatch(rf"p\s+cnf\s+({NUMBER})\s+({NUMBER})", line.text)
            if header is not None or clauses != [[]]:
                raise line.error("the header comes once, before the clauses")
            if match is None:
                raise line.unexpected("`p cnf VARIABLES CLAUSES`")
            header, columns, promised = line, int(match[1]), int(match[2])
            continue
        for word in () if line.text.startswith("c") else line.parts(r"\S+"):
            if not re.fullmatch(f"[-+]?{NUMBER}", word.text):
                raise word.unexpected("a variable's number, or the 0 that ends a clause")
            if header is not None and abs(number := int(word.text)) > columns:
                raise word.error(f"the header has {columns:,} variables, and this is number {abs(number):,}")
            if number := int(word.text):
                clauses[-1].append((abs(number) - 1, number > 0))
            else:
                clauses.append([])
    clauses = clauses if clauses[-1] else clauses[:-1]  # the last may lack its 0
    if header is not None and len(clauses) != promised:
        advice = "the file may be cut short, or a clause may lack its closing 0"
        raise header.error(
            f"the header promises {promised:,} clauses, and there are {len(clauses):,}", advice
        )
    return Numbered(clauses, columns)


def read_horn(lines: Sequence[Piece]) -> Numbered:
    def literal(word: Piece, in_body: bool) -> tuple[int, bool]:
        if not (match := re.fullmatch(f"(n?)({NUMBER})", word.text)):
            raise word.unexpected("a label's number, or `n` and a number")
        return int(match[2]), bool(match[1]) == in_body

    clauses = []
    for line in lines:
        sides = [list(side.parts(r"\S+")) for side in line.split(":-")]
        if len(sides) != 2 or not 1 <= len(sides[0]) <= 2:
            raise line.unexpected("a head, `:-` and a body, as in `0.0 28 :- 0 n13`")
        clauses.append([literal(sides[0][-1], False), *(literal(word, True) for word in sides[1])])
    return Numbered(clauses)


def read_clauses(lines: Sequence[Piece]) -> Numbered:
    def literal(part: Piece) -> tuple[int, bool]:
        if not (match := re.fullmatch(rf"(not\s+)?y_({NUMBER})", part.text)):
            raise part.unexpected("a literal such as `y_3` or `not y_3`")
        return int(match[2]), not match[1]

    return Numbered([list(map(literal, line.split(r"\bor\b"))) for line in lines])


def check_names(names: Sequence[str], columns: int) -> None:
    if len(names) < columns:
        raise OptionError(f"the rules have {columns:,} variables, and there are only {len(names):,} names")


def write_numbered(rules: Numbered, names: Sequence[str] | None) -> str:
    columns = max([rules.columns, 1, *(column + 1 for clause in rules.clauses for column, _ in clause)])
    family, domain, row = (unused(name, names or ()) for name in ("Label", "Row", "x"))
    if names is not None:
        check_names(names, columns)

    def atom(column: int) -> str:
        return member_text(family, names[column], row) if names else f"{family}({row}, {column})"

    axioms = [
        f"forall {row}: " * bool(clause)
        + clause_text([Literal(atom(column), holds) for column, holds in clause])
        for clause in rules.clauses
    ]
    return "\n".join([f"family {family}({domain}) = {listing(names) if names else columns}", "", *axioms, ""])
