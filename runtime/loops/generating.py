"""The one generator: from a stage to a vectorised loop nest, as LLVM's text.

Each expression is computed in the outermost loop that it can be, and each sum stays in registers for as long
as its place does not move. Only sums across lanes may be reordered, so an expression has the same bits in
every kernel.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from itertools import count
from typing import NamedTuple, Protocol, cast

from ..truth.scalars import Scalar, number
from .assembly import Assembly, Register, counting, literal
from .elementary import expanded
from .instructions import FLOAT, instruction
from .stages import NEUTRAL, Buffer, Stage, Stop, Store, loops_in, narrowest, parts_of, replaced, size_of_loop

_ACROSS_LANES = {"add": "fadd", "mul": "fmul", "max": "fmax", "min": "fmin"}


class Memory(Protocol):
    def strides(self, buffer: Buffer) -> Sequence[Scalar]: ...

    def storage(self, buffer: Buffer) -> str: ...


class KernelText(NamedTuple):
    """A kernel takes a row of numbers: for each loop, which part to run of how many; each size's place in
    the frame; and for each buffer the place of a base address, and that of an offset in the frame.
    """

    text: str
    sizes: list[Scalar]
    buffers: list[Buffer]


def generate(stage: Stage, layout: Memory, lanes: int, has_short_rows: bool) -> KernelText:
    return _Nest(stage, layout, lanes, has_short_rows).source


class _Nest:
    def __init__(self, stage: Stage, layout: Memory, lanes: int, has_short_rows: bool) -> None:
        self._stage, self._layout, self._lanes, self._out = stage, layout, lanes, Assembly()
        roots = [part for store in stage.stores for part in (store.target, store.value)]
        lowered = replaced(roots, self._lowered, with_slopes=False)
        self._stores = [
            Store(lowered[2 * at], lowered[2 * at + 1], "set" if stage.is_scan else store.how)
            for at, store in enumerate(stage.stores)
        ]
        # These sums take the innermost loop in float32, whatever they are held in.
        self._by_rows = {
            at: store._replace(value=narrowest(store.value))
            for at, store in enumerate(self._stores)
            if has_short_rows
            and store.how == "add"
            and narrowest(store.value).type == "f32"
            and layout.storage(store.target.detail) == "f64"
            and not set(stage.loops[-1:]) <= loops_in(store.target)
        }
        self._row_sums: dict[int, Register] = {}
        # A target is only an address.
        parts = parts_of([part for store in self._stores for part in (*store.target.operands, store.value)])
        self._depth: dict[Scalar, int] = {each: at + 1 for at, each in enumerate(stage.loops)}
        if stage.is_scan:  # its state is read anew in each step
            self._depth |= {store.target: len(stage.loops) for store in self._stores}
        self._in_lanes = {stage.vector}
        self._in_a_row = {stage.vector}  # integers that rise by 1 from lane to lane
        for part in parts:
            self._classify(part)
        self._by_depth = [
            [part for part in parts if self._depth[part] == at] for at in range(len(stage.loops) + 1)
        ]
        self._values: dict[Scalar, Register] = {}
        self._firsts: dict[Scalar, Register] = {}  # of the integers in a row
        self._splats: dict[Scalar, Register] = {}
        self._sums: dict[int, Register] = {}
        self._mask: Register | None = None
        self._live = literal(lanes, "int")
        sizes = [
            *map(size_of_loop, stage.loops),
            *(part for part in parts if part.operation in ("size", "derived")),
        ]
        sizes += [store.target.detail.sizes[-1] for store in self._stores if store.how == "least"]
        reads = [
            part for part in (*parts, *(store.target for store in self._stores)) if part.operation == "read"
        ]
        self.source = KernelText(
            "", list(dict.fromkeys(sizes)), list(dict.fromkeys(part.detail for part in reads))
        )
        self._take_arguments()
        self._enter(0)
        self._out.line(f"ret {self._out.load(self._status, 'int')}")
        self.source = self.source._replace(
            text=self._out.text("define i64 @NAME(ptr %row, ptr %frame, ptr %bases)")
        )

    def _lowered(self, part: Scalar) -> Scalar:
        if part.operation in ("sloped", "detach"):
            return part.operands[0]
        if part.operation == "ravel":
            factors = zip(part.operands[2::2], part.operands[3::2], strict=True)
            return reduce(lambda total, factor: total * factor[1] + factor[0], factors, part.operands[0])
        if part.operation == "load":
            steps = map(operator.mul, part.operands, self._layout.strides(part.detail))
            steps_in_order = sorted(steps, key=lambda step: self._stage.vector in loops_in(step))
            return Scalar("read", part.type, sum(steps_in_order, number(0, "int")), detail=part.detail)
        return expanded(part)

    def _classify(self, part: Scalar) -> None:
        self._depth.setdefault(part, max([self._depth[operand] for operand in part.operands], default=0))
        if moving := [operand for operand in part.operands if operand in self._in_lanes]:
            self._in_lanes.add(part)
            if (
                part.operation == "add"
                and part.type == "int"
                and len(moving) == 1
                and moving[0] in self._in_a_row
            ):
                self._in_a_row.add(part)

    def _take_arguments(self) -> None:
        out, places = self._out, count()
        row, frame, bases = (Register(f"%{name}", "ptr") for name in ("row", "frame", "bases"))

        def take(table: Register | None = None) -> Register:
            entry = out.load(out.address(row, "int", next(places)), "int")
            return entry if table is None else out.load(out.address(table, "int", entry), "int")

        shares = [(take(), take()) for _ in self._stage.loops]
        self._values |= {size: take(frame) for size in self.source.sizes}
        self._bases = {
            buffer: out.convert("inttoptr", out.binary("add", take(bases), take(frame)), "ptr")
            for buffer in self.source.buffers
        }
        self._ranges: dict[Scalar, tuple[Register, Register]] = {}
        for each, (part, parts) in zip(self._stage.loops, shares, strict=True):
            size, unit = self._values[size_of_loop(each)], self._lanes if each in self._stage.in_lanes else 1
            units = out.binary("udiv", out.binary("add", size, unit - 1), unit)
            ends = [
                out.binary("udiv", out.binary("mul", units, at), parts)
                for at in (part, out.binary("add", part, 1))
            ]
            start, end = (out.lesser(out.binary("mul", end, unit), size) for end in ends)
            self._ranges[each] = start, end
        self._status = out.variable(literal(0, "int"))
        out.store(self._status, literal(0, "int"))

    def _enter(self, depth: int) -> None:
        """All that happens inside that many loops."""
        out, loops = self._out, self._stage.loops
        if self._stage.across is not None:
            return self._transpose([each for each in loops if each not in self._stage.in_lanes])
        for part in self._by_depth[depth]:
            self._compute(part)
        finished = [at for at, store in enumerate(self._stores) if self._depth_of(store) == depth]
        if depth == len(loops):
            if self._stores[0].how == "least":
                return self._keep_least(*self._stores)
            for at, store in enumerate(self._stores):
                if at in finished:
                    self._put(store, self._contribution(store))
                elif at in self._by_rows:
                    self._gather_up(self._row_sums[at], "add", self._contribution(self._by_rows[at], "f32"))
                else:
                    self._gather_up(self._sums[at], store.how, self._contribution(store))
            return None
        rows = self._by_rows if depth == len(loops) - 1 else {}
        for at in rows:
            self._row_sums[at] = out.variable(literal(0, "f32", self._lanes))
            out.store(self._row_sums[at], literal(0, "f32", self._lanes))
        for at in finished:
            start = self._neutral(self._stores[at])
            self._sums[at] = out.variable(start)
            out.store(self._sums[at], start)
        self._repeat(loops[depth], partial(self._enter, depth + 1))
        for at in rows:
            self._gather_up(
                self._sums[at], "add", out.cast(out.load(self._row_sums[at], "f32", self._lanes), "f64")
            )
        for at in finished:
            start = self._neutral(self._stores[at])
            self._put(self._stores[at], out.load(self._sums[at], start.type, start.lanes))
        return None

    def _repeat(self, each: Scalar, body: Callable[[], None]) -> None:
        out, lanes, (start, end) = self._out, self._lanes, self._ranges[each]

        def run(index: Register) -> None:
            self._values[each] = self._firsts[each] = index
            body()

        if each is not self._stage.vector:
            is_reversed = self._stage.stores[0].how == "backwards" and each not in self._stage.unordered
            last = out.binary("sub", end, 1) if is_reversed else None
            with out.loop(start, end) as index:
                return run(out.binary("sub", last, index) if last else index)
        rest = out.binary("and", out.binary("sub", end, start), lanes - 1)
        whole = out.binary("sub", end, rest)
        with out.loop(start, whole, lanes) as index:
            run(index)
        with out.when(out.binary("icmp ne", rest, 0)):
            self._mask, self._live = out.first_lanes(rest, lanes), rest
            run(whole)
        self._mask, self._live = None, literal(lanes, "int")
        return None

    def _compute(self, part: Scalar) -> None:
        out = self._out
        if part in self._in_a_row:
            if part.operation == "add":
                a, b = (
                    self._firsts[each] if each in self._in_a_row else self._values[each]
                    for each in part.operands
                )
                self._firsts[part] = out.binary("add", a, b)
            value = out.binary(
                "add", out.splat(self._firsts[part], self._lanes), counting(range(self._lanes))
            )
        else:
            value = (
                self._values[part] if part.operation in ("loop", "size", "derived") else self._evaluate(part)
            )
        self._values[part] = value
        self._splats[part] = out.splat(value, self._lanes)  # LLVM drops those that are not used

    def _evaluate(self, part: Scalar) -> Register:
        out, operation = self._out, part.operation
        operand_of = (self._splats if part in self._in_lanes else self._values).__getitem__
        if operation == "read":
            lanes = self._lanes * (part in self._in_lanes)
            return out.cast(
                out.load(self._address(part), self._layout.storage(part.detail), lanes, self._mask), part.type
            )
        if operation == "checked":
            index, bound = map(operand_of, part.operands)
            fits = out.binary("icmp ult", index, bound)
            self._require(fits, literal(Stop.UNFIT, "int"))
            return out.select(fits, index, literal(0, "int", index.lanes))
        return instruction(out, part, operand_of)

    def _address(self, access: Scalar) -> Register:
        (place,) = access.operands
        at = self._firsts[place] if place in self._in_a_row else self._values[place]
        return self._out.address(self._bases[access.detail], self._layout.storage(access.detail), at)

    def _depth_of(self, store: Store) -> int:
        """Inside so many loops its place stands still."""
        is_sum = store.how in _ACROSS_LANES
        return self._depth[store.target.operands[0]] if is_sum else len(self._stage.loops)

    def _neutral(self, store: Store) -> Register:
        lanes = self._lanes if self._stage.vector else 0
        return literal(NEUTRAL[store.how], self._layout.storage(store.target.detail), lanes)

    def _contribution(self, store: Store, type: str | None = None) -> Register:
        value = (self._splats if self._stage.vector else self._values)[store.value]
        if store.how == "require":
            return value
        value = self._out.cast(value, type or self._layout.storage(store.target.detail))
        if self._mask is None or store.how == "set" or store.target.operands[0] in self._in_lanes:
            return value
        return self._out.select(self._mask, value, literal(NEUTRAL[store.how], value.type, value.lanes))

    def _gather_up(self, total: Register, how: str, value: Register) -> None:
        self._out.store(total, self._combine(how, self._out.load(total, value.type, value.lanes), value))

    def _combine(self, how: str, old: Register, new: Register) -> Register:
        if how in ("add", "mul"):
            return self._out.binary(FLOAT[how], old, new)
        return self._out.select(
            self._out.binary("fcmp ogt" if how == "max" else "fcmp olt", old, new), old, new
        )

    def _put(self, store: Store, value: Register) -> None:
        out, how = self._out, store.how

        def update(address: Register, new: Register) -> None:
            old = new if how == "set" else out.load(address, new.type, new.lanes, self._mask)
            out.store(address, new if how == "set" else self._combine(how, old, new), self._mask)

        if how == "require":
            return self._require(value, literal(store.target.detail, "int"))
        (place,) = store.target.operands
        if place in self._in_a_row or not value.lanes:
            return update(self._address(store.target), value)
        if place not in self._in_lanes:
            start = [literal(NEUTRAL[how], value.type)] * (how in ("add", "mul"))
            name = f"vector.reduce.{_ACROSS_LANES[how]}.{value.suffix}"
            total = out.intrinsic(
                name, value._replace(lanes=0), *start, value, flags="reassoc" if start else "nnan"
            )
            return update(self._address(store.target), total)
        with self._each_lane(self._values[place], value) as (at, new):  # two may have one place
            return update(out.address(self._bases[store.target.detail], value.type, at), new)

    @contextmanager
    def _each_lane(self, *vectors: Register) -> Iterator[list[Register]]:
        out = self._out
        spills = [out.variable(vector) for vector in vectors]
        for spill, vector in zip(spills, vectors, strict=True):
            out.store(spill, vector)
        with out.loop(literal(0, "int"), self._live) as lane:
            pairs = zip(spills, vectors, strict=True)
            yield [out.load(out.address(spill, vector.type, lane), vector.type) for spill, vector in pairs]

    def _require(self, holds: Register, stop: Register) -> None:
        out = self._out
        with out.when(out.any(out.binary("xor", holds, 1), self._mask)):
            out.store(self._status, out.binary("or", out.load(self._status, "int"), stop))

    def _keep_least(self, *stores: Store) -> None:
        """The stores have the values and their places. Few lanes ever beat the last value that is kept."""
        out, count = self._out, self._values[stores[0].target.detail.sizes[-1]]
        rows, news = (
            [self._address(store.target) for store in stores],
            [self._splats[store.value] for store in stores],
        )
        last = out.load(out.address(rows[0], news[0].type, out.binary("sub", count, 1)), news[0].type)
        beats = out.binary("fcmp olt", news[0], out.splat(last, self._lanes))
        with (
            out.when(out.any(beats, self._mask)),
            self._each_lane(*news) as lane,
            out.when(out.binary("fcmp olt", lane[0], last)),
        ):
            carried = [out.variable(each) for each in lane]
            for place, each in zip(carried, lane, strict=True):
                out.store(place, each)
            with out.loop(literal(0, "int"), count) as rank:
                places = [out.address(row, each.type, rank) for row, each in zip(rows, lane, strict=True)]
                pairs = [
                    (out.load(a, each.type), out.load(b, each.type))
                    for a, b, each in zip(carried, places, lane, strict=True)
                ]
                swaps = out.binary("fcmp olt", *pairs[0])
                for carry, place, (new, old) in zip(carried, places, pairs, strict=True):
                    out.store(place, out.select(swaps, new, old))
                    out.store(carry, out.select(swaps, old, new))

    def _transpose(self, outer: Sequence[Scalar]) -> None:
        """Square blocks go through registers, whose lanes are interleaved until rows have become columns."""
        if outer:
            return self._repeat(outer[0], partial(self._transpose, outer[1:]))
        out, lanes, ((target, source, how),) = self._out, self._lanes, self._stores
        down, along = cast(Scalar, self._stage.vector), cast(Scalar, self._stage.across)
        stored, loaded = (self._layout.storage(access.detail) for access in (target, source))
        block, self._in_lanes, self._in_a_row = out.variable(literal(0, stored, lanes), lanes), set(), set()

        @contextmanager
        def rows(access: Scalar, of: Scalar, other: Scalar) -> Iterator[tuple[Register, Register, Register]]:
            mask = out.first_lanes(counts[other], lanes)
            with out.loop(literal(0, "int"), counts[of]) as row:
                self._values |= {of: out.binary("add", corner[of], row), other: corner[other]}
                for part in parts_of(access.operands):
                    self._compute(part)
                yield self._address(access), out.address(block, stored, out.binary("mul", row, lanes)), mask

        with out.loop(*self._ranges[down], lanes) as top, out.loop(*self._ranges[along], lanes) as left:
            corner = {down: top, along: left}
            counts = {
                each: out.lesser(out.binary("sub", self._ranges[each][1], at), lanes)
                for each, at in corner.items()
            }
            with rows(source, down, along) as (address, row, mask):
                out.store(row, out.cast(out.load(address, loaded, lanes, mask), stored))
            places = [out.address(block, stored, at * lanes) for at in range(lanes)]
            vectors, half = [out.load(place, stored, lanes) for place in places], lanes // 2
            for _ in range(half.bit_length()):
                vectors = [
                    out.shuffle(a, b, [start + at // 2 + at % 2 * lanes for at in range(lanes)])
                    for a, b in zip(vectors[:half], vectors[half:], strict=True)
                    for start in (0, half)
                ]
            for place, vector in zip(places, vectors, strict=True):
                out.store(place, vector)
            with rows(target, along, down) as (address, row, mask):
                new = out.load(row, stored, lanes)
                out.store(
                    address,
                    new if how == "set" else self._combine(how, out.load(address, stored, lanes, mask), new),
                    mask,
                )
        return None
