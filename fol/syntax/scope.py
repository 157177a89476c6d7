"""What each name of a knowledge base means."""

from dataclasses import dataclass, field, replace

from fol.errors import Span
from fol.syntax import core, tree
from fol.syntax.knowledge import Role, Symbol
from fol.syntax.report import Report, counted

THING = "Thing"
COUNTING = ("at_most_one", "exactly_one")
BUILT_IN = (*COUNTING, "detach", "row")

Element = str | tuple[str, ...]


@dataclass
class Scope:
    """Names share one space, except that a domain may have the name of a label or an individual."""

    symbols: dict[str, Symbol] = field(default_factory=dict)
    members: dict[str, core.Individual] = field(default_factory=dict)  # labels and named individuals
    sets: dict[str, tuple[Element, ...]] = field(default_factory=dict)
    definitions: dict[str, tree.Declaration] = field(default_factory=dict)
    declared: dict[str, Span] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)  # by an axiom
    faulty: set[str] = field(default_factory=set)  # already reported, so that their uses stay quiet
    written: frozenset[str] = frozenset()  # every name in the sources
    # Names that an expansion can bring under a quantifier, where no variable may hide them.
    reserved: set[str] = field(default_factory=set)

    def describe(self, name: str) -> str:
        if name in self.members:
            owner = self.symbols[self.members[name].domain]
            return f"{'a member' if owner.role == 'family' else 'an individual'} of `{owner.name}`"
        if name in self.sets:
            return "a set"
        if name in self.definitions:
            return "a `def`"
        return with_article(self.symbols[name].role)

    def origin(self, name: str) -> str:
        if name in self.declared:
            return f"it is declared at {self.declared[name]}"
        return f"it is first used at {self.symbols[name].span}"

    def is_family(self, name: str) -> bool:
        return name in self.symbols and self.symbols[name].role == "family"


def with_article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


class Symbols:
    """Records the uses of symbols, and introduces those that nothing declares."""

    def __init__(self, scope: Scope, report: Report) -> None:
        self.scope = scope
        self.report = report
        self.in_axiom = False
        self._fuzzy = frozenset(scope.used)  # a query cannot make a relation of the axioms' predicate

    def use(self, name: str, role: Role, arity: int, span: Span) -> Symbol | None:
        """The symbol, or None once a misuse is reported. A relation may serve as a predicate."""
        scope = self.scope
        symbol = scope.symbols.get(name)
        if symbol is None or (name in scope.members and role != "domain"):
            symbol = self._introduce(name, role, arity, span)
        elif symbol.role != role and (symbol.role, role) != ("relation", "predicate"):
            symbol = self._change_role(symbol, role, span)
        if symbol is None:
            return None
        if len(symbol.signature) != arity:
            self.wrong_arity(name, len(symbol.signature), arity, span)
            return None
        if self.in_axiom and name not in scope.used:
            scope.used.add(name)
            symbol = scope.symbols[name] = replace(symbol, span=span)
        return symbol

    def wrong_arity(self, name: str, arity: int, given: int, span: Span) -> None:
        message = f"`{name}` takes {counted(arity, 'argument')}, but has {given} here"
        self.report.error(message, span, self.scope.origin(name))

    def wrong_role(self, name: str, role: str, span: Span) -> None:
        if name not in self.scope.faulty:
            message = f"`{name}` is {self.scope.describe(name)}, but stands here as {with_article(role)}"
            advice = self.scope.origin(name)
            if role == "domain" and self.scope.describe(name) == "a relation":
                advice = f"range over its tuples with a guard: `forall x, y where {name}(x, y): ...`"
            self.report.error(message, span, advice)

    def _change_role(self, symbol: Symbol, role: Role, span: Span) -> Symbol | None:
        name = symbol.name
        if (symbol.role, role) != ("predicate", "relation"):
            self.wrong_role(name, role, span)
            return None
        if name in self.scope.declared or name in self._fuzzy:
            advice = "declare it with `relation` if it is crisp; if not, make it a premise: `... -> ...`"
            self.report.error(f"`{name}` is a fuzzy predicate, but a guard must be crisp", span, advice)
            return None
        self.scope.symbols[name] = replace(symbol, role="relation")
        return self.scope.symbols[name]

    def _introduce(self, name: str, role: Role, arity: int, span: Span) -> Symbol | None:
        scope = self.scope
        if name in scope.faulty:
            return None
        if name in scope.sets or name in scope.definitions or (name in scope.members and role != "domain"):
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
        if near := self.report.misspelling_of(name, scope.sets if role == "domain" else scope.members):
            advice = f"did you mean `{near}`? If not, declare `{name}`"
            self.report.warn(f"`{name}` is not declared, so it is a new {role}", span, advice)
        scope.symbols[name] = Symbol(name, role, span, (None,) * arity)
        return scope.symbols[name]
