"""Building tree nodes as the parser reduces: one method per rule or alias of the grammar."""

from functools import cache
from math import isfinite
from typing import Any

from lark import Lark

from fol.errors import Diagnostic, SourceError, Span
from fol.grammar import LARK
from fol.syntax import tree
from fol.syntax.limits import MAX_NESTING, too_deep
from fol.syntax.parsing.tokens import Token

Children = list[Any]

_OPERATOR_OF_TERMINAL = {"IFF": "<->", "IMPLIES": "->", "XOR": "xor"}
_OPERATOR_OF_SPELLING = {"==": "=", "≠": "!=", "≤": "<=", "≥": ">=", "≈": "~="}


@cache
def lark_parser() -> Lark:
    return Lark(
        LARK.read_text(encoding="utf-8"),
        parser="lalr",
        lexer="basic",
        start=["statement", "formula", "query", "aggregator"],
        transformer=Builder(),
    )


def _between(first: tree.Node | Token, last: tree.Node | Token) -> Span:
    start = first.span
    return Span(start.source, start.start, last.span.end)


def _around(*parts: tree.Phrase) -> int:
    """The depth of a node with these parts."""
    deepest = parts[0]
    for part in parts:
        if part.depth > deepest.depth:
            deepest = part
    if deepest.depth >= MAX_NESTING:
        raise too_deep(deepest.span)
    return deepest.depth + 1


def _declare(
    keyword: Token,
    name: tree.Name,
    parameters: tuple[tree.Name, ...] = (),
    on: tree.Name | None = None,
    value: tree.Phrase | None = None,
) -> list[tree.Declaration]:
    return [tree.Declaration(name.span, keyword.value, name, parameters, on, value)]


