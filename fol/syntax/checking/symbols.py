"""Using a name in a role, and what to say when it has another."""

from dataclasses import replace

from fol.errors import Span
from fol.syntax.knowledge import Namespace, Role, Symbol
from fol.syntax.names import BUILT_IN
from fol.syntax.report import Report, counted


def describe(namespace: Namespace, name: str) -> str:
    if name in namespace.members:
        owner = namespace.symbols[namespace.members[name].domain]
        return f"{'a member' if owner.role == 'family' else 'an individual'} of `{owner.name}`"
    if name in namespace.sets:
        return "a set"
    if name in namespace.definitions:
        return "a `def`"
    return with_article(namespace.symbols[name].role)


def origin(namespace: Namespace, name: str) -> str:
    if name in namespace.declared:
        return f"it is declared at {namespace.declared[name]}"
    return f"it is first used at {namespace.symbols[name].span}"


def with_article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


class Symbols:
    """Records the uses of symbols, and introduces those that nothing declares."""

    def __init__(self, namespace: Namespace, report: Report) -> None:
        self.namespace = namespace
        self.report = report
        self.in_axiom = False
        self._fuzzy = frozenset(namespace.used)  # a query cannot make a relation of the axioms' predicate

    def use(self, name: str, role: Role, arity: int, span: Span) -> Symbol | None:
        """The symbol, or None once a misuse is reported. A relation may serve as a predicate."""
        namespace = self.namespace
        symbol = namespace.symbols.get(name)
        if symbol is None or (name in namespace.members and role != "domain"):
            symbol = self._introduce(name, role, arity, span)
        elif symbol.role != role and (symbol.role, role) != ("relation", "predicate"):
            symbol = self._change_role(symbol, role, span)
        if symbol is None:
            return None
        if len(symbol.signature) != arity:
            self.wrong_arity(name, len(symbol.signature), arity, span)
            return None
        if self.in_axiom and name not in namespace.used:
            namespace.used.add(name)
            symbol = namespace.symbols[name] = replace(symbol, span=span)
        return symbol

    def wrong_arity(self, name: str, arity: int, given: int, span: Span) -> None:
        message = f"`{name}` takes {counted(arity, 'argument')}, but has {given} here"
        self.report.error(message, span, origin(self.namespace, name))

    def wrong_role(self, name: str, role: str, span: Span) -> None:
        if name not in self.namespace.faulty:
            message = f"`{name}` is {describe(self.namespace, name)}, but stands here as {with_article(role)}"
            advice = origin(self.namespace, name)
            if role == "domain" and describe(self.namespace, name) == "a relation":
                advice = f"range over its tuples with a guard: `forall x, y where {name}(x, y): ...`"
            self.report.error(message, span, advice)

    def _change_role(self, symbol: Symbol, role: Role, span: Span) -> Symbol | None:
        name = symbol.name
        if (symbol.role, role) != ("predicate", "relation"):
            self.wrong_role(name, role, span)
            return None
        if name in self.namespace.declared or name in self._fuzzy:
            advice = "declare it with `relation` if it is crisp; if not, make it a premise: `... -> ...`"
            self.report.error(f"`{name}` is a fuzzy predicate, but a guard must be crisp", span, advice)
            return None
        self.namespace.symbols[name] = replace(symbol, role="relation")
        return self.namespace.symbols[name]

    def _introduce(self, name: str, role: Role, arity: int, span: Span) -> Symbol | None:
        namespace = self.namespace
        if name in namespace.faulty:
            return None
        if (
            name in namespace.sets
            or name in namespace.definitions
            or (name in namespace.members and role != "domain")
        ):
            self.wrong_role(name, role, span)
            return None
        if name in BUILT_IN and role in ("predicate", "relation", "function"):
            self.report.error(f"`{name}` is built in, and cannot stand here as {with_article(role)}", span)
            return None
        if name == "_":
            advice = "it is a wildcard only in a signature; in a formula, bind a variable with `exists`"
            self.report.error(f"`_` cannot stand as {with_article(role)}", span, advice)
            return None
        # Bindings can suggest a near symbol, but they never see these names.
        if near := self.report.misspelling_of(
            name, namespace.sets if role == "domain" else namespace.members
        ):
            advice = f"did you mean `{near}`? If not, declare `{name}`"
            self.report.warn(f"`{name}` is not declared, so it is a new {role}", span, advice)
        namespace.symbols[name] = Symbol(name, role, span, (None,) * arity)
        return namespace.symbols[name]
