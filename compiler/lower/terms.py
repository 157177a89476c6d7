"""Lowering terms."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from fol.syntax import core
from fol.syntax.core import Term, descendants

from ...runtime.data.subjects import Subject
from ...runtime.execute.reductions import Origin
from ...runtime.tensors.memo import Unchanged
from ...runtime.truth import primitives as prims
from ...runtime.truth.primitives import Trait
from ..ir import build
from ..ir import operations as ops
from ..ir.build import ROWS, const, node_of, op, pointwise, take
from ..ir.nodes import NOTHING, Axes, Axis, Input, Node, Output, Site, has
from ..ir.traversal import walk
from ..rewrite.batch_axioms import Batch
from ..rewrite.templates import Counter, Slot
from .inputs import Inputs
from .scope import Scope, Trial, conjunction

ROW_NUMBERS = "integers"
WIDEST = node_of(torch.float64)


class Pooled(NamedTuple):
    """A term as rows of a pool of values, so that equal arguments can be told without reading them."""

    pool: Node | None  # None: the values are the indexes
    rows: Node
    bound: Node  # the pool's size, or NOTHING
    origin: Hashable  # equal for terms that draw on one pool

    @property
    def value(self) -> Node:
        return build.rows_of(self.pool or NOTHING, self.rows)


class _Recipe(NamedTuple):
    node: Node
    form: Hashable  # equal for the same arithmetic


class Terms(ABC):
    def __init__(self, bound: Inputs) -> None:
        self.inputs = bound
        self._operations: dict[str, Subject] = {}
        self._keys: dict[Node, Node] = {}
        self._in_trials: dict[tuple[Subject, Trial], Subject] = {}

    @abstractmethod
    def degree(self, term: core.Degree, scope: Scope) -> tuple[Node, Node]:
        """Its value, and some tensor of that type."""

    @abstractmethod
    def holds(self, node: core.Quantifier, scope: Scope) -> Node:
        """A crisp quantifier, as bools."""

    def batch_scope(self, batch: Batch) -> Scope:
        scope = Scope(
            Origin(batch.statement.span, batch.title),
            draws=batch.statement.sample if self.inputs.mode.sampling else None,
        )
        # Without a counter, axes get the same names as with one.
        return replace(scope, level=1) if batch.counter is None else self.bind(scope, batch.counter)

    def bind(self, scope: Scope, variable: core.Variable | Counter) -> Scope:
        if isinstance(variable, Counter):
            scope, axis = scope.with_axis(node_of(variable.size), leading=True)
            return scope.with_indexes({variable: build.iota(axis)})
        leading = self.inputs.symbols[variable.domain].role == "family"
        if window := scope.named_windows.get(variable.name):
            scope, rows = scope.with_rows(window, self.inputs.device, leading)
        else:
            scope, axis = scope.with_axis(self.size(variable), leading)
            rows = build.iota(axis)
        if variable.among is not None:
            (axis,) = (Axis(ROWS.order, self.size(variable)),) if window else rows.axes
            rows = take(const(variable.among, (axis,)), {axis: rows})
        return replace(scope, domains=(*scope.domains, variable.domain)).with_indexes({variable.name: rows})

    def size(self, variable: core.Variable) -> Node:
        return self.inputs.size(variable.domain) if variable.among is None else node_of(len(variable.among))

    def needed(self, scope: Scope, axes: Axes) -> Node:
        return scope.needed(axes, self.inputs.device)

    def unchanged(self, key: Node) -> Node:
        """The key of a join, so that the join is kept while the data is the same."""
        if not any(isinstance(node, Input) for node in walk([key], lambda node: not has(node, Trait.STABLE))):
            return key
        return self._keys.setdefault(key, op(ops.UNCHANGED, Unchanged(), key, axes=key.axes))

    def by_counters(
        self, values: Sequence[float], counters: Sequence[Counter], scope: Scope, bound: int | None = None
    ) -> Node:
        """A table with an axis for each counter. `bound` is the size of the axis that the values index."""
        if len(counters) == 1 and bound == len(values) and list(values) == list(range(bound)):
            return scope.indexes[counters[0]]
        axes = tuple(Axis((2, at), node_of(counter.size)) for at, counter in enumerate(counters))
        table = const(values, axes, torch.float64 if isinstance(values[0], float) else torch.long)
        return take(
            table, {axis: scope.indexes[counter] for axis, counter in zip(axes, counters, strict=True)}
        )

    def rows(self, term: Term, scope: Scope) -> Node | None:
        """The row of an individual or the position of a label; None for any other term."""
        match term:
            case core.Variable():
                return scope.indexes[term.name]
            case core.Individual():
                return const([term.row])
            case Slot(domain=str(domain)):
                return self.by_counters(term.values, term.counters, scope, self.inputs.symbols[domain].size)
        return None

    def index(self, term: Term, scope: Scope, bound: Node, subject: Subject, by_value: bool = False) -> Node:
        """A term as an index into an axis of size `bound`."""
        if not by_value and (rows := self.rows(term, scope)):
            return rows
        index = pointwise(ops.INTEGERS, self.value(term, scope), scope.span)
        return pointwise(ops.WITHIN, index, bound, self.needed(scope, index.axes), subject, scope.span)

    def value(self, term: Term, scope: Scope, shielded: bool = False, floats: Node = WIDEST) -> Node:
        """With `shielded`, values that no instance needs are replaced before they can spoil a gradient.

        `floats` is the type of Python's floats and of quotients of integers, if no operand gives one.
        """
        match term:
            case core.Number() | Slot(domain=None):
                literal = self._literal(term, scope)
                return literal if self.is_integer(term) else pointwise(ops.CAST_FLOATS, literal, floats)
            case core.Arithmetic(symbol, left, right):
                a, b = self.pair(left, right, scope, shielded, floats)
                if symbol in prims.ON_NUMBERS and self.is_integer(term):
                    return pointwise(prims.ON_NUMBERS[symbol], a, b)
                if symbol in ("/", "//", "%") and not is_divisor(right):
                    b = self._shield(b, scope, build.axes_of([a, b]))
                quotients = floats if symbol == "/" else None
                return pointwise(ops.ARITHMETIC, a, b, symbol, quotients, scope.span)
            case core.Degree():
                return self.degree(term, scope)[0]
            case core.DetachTerm(core.Degree() as degree):
                return pointwise(prims.DETACH, self.degree(degree, scope)[0])
            case core.Index(vector, position) if not isinstance(position, core.Number):
                vectors, index = self.value(vector, scope, shielded), self.value(position, scope)
                if (needed := self.needed(scope, index.axes)) is not NOTHING:
                    index = pointwise(prims.MULTIPLY, pointwise(ops.INTEGERS, index, scope.span), needed)
                return pointwise(ops.COMPONENT, vectors, index, scope.span)
        value = self.pooled(term, scope, floats).value
        return self._shield(value, scope, value.axes) if shielded else value

    def pair(
        self, left: Term, right: Term, scope: Scope, shielded: bool = False, floats: Node = WIDEST
    ) -> tuple[Node, Node]:
        """Two operands. As in torch, a Python float takes the type of the value beside it."""
        floats = self._float_type([left, right], scope, floats)
        return self.value(left, scope, shielded, floats), self.value(right, scope, shielded, floats)

    def pooled(self, term: Term, scope: Scope, floats: Node = WIDEST) -> Pooled:
        match term:
            case (
                core.Variable(domain=str(domain))
                | core.Individual(domain=str(domain))
                | Slot(domain=str(domain))
            ):
                pool = self.inputs.individuals(domain)
                rows = node_of(self.rows(term, scope))
                return Pooled(pool, rows, self.inputs.size(domain), pool or ROW_NUMBERS)
            case core.Row(individual):
                return self.pooled(individual, scope)._replace(pool=None, origin=ROW_NUMBERS)
            case _ if self.is_integer(term):
                return Pooled(None, self.value(term, scope), NOTHING, ROW_NUMBERS)
            case core.Number() | Slot():
                return self._floats(term, scope, floats)
            case core.Degree():
                value = self.degree(term, scope)[0]
                pool = op(ops.MERGE_AXES, value, len(value.axes), axes=(ROWS,))
                rows = build.ravel([(build.iota(axis), build.size_of(axis)) for axis in value.axes])
                return Pooled(pool, rows, op(ops.LENGTH, pool), pool)
            case core.Constant(name):
                pool = op(ops.MERGE_AXES, self.inputs.value(name, floats), 0, axes=(ROWS,))
                return Pooled(pool, const([0]), node_of(1), pool)
            case core.Field(record, key) | core.Index(record, core.Number(key)) if not self._is_computed(
                term
            ):
                return self._field(self.pooled(record, scope), key, scope)
            case core.DetachTerm(operand):
                inner = self.pooled(operand, scope, floats)
                if inner.pool is None:
                    return inner
                return inner._replace(
                    pool=op(ops.DETACH_TERM, inner.pool, axes=(ROWS,)), origin=("detach", inner.origin)
                )
            case core.Apply(name, arguments):
                return scope.remember("applied", term, lambda: self._apply(name, arguments, scope))
            case core.Arithmetic(symbol, left, right):
                floats = self._float_type([term], scope, floats)
                function = op(ops.ON_ROWS, ops.ARITHMETIC, symbol, floats, scope.span)
                return self._operation(symbol, function, [left, right], scope, floats)
            case core.Index(vector, position):
                function = op(ops.ON_ROWS, ops.COMPONENT, scope.span)
                return self._operation("[]", function, [vector, position], scope, WIDEST)
        raise NotImplementedError(term)

    def call(
        self,
        callee: Node,
        subject: Subject,
        arguments: Sequence[Pooled],
        scope: Scope,
        where: Node = NOTHING,
        recipes: Sequence["_Recipe"] = (),
    ) -> Pooled:
        """The output of a callable, which sees only what the guards, and `where`, let pass."""
        axes = build.axes_of(argument.rows for argument in arguments)
        needed = conjunction([self.needed(scope, axes), where]) if arguments else NOTHING
        origins = (*(argument.origin for argument in arguments), *(recipe.form for recipe in recipes))
        if scope.trial is not None:  # no other use can share a call that is made in each round
            subject = self._in_trials.setdefault((subject, scope.trial), replace(subject, in_rounds=True))
        pools = tuple(argument.pool or NOTHING for argument in arguments)
        rows, bounds = tuple(each.rows for each in arguments), tuple(each.bound for each in arguments)
        made = build.pack(recipe.node for recipe in recipes) if recipes else NOTHING
        site = Site(axes, callee, needed, pools, rows, bounds, made, subject, origins)
        output = Output((ROWS,), site)
        return Pooled(output, site, op(ops.ROW_COUNT, output), (subject, origins))

    def call_symbol(
        self, name: str, arguments: Sequence[Term], scope: Scope, where: Node = NOTHING
    ) -> Pooled:
        if scope.trial is not None and where is NOTHING:
            before = scope.trial.before
            terms = [
                term for argument in arguments for term in descendants(argument) if isinstance(term, Term)
            ]
            rows = filter(None, [self.rows(term, before) for term in terms])
            if len(set(build.axes_of(rows)) & set(before.own_axes)) < 2:
                whole = self.call_symbol(name, arguments, before)
                scope.trial.shared.append(node_of(whole.pool))
                return whole._replace(
                    rows=take(whole.rows, {axis: scope.indexes[axis] for axis in before.axes})
                )
        callee, domains = self.inputs.binding(name), filter(None, map(self.inputs.individuals, scope.domains))
        nearby = self._float_type(arguments, scope, op(ops.FLOAT_TYPE, self.inputs.float_type, *domains))
        pooled, recipes = self._arguments(arguments, scope, op(ops.FLOAT_TYPE, nearby, callee))
        return self.call(callee, self.inputs.subject(name), pooled, scope, where, recipes)

    def _arguments(
        self, terms: Sequence[Term], scope: Scope, floats: Node
    ) -> tuple[list[Pooled], list[_Recipe]]:
        pooled: list[Pooled] = []
        recipes = [self._recipe(each, scope, floats, pooled) for each in terms]
        return pooled, [] if len(pooled) == len(terms) else recipes

    def _is_computed(self, term: Term) -> bool:
        """Whether it picks from vectors that would otherwise be held for every combination."""
        return isinstance(term, core.Index) and isinstance(term.vector, core.Arithmetic)

    def _recipe(self, term: Term, scope: Scope, floats: Node, operands: list[Pooled]) -> "_Recipe":
        """Arithmetic is done on the rows that the callable gets, chunk by chunk. It adds to `operands`."""
        if isinstance(term, core.DetachTerm) and isinstance(inner := term.operand, core.Arithmetic):
            term = replace(inner, left=_detached(inner.left), right=_detached(inner.right))
        if not isinstance(term, core.Arithmetic) or self.is_integer(term):
            operands.append(self.pooled(term, scope, floats))
            return _Recipe(node_of(len(operands) - 1), None)
        floats = self._float_type([term], scope, floats)
        a, b = (self._recipe(side, scope, floats, operands) for side in (term.left, term.right))
        node = build.pack([term.operator, floats, scope.span, a.node, b.node])
        return _Recipe(node, (term.operator, a.form, b.form))

    def table_indexes(self, name: str, arguments: Sequence[Term], scope: Scope) -> list[tuple[Node, Node]]:
        """An index and a size for each argument axis of a table."""
        subject, table = self.inputs.subject(name), self.inputs.table(name)
        columns = []
        for position, argument in enumerate(arguments):
            domain = getattr(argument, "domain", None)
            size = self.inputs.size(domain) if domain else op(ops.AXIS_SIZE, table, position, subject)
            columns.append((self.index(argument, scope, size, subject), size))
        return columns

    def _apply(self, name: str, arguments: Sequence[Term], scope: Scope) -> Pooled:
        if self.inputs.kind(name).form == "callable":
            return self.call_symbol(name, arguments, scope)
        pool = op(ops.MERGE_AXES, self.inputs.table(name), len(arguments), axes=(ROWS,))
        return Pooled(pool, build.ravel(self.table_indexes(name, arguments, scope)), NOTHING, pool)

    def _operation(
        self, name: str, function: Node, terms: Sequence[Term], scope: Scope, floats: Node
    ) -> Pooled:
        subject = self._operations.setdefault(
            name, Subject(name, "function", scope.span, self.inputs.device, 2)
        )
        operands, recipes = self._arguments(terms, scope, floats)
        return self.call(function, subject, operands, scope, recipes=recipes)

    def _field(self, record: Pooled, key: str | float, scope: Scope) -> Pooled:
        pool = op(
            ops.FIELD, record.pool or const([0], (build.members_axis(1),)), key, scope.span, axes=(ROWS,)
        )
        return record._replace(pool=pool, origin=(record.origin, key))

    def _literal(self, term: core.Number | Slot, scope: Scope) -> Node:
        if isinstance(term, Slot):
            return self.by_counters(term.values, term.counters, scope)
        return self.by_counters([term.value], (), scope)

    def _floats(self, term: core.Number | Slot, scope: Scope, dtype: Node) -> Pooled:
        values, counters = (term.values, term.counters) if isinstance(term, Slot) else ((term.value,), ())
        places = {value: place for place, value in enumerate(dict.fromkeys(values))}
        pool = op(
            ops.CAST_FLOATS,
            const(places, (build.members_axis(len(places)),), torch.float64),
            dtype,
            axes=(ROWS,),
        )
        index = self.by_counters([places[value] for value in values], counters, scope)
        return Pooled(pool, index, node_of(len(places)), pool)

    def _float_type(self, beside: Sequence[Term], scope: Scope, fallback: Node) -> Node:
        typed = [leaf for term in beside for leaf in _operands(term) if not self._is_python_number(leaf)]
        found = [
            self.degree(leaf, scope)[1] if isinstance(leaf, core.Degree) else self.pooled(leaf, scope).pool
            for leaf in typed
        ]
        pools = list(filter(None, found))
        return op(ops.FLOAT_TYPE, fallback, *pools) if pools else fallback

    def _is_python_number(self, term: Term) -> bool:
        if isinstance(term, core.Constant):
            return self.inputs.kind(term.name).form == "number"
        return isinstance(term, core.Number) or (isinstance(term, Slot) and term.domain is None)

    def _shield(self, value: Node, scope: Scope, axes: Axes) -> Node:
        needed = self.needed(scope, axes)
        return value if needed is NOTHING else pointwise(ops.SHIELD, value, needed)

    def is_integer(self, term: Term) -> bool:
        match term:
            case core.Arithmetic(symbol, left, right):
                return symbol != "/" and self.is_integer(left) and self.is_integer(right)
            case (
                core.Variable(domain=str(domain))
                | core.Individual(domain=str(domain))
                | Slot(domain=str(domain))
            ):
                return self.inputs.individuals(domain) is None
            case core.Number(value) | Slot(values=(value, *_)):
                return isinstance(value, int)
        return isinstance(term, core.Row)


def is_divisor(term: Term) -> bool:
    """Whether it is a number other than 0, in each axiom of a batch."""
    if isinstance(term, Slot):
        return term.domain is None and all(term.values)
    return isinstance(term, core.Number) and term.value != 0


def _detached(term: Term) -> Term:
    return term if isinstance(term, core.Number | Slot) else core.DetachTerm(term)


def _operands(term: Term) -> Iterator[Term]:
    """The terms that decide the type of a computed value."""
    if isinstance(term, core.Arithmetic):
        yield from (*_operands(term.left), *_operands(term.right))
    elif isinstance(term, core.Index) and not isinstance(term.position, core.Number):
        yield from _operands(term.vector)
    elif isinstance(term, core.DetachTerm):
        yield from _operands(term.operand)
    else:
        yield term
