"""Checking terms."""

from collections.abc import Callable
from typing import Any, cast

from fol.syntax import core, tree
from fol.syntax.checking.variables import Variables
from fol.syntax.knowledge import FUZZY, Symbol
from fol.syntax.names import BUILT_IN, COUNTING

ARITHMETIC = frozenset(["+", "-", "*", "/", "//", "%"])

# Stands in for a term that has a mistake, so that checking can go on.
_MISTAKE = core.Constant("")


class TermChecker:
    def __init__(self, variables: Variables, degree: Callable[[tree.Phrase], core.Term]) -> None:
        """`degree` checks a formula that stands for its truth."""
        self._degree = degree
        self.variables = variables
        self.symbols = variables.symbols
        self.namespace = variables.namespace
        self.report = variables.report

    def check(self, node: tree.Phrase) -> core.Term:
        if isinstance(node, tree.Name | tree.Call) and self._is_formula(node):
            return self._degree(node)
        if isinstance(node, tree.Name):
            return self._name(node)
        match node:
            case tree.Numeral():
                return core.Number(node.value)
            case tree.Call():
                return self._call(node)
            case tree.Attribute():
                return core.Field(self._compound(node.record, "fields"), node.key)
            case tree.Subscript():
                return core.Index(self._compound(node.vector, "components"), self._position(node.position))
            case tree.Unary(operator="-"):
                operand = self.check(node.operand)
                if isinstance(operand, core.Number):
                    return core.Number(-operand.value)
                return core.Arithmetic("-", core.Number(0), operand)
            case tree.Binary() if node.operator in ARITHMETIC:
                return core.Arithmetic(
                    cast(Any, node.operator), self.check(node.left), self.check(node.right)
                )
        return self._degree(node)

    def count_of(self, node: tree.Call) -> int | None:
        return None if node.name.text in self.variables.frame.bindings else self.namespace.count_of(node)

    def _is_formula(self, node: tree.Name | tree.Call) -> bool:
        """What is not declared is a function or a constant here, and a member's bare name is its label."""
        namespace, is_call = self.namespace, isinstance(node, tree.Call)
        written = node.name.text if isinstance(node, tree.Call) else node.text
        if isinstance(node, tree.Call) and (written in COUNTING or self.count_of(node) is not None):
            return True
        binding = self.variables.frame.bindings.get(written)
        name = written if binding is None else binding.meaning
        if not isinstance(name, str):
            return is_call and isinstance(name, core.Individual) and namespace.is_family(name.domain)
        if name not in namespace.declared or (is_call and written in BUILT_IN):
            return False
        if name in namespace.members:
            return is_call and namespace.is_family(namespace.members[name].domain)
        if name in namespace.symbols:
            symbol = namespace.symbols[name]
            return symbol.role in (*FUZZY, "relation") and (is_call or not (symbol.signature or symbol.size))
        return is_call or (name in namespace.definitions and not namespace.definitions[name].parameters)

    def meaning(self, name: tree.Name) -> core.Term | str:
        """The term that a name is bound to, or else the global name that it stands for."""
        binding = self.variables.frame.bindings.get(name.text)
        if binding is None:
            return name.text
        binding.used = True
        return binding.meaning

    def fit(self, symbol: Symbol, taker: str, arguments: tuple[core.Term, ...], node: tree.Phrase) -> None:
        """Hold the arguments of the call `node` against a signature."""
        for domain, argument, written in zip(symbol.signature, arguments, tree.children(node), strict=False):
            if domain:
                self.variables.require(argument, domain, taker, written.span)

    def has_one_argument(self, node: tree.Call) -> bool:
        if len(node.arguments) != 1:
            self.report.error(
                f"`{node.name.text}` takes 1 argument, but has {len(node.arguments)} here", node.span
            )
        return len(node.arguments) == 1

    def _name(self, node: tree.Name) -> core.Term:
        name = self.meaning(node)
        if not isinstance(name, str):
            # A label without a name is its number anywhere but at the head of an atom.
            if isinstance(name, core.Individual) and not self.namespace.symbols[name.domain].members:
                return core.Number(name.row)
            return name
        if name in self.namespace.members:
            return self.namespace.members[name]
        frame = self.variables.frame
        if name not in self.namespace.declared and node.text not in frame.bindings:
            frame.constants.setdefault(name, node.span)
            if near := self.report.misspelling_of(name, frame.bindings):
                advice = f"did you mean `{near}`? If not, declare `const {name}`"
                self.report.warn(f"no quantifier binds `{name}`, so it is a constant", node.span, advice)
        return core.Constant(name) if self.symbols.use(name, "constant", 0, node.span) else _MISTAKE

    def _call(self, node: tree.Call) -> core.Term:
        arguments = tuple([self.check(argument) for argument in node.arguments])
        if node.name.text == "detach":
            return core.DetachTerm(arguments[0]) if self.has_one_argument(node) else _MISTAKE
        if node.name.text == "row":
            return self._row(arguments[0], node) if self.has_one_argument(node) else _MISTAKE
        name = self.meaning(node.name)
        if not isinstance(name, str):
            self.report.error(
                f"`{node.name.text}` is a variable, but stands here as a function", node.name.span
            )
        elif not arguments:
            self.report.error(
                "a function needs at least one argument", node.span, "a constant has no brackets"
            )
        elif symbol := self.symbols.use(name, "function", len(arguments), node.span):
            self.fit(symbol, name, arguments, node)
            return core.Apply(name, arguments)
        return _MISTAKE

    def _row(self, individual: core.Term, node: tree.Call) -> core.Term:
        if isinstance(individual, core.Field) and isinstance(individual.key, int):
            individual = individual.record
        if not isinstance(individual, core.Variable | core.Individual) and individual is not _MISTAKE:
            self.report.error("only a variable or a named individual has a row", node.arguments[0].span)
        return core.Row(individual)

    def _compound(self, node: tree.Phrase, parts: str) -> core.Term:
        term = self.check(node)
        is_label = isinstance(term, core.Individual) and self.namespace.is_family(term.domain)
        if is_label or isinstance(term, core.Number | core.Row | core.Degree):
            self.report.error(f"{'a label' if is_label else 'a number'} has no {parts}", node.span)
        return term

    def _position(self, node: tree.Phrase) -> core.Term:
        position = self.check(node)
        if isinstance(position, core.Number) and (isinstance(position.value, float) or position.value < 0):
            self.report.error("an index is a whole number, at least 0", node.span)
        return position
