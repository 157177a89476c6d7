"""From bindings to nodes: the sizes of domains, checked tables, indexed relations."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import torch

from fol.compiler import build
from fol.compiler.bindings import DENSE, UNBOUND, missing
from fol.compiler.build import ROWS, op
from fol.compiler.ir import Input, Node, make
from fol.compiler.usage import Usage
from fol.errors import BindingError
from fol.runtime import inputs, relations, terms
from fol.runtime.costs import Limits
from fol.runtime.devices import workplace
from fol.runtime.relations import RelationReader
from fol.runtime.subjects import Subject


class Setting(NamedTuple):
    """All that a graph depends on, besides the formulas and the options."""

    kinds: tuple[str, ...]  # one for each name in the Usage
    device: torch.device
    validate: bool
    sampling: bool = False
    distributed: bool = False


class Inputs:
    def __init__(self, usage: Usage, setting: Setting, limits: Limits) -> None:
        self.usage, self.symbols, self.setting, self.limits = usage, usage.symbols, setting, limits
        self.device = workplace(setting.device)
        self._kinds: Mapping[str, str] = dict(zip(usage.names, setting.kinds, strict=True))
        self.parameters = {name: make(Input, (), (), name) for name in usage.names}
        self._subjects: dict[str, Subject] = {}
        self._relations: dict[str, Node] = {}

    def kind(self, name: str) -> str:
        return self._kinds.get(name, UNBOUND).split()[0]

    def is_listed(self, name: str) -> bool:
        """Whether a guard should join the relation's tuples."""
        return self.kind(name) != "callable" and not self._kinds[name].endswith(DENSE)

    def binding(self, name: str) -> Node:
        if self.kind(name) == UNBOUND:
            raise missing(self.symbols[name])
        return self.parameters[name]

    def subject(self, name: str) -> Subject:
        if name not in self._subjects:
            symbol = self.symbols[name]
            activation = self._kinds.get(name, "").removesuffix(DENSE).partition(" ")[2] or None
            self._subjects[name] = Subject(
                name,
                symbol.role,
                symbol.span,
                self.device,
                len(symbol.signature),
                symbol.size,
                activation,
                self.setting.validate,
                None if self.device == self.setting.device else self.setting.device,
            )
        return self._subjects[name]

    @cached_property
    def float_type(self) -> Node:
        """The type for Python floats and for quotients of integers."""
        bound = [node for name, node in self.parameters.items() if self.kind(name) in ("data", "callable")]
        return op(terms.float_type, None, *bound)

    def size(self, domain: str) -> Node:
        symbol = self.symbols[domain]
        if symbol.role == "domain" and self.kind(domain) != UNBOUND:
            columns = self.usage.columns.get(domain)
            return op(inputs.domain_size, self.binding(domain), self.subject(domain), columns, stable=True)
        if symbol.size is not None:
            return build.node_of(symbol.size)
        for name, domains in self.usage.domains.items():
            is_relation = self.symbols[name].role == "relation"
            if self.kind(name) == ("bools" if is_relation else "data") and self.symbols[name].on is None:
                for position, held in domains:
                    if held == domain:
                        return op(
                            inputs.axis_size, self.binding(name), position, self.subject(name), stable=True
                        )
        if domain == "Thing":
            raise missing(symbol, "variables with no declared domain range over `Thing`: pass Thing=data")
        raise missing(symbol)

    def domains(self, name: str) -> dict[tuple[int, str], bool]:
        """The entries of `Usage.domains` whose sizes are known."""
        return {
            (position, domain): by_variable
            for (position, domain), by_variable in self.usage.domains[name].items()
            if domain in self.usage.required
            or self.kind(domain) != UNBOUND
            or self.symbols[domain].size is not None
        }

    def individuals(self, domain: str) -> Node | None:
        """The domain's rows, or None if its individuals are their own numbers."""
        if self.symbols[domain].role != "domain" or self.kind(domain) != "data":
            return None
        return op(inputs.sized, self.binding(domain), self.size(domain), axes=(ROWS,))

    def value(self, name: str, floats: Node | None = None) -> Node:
        """A binding, with a Python number as a tensor."""
        if self.kind(name) == "number":
            return op(inputs.constant, self.binding(name), floats or self.float_type, self.device)
        return self.binding(name)

    def scalar(self, value: float | str) -> Node:
        if isinstance(value, str):
            return op(inputs.scalar, self.binding(value), self.subject(value))
        return build.node_of(value)

    def table(self, name: str) -> Node:
        """A table of the right shape, with its arguments' axes; those of members or features follow."""
        symbol, subject = self.symbols[name], self.subject(name)
        if symbol.on is not None:
            if self.kind(symbol.on) == "callable":
                message = (
                    f"{subject} has a row for each tuple of `{symbol.on}`, which as a callable has no order"
                )
                raise BindingError(message, symbol.span, f"bind `{symbol.on}` to its tuples")
            rows = op(relations.aligned_length, self.relation(symbol.on), self.subject(symbol.on))
            source = ((0, f"one for each tuple of `{symbol.on}`"),)
            return op(inputs.check_table, self.value(name), subject, 1, source, rows, axes=(ROWS,))
        domains = self.domains(name)
        sources = tuple((position, f"one for each individual of `{domain}`") for position, domain in domains)
        sizes = [self.size(domain) for _, domain in domains]
        axes = tuple(map(build.table_axis, range(subject.arity)))
        table = op(inputs.check_table, self.value(name), subject, subject.arity, sources, *sizes, axes=axes)
        for domain in dict.fromkeys(domain for (_, domain), by_variable in domains.items() if by_variable):
            if self.setting.validate and (rows_of := self.individuals(domain)):
                table = op(inputs.check_row_numbers, table, rows_of, subject, domain, axes=axes)
        return table

    def relation(self, name: str) -> Node:
        """The relation's tuples, indexed."""
        if name not in self._relations:
            symbol, domains = self.symbols[name], list(self.domains(name))
            if self.kind(name) == "bools":
                source = self.table(name)
            elif self.kind(name) == UNBOUND and symbol.tuples is not None:
                flat = [row for rows in symbol.tuples for row in rows]
                shape = (build.members_axis(len(symbol.tuples)), build.members_axis(len(symbol.signature)))
                source = op(relations.listed, build.const(flat, shape))
            else:
                source = self.binding(name)
            reader = RelationReader(self.subject(name), domains, self.device)
            sizes = [self.size(domain) for _, domain in domains]
            self._relations[name] = op(RelationReader.read, reader, source, *sizes, stable=True)
        return self._relations[name]
