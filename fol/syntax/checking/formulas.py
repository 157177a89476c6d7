"""Checking formulas, and expanding `def`s, sets and the built-in connectives."""

import re
from collections.abc import Iterator, Sequence
from typing import cast

from fol.syntax import core, tree
from fol.syntax.checking.aggregators import read_aggregator, read_count
from fol.syntax.checking.atoms import MISTAKE, Arguments, AtomChecker
from fol.syntax.checking.counting import warn_of_too_few
from fol.syntax.checking.terms import ARITHMETIC, TermChecker
from fol.syntax.checking.variables import Binding, Frame, Variables
from fol.syntax.limits import MAX_PAIRED
from fol.syntax.names import BUILT_IN, COUNTING, COUNTS, QUOTE_THE_NAME


def _all(operands: Sequence[core.Formula]) -> core.Formula:
    return core.And(tuple(operands)) if len(operands) > 1 else operands[0] if operands else core.Truth(True)


def _any(operands: Sequence[core.Formula]) -> core.Formula:
    return core.Or(tuple(operands)) if len(operands) > 1 else operands[0] if operands else core.Truth(False)


def _conjuncts(guard: core.Formula) -> Iterator[tuple[str, Arguments]]:
    if isinstance(guard, core.Atom):
        yield guard.symbol, guard.arguments
    elif isinstance(guard, core.And):
        for operand in guard.operands:
            yield from _conjuncts(operand)