class Builder:
    def name(self, children: Children) -> tree.Name:
        token = children[0]
        return tree.Name(Span(token.source, token.start, token.end), token.value)

    def number(self, children: Children) -> tree.Numeral:
        token = children[0]
        value: float = float(token.value)
        if token.value.isdigit() and value < 1e19:
            value = int(token.value[-19:])
        if not isfinite(value) or (token.value.isdigit() and value >= 2**63):
            raise SourceError([Diagnostic("this number does not fit in 64 bits", token.span)])
        return tree.Numeral(token.span, repr(value))

    def truth(self, children: Children) -> tree.Boolean:
        return tree.Boolean(children[0].span, children[0].type == "TRUE")

    def call(self, children: Children) -> tree.Call:
        name, _, *arguments, close = children
        nested = [argument for argument in arguments if not isinstance(argument, tree.Name | tree.Numeral)]
        depth = _around(*nested) if nested else 0
        return tree.Call(Span(close.source, name.span.start, close.end), name, tuple(arguments), depth=depth)

    def field(self, children: Children) -> tree.Attribute:
        record, key = children
        return tree.Attribute(_between(record, key), record, key.text, depth=_around(record))

    def index(self, children: Children) -> tree.Subscript:
        vector, _, position, close = children
        return tree.Subscript(_between(vector, close), vector, position, depth=_around(vector, position))

    def group(self, children: Children) -> tree.Phrase:
        inner: tree.Phrase = children[1]
        inner.span = _between(children[0], children[2])
        return inner

    def negative(self, children: Children) -> tree.Unary:
        sign, operand = children
        return tree.Unary(_between(sign, operand), "-", operand, depth=_around(operand))

    def complement(self, children: Children) -> tree.Unary:
        sign, operand = children
        return tree.Unary(_between(sign, operand), "~", operand, depth=_around(operand))

    def binary(self, children: Children) -> tree.Binary:
        left, sign, right = children
        operator = _OPERATOR_OF_TERMINAL.get(sign.type) or _OPERATOR_OF_SPELLING.get(sign.value) or sign.value
        return tree.Binary(_between(left, right), operator, left, right, depth=_around(left, right))

    def both(self, children: Children) -> tree.Chain:
        return tree.Chain(_between(children[0], children[-1]), "&", tuple(children), depth=_around(*children))

    def either(self, children: Children) -> tree.Chain:
        return tree.Chain(_between(children[0], children[-1]), "|", tuple(children), depth=_around(*children))

    def quantifier(self, children: Children) -> tree.Quantification:
        (keyword, _, aggregator, _, binders), guard, body = children
        return tree.Quantification(
            _between(keyword, body),
            "forall" if keyword.type == "FORALL" else "exists",
            aggregator,
            binders,
            guard,
            body,
            depth=_around(guard, body) if guard else _around(body),
        )

    def textbook(self, children: Children) -> tree.Quantification:
        head, body = children
        node = self.quantifier([head, None, body])
        if node.binders[0].range or any(isinstance(p, tree.NameTuple) for p in node.binders[0].patterns):
            advice = "only a quantifier over plain variables, as in `∀x P(x)`, can go without one"
            raise SourceError([Diagnostic("expected `:` before the quantifier's body", body.span, advice)])
        return node

    def aggregator(self, children: Children) -> tree.Setting:
        name, _, parameter, close = children
        return tree.Setting(_between(name, close or name), name.text, parameter)

    def binder(self, children: Children) -> tree.Binder:
        patterns = children[0]
        return tree.Binder(patterns[0].span, tuple(patterns), children[1] if len(children) > 1 else None)

    def patterns(self, children: Children) -> Children:
        if len(children) == 1:
            return children
        earlier: Children = children[0]
        earlier.append(children[1])
        return earlier

    def name_tuple(self, children: Children) -> tree.NameTuple:
        opening, first, others, close = children
        return tree.NameTuple(_between(opening, close), (first, *others))

    def listing(self, children: Children) -> tree.Listing:
        elements = tuple(children[1]) if len(children) == 3 else ()
        return tree.Listing(_between(children[0], children[-1]), elements)

    def annotation(self, children: Children) -> tree.Setting:
        parameter = children[2] if len(children) > 1 else None
        return tree.Setting(_between(children[0], children[-1]), children[0].value, parameter)

    def loop(self, children: Children) -> tree.Loop:
        keyword, binders, condition = children
        return tree.Loop(_between(keyword, condition or binders[-1].range), binders, condition)

    def axiom(self, children: Children) -> list[tree.Assertion]:
        annotations, name, loop, formula = children
        return [tree.Assertion(formula.span, annotations or (), name, loop, formula)]

    def query(self, children: Children) -> tree.Question:
        head, formula = children
        return tree.Question(formula.span, head or (), formula)

    def signature(self, children: Children) -> tuple[tree.Name, tuple[tree.Name, ...]]:
        name, _, parameters, _ = children
        return name, parameters or ()

    def domains(self, children: Children) -> list[tree.Declaration]:
        keyword, names = children
        return [declaration for name in names for declaration in _declare(keyword, name)]

    def named_domain(self, children: Children) -> list[tree.Declaration]:
        keyword, name, _, value = children
        return _declare(keyword, name, value=value)

    def predicate(self, children: Children) -> list[tree.Declaration]:
        keyword, (name, parameters), on = children
        return _declare(keyword, name, parameters, on)

    def family(self, children: Children) -> list[tree.Declaration]:
        keyword, (name, parameters), on, _, value = children
        return _declare(keyword, name, parameters, on, value)

    def relation(self, children: Children) -> list[tree.Declaration]:
        keyword, (name, parameters), *_, value = children
        return _declare(keyword, name, parameters, value=value)

    def function(self, children: Children) -> list[tree.Declaration]:
        keyword, (name, parameters) = children
        return _declare(keyword, name, parameters)

    def include(self, children: Children) -> list[tree.Include]:
        path = children[1]
        return [tree.Include(path.span, path.value[1:-1])]

    constants = domains
    named_set = named_domain
    definition = relation
    annotations = binders = head = names = ranges = tuple
