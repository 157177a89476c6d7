"""Which symbols some formulas use, and which domains their arguments hold."""

from collections.abc import Iterable, Mapping, Sequence

from fol.syntax.core import (
    Apply,
    Atom,
    Constant,
    Expression,
    Individual,
    Quantifier,
    Similar,
    Term,
    Variable,
    descendants,
)
from fol.syntax.knowledge import Symbol

from .templates import Choice, Slot

SIMILAR = "~="


class Usage:
    def __init__(
        self, expressions: Iterable[Expression], symbols: Mapping[str, Symbol], more: Iterable[str] = ()
    ) -> None:
        self.symbols = symbols
        self.names = dict.fromkeys(more)
        # symbol -> (position, domain) -> whether a variable stands there, and not only named individuals
        self.domains: dict[str, dict[tuple[int, str], bool]] = {}
        self.chained: set[str] = set()  # relations in a join that can be far longer than they are
        self.columns: dict[str, int] = {}  # of the domains that are read as paired rows
        for expression in expressions:
            for node in descendants(expression):
                self._note(node)
        self.required = set(self.names)
        self._add_signatures()

    def _note(self, node: Expression) -> None:
        match node:
            case Atom(name, arguments) | Apply(name, arguments):
                self._note_call(name, arguments)
            case Choice():
                for name in dict.fromkeys(option.symbol for option in node.values):
                    self._note_call(name, node.arguments)
            case Constant(name):
                self.names[name] = None
            case Similar():
                self.names[SIMILAR] = None
            case Quantifier():
                self._note_quantifier(node)
            case Variable(domain=str(domain)) | Individual(domain=str(domain)) | Slot(domain=str(domain)):
                if self.symbols[domain].role == "domain":
                    self.names[domain] = None
                if isinstance(node, Variable) and node.columns is not None:
                    self.columns[domain] = node.columns

    def _note_quantifier(self, node: Quantifier) -> None:
        if node.aggregator is not None and isinstance(node.aggregator.exponent, str):
            self.names[node.aggregator.exponent] = None
        atoms = [atom for atom in descendants(node.guard or node.body) if isinstance(atom, Atom)]
        links = [
            atom for atom in atoms if self.symbols[atom.symbol].role == "relation" and len(atom.arguments) > 1
        ]
        if (
            len(links) > 1
            and len({term for atom in links for term in atom.arguments if isinstance(term, Variable)}) > 2
        ):
            self.chained.update(atom.symbol for atom in links)

    def _note_call(self, name: str, arguments: Sequence[Term]) -> None:
        symbol = self.symbols[name]
        for used in (name, symbol.on) if symbol.on else (name,):
            self.names[used] = None
            domains = self.domains.setdefault(used, {})
            for position, argument in enumerate(arguments[: len(symbol.signature)]):
                if isinstance(argument, Variable | Individual | Slot) and argument.domain is not None:
                    key = (position, argument.domain)
                    domains[key] = domains.get(key, False) or isinstance(argument, Variable)

    def _add_signatures(self) -> None:
        """Declared domains, and tables that could give a domain's size, count too, but need not be bound."""
        for name, symbol in self.symbols.items():
            if any(
                domain in self.required and self.symbols[domain].size is None
                for domain in filter(None, symbol.signature)
            ):
                self.names[name] = None
                self.domains.setdefault(name, {})
        for name, domains in self.domains.items():
            for position, domain in enumerate(self.symbols[name].signature):
                if domain is not None:
                    domains.setdefault((position, domain), False)
                    if self.symbols[domain].role == "domain":
                        self.names[domain] = None
