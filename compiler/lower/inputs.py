"""From bindings to nodes: the sizes of domains, checked tables, indexed relations."""

from functools import cached_property

from fol.errors import BindingError, TracingError
from fol.syntax.knowledge import Symbol

from ...runtime.data.subjects import Subject
from ...runtime.joins.relations import RelationReader
from ...runtime.limits import Limits
from ...runtime.tensors.devices import workplace
from ..ir import build
from ..ir import operations as ops
from ..ir.build import ROWS, op
from ..ir.nodes import Input, Node
from ..rewrite.usage import Usage
from ..setting import EXPECTED, UNBOUND, Kind, Setting


class Inputs:
    def __init__(self, usage: Usage, setting: Setting, limits: Limits) -> None:
        self.usage, self.symbols, self.mode, self.limits = usage, usage.symbols, setting.mode, limits
        self.device, self._home = workplace(setting.device), setting.device
        self._kinds = dict(zip(usage.names, setting.kinds, strict=True))
        self.parameters = {name: Input((), name) for name in usage.names}
        self.first: list[Node] = []  # checks that lowering wants run before anything else
        self._subjects: dict[str, Subject] = {}
        self._relations: dict[str, Node] = {}

    def kind(self, name: str) -> Kind:
        return self._kinds.get(name, UNBOUND)

    def is_listed(self, name: str) -> bool:
        """Whether a guard should join the relation's tuples."""
        kind = self.kind(name)
        return kind.form != "callable" and not kind.dense and not (self.mode.traced and kind.form == "bools")

    def is_sparse(self, name: str) -> bool:
        return (
            self.symbols[name].role == "relation" and self.kind(name).form != "bools" and self.is_listed(name)
        )

    def binding(self, name: str) -> Node:
        if self.kind(name) == UNBOUND:
            raise _missing(self.symbols[name])
        return self.parameters[name]

    def subject(self, name: str) -> Subject:
        if name not in self._subjects:
            symbol = self.symbols[name]
            self._subjects[name] = Subject(
                name,
                symbol.role,
                symbol.span,
                self.device,
                len(symbol.signature),
                symbol.size,
                self.kind(name).activation,
                self.mode.validate,
                None if self.device == self._home else self._home,
            )
        return self._subjects[name]

    @cached_property
    def float_type(self) -> Node:
        """The type for Python floats and for quotients of integers."""
        bound = [
            node for name, node in self.parameters.items() if self.kind(name).form in ("data", "callable")
        ]
        return op(ops.FLOAT_TYPE, None, *bound)

    def size(self, domain: str) -> Node:
        symbol = self.symbols[domain]
        if symbol.role == "domain" and self.kind(domain) != UNBOUND:
            columns = self.usage.columns.get(domain)
            return op(ops.DOMAIN_SIZE, self.binding(domain), self.subject(domain), columns)
        if symbol.size is not None:
            return build.node_of(symbol.size)
        for name, domains in self.usage.domains.items():
            is_relation = self.symbols[name].role == "relation"
            if self.kind(name).form == ("bools" if is_relation else "data") and self.symbols[name].on is None:
                for position, held in domains:
                    if held == domain:
                        return op(ops.AXIS_SIZE, self.binding(name), position, self.subject(name))
        if domain == "Thing":
            raise _missing(symbol, "variables with no declared domain range over `Thing`: pass Thing=data")
        raise _missing(symbol)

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
        if self.symbols[domain].role != "domain" or self.kind(domain).form != "data":
            return None
        return op(ops.INDIVIDUALS, self.binding(domain), self.size(domain), axes=(ROWS,))

    def value(self, name: str, floats: Node | None = None) -> Node:
        """A binding, with a Python number as a tensor."""
        if self.kind(name).form == "number":
            return op(ops.CONSTANT, self.binding(name), floats or self.float_type, self.device)
        return self.binding(name)

    def scalar(self, value: float | str) -> Node:
        if isinstance(value, str):
            return op(ops.SCALAR, self.binding(value), self.subject(value))
        return build.node_of(value)

    def table(self, name: str) -> Node:
        """A table of the right shape, with its arguments' axes; those of members or features follow."""
        symbol, subject = self.symbols[name], self.subject(name)
        if symbol.on is not None:
            if self.kind(symbol.on).form == "callable":
                message = (
                    f"{subject} has a row for each tuple of `{symbol.on}`, which as a callable has no order"
                )
                raise BindingError(message, symbol.span, f"bind `{symbol.on}` to its tuples")
            rows = op(
                ops.LENGTH_WITHOUT_REPEATS if self.mode.traced else ops.ALIGNED_LENGTH,
                self.relation(symbol.on),
                self.subject(symbol.on),
            )
            source = ((0, f"one for each tuple of `{symbol.on}`"),)
            return op(ops.CHECK_TABLE, self.value(name), subject, 1, source, rows, axes=(ROWS,))
        domains = self.domains(name)
        sources = tuple((position, f"one for each individual of `{domain}`") for position, domain in domains)
        sizes = [self.size(domain) for _, domain in domains]
        axes = tuple(map(build.table_axis, range(subject.arity)))
        table = op(ops.CHECK_TABLE, self.value(name), subject, subject.arity, sources, *sizes, axes=axes)
        for domain in dict.fromkeys(domain for (_, domain), by_variable in domains.items() if by_variable):
            if self.mode.validate and (rows_of := self.individuals(domain)):
                table = op(ops.CHECK_ROW_NUMBERS, table, rows_of, subject, domain, axes=axes)
        return table

    def relation(self, name: str) -> Node:
        """The relation's tuples, indexed."""
        if name not in self._relations:
            symbol, domains = self.symbols[name], list(self.domains(name))
            if self.kind(name).form == "bools":
                if self.mode.traced:
                    what = f"a table with a row for each tuple of the bool table `{name}`"
                    raise TracingError(what, symbol.span, f"bind `{name}` to an index tensor")
                source = self.table(name)
            elif self.kind(name) == UNBOUND and symbol.tuples is not None:
                flat = [row for rows in symbol.tuples for row in rows]
                shape = (build.members_axis(len(symbol.tuples)), build.members_axis(len(symbol.signature)))
                source = op(ops.LISTED, build.const(flat, shape))
            else:
                source = self.binding(name)
            reader = RelationReader(self.subject(name), domains, self.device)
            sizes = [self.size(domain) for _, domain in domains]
            self._relations[name] = (
                op(ops.TUPLES_OF, source, self.subject(name), tuple(at for at, _ in domains), *sizes)
                if self.mode.traced
                else op(ops.READ_RELATION, reader, source, *sizes)
            )
        return self._relations[name]


def _missing(symbol: Symbol, advice: str = "bind it in fol.compile or in the call") -> BindingError:
    message = f"{symbol.role} `{symbol.name}` is not bound: expected {EXPECTED[symbol.role]}"
    return BindingError(message, symbol.span, advice)
