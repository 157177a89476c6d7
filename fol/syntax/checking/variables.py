"""Binding variables: their names in the checked form, and their domains."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import TypeVar

from fol.errors import Span
from fol.syntax import core, tree
from fol.syntax.checking.sets import SetEvaluator, span_of, written
from fol.syntax.checking.symbols import Symbols
from fol.syntax.knowledge import Element
from fol.syntax.names import THING, quote

Result = TypeVar("Result")
Rows = tuple[int, ...] | None


@dataclass(slots=True)
class Binding:
    """A name that a quantifier, a `def` or a `for` binds. Only `for` makes one name stand for another."""

    name: tree.Name
    meaning: core.Term | str
    used: bool = False


@dataclass(slots=True)
class Frame:
    """The names of one axiom, or of one expansion of a `def`, which sees none of its caller's."""

    bindings: dict[str, Binding]
    in_definition: bool = False
    variables: dict[str, Span] = field(default_factory=dict)  # bound anywhere in it
    constants: dict[str, Span] = field(default_factory=dict)  # used anywhere in it, and not declared


@dataclass(slots=True)
class _Slot:
    variable: core.Variable
    name: str  # as written
    span: Span
    domain: str | None  # None until `in` or a signature gives it
    reason: Span  # where one did


@dataclass(slots=True)
class Opened:
    """One quantifier's variables, and what to restore at its end."""

    slots: list[_Slot]
    bindings: dict[str, Binding]
    outer: dict[str, Binding]
    names: list[str]

    @property
    def variables(self) -> tuple[core.Variable, ...]:
        return tuple([slot.variable for slot in self.slots])


