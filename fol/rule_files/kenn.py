"""KENN's knowledge files: unary names, perhaps binary names, and clauses; the binary ones follow a `>`."""

import re
from collections.abc import Sequence
from itertools import takewhile

from fol.errors import did_you_mean
from fol.rule_files.text import Literal, Piece, clause_text, listing, member_text, unused

_TWO_LAYERS = (
    "# KENN applies the unary clauses first. To do the same, give each kind an Enhancer, with `axioms=`."
)


def convert_kenn(lines: Sequence[Piece]) -> str:
    headings = list(takewhile(lambda line: ":" not in line.text and line.text[0] != ">", lines[:2]))
    if not headings:
        raise lines[0].unexpected("the predicates' names, with commas between them")
    writer = _Writer(headings)
    axioms: dict[str, list[str]] = {"unary": [], "binary": []}
    kind = "unary"
    for line in lines[len(headings) :]:
        if line.text == ">" and kind == "unary":
            kind = "binary"
        else:
            axioms[kind].append(writer.axiom(line, kind, len(axioms[kind]) + 1))
    note = [_TWO_LAYERS] * all(axioms.values())
    return "\n".join(
        [*writer.declarations(bool(axioms["binary"])), "", *note, *axioms["unary"], *axioms["binary"], ""]
    )


class _Writer:
    def __init__(self, headings: Sequence[Piece]) -> None:
        self._arities: dict[str, int] = {}
        for arity, heading in enumerate(headings, 1):
            for name in heading.split(","):
                if not name.text or name.text in self._arities or not name.text.isprintable():
                    raise name.unexpected("a name that is not listed yet")
                self._arities[name.text] = arity
        wanted = ("Node", "Pair", "Unary", "Binary", "x", "y")
        self._node, self._pair, *self._families, self._x, self._y = (
            unused(each, self._arities) for each in wanted
        )

    def declarations(self, has_pairs: bool) -> list[str]:
        unary, binary = ([name for name, own in self._arities.items() if own == arity] for arity in (1, 2))
        pairs = f"({self._node}, {self._node})"
        return [
            f"family {self._families[0]}({self._node}) = {listing(unary)}",
            *[f"relation {self._pair}{pairs}"] * bool(binary or has_pairs),
            *[f"family {self._families[1]}{pairs} on {self._pair} = {listing(binary)}"] * bool(binary),
        ]

    def axiom(self, line: Piece, kind: str, number: int) -> str:
        parts = line.split(":")
        if len(parts) != 2:
            raise line.unexpected("a weight, `:` and literals, as in `_:nSmoker,Cancer`")
        weight, clause = parts
        if not re.fullmatch(r"_|[0-9]{1,15}(\.[0-9]+)?", weight.text):
            raise weight.unexpected("`_` for a weight that is learned, or a number")
        found = [self._literal(part, kind) for part in clause.split(",")]
        pairs = [f"{self._x}, {self._y}", f"{self._y}, {self._x}"][
            : 1 + any(each == "y.x" for _, each in found)
        ]
        guard = " & ".join(f"{self._pair}({pair})" for pair in pairs)
        head = f"forall {self._x}" if kind == "unary" else f"forall {pairs[0]} where {guard}"
        mark = "" if weight.text == "_" else f"@fixed @weight({weight.text}) "
        return f"{mark}{kind}_{number}: {head}: {clause_text([literal for literal, _ in found])}"

    def _literal(self, part: Piece, kind: str) -> tuple[Literal, str]:
        match = re.fullmatch(r"(.*?)\s*(?:\(\s*([^()]*?)\s*\))?", part.text)
        written, arguments = (match[1], match[2]) if match else ("", None)
        is_negated = written.startswith("n") and written[1:] in self._arities
        if (name := written[is_negated:]) not in self._arities:
            near = did_you_mean(written.removeprefix("n"), self._arities)
            raise part.unexpected("one of the predicates at the top, or `n` and one of them", near)
        allowed = {("unary", 1): ["x"], ("binary", 1): ["x", "y"], ("binary", 2): ["x.y", "y.x"]}
        choices, arguments = (
            allowed.get((kind, self._arities[name])),
            arguments or ("x" if kind == "unary" else ""),
        )
        if choices is None:
            raise part.error(f"`{name}` is binary", "clauses with binary predicates follow a line with `>`")
        if arguments not in choices:
            raise part.unexpected(" or ".join(f"`{written}({each})`" for each in choices))
        variables = ", ".join(self._x if each == "x" else self._y for each in arguments.split("."))
        return Literal(
            member_text(self._families[self._arities[name] - 1], name, variables), not is_negated
        ), arguments