class FormulaChecker:
    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self.terms = TermChecker(variables, self._degree)
        self.atoms = AtomChecker(self.terms)
        self.symbols = variables.symbols
        self.namespace = variables.namespace
        self.report = variables.report
        self.expanded: set[str] = set()

    def in_frame(self, frame: Frame, node: tree.Phrase) -> core.Formula:
        outer, self.variables.frame = self.variables.frame, frame
        formula = self.check(node)
        self.variables.end_frame()
        self.variables.frame = outer
        return formula

    def check(self, node: tree.Phrase) -> core.Formula:
        if isinstance(node, tree.Call):
            if (count := self.terms.count_of(node)) is not None:
                return core.Count(
                    cast(core.CountKind, node.name.text), count, tuple(self._operands(node.arguments[1:])[0])
                )
            return self._built_in(node) if node.name.text in BUILT_IN else self._call(node.name, node)
        if isinstance(node, tree.Binary) and node.operator not in ARITHMETIC:
            return self._binary(node)
        if isinstance(node, tree.Quantification):
            return self._quantifier(node)
        if isinstance(node, tree.Unary) and node.operator == "~":
            return core.Not(self.check(node.operand))
        if isinstance(node, tree.Chain):
            operands = tuple([self.check(operand) for operand in node.operands])
            return core.And(operands) if node.operator == "&" else core.Or(operands)
        if isinstance(node, tree.Name):
            return self._call(node, node)
        if isinstance(node, tree.Boolean):
            return core.Truth(node.value)
        return self._not_a_formula(node)

    def _degree(self, node: tree.Phrase) -> core.Term:
        """A number is crisp to compare, wherever it comes from."""
        outer, self.atoms.in_guard = self.atoms.in_guard, False
        formula, self.atoms.in_guard = self.check(node), outer
        return core.Degree(formula)

    def _not_a_formula(self, node: tree.Phrase) -> core.Formula:
        span = node.span
        advice = "compare it with something, or pass it to a predicate"
        if hyphenated := re.match(r"[^\W\d]\w*(-\w+)+", span.source.text[span.start : span.end][:80]):
            advice = QUOTE_THE_NAME.format(hyphenated[0])
        elif isinstance(node, tree.Unary):
            advice = "negation is written `~`"
        elif isinstance(node, tree.Binary) and node.operator == "//":
            advice = "`//` divides, and a comment starts with `#`"
        elif isinstance(node, tree.Numeral):
            advice = "the constant formulas are `true` and `false`"
        elif (
            isinstance(node, tree.Binary)
            and node.operator == "-"
            and span.source.text.count("\n", span.start, span.end)
        ):
            advice = "a line that starts with `-` continues the one above it; negation is written `~`"
        self.report.error("expected a formula, found a term", span, advice)
        # Its variables count as used, or each would get a warning too.
        for name in tree.free_names(node):
            self.terms.meaning(tree.Name(span, name))
        return MISTAKE

    def _binary(self, node: tree.Binary) -> core.Formula:
        if node.operator == "->":
            return core.Implies(self.check(node.left), self.check(node.right))
        if node.operator == "<->":
            return core.Iff(self.check(node.left), self.check(node.right))
        if node.operator == "xor":
            return core.Not(core.Iff(self.check(node.left), self.check(node.right)))
        return self.atoms.comparison(node)

    def _quantifier(self, node: tree.Quantification) -> core.Formula:
        atoms = self.atoms
        aggregator, is_crisp = self._aggregator(node), atoms.in_guard
        if is_crisp and node.aggregator and node.aggregator.name not in COUNTS:
            advice = "leave it out, or compare the truth with a number: `(exists[mean] y: ...) >= 0.5`"
            self.report.error(
                "a quantifier in a guard is crisp, and can only count", node.aggregator.span, advice
            )
        opened = self.variables.open(node.binders)
        guard, outer = None, atoms.guaranteed
        if node.guard:
            atoms.in_guard = True
            guard = self.check(node.guard)
            atoms.in_guard = is_crisp
            atoms.guaranteed = outer.union(_conjuncts(guard))
        body = self.check(node.body)
        atoms.guaranteed = outer
        self.variables.close(opened)
        return core.Quantifier(node.kind, opened.variables, guard, body, aggregator)

    def _aggregator(self, quantifier: tree.Quantification) -> core.AggregatorSpec | None:
        if (node := quantifier.aggregator) is None:
            return None
        if node.name in COUNTS:
            return read_count(node, quantifier.kind, self.report)
        aggregator = read_aggregator(node, self.report)
        if aggregator and isinstance(name := node.parameter, tree.Name):
            if name.text in self.variables.frame.bindings:
                advice = "an exponent is a number, or a name that is bound from Python"
                self.report.error(
                    f"`{name.text}` is a variable, but stands here as an exponent", name.span, advice
                )
            else:
                self.symbols.use(name.text, "exponent", 0, name.span)
        return aggregator

    def _arguments(self, node: tree.Phrase) -> Arguments:
        return tuple([self.terms.check(argument) for argument in tree.children(node)])

    def _call(self, name: tree.Name, node: tree.Phrase) -> core.Formula:
        meaning, arguments = self.terms.meaning(name), self._arguments(node)
        if isinstance(meaning, str):
            return self._apply(meaning, arguments, node)
        if isinstance(meaning, core.Individual) and not self.namespace.symbols[meaning.domain].members:
            return self.atoms.member(meaning, arguments, node)
        advice = "pass it to a predicate, or compare it"
        if node is not name:
            advice = f"a label picks a member as the last argument of its family: `Family(..., {name})`"
        self.report.error(f"`{name.text}` is a variable, but stands here as a predicate", name.span, advice)
        return MISTAKE

    def _apply(self, name: str, arguments: Arguments, node: tree.Phrase) -> core.Formula:
        if name in self.namespace.faulty:
            return MISTAKE
        if name in self.namespace.definitions:
            return self._expand(self.namespace.definitions[name], arguments, node)
        if name in self.namespace.sets:
            return _any(self._members(name, arguments, node))
        return self.atoms.named(name, arguments, node)

    def _expand(self, definition: tree.Declaration, arguments: Arguments, node: tree.Phrase) -> core.Formula:
        name, parameters = definition.name.text, definition.parameters
        if len(arguments) != len(parameters):
            self.symbols.wrong_arity(name, len(parameters), len(arguments), node.span)
            return MISTAKE
        if not self.symbols.in_axiom:  # every unused `def` is checked on its own
            return MISTAKE
        self.expanded.add(name)
        return self.body_of(definition, arguments)

    def body_of(self, definition: tree.Declaration, arguments: Arguments) -> core.Formula:
        assert definition.value
        pairs = zip(definition.parameters, arguments, strict=True)
        bindings = {parameter.text: Binding(parameter, argument) for parameter, argument in pairs}
        return self.in_frame(Frame(bindings, in_definition=True), definition.value)

    def _members(self, name: str, arguments: Arguments, node: tree.Phrase) -> list[core.Formula]:
        members = self.namespace.sets[name]
        if members and not isinstance(members[0], str):
            advice = f"to test for its tuples, list a relation with it: `relation R(...) = {name}`"
            self.report.error(f"`{name}` is a set of tuples, so it is not a formula", node.span, advice)
            return []
        return [self._apply(str(member), arguments, node) for member in members]

    def _built_in(self, node: tree.Call) -> core.Formula:
        if node.name.text in COUNTING:
            return self._count(node)
        if node.name.text == "row":
            return self._not_a_formula(node)
        if not self.terms.has_one_argument(node):
            return MISTAKE
        operand = self.check(node.arguments[0])
        return operand if self.atoms.in_guard else core.Detach(operand)

    def _operands(self, arguments: Sequence[tree.Phrase]) -> tuple[list[core.Formula], bool]:
        """Those to count, and whether some come from a set."""
        operands: list[core.Formula] = []
        has_set = False
        for argument in arguments:
            members = self._spread(argument)
            has_set |= members is not None
            operands += [self.check(argument)] if members is None else members
        return operands, has_set

    def _count(self, node: tree.Call) -> core.Formula:
        operands, has_set = self._operands(node.arguments)
        # A rule over a set is right whatever its size, which may well come from data.
        if len(operands) < 2 and not has_set:
            warn_of_too_few(node, operands, self.namespace, self.report)
        exclusive = core.Exclusive(tuple(operands))
        exclusions = [exclusive] if len(operands) > MAX_PAIRED else list(exclusive.pairs().operands)
        return _all([*exclusions, _any(operands)] if node.name.text == "exactly_one" else exclusions)

    def _spread(self, node: tree.Phrase) -> list[core.Formula] | None:
        """An atom for each member, if the node applies a set or a whole family."""
        head = node.name if isinstance(node, tree.Call) and node.name.text not in BUILT_IN else node
        name = self.terms.meaning(head) if isinstance(head, tree.Name) else None
        if isinstance(name, str) and name not in self.namespace.faulty:
            if name in self.namespace.sets:
                return self._members(name, self._arguments(node), node)
            family = self.namespace.symbols[name] if self.namespace.is_family(name) else None
            if family and len(tree.children(node)) == len(family.signature):
                arguments = self._arguments(node)
                labels = [core.Individual(name, row) for row in range(family.size or 0)]
                return [self.atoms.member(label, arguments, node) for label in labels]
        return None