class Variables:
    """A variable is built before its uses reveal its domain. So it gets the domain that its name had last,
    and `settle` runs the check again on the rare formula where that guess was wrong.
    """

    def __init__(self, symbols: Symbols, sets: SetEvaluator) -> None:
        self.symbols = symbols
        self.sets = sets
        self.namespace = symbols.namespace
        self.report = symbols.report
        self.frame = Frame({})
        self.in_scope: dict[str, _Slot] = {}  # by the names of the checked form
        self._set_ranges: dict[str, tuple[str | None, Rows]] = {}
        self._guesses: dict[str, str] = {}
        self._guessed: list[_Slot] = []
        self._answers: Iterator[str] = iter(())

    def settle(self, check: Callable[[], Result]) -> Result:
        self._guessed = []
        result = check()
        if all(slot.variable.domain == (slot.domain or THING) for slot in self._guessed):
            return result
        self._answers = iter([slot.domain or THING for slot in self._guessed])
        self._guesses.update({slot.name: slot.domain or THING for slot in self._guessed})
        return check()

    def open(self, binders: tuple[tree.Binder, ...]) -> Opened:
        opened = Opened([], {}, self.frame.bindings, [])
        for binder in binders:
            domain, among = self._range(binder.range) if binder.range else (None, None)
            for pattern in binder.patterns:
                if isinstance(pattern, tree.Name):
                    self._bind_variable(opened, pattern, domain, among, binder.range or pattern)
                else:
                    self._bind_columns(opened, pattern, binder, domain or THING, among)
        self.frame.bindings = opened.outer | opened.bindings
        return opened

    def close(self, opened: Opened) -> None:
        self.frame.bindings = opened.outer
        for name in opened.names:
            self.in_scope.pop(name, None)
        for slot in opened.slots:
            domain = slot.domain or THING
            if not (slot.domain and self.namespace.is_family(domain)):
                self.symbols.use(domain, "domain", 0, slot.span)
        for name, binding in opened.bindings.items():
            if not binding.used and not name.startswith("_"):
                advice = "remove it, or start its name with `_`"
                if stray := next(iter(self.frame.constants), None):
                    advice = f"no quantifier binds `{stray}`, so check its spelling; or else {advice}"
                self.report.warn(f"the variable `{name}` is never used", binding.name.span, advice)

    def require(self, term: core.Term, domain: str, taker: str, span: Span) -> None:
        """`taker` takes `term` where its signature has `domain`."""
        while isinstance(term, core.DetachTerm):
            term = term.operand
        if isinstance(term, core.Variable):
            slot = self.in_scope.get(term.name)
            if slot is None or slot.domain == domain:
                return
            if slot.domain is None:
                slot.domain, slot.reason = domain, span
                return
            message = (
                f"`{taker}` takes a member of `{domain}` here, but `{slot.name}` ranges over `{slot.domain}`"
            )
            self.report.error(message, span, f"it gets that domain at {slot.reason}")
        elif isinstance(term, core.Individual) and term.domain != domain:
            name = self.namespace.symbols[term.domain].members[term.row]
            if name in self.namespace.symbols[domain].members:  # listed twice, which is already reported
                return
            message = f"`{taker}` takes a member of `{domain}` here, but `{name}` belongs to `{term.domain}`"
            self.report.error(
                message, span, self.report.suggest(name, self.namespace.symbols[domain].members)
            )

    def end_frame(self) -> None:
        frame = self.frame
        for name, span in frame.constants.items():
            if name in frame.variables:
                advice = (
                    f"`{name}` is bound at {frame.variables[name]}, but that quantifier ends before here: "
                    "a closing bracket ends its body, and with no colon the body is one atom"
                )
                self.report.error(f"the variable `{name}` is used outside its quantifier", span, advice)

    def _bind_variable(
        self,
        opened: Opened,
        name: tree.Name,
        domain: str | None,
        among: Rows,
        why: tree.Node,
    ) -> None:
        guess = domain or next(self._answers, None) or self._guesses.get(name.text, THING)
        variable = core.Variable(self._unused_name(name.text), guess, among)
        slot = _Slot(variable, name.text, name.span, domain, why.span)
        if domain is None:
            self._guessed.append(slot)
        opened.slots.append(slot)
        self._enter(opened, variable.name, slot)
        self._bind(opened, name, variable)

    def _bind_columns(
        self, opened: Opened, pattern: tree.NameTuple, binder: tree.Binder, domain: str, among: Rows
    ) -> None:
        symbol = self.namespace.symbols.get(domain)
        if binder.range is None:
            self.report.error("paired rows need a domain", pattern.span, f"write `{pattern} in Domain`")
        elif symbol and symbol.role == "family":
            self.report.error("a label has no columns", pattern.span, "bind one variable to it")
        slot = _Slot(core.Variable("", domain), str(pattern), pattern.span, domain, pattern.span)
        columns = [self._enter(opened, self._unused_name(name.text), slot) for name in pattern.names]
        whole = f"({', '.join(map(quote, columns))})"
        slot.variable = core.Variable(self._enter(opened, whole, slot), domain, among, len(columns))
        opened.slots.append(slot)
        for position, name in enumerate(pattern.names):
            self._bind(opened, name, core.Field(slot.variable, position))

    def _enter(self, opened: Opened, name: str, slot: _Slot) -> str:
        self.in_scope[name] = slot
        opened.names.append(name)
        return name

    def _bind(self, opened: Opened, name: tree.Name, term: core.Term) -> None:
        if name.text in opened.bindings and name.text != "_":
            self.report.error(f"this quantifier binds `{name.text}` twice", name.span)
        opened.bindings[name.text] = Binding(name, term)
        self.frame.variables.setdefault(name.text, name.span)

    def _unused_name(self, name: str) -> str:
        hides = name in self.in_scope or name in self.namespace.reserved
        if not (hides or self.frame.in_definition or name[0] == "("):
            return name
        numbered = (f"{name}_{number}" for number in count(1))
        return next(new for new in numbered if new not in self.in_scope and new not in self.namespace.written)

    def _range(self, node: tree.Phrase) -> tuple[str | None, Rows]:
        """The domain after `in`, and the rows if it is a set. An empty set leaves the domain open."""
        namespace = self.namespace
        if isinstance(node, tree.Name):
            name = node.text
            if (binding := self.frame.bindings.get(name)) and isinstance(binding.meaning, str):
                binding.used, name = True, binding.meaning
            if name not in namespace.sets:
                known = namespace.is_family(name) or self.symbols.use(name, "domain", 0, node.span)
                return (name if known else None), None
            if name not in self._set_ranges:
                self._set_ranges[name] = self._rows(namespace.sets[name], node)
            return self._set_ranges[name]
        return self._rows(tuple(dict.fromkeys(map(self._meant, self.sets.evaluate(node) or ()))), node)

    def _meant(self, element: Element) -> Element:
        """What a name of a `for` stands for. A label or an individual of that name goes first."""
        binding = self.frame.bindings.get(element) if isinstance(element, str) else None
        if binding is None or not isinstance(binding.meaning, str) or element in self.namespace.members:
            return element
        binding.used = True
        return binding.meaning

    def _rows(self, elements: tuple[Element, ...], node: tree.Phrase) -> tuple[str | None, Rows]:
        namespace = self.namespace
        domain, rows = None, []
        for element in map(written, elements):
            member = namespace.members.get(element)
            if member is None:
                advice = (
                    self.report.suggest(element, namespace.members)
                    or "to repeat an axiom for each name, use `for`"
                )
                message = (
                    f"a variable cannot stand for `{element}`, which is not a label or a named individual"
                )
                self.report.error(message, span_of(element, node), advice)
                return None, ()
            if domain not in (None, member.domain):
                message = f"a variable has one domain, but this set mixes `{domain}` and `{member.domain}`"
                self.report.error(message, node.span, "to repeat an axiom for each name, use `for`")
                return None, ()
            domain = member.domain
            rows.append(member.row)
        return domain, tuple(rows)
