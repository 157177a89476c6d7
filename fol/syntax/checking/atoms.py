"""Checking atoms: predicates, relations, families and their members, and comparisons."""

from typing import Any, cast

from fol.errors import Span
from fol.syntax import core, tree
from fol.syntax.checking.symbols import origin
from fol.syntax.checking.terms import TermChecker
from fol.syntax.knowledge import Symbol
from fol.syntax.names import quote
from fol.syntax.report import counted

Arguments = tuple[core.Term, ...]

# Stands in for a formula that has a mistake, so that checking can go on.
MISTAKE = core.Truth(False)


class AtomChecker:
    """`node` is always the call or the bare name that was written, and `arguments` are its checked terms."""

    def __init__(self, terms: TermChecker) -> None:
        self.terms = terms
        self.symbols = terms.symbols
        self.namespace = terms.namespace
        self.report = terms.report
        self.in_guard = False
        self.guaranteed: set[tuple[str, Arguments]] = set()  # the atoms that enclosing guards make true

    def named(self, name: str, arguments: Arguments, node: tree.Phrase) -> core.Formula:
        member = self.namespace.members.get(name)
        if member and self.namespace.is_family(member.domain):
            return self.member(member, arguments, node)
        if self.namespace.is_family(name):
            return self._labelled(self.namespace.symbols[name], arguments, node)
        symbol = self.symbols.use(
            name, "relation" if self.in_guard else "predicate", len(arguments), node.span
        )
        if symbol is None:
            return MISTAKE
        self._fit(symbol, name, arguments, node)
        return core.Atom(name, arguments)

    def member(self, label: core.Individual, arguments: Arguments, node: tree.Phrase) -> core.Formula:
        family = self.namespace.symbols[label.domain]
        name = family.members[label.row] if family.members else family.name
        if len(arguments) != len(family.signature):
            self.symbols.wrong_arity(name, len(family.signature), len(arguments), node.span)
            return MISTAKE
        return self._of_family(family, name, arguments, label, node)

    def comparison(self, node: tree.Binary) -> core.Formula:
        left, right = self.terms.check(node.left), self.terms.check(node.right)
        if node.operator.startswith("~"):
            advice = f"compare with `{node.operator[1:]}`, or make it a premise: `... -> ...`"
            self.forbid_in_guard(f"`{node.operator}` is fuzzy", node.span, advice)
            if not self.in_guard:
                self.symbols.use("~=", "predicate", 2, node.span)
            return core.Similar(left, right, cast(Any, node.operator))
        if node.operator in ("=", "!=") and isinstance(left, core.Degree) and isinstance(right, core.Degree):
            advice = "to equate two formulas use `<->`; to compare the numbers, write `a - b = 0`"
            self.report.warn("this asks whether two truths are the very same number", node.span, advice)
        if node.operator == "<" and not isinstance(right, core.Number):
            start = node.right.span.start
            if node.span.source.text.startswith("<-", start - 1):
                advice = "an implication points right: `premise -> conclusion`; to compare, write `< -`"
                self.report.warn("`<-` is read as `<` and a minus sign", node.span, advice)
        if node.operator in ("=", "!=") and self._of_one_domain(left, right):
            left, right = core.Row(left), core.Row(right)
        return core.Comparison(cast(Any, node.operator), left, right)

    def forbid_in_guard(self, what: str, span: Span, advice: str) -> None:
        if self.in_guard:
            self.report.error(f"{what}, but a guard must be crisp", span, advice)

    def _of_one_domain(self, left: core.Term, right: core.Term) -> bool:
        return (
            isinstance(left, core.Variable | core.Individual)
            and isinstance(right, core.Variable | core.Individual)
            and left.domain == right.domain
            and not self.namespace.is_family(left.domain)
        )

    def _labelled(self, family: Symbol, arguments: Arguments, node: tree.Phrase) -> core.Formula:
        name, arity = family.name, len(family.signature)
        if len(arguments) == arity:
            example = quote(family.members[0]) if family.members else "0"
            advice = f"add a last argument that picks the member, such as `{example}`"
            self.report.error(f"the family `{name}` needs a label", node.span, advice)
            return MISTAKE
        if len(arguments) != arity + 1:
            message = (
                f"`{name}` takes {counted(arity, 'argument')} and a label, but has {len(arguments)} here"
            )
            self.report.error(message, node.span, origin(self.namespace, name))
            return MISTAKE
        label = self._label(family, arguments[-1], tree.children(node)[-1].span)
        return self._of_family(family, name, arguments[:-1], label, node)

    def _label(self, family: Symbol, label: core.Term, span: Span) -> core.Term:
        if family.size is None:  # its declaration has a mistake
            return label
        if isinstance(label, core.Number):
            if isinstance(label.value, int) and 0 <= label.value < family.size:
                return core.Individual(family.name, label.value)
            advice = f"its positions are 0 to {family.size - 1}"
            self.report.error(f"`{family.name}` has no member {label.value}", span, advice)
        self.terms.variables.require(label, family.name, family.name, span)
        return label

    def _of_family(
        self, family: Symbol, name: str, arguments: Arguments, label: core.Term, node: tree.Phrase
    ) -> core.Formula:
        if self.in_guard:
            self.forbid_in_guard(f"`{name}` is fuzzy", node.span, "make it a premise: `... -> ...`")
        if family.name not in self.namespace.used:
            self.symbols.use(family.name, "family", len(arguments), node.span)
        self._fit(family, name, arguments, node)
        return core.Atom(family.name, (*arguments, label))

    def _fit(self, symbol: Symbol, name: str, arguments: Arguments, node: tree.Phrase) -> None:
        self.terms.fit(symbol, name, arguments, node)
        if not symbol.on or (symbol.on, arguments) in self.guaranteed:
            return
        # A fact has no quantifier to guard, and an unused `def` may yet be called under one.
        if self.symbols.in_axiom and self.terms.variables.in_scope:
            written = ", ".join(map(str, tree.children(node)[: len(arguments)]))
            self.report.warn(
                f"`{symbol.name}` is false outside `{symbol.on}`, and no guard confines this atom to it",
                node.span,
                f"add `where {quote(symbol.on)}({written})` to the quantifier",
            )
