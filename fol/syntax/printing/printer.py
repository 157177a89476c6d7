"""Checked formulas and symbols as source."""

from collections.abc import Mapping

from fol.errors import Source, Span
from fol.syntax import core, tree
from fol.syntax.knowledge import KnowledgeBase, Symbol
from fol.syntax.limits import retry_if_deep
from fol.syntax.names import BUILT_IN, quote
from fol.syntax.parsing.scanner import Scanner

_NOWHERE = Span(Source("", ""), 0, 0)
_KEYWORDS = {
    "domain": "domain",
    "predicate": "pred",
    "family": "family",
    "relation": "relation",
    "function": "func",
    "constant": "const",
}


@retry_if_deep
def show(expression: core.Expression, symbols: Mapping[str, Symbol]) -> str:
    """A formula or term as source, with `Dog(x)` for `Class(x, Dog)` and the names of paired rows."""
    text = str(_Restorer(symbols).restore(expression))
    return tree.as_statement(text) if isinstance(expression, core.Formula) else text


def declarations(knowledge: KnowledgeBase) -> str:
    """Source that declares every symbol, after which the text from `show` reads as the same formula."""
    symbols = knowledge.symbols
    declarable = [symbol for symbol in symbols.values() if symbol.role in _KEYWORDS and symbol.name != "~="]
    return "".join(f"{_declaration(symbol, symbols)}\n" for symbol in declarable)


def _declaration(symbol: Symbol, symbols: Mapping[str, Symbol]) -> str:
    text = f"{_KEYWORDS[symbol.role]} {quote(symbol.name)}"
    if symbol.signature or symbol.on:
        text += f"({', '.join(quote(domain or '_') for domain in symbol.signature)})"
    if symbol.on:
        text += f" on {quote(symbol.on)}"
    if symbol.tuples is not None:
        columns = [symbols[str(domain)].members for domain in symbol.signature]
        entries = [
            ", ".join(quote(c[row]) for c, row in zip(columns, rows, strict=True)) for rows in symbol.tuples
        ]
        return f"{text} = {{{', '.join(f'({entry})' if len(columns) > 1 else entry for entry in entries)}}}"
    if symbol.members or symbol.size == 0:
        return f"{text} = {{{', '.join(map(quote, symbol.members))}}}"
    return f"{text} = {symbol.size}" if symbol.size else text


def _name(text: str) -> tree.Name:
    return tree.Name(_NOWHERE, text)


def _number(value: float) -> tree.Phrase:
    text = repr(value)
    number = tree.Numeral(_NOWHERE, text.removeprefix("-"))
    return tree.Unary(_NOWHERE, "-", number) if text.startswith("-") else number


def _columns(variable: core.Variable) -> tuple[tree.Name, ...]:
    tokens = Scanner().tokens(Source("", variable.name))
    return tuple(_name(token.value) for token in tokens if token.type == "NAME")


