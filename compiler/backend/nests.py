"""From the IR to stages. A body is one expression; what is read many times gets a buffer and a stage."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from math import inf, prod
from typing import Any, TypeGuard, cast

import torch
from torch import Tensor

from ...runtime.execute.least import EXCLUDED
from ...runtime.loops.fusing import COSTLY
from ...runtime.loops.gradients import active_buffers, gradient_stages, gradient_stores
from ...runtime.loops.passes import Passes, requirement, store_all
from ...runtime.loops.routines import TYPE_OF
from ...runtime.loops.stages import (
    Buffer,
    Stage,
    Stop,
    Store,
    checked,
    fixed_size,
    loop,
    parts_of,
    raveled,
    size_of_loop,
)
from ...runtime.tensors.devices import CPU
from ...runtime.truth import logs
from ...runtime.truth import primitives as prims
from ...runtime.truth.activations import LOG_SOFTMAX, SOFTMAX
from ...runtime.truth.aggregators import Least
from ...runtime.truth.logs import near_one
from ...runtime.truth.means import sign_of
from ...runtime.truth.primitives import Primitive
from ...runtime.truth.scalars import Operand, Scalar, alike, greater, lesser, number, where
from ..ir import build
from ..ir import operations as ops
from ..ir.nodes import (
    NOTHING,
    Axis,
    Const,
    Extent,
    Iota,
    Item,
    Lazy,
    Map,
    Node,
    Op,
    Pullback,
    Ravel,
    Reduce,
    Stack,
    Static,
    Take,
    View,
)

At = Mapping[Axis, Scalar]
# The axis of a term's features.
_FEATURES = Axis((9, 0))


class Nests:
    def __init__(
        self,
        nodes: Sequence[Node],
        given: Mapping[Node, Any],
        signs: Mapping[Node, int],
        careful: bool,
        roomy: bool,
        unheld: Collection[Node],
    ) -> None:
        """`nodes` are all that loops compute, in order. The rest are `given` a Buffer, a size or a dtype."""
        self._given, self._signs, self._careful, self._roomy = given, signs, careful, roomy
        self._unheld = unheld
        self.stages: list[Stage] = []
        self.constants: dict[Buffer, Tensor] = {}
        self.fits: dict[tuple[Scalar, Scalar], None] = {}
        self._buffers = {node: each for node, each in given.items() if isinstance(each, Buffer)}
        self._values: dict[Hashable, Any] = {}
        self._searches: dict[Node, tuple[Buffer, Buffer]] = {}
        self._lengths: dict[Axis, Scalar] = {}
        self._rank = 0  # of the stage that is being made
        self._readers = Counter(node.source for node in nodes if isinstance(node, Take))
        self._held = {node.source for node in nodes if isinstance(node, Pullback)}
        tables = {node.operands[0]: node.operands[1] for node in nodes if is_op(node, ops.AS_FLOATS)}
        for node, buffer in list(self._buffers.items()):
            if buffer.type in ("f32", "f64"):
                self._admit(buffer, tables.get(node))
        for node in nodes:
            if _has_stages(node) or self._is_over_features(node):
                self._buffer(node)

    def output(self, node: Node) -> Buffer:
        return self._stored(node, is_tensor=True)

    def _admit(self, buffer: Buffer, subject: Any) -> None:
        """The loops see no NaN, and no truth out of range. torch deals with those, and words the error."""
        flat = Buffer(
            buffer.type, (prod(buffer.sizes, start=number(1, "int")),), is_tensor=True, flattens=buffer
        )
        value = flat[[index := loop("flat", flat.sizes[0])]]
        activation = "finite" if subject is None else subject.value.activation
        low, high = {
            None: (0, 1),
            "sigmoid": (-inf, inf),
            "softmax": (-inf, _LARGEST),
            "finite": (-_LARGEST_TERM, _LARGEST_TERM),
        }[activation]
        self._require([index], (value >= low) & (value <= high), Stop.UNFIT)

    def _require(self, loops: Iterable[Scalar], holds: Scalar, stop: Stop) -> None:
        self.stages.append(requirement(loops, holds, stop))

    def _size(self, node: Node) -> Scalar:
        node = node.size if isinstance(node, Extent) else node
        return fixed_size(node.value) if isinstance(node, Static) else cast(Scalar, self._given[node])

    def _extent(self, node: Node, axis: Axis) -> Scalar:
        if (size := build.fixed_size(axis)) is not None:
            return fixed_size(size)
        at = node.axes.index(axis)
        match node:
            case _ if node in self._buffers:
                return self._buffers[node].sizes[at]
            case Iota(size=size_node):
                return self._size(size_node)
            case View(source=source, order=order):
                dim = order[at]
                return fixed_size(1) if dim is None else self._extent(source, source.axes[dim])
            case Op(primitive=ops.EXPAND, operands=(_, *sizes)):
                return self._size(sizes[at])
            case Take() if axis in node.taken or axis not in node.source.axes:
                return self._extent(next(index for index in node.indexes if axis in index.axes), axis)
        return self._extent(next(part for part in node.inputs if axis in part.axes), axis)

    def _loops(self, node: Node) -> dict[Axis, Scalar]:
        return {axis: self._loop(axis, self._extent(node, axis)) for axis in node.axes}

    def _loop(self, axis: Axis, size: Scalar) -> Scalar:
        """Several inputs tell a list's length. One speaks for all, so that stages can share work."""
        if axis.listed and size is not fixed_size(1):
            own, size = size, self._lengths.setdefault(axis, size)
            self.fits |= {(own, size): None, (size, own): None}
        return loop(axis, size)

    def _index(self, index: Scalar, size: Scalar) -> Scalar:
        """No index goes unchecked: a loop's bound is compared before the run, and any other index in it."""
        if index.operation == "loop":
            self.fits[size_of_loop(index), size] = None
            return index
        if index.operation != "ravel":
            return checked(index, size)
        factors = list(zip(index.operands[::2], index.operands[1::2], strict=True))
        self.fits[prod([each for _, each in factors], start=number(1, "int")), size] = None
        return raveled(
            [
                (checked(part, n) if part.operation == "ravel" else self._index(part, n), n)
                for part, n in factors
            ]
        )

    def _load(self, buffer: Buffer, indexes: Sequence[Scalar]) -> Scalar:
        return buffer[list(map(self._index, indexes, buffer.sizes))]

    def _within(self, node: Node, at: At) -> Any:
        """The node's value in a stage over these loops."""
        outer, self._rank = self._rank, len(at)
        value = self._value(node, at)
        self._rank = outer
        return value

    def _value(self, node: Node, at: At) -> Any:
        key = (node, self._rank, at.get(_FEATURES), *[at.get(axis) for axis in node.axes])
        if key not in self._values:
            self._values[key] = self._read(node, at) if node in self._held else self._express(node, at)
        return self._values[key]

    def _read(self, node: Node, at: At) -> Scalar:
        buffer = self._buffer(node)
        features = [at[_FEATURES]] * (len(buffer.sizes) - len(node.axes)) if _FEATURES in at else []
        return self._load(buffer, [*(at[axis] for axis in node.axes), *features])

    def _express(self, node: Node, at: At) -> Any:
        match node:
            case _ if node in self._buffers:
                return self._read(node, at)
            case _ if node in self._given:
                return self._given[node]
            case Static(value=value):
                return value
            case Const(axes=(), values=(value,)):
                return (
                    fixed_size(int(value)) if node.dtype == torch.long else number(value, TYPE_OF[node.dtype])
                )
            case Const():
                return self._read(node, at)
            case Iota(axes=(axis,)):
                return at[axis]
            case Ravel():
                factors = [(self._value(index, at), self._size(size)) for index, size in node.columns]
                return raveled(factors) if len(factors) > 1 else factors[0][0] if factors else fixed_size(0)
            case View(source=source):
                return self._value(
                    source,
                    {
                        **at,
                        **{
                            source.axes[dim]: at[axis]
                            for axis, dim in zip(node.axes, node.order, strict=True)
                            if dim is not None
                        },
                    },
                )
            case Take() if self._roomy and (steps := _in_two_steps(node)):
                rows, members, pick = steps
                return self._read(rows, {**at, members: self._value(pick, at)})
            case Item():
                return self._read(node, at)
            case Take(source=source):
                inner = {
                    **at,
                    **{
                        axis: self._value(index, at)
                        for axis, index in zip(node.taken, node.indexes, strict=True)
                    },
                }
                loops = {inner[axis] for axis in source.axes}
                is_read_once = (
                    self._readers[source] == 1
                    and len(loops) == self._rank
                    and all(each.operation == "loop" for each in loops)
                )
                return (
                    self._read(source, inner)
                    if isinstance(source, Map) and not is_read_once
                    else self._value(source, inner)
                )
            case Op(primitive=ops.AS_FLOATS, operands=(table, Static(value=subject))):
                axes = node.axes if subject.size is None else (*node.axes[1:], node.axes[0])
                return self._load(self._buffers[table], [at[axis] for axis in axes])
            case Op(primitive=ops.TRUTH_TYPE, operands=(fallback, _, *outputs)):
                types = [self._within(each, self._loops(each)).type for each in outputs]
                is_wide = "f64" in types if outputs else self._value(fallback, at) == torch.float64
                return number(0, "f64" if is_wide else "f32")
            case Op(operands=(first, *_)):  # a check, or an expansion
                return self._value(first, at)
            case Map():
                value = self._apply(node, at)
                is_repeated = 0 < len(node.axes) < self._rank
                is_costly = is_repeated and any(part.operation in COSTLY for part in parts_of([value]))
                return self._read(node, at) if is_costly and node not in self._unheld else value
        raise NotImplementedError(type(node))

    def _apply(self, node: Map, at: At) -> Scalar:
        match node:
            case Map(
                primitive=logs.REFINED, operands=(estimate, Lazy(results=(careful,)), Static(value=in_log))
            ):
                value = self._value(estimate, at)
                plain = cast(Any, logs.LOG_COMPLEMENT if in_log else logs.COMPLEMENT).scalar_form(value)
                if self._careful:
                    return where(value > near_one(in_log), self._value(careful, at), plain)
                if estimate not in self._values:
                    loops = self._values[estimate] = self._loops(estimate)
                    self._require(
                        loops.values(), self._within(estimate, loops) <= near_one(in_log), Stop.NEAR_ZERO
                    )
                return cast(Scalar, plain)
            case Map(primitive=ops.COMPARE | ops.ARITHMETIC, operands=(a, b, Static(value=symbol), *_)):
                primitive, operands = prims.ON_NUMBERS[symbol], (a, b)
            case Map(primitive=ops.SHIELD, operands=(term, _)):
                return cast(Scalar, self._value(term, at))
            case Map(primitive=ops.CAST_FLOATS, operands=(literal, dtype)):
                return cast(Scalar, self._value(literal, at)).to(TYPE_OF[self._given[dtype]])
            case Map(primitive=ops.NEGATIVE_DISTANCE, operands=(a, b, *_)):
                gap = _gap(node, self._value(a, at), self._value(b, at))
                return where(gap > 0, -gap, lesser(gap, 0))
            case _:
                primitive, operands = node.primitive, cast(Any, node.operands)
        return cast(Scalar, cast(Any, primitive).scalar_form(*[self._value(part, at) for part in operands]))

    def _buffer(self, node: Node) -> Buffer:
        if node not in self._buffers:
            match node:
                case Const():
                    sizes = [cast(int, build.fixed_size(axis)) for axis in node.axes]
                    buffer = Buffer(TYPE_OF[node.dtype], tuple(map(fixed_size, sizes)), is_tensor=True)
                    self.constants[buffer] = torch.tensor(node.values, dtype=node.dtype, device=CPU)
                case Item(sequence=Reduce() as search, position=position):
                    buffer = self._searches[search][position]
                case Reduce(reducer=Least()):
                    buffer, _ = self._searches[node] = self._least(node)
                case Reduce():
                    buffer = self._reduced(node)
                case Stack():
                    buffer = self._stacked(node)
                case Pullback():
                    buffer = self._sent_back(node)
                case Op(primitive=Primitive(member_form=form), operands=(source,)) if form:
                    at = self._loops(source)
                    groups = Passes(self.stages, at.values(), [at[axis] for axis in node.axes[1:]])
                    value = form(self._within(source, at), groups.fold, groups.kept)
                    if node.primitive in (SOFTMAX, LOG_SOFTMAX):  # a row of -inf has no softmax
                        peak = groups.fold("max", self._within(source, at).apply("detach"))
                        self._require(list(at.values())[1:], peak > -inf, Stop.UNFIT)
                    buffer = store_all(self.stages, list(at.values()), value)
                case Map() if self._is_over_features(node):
                    buffer = self._distances(node)
                case _:
                    buffer = self._stored(node)
            self._buffers[node] = buffer
        return self._buffers[node]

    def _stored(self, node: Node, is_tensor: bool = False) -> Buffer:
        at, outer = self._loops(node), self._rank
        self._rank = len(at)
        value, self._rank = self._express(node, at), outer
        return store_all(self.stages, list(at.values()), value, is_tensor)

    def _stacked(self, node: Stack) -> Buffer:
        found = [(at := self._loops(part), self._within(part, at)) for part in node.parts]
        sizes = tuple(self._extent(node, axis) for axis in node.axes)
        buffer, start = Buffer(alike(*[value for _, value in found])[0].type, sizes), 0
        for (at, value), length in zip(found, node.lengths, strict=True):
            loops = list(at.values())
            first, *rest = (
                [fixed_size(start), *loops] if length is None else [loops[0] + fixed_size(start), *loops[1:]]
            )
            target = buffer[[first, *map(self._index, rest, sizes[1:])]]
            self.fits |= {
                (size, size_of_loop(each)): None for size, each in zip(sizes[1:], rest, strict=True)
            }
            self.stages.append(Stage(tuple(loops), (Store(target, value.to(buffer.type)),)))
            start += 1 if length is None else length
        return buffer

    def _reduced(self, node: Reduce) -> Buffer:
        at = {
            axis: self._loop(axis, self._size(size))
            for axis, size in zip(node.space, node.sizes, strict=True)
        }
        values, weights, p = (self._within(part, at) for part in (node.body, node.weights, node.p))
        groups, places, count = list[Scalar](), list[Scalar](), None
        for axis, index in at.items():
            if axis not in node.reduced:
                groups, places = [*groups, index], [*places, index]
            elif isinstance(node.segments, Ravel):
                for parent, (pointer, size) in enumerate(node.segments.columns):
                    groups.append(loop(("parent", parent), self._size(size)))
                    places.append(self._index(self._within(pointer, at), self._size(size)))
        if weights is None and node.segments is NOTHING:
            count = prod([size_of_loop(at[axis]) for axis in node.reduced], start=number(1, "int"))
        passes = Passes(self.stages, at.values(), groups, places)
        exponent: Operand = p.to("f64") if isinstance(p, Scalar) else p
        sign = self._signs[node.p] if isinstance(p, Scalar) else sign_of(p)
        instances = passes.instances(values, weights, exponent, sign, count, self._careful)
        result, slopes = cast(Any, node.reducer).scalar_form(instances)
        result = result if count else where(instances.mass > 0, result, node.vacuous)
        return passes.conclude(result.to(values.type), slopes)

    def _least(self, node: Reduce) -> tuple[Buffer, Buffer]:
        at = {
            axis: self._loop(axis, self._size(size))
            for axis, size in zip(node.space, node.sizes, strict=True)
        }
        values, passes = (self._within(part, at) for part in (node.body, node.weights))
        groups, count = [at[axis] for axis in node.axes], self._size(node.p)
        searched = [(at[axis], size_of_loop(at[axis])) for axis in node.reduced]
        self.fits[count, prod([size for _, size in searched], start=number(1, "int"))] = None
        found = (values if passes is None else where(passes, values, EXCLUDED), raveled(searched))
        least, places = (Buffer(each.type, (*map(size_of_loop, groups), count)) for each in found)
        stores = [
            Store(buffer[[*groups, fixed_size(0)]], each, "least")
            for buffer, each in zip((least, places), found, strict=True)
        ]
        self.stages.append(Stage(tuple(at.values()), tuple(stores)))
        return least, places

    def _widths(self, distance: Map) -> list[Scalar]:
        """How many features its sides have. Empty if they are single numbers."""
        pools = [pool for pool in map(pool_of, distance.operands[:2]) if pool in self._given]
        return [sizes[-1] for pool in pools if len(sizes := self._buffers[pool].sizes) > len(pool.axes)]

    def _is_over_features(self, node: Node) -> bool:
        return is_op(node, ops.NEGATIVE_DISTANCE) and bool(self._widths(cast(Map, node)))

    def _distances(self, node: Map) -> Buffer:
        at, widths = self._loops(node), self._widths(node)
        self.fits |= {(one, other): None for one in widths for other in widths}
        inner = {**at, _FEATURES: loop(_FEATURES, widths[0])}
        gap = _gap(node, *(self._within(side, inner) for side in node.operands[:2]))
        order = [*list(at.values())[:-1], *list(inner.values())[len(at) :], *list(at.values())[-1:]]
        squares = Passes(self.stages, order, list(at.values())).fold("add", gap * gap)
        return store_all(self.stages, list(at.values()), -squares.apply("sqrt"))

    def _sent_back(self, node: Pullback) -> Buffer:
        source = self._buffer(node.source)
        found = [
            (at := self._loops(move), self._within(read, at), self._within(move, at))
            for read, move in zip(node.reads, node.moves, strict=True)
        ]
        earlier, totals = list(self.stages), dict[Buffer, Buffer]()
        active = active_buffers(earlier, {source})
        for at, read, move in found:
            self.stages.append(Stage(tuple(at.values()), gradient_stores([(read, move)], active, totals)))
        self.stages += gradient_stages(earlier, totals, {source})
        return totals[source]


