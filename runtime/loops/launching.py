"""From stages to a table of calls: where each buffer lies, and how a stage is shared among threads.

All of it follows from the sizes, rounded, and from the number of threads. So equal calls give equal bits.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

from ..tensors.sums import LONGEST_RUN
from ..truth.scalars import Scalar, number
from .arranging import Arrangement
from .assembly import BYTES
from .generating import KernelText, generate
from .machine import Machine
from .runner import integers_as_bytes, table_of
from .stages import (
    NEUTRAL,
    Buffer,
    Stage,
    Store,
    derived_size,
    direct_loop,
    factors_of,
    loop,
    loops_in,
    pitch,
    size_of_loop,
)
from .unrolling import unrolled

# A thread is worth waking for this many cycles, and a copy of its own for this many for each element.
CYCLES_PER_THREAD, CYCLES_PER_COPIED = 40_000, 2
# A long vector loop is cut into blocks, so that what its rows reread stays within this many bytes.
CACHED_BYTES, SHORTEST_BLOCK = 1 << 18, 256

# A lane adds up a row of at most this many steps in float32, and the rows in float64.
LONGEST_ROW = 256

KernelCall = list[int]


class Launch:
    """Stages as a table. Its bases are those of the earlier launch, then its tensors, then its arena."""

    def __init__(
        self,
        stages: Sequence[Stage],
        tensors: Sequence[Buffer],
        earlier: "Launch | None",
        arrangement: Arrangement,
        resources: "Resources",
    ) -> None:
        self._arrangement, self._resources = arrangement, resources
        first = earlier._base + 1 if earlier else 0
        self._base: int = first + len(tensors)
        # A home is a base, and an offset as a Python expression of the given sizes.
        self._homes: dict[Buffer, tuple[int, str]] = dict(earlier._homes) if earlier else {}
        self._homes |= {each: (at, "0") for at, each in enumerate(tensors, first)}
        self._offsets: list[str] = list(earlier._offsets) if earlier else []
        self._wide: set[Buffer | None] = set(earlier._wide) if earlier else set()
        self._end, self._entries = "0", dict[str, int]()
        self._phases: list[list[list[KernelCall]]] = []
        self._started: set[Buffer] = set()
        for stage in self._widened(stages):
            self._add(stage)
        self.table = table_of(self._phases)
        names: dict[str, Any] = {"pitch": pitch}
        exec(
            "\n ".join(
                ["def frame(given):", *self._offsets, f"return [{', '.join(self._entries)}], {self._end}"]
            ),
            names,
        )
        self._frame = names.pop("frame")

    def frame(self, given: Sequence[int]) -> tuple[bytes, int]:
        """The sizes and offsets that the kernels read, and the bytes of the arena."""
        numbers, arena = self._frame(given)
        return integers_as_bytes(numbers), arena

    def strides(self, buffer: Buffer) -> list[Scalar]:
        """And last the number of elements. Rows begin on a cache line, so no vector straddles one."""
        inner, root = self._arrangement.inner_axis(buffer), buffer
        while root.mirrors is not None:
            root = root.mirrors
        strides, step = [number(1, "int")] * len(buffer.sizes), number(1, "int")
        for axis in sorted(range(len(strides)), key=lambda axis: (axis != inner, -axis)):
            strides[axis] = step
            is_padded = (
                axis == inner and not root.is_tensor and self._arrangement.size(buffer.sizes[axis]) > 2
            )
            step = derived_size("pitch({})", buffer.sizes[axis]) if is_padded else step * buffer.sizes[axis]
        return [*strides, step]

    def storage(self, buffer: Buffer) -> str:
        return (
            "byte"
            if buffer.type == "bool"
            else "f64"
            if (buffer.flattens or buffer) in self._wide
            else buffer.type
        )

    def _widened(self, stages: Sequence[Stage]) -> list[Stage]:
        """A float32 sum of many terms drifts, so its buffer is held in float64."""
        terms: dict[Buffer | None, float] = {}
        for stage in stages:
            for store in stage.stores:
                if store.how == "add" and store.target.type == "f32":
                    others = set(stage.loops) - set(_own_loops(store.target))
                    in_lanes = stage.vector is not None and stage.vector not in loops_in(store.target)
                    each = prod(map(self._arrangement.size, others)) / (8 if in_lanes else 1)
                    terms[store.buffer] = terms.get(store.buffer, 0) + each
        self._wide |= {buffer for buffer, count in terms.items() if count > LONGEST_RUN}
        # A tensor has the type that it has, so its sum is held apart and copied at the end.
        stand_ins = {
            each: replace(each, is_tensor=False, mirrors=each)
            for each in terms
            if each in self._homes and each in self._wide and each
        }
        self._wide = (self._wide - set(stand_ins)) | set(stand_ins.values())

        def moved_store(store: Store) -> Store:
            return (
                store._replace(target=stand_ins[store.buffer][store.target.operands])
                if store.buffer in stand_ins
                else store
            )

        found = [stage._replace(stores=tuple(map(moved_store, stage.stores))) for stage in stages]
        return found + [self._copy(held, tensor, "set") for tensor, held in stand_ins.items()]

    def _add(self, stage: Stage) -> None:
        stores = list(stage.stores)
        for at, store in enumerate(stores):
            if store.buffer is not None and store.buffer not in self._started:
                self._started.add(store.buffer)
                is_only = sum(other.buffer is store.buffer for other in stores) == 1
                if store.how == "add" and is_only and _covers(store.target, stage.loops):
                    stores[at] = store._replace(how="set")
                elif store.how in NEUTRAL:
                    self._add(self._fill(store.buffer, store.how))
        stage = stage._replace(stores=tuple(stores))
        split, parts, copied = self._share(stage)
        blocks = self._blocks(stage, parts if split is stage.vector else 1)
        pieces = [
            (piece, self._source(piece), stands_for)
            for piece, stands_for in unrolled(stage, self._arrangement)
        ]
        tasks, merges = [], []
        for part in range(parts):
            twins = {each: replace(each, is_tensor=False, mirrors=each) for each in copied if part}
            self._wide |= {twin for each, twin in twins.items() if each in self._wide}
            fills = [self._fill(twin, copied[each]) for each, twin in twins.items()]
            tasks.append([self._call(fill, self._source(fill)) for fill in fills])
            for block in range(blocks):
                shares = {stage.vector: (block, blocks), split: (part, parts)}
                if split is stage.vector:
                    shares[split] = (part * blocks + block, parts * blocks)
                for piece, source, stands_for in pieces:
                    own = shares | {new: shares[old] for new, old in stands_for.items() if old in shares}
                    tasks[-1].append(self._call(piece, source, own, twins))
            merges += [self._copy(twin, each, copied[each]) for each, twin in twins.items()]
        if len(tasks) == 1 and self._phases and len(self._phases[-1]) == 1:
            self._phases[-1][0] += tasks[0]
        else:
            self._phases.append(tasks)
        for merge in merges:
            self._add(merge)

    def _share(self, stage: Stage) -> tuple[Scalar | None, int, dict[Buffer, Any]]:
        """The loop to split, into how many parts, and the buffers of which each part needs a copy."""
        arrangement = self._arrangement
        best: tuple[Scalar | None, int, dict[Buffer, Any]] = None, 1, {}
        least = cycles = arrangement.cycles(stage, stage.vector)
        for split in stage.unordered if cycles >= 2 * CYCLES_PER_THREAD else ():
            places: dict[Buffer, set[Hashable]] = {}
            for store in stage.stores:
                if store.buffer is not None and store.how != "set":
                    own = [
                        (at, index)
                        for at, (index, _) in enumerate(factors_of(store.target))
                        if direct_loop(index) is split
                    ]
                    places.setdefault(store.buffer, set()).add(
                        (own[0], len(factors_of(store.target))) if own else None
                    )
            hows = {store.buffer: store.how for store in stage.stores}
            copied = {each: hows[each] for each, found in places.items() if len(found) > 1 or None in found}
            elements = sum(prod(map(arrangement.size, each.sizes)) for each in copied)
            steps = arrangement.size(split) // (
                4 * arrangement.lanes(stage) if split in stage.in_lanes else 1
            )
            room = 1 + int(
                min(cycles / CYCLES_PER_COPIED, self._resources.spare_bytes / 8) // max(elements, 1)
            )
            parts = max(1, min(self._resources.threads, int(cycles // CYCLES_PER_THREAD), steps, room))
            # Rounded sizes hide how unevenly a short loop splits.
            cost = cycles / parts * (1 + parts / 8 / max(steps, 1)) + elements * (parts - 1) / 2
            # What all threads read goes from core to core. Splitting the longest loop keeps it on one.
            cost += (
                sum(
                    prod(map(arrangement.size, each.detail.sizes))
                    for each in stage.loads()
                    if split not in loops_in(each)
                )
                / 4
            )
            cost *= 0.95 if split is max(stage.loops, key=arrangement.size) else 1
            if cost < least and "least" not in copied.values():
                least, best = cost, (split, parts, copied)
        return best

    def _blocks(self, stage: Stage, parts: int) -> int:
        arrangement = self._arrangement
        if len(stage.loops) < 2 or stage.vector is not stage.loops[-1] or stage.across is not None:
            return 1
        accesses = [*stage.loads(), *(store.target for store in stage.stores if store.buffer)]
        reread = {
            each.detail
            for each in accesses
            if stage.vector in _own_loops(each) and not _covers(each, stage.loops)
        }
        held = sum(4 * prod(map(arrangement.size, each.sizes)) for each in reread) // parts
        return max(
            1, min(held // CACHED_BYTES, arrangement.size(stage.vector) // parts // SHORTEST_BLOCK, 256)
        )

    def _flat(self, buffer: Buffer) -> Scalar:
        """The buffer as one row, padding and all."""
        flat = Buffer(buffer.type, (self.strides(buffer)[-1],), is_tensor=True, flattens=buffer)
        self._started.add(flat)
        return flat[[loop("flat", flat.sizes[0])]]

    def _fill(self, buffer: Buffer, how: str) -> Stage:
        target = self._flat(buffer)
        return Stage(target.operands, (Store(target, number(NEUTRAL[how], buffer.type)),), *target.operands)

    def _copy(self, source: Buffer, buffer: Buffer, how: Any) -> Stage:
        target, value = self._flat(buffer), self._flat(source)
        value = Scalar("load", "f64", *value.operands, detail=value.detail) if source in self._wide else value
        return Stage(target.operands, (Store(target, value, how),), *target.operands)

    def _home(self, buffer: Buffer) -> tuple[int, str]:
        if buffer.flattens is not None:
            return self._home(buffer.flattens)
        if buffer not in self._homes:
            self._homes[buffer], end = (self._base, self._end), f"end{len(self._offsets)}"
            size = f"{_text(self.strides(buffer)[-1])} * {BYTES[self.storage(buffer)]}"
            self._offsets.append(f"{end} = {self._end} + ({size} + 63 & -64)")
            self._end = end
        return self._homes[buffer]

    def _source(self, stage: Stage) -> KernelText:
        lanes = self._arrangement.lanes(stage)
        steps = (
            self._arrangement.size(stage.loops[-1]) // (lanes if stage.loops[-1] is stage.vector else 1)
            if stage.loops
            else 0
        )
        return generate(stage, self, lanes, has_short_rows=steps <= LONGEST_ROW)

    def _call(
        self,
        stage: Stage,
        source: KernelText,
        shares: Mapping[Scalar | None, tuple[int, int]] | None = None,
        twins: Mapping[Buffer, Buffer] | None = None,
    ) -> KernelCall:
        def place(entry: str) -> int:
            return self._entries.setdefault(entry, len(self._entries))

        row = [self._resources.machine.address(source.text)]
        row += [each for index in stage.loops for each in (shares or {}).get(index, (0, 1))]
        row += [place(_text(size)) for size in source.sizes]
        for buffer in source.buffers:
            base, offset = self._home((twins or {}).get(buffer, buffer))
            row += [base, place(offset)]
        return row


class Resources(NamedTuple):
    machine: Machine
    threads: int
    spare_bytes: int  # for the threads' own copies


def _text(size: Scalar) -> str:
    if size.operation == "size":
        return f"given[{size.detail[1]}]" if size.detail[0] == "given" else str(size.detail[1])
    if size.operation == "derived":
        return str(size.detail[0].format(_text(size.detail[1])))
    return str(size.detail) if size.operation == "number" else " * ".join(map(_text, size.operands))


def _own_loops(access: Scalar) -> list[Scalar]:
    return [own for index, _ in factors_of(access) if (own := direct_loop(index))]


def _covers(access: Scalar, loops: Sequence[Scalar]) -> bool:
    """Whether the loops visit each element just once."""
    sizes = [size_of_loop(index) if index.operation == "loop" else None for index in access.operands]
    return (
        len(sizes) == len(loops) and set(access.operands) == set(loops) and sizes == list(access.detail.sizes)
    )