class _Restorer:
    """Turns the checked form back into a syntax tree, which knows how to print."""

    def __init__(self, symbols: Mapping[str, Symbol]) -> None:
        self.symbols = symbols

    def restore(self, node: core.Expression) -> tree.Phrase:
        match node:
            case core.Variable(
                columns=int()
            ):  # whole paired rows stand only in `row`, which takes any column
                return _columns(node)[0]
            case core.Variable(name) | core.Constant(name):
                return _name(name)
            case core.Individual(domain, row):
                members = self.symbols[domain].members
                return _name(members[row]) if members else _number(row)
            case core.Number(value):
                return _number(value)
            case core.Truth(value):
                return tree.Boolean(_NOWHERE, value)
            case core.Atom():
                return self._atom(node)
            case core.Apply(function, arguments):
                return self._call(function, *arguments)
            case core.Field(core.Variable(columns=int()) as variable, int(column)):
                return _columns(variable)[column]
            case core.Field(record, key):
                return tree.Attribute(_NOWHERE, self.restore(record), str(key))
            case core.Index(vector, position):
                return tree.Subscript(_NOWHERE, self.restore(vector), self.restore(position))
            case core.Row(individual):
                return self._call("row", individual)
            case core.Detach() | core.DetachTerm():
                return self._call("detach", node.operand)
            case core.Arithmetic("-", core.Number(int(0)), right) if not isinstance(right, core.Number):
                return tree.Unary(_NOWHERE, "-", self.restore(right))
            case core.Comparison("=" | "!=", core.Row(left), core.Row(right)) if self._compare_rows(
                left, right
            ):
                return self._binary(node.operator, left, right)
            case core.Arithmetic() | core.Comparison():
                return self._binary(node.operator, node.left, node.right)
            case core.Similar(left, right, operator):
                return self._binary(operator, left, right)
            case core.Degree(formula):
                return self.restore(formula)
            case core.Count(kind, count, operands):
                # It takes one operand at least, and `false` adds to no count.
                return self._call(kind, core.Number(count), *(operands or [core.Truth(False)]))
            case core.Implies(premise, conclusion):
                return self._binary("->", premise, conclusion)
            case core.Iff():
                return self._binary("<->", node.left, node.right)
            case core.Not(operand):
                return tree.Unary(_NOWHERE, "~", self.restore(operand))
            case core.And(operands):
                return tree.Chain(_NOWHERE, "&", tuple(map(self.restore, operands)))
            case core.Or(operands):
                return tree.Chain(_NOWHERE, "|", tuple(map(self.restore, operands)))
            case core.Exclusive(operands):
                return self._call("at_most_one", *operands)
            case core.Quantifier():
                return self._quantifier(node)
        raise TypeError(f"cannot print a {type(node).__name__}")

    def _call(self, name: str, *arguments: core.Expression) -> tree.Phrase:
        return (
            tree.Call(_NOWHERE, _name(name), tuple(map(self.restore, arguments)))
            if arguments
            else _name(name)
        )

    def _binary(self, operator: str, left: core.Expression, right: core.Expression) -> tree.Binary:
        return tree.Binary(_NOWHERE, operator, self.restore(left), self.restore(right))

    def _compare_rows(self, *sides: core.Term) -> bool:
        """Whether a plain `=` between these would be read as one between their rows."""
        plain = [
            s
            for s in sides
            if isinstance(s, core.Individual) or (isinstance(s, core.Variable) and not s.columns)
        ]
        if len(plain) < 2 or plain[0].domain != plain[1].domain:
            return False
        domain = self.symbols.get(plain[0].domain)
        return domain is None or domain.role == "domain"

    def _atom(self, node: core.Atom) -> tree.Phrase:
        symbol = self.symbols.get(node.symbol)
        if symbol and symbol.members and isinstance(label := node.arguments[-1], core.Individual):
            member = symbol.members[label.row]
            if member not in BUILT_IN:
                return self._call(member, *node.arguments[:-1])
        return self._call(node.symbol, *node.arguments)

    def _quantifier(self, node: core.Quantifier) -> tree.Quantification:
        groups: list[tuple[list[tree.Pattern], tree.Phrase]] = []
        for variable in node.variables:
            pattern = (
                tree.NameTuple(_NOWHERE, _columns(variable)) if variable.columns else _name(variable.name)
            )
            range_ = self._range(variable)
            if not groups or groups[-1][1] != range_:
                groups.append(([], range_))
            groups[-1][0].append(pattern)
        binders = tuple(tree.Binder(_NOWHERE, tuple(patterns), range_) for patterns, range_ in groups)
        aggregator = None
        if node.aggregator:
            exponent = node.aggregator.exponent
            parameter = _name(exponent) if isinstance(exponent, str) else None
            whole = isinstance(exponent, float) and exponent.is_integer() and abs(exponent) < 1e15
            number = (
                _number(int(exponent) if whole else exponent) if isinstance(exponent, int | float) else None
            )
            aggregator = tree.Setting(_NOWHERE, node.aggregator.name, parameter or number)
        guard = self.restore(node.guard) if node.guard else None
        return tree.Quantification(_NOWHERE, node.kind, aggregator, binders, guard, self.restore(node.body))

    def _range(self, variable: core.Variable) -> tree.Phrase:
        if variable.among is None:
            return _name(variable.domain)
        members = self.symbols[variable.domain].members
        return tree.Listing(_NOWHERE, tuple(_name(members[row]) for row in variable.among))