_LARGEST = 3e38
# So that sums and differences are finite too, also those of the instances that a guard excludes.
_LARGEST_TERM = 1e36


def is_op(node: Node, *primitives: Primitive) -> TypeGuard[Op]:
    return isinstance(node, Op | Map) and node.primitive in primitives


def pool_of(term: Node) -> Node:
    """What a term picks its values from."""
    if is_op(term, ops.SHIELD) and term.axes == term.operands[0].axes:
        term = term.operands[0]
    while isinstance(term, Take | View):
        term = term.source
    return term


def _in_two_steps(node: Take) -> tuple[Node, Axis, Node] | None:
    """Where many axioms pick from few members, the members' rows are gathered first, and once."""
    (members, pick), *rest = zip(node.taken, node.indexes, strict=True)
    picks, size = [build.fixed_size(axis) for axis in pick.axes], build.fixed_size(members)
    others = build.axes_of(index for _, index in rest)
    if (
        size is None
        or None in picks
        or prod(filter(None, picks)) < 2 * size
        or not set(others).isdisjoint(pick.axes)
    ):
        return None
    return (
        (build.take(node.source, dict(rest)), members, pick)
        if any(axis.listed for axis in others) and members not in others
        else None
    )


def _has_stages(node: Node) -> bool:
    is_over_members = isinstance(node, Op) and node.primitive.member_form is not None
    return is_over_members or isinstance(node, Reduce | Item | Stack | Pullback)


def _gap(distance: Map, a: Scalar, b: Scalar) -> Scalar:
    is_bound = cast(Static, distance.operands[2]).value
    return greater(a - b, 0) if is_bound else a - b
