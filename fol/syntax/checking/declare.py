"""From declarations, in any order, to a namespace."""

from collections.abc import Iterable
from dataclasses import replace

from fol.syntax import core, tree
from fol.syntax.checking.sets import SetEvaluator, element_of, parts, span_of, written
from fol.syntax.checking.symbols import Symbols, describe, origin
from fol.syntax.knowledge import Namespace, Role, Symbol
from fol.syntax.names import BUILT_IN
from fol.syntax.report import Report, counted

_ROLES: dict[str, Role] = {
    "domain": "domain",
    "pred": "predicate",
    "family": "family",
    "relation": "relation",
    "func": "function",
    "const": "constant",
}


def declare(declarations: Iterable[tree.Declaration], report: Report) -> Namespace:
    return _Declarer(declarations, report).namespace


class _Declarer:
    def __init__(self, declarations: Iterable[tree.Declaration], report: Report) -> None:
        self.report = report
        self.namespace = Namespace()
        self.symbols = Symbols(self.namespace, report)
        accepted = [node for node in declarations if self._claim_name(node)]
        listed = {
            node.name.text: node.value
            for node in accepted
            if node.keyword in ("set", "domain", "family") and node.value
            if not isinstance(node.value, tree.Numeral)
        }
        self.sets = SetEvaluator(self.namespace, report, listed)
        # Each step needs the one before it to be complete for all names.
        for step in (self._list_members, self._read_signature, self._confine, self._list_tuples):
            for node in accepted:
                step(node)
        self.namespace.reserved.update(self.namespace.members)

    def _update(self, symbol: Symbol) -> None:
        self.namespace.symbols[symbol.name] = symbol

    def _claim_name(self, node: tree.Declaration) -> bool:
        namespace, name = self.namespace, node.name.text
        if name in namespace.declared:
            self.report.error(
                f"`{name}` is declared twice", node.span, f"first at {namespace.declared[name]}"
            )
            return False
        if name == "_" or (name in BUILT_IN and node.keyword not in ("domain", "const")):
            self.report.error(
                f"`{name}` is built in, and cannot be declared", node.span, "choose another name"
            )
            return False
        namespace.declared[name] = node.span
        if node.keyword == "def":
            self._define(node)
        elif node.keyword == "set":
            namespace.sets[name] = ()
        else:
            self._update(Symbol(name, _ROLES[node.keyword], node.span, (None,) * len(node.parameters)))
        if node.keyword == "func" and not node.parameters:
            advice = f"give it a signature, as in `func {name}(_)`, or write `const {name}`"
            self.report.error("a function needs at least one argument", node.span, advice)
        return True

    def _define(self, node: tree.Declaration) -> None:
        assert node.value
        parameters = set()
        for parameter in node.parameters:
            if parameter.text in parameters:
                self.report.error(f"two parameters are called `{parameter.text}`", parameter.span)
            parameters.add(parameter.text)
        self.namespace.definitions[node.name.text] = node
        self.namespace.reserved |= tree.free_names(node.value) - parameters

    def _list_members(self, node: tree.Declaration) -> None:
        namespace, name, value = self.namespace, node.name.text, node.value
        if value is None or node.keyword not in ("set", "domain", "family"):
            return
        if isinstance(value, tree.Numeral):
            if isinstance(value.value, int) and value.value > 0:
                self._update(replace(namespace.symbols[name], size=value.value))
            else:
                self.report.error("the size of a family is a whole number, at least 1", value.span)
                namespace.faulty.add(name)
            return
        elements = self.sets.named(name, node.span)
        if elements is None:
            namespace.faulty.add(name)
        elif node.keyword == "set":
            namespace.sets[name] = elements
            if isinstance(value, tree.Listing | tree.Binary):
                namespace.reserved.update(part for element in elements for part in parts(element))
        elif elements and not isinstance(elements[0], str):
            self.report.error(f"the members of a {node.keyword} are names, not tuples", value.span)
            namespace.faulty.add(name)
        elif not elements and node.keyword == "family":
            self.report.error("a family needs at least one member", value.span)
            namespace.faulty.add(name)
        else:
            members = tuple(map(written, elements))
            self._update(replace(namespace.symbols[name], size=len(members), members=members))
            for row, member in enumerate(members):
                self._claim_member(member, core.Individual(name, row), value)

    def _claim_member(self, name: str, member: core.Individual, listing: tree.Phrase) -> None:
        namespace = self.namespace
        is_domain = name in namespace.symbols and namespace.symbols[name].role == "domain"
        if name in namespace.members or (name in namespace.declared and not is_domain):
            message = (
                f"`{name}` cannot belong to `{member.domain}`: it is already {describe(namespace, name)}"
            )
            self.report.error(
                message, span_of(name, listing), f"{origin(namespace, name)}; rename one of the two"
            )
        else:
            namespace.members[name] = member
            namespace.declared.setdefault(name, listing.span)

    def _read_signature(self, node: tree.Declaration) -> None:
        if node.keyword in _ROLES and node.parameters:
            signature = tuple(self._domain(parameter) for parameter in node.parameters)
            self._update(replace(self.namespace.symbols[node.name.text], signature=signature))

    def _domain(self, name: tree.Name) -> str | None:
        if name.text == "_":
            return None
        known = self.namespace.is_family(name.text) or self.symbols.use(name.text, "domain", 0, name.span)
        return name.text if known else None

    def _confine(self, node: tree.Declaration) -> None:
        if node.on is None:
            return
        symbol, name = self.namespace.symbols[node.name.text], node.on.text
        if name in self.namespace.symbols and self.namespace.symbols[name].role != "relation":
            self.symbols.wrong_role(name, "relation", node.on.span)
            return
        relation = self.namespace.symbols.get(name) or self.symbols.use(
            name, "relation", len(symbol.signature), node.on.span
        )
        if relation is None:
            return
        pairs = zip(symbol.signature, relation.signature, strict=False)
        if len(symbol.signature) == len(relation.signature) and all(
            a == b or not (a and b) for a, b in pairs
        ):
            self._update(replace(symbol, on=name))
        else:
            ours, theirs = (", ".join(domain or "_" for domain in s.signature) for s in (symbol, relation))
            message = f"`{symbol.name}` takes ({ours}), but `{name}` holds tuples of ({theirs})"
            self.report.error(message, node.on.span, origin(self.namespace, name))

    def _list_tuples(self, node: tree.Declaration) -> None:
        value = node.value
        if node.keyword != "relation" or value is None:
            return
        symbol = self.namespace.symbols[node.name.text]
        for parameter, domain in zip(node.parameters, symbol.signature, strict=True):
            if domain is None or domain in self.namespace.faulty:
                if parameter.text == "_":
                    self.report.error("a relation with listed tuples must name its domains", parameter.span)
                return
        # Repeats stay, since whether they are a mistake depends on the bindings.
        if isinstance(value, tree.Listing):
            entries = [(element_of(pattern), pattern) for pattern in value.elements]
            tuples = [self._rows(symbol, parts(element), pattern) for element, pattern in entries]
        else:
            tuples = [
                self._rows(symbol, parts(element), value) for element in self.sets.evaluate(value) or ()
            ]
        self._update(replace(symbol, tuples=tuple(tuples)))

    def _rows(self, relation: Symbol, names: tuple[str, ...], entry: tree.Node) -> tuple[int, ...]:
        if len(names) != len(relation.signature):
            arity = counted(len(relation.signature), "argument")
            self.report.error(
                f"`{relation.name}` takes {arity}, but `{written(names)}` has {len(names)}", entry.span
            )
            return ()
        rows = []
        for column, (name, domain) in enumerate(zip(names, relation.signature, strict=True)):
            member = self.namespace.members.get(name)
            if member and member.domain == domain:
                rows.append(member.row)
                continue
            members = self.namespace.symbols[str(domain)].members
            if name in members:  # listed in two places, which is the mistake to report
                continue
            advice = (
                self.report.suggest(name, members) if members else f"name them: `domain {domain} = {{...}}`"
            )
            span = entry.names[column].span if isinstance(entry, tree.NameTuple) else entry.span
            self.report.error(f"`{name}` is not one of the members of `{domain}`", span, advice)
        return tuple(rows)
