"""Arrange: each stage gets the loop to run in vector lanes, and each buffer a layout that suits its readers.

Where a stage needs a buffer in another layout, it works on a transposed copy.
"""

from collections.abc import Hashable, Mapping, Sequence
from math import prod

from ..truth.scalars import Scalar
from .stages import (
    Buffer,
    Stage,
    Store,
    direct_loop,
    factors_of,
    loop,
    loops_in,
    parts_of,
    raveled,
    replaced,
    size_at,
    size_of_loop,
)

# In cycles: an element of a transposing copy, one that is gathered, and entering an innermost loop.
TRANSPOSED, GATHERED, ROW = 0.5, 1.5, 8
_CYCLES = {
    "div": 3,
    "sqrt": 5,
    "exp": 7,
    "expm1": 7,
    "log": 11,
    "log1p": 11,
    "loop": 0,
    "size": 0,
    "number": 0,
}


class Arrangement:
    def __init__(self, stages: Sequence[Stage], given: Sequence[int], lanes: int) -> None:
        """`given` are the sizes, roughly."""
        self._given, self._lanes = given, lanes
        self._inner: dict[Buffer, int] = {}  # the axis that is last in memory
        self._copies: dict[Hashable, Buffer] = {}
        self.stages: list[Stage] = []
        for stage in stages:  # until the readers have their say, each result is laid out like its source
            loops = [along for load in stage.loads() if (along := self._contiguous_loop(load))]
            self._lay_out(stage, max(loops, key=self.size, default=None))
        wishes: dict[Buffer, set[int]] = {}
        vectors = [self._choose_vector(stage, wishes) for stage in reversed(stages)][::-1]
        self._inner = {}
        for stage, vector in zip(stages, vectors, strict=True):
            self._lay_out(stage, vector, wishes)
            self._add(stage, vector)

    def size(self, size: Scalar) -> int:
        return size_at(size_of_loop(size) if size.operation == "loop" else size, self._given)

    def inner_axis(self, buffer: Buffer) -> int:
        while buffer.mirrors is not None:
            buffer = buffer.mirrors
        return len(buffer.sizes) - 1 if buffer.is_tensor else self._inner.get(buffer, len(buffer.sizes) - 1)

    def lanes(self, stage: Stage) -> int:
        sizes = [self.size(each) for each in (stage.vector, stage.across) if each is not None]
        return min(self._lanes, 8) if min(sizes, default=1) <= 8 else self._lanes

    def cycles(self, stage: Stage, vector: Scalar | None) -> float:
        """About how long the stage takes."""
        instances, length = prod(map(self.size, stage.loops)), self.size(vector) if vector else 1
        if stage.across is not None:
            return TRANSPOSED * instances
        parts = parts_of([store.value for store in stage.stores], stage.stores[0].how == "slopes")
        work = sum(_CYCLES.get(part.operation, 0.4) for part in parts) + len(stage.stores)
        scattered = [
            access
            for access in _accesses(stage)
            if vector in loops_in(access) and _axis_along(access, vector) is None
        ]
        rows = instances / max(length, 1) * (ROW + work * -(-length // self._lanes))
        return rows + GATHERED * len(scattered) * instances

    def _choose_vector(self, stage: Stage, wishes: dict[Buffer, set[int]]) -> Scalar | None:
        def cost(vector: Scalar) -> float:
            copies = [load for load in stage.loads() if self._is_across(load, vector)]
            for store in stage.stores:
                if store.buffer is not None:
                    wished = (
                        {self.inner_axis(store.buffer)}
                        if store.buffer.is_tensor
                        else wishes.get(store.buffer)
                    )
                    copies += [store.target] * len((wished or set()) - {_axis_along(store.target, vector)})
            return self.cycles(stage, vector) + TRANSPOSED * sum(map(self._elements, copies))

        is_search = stage.stores[0].how == "least"  # whose lanes must all belong to one group
        choices = stage.loops[-1:] if is_search else stage.unordered[::-1]
        if stage.is_scan:  # each step would wait for the masked store of the one before
            choices = tuple(each for each in choices if self.size(each) >= self._lanes)
        vector = min(choices, key=cost, default=None) if len(choices) != 1 else choices[0]
        for load in stage.loads(with_slopes=True):
            if (axis := _axis_along(load, vector)) is not None:
                wishes.setdefault(load.detail, set()).add(axis)
        return vector

    def _lay_out(
        self, stage: Stage, vector: Scalar | None, wishes: Mapping[Buffer, set[int]] | None = None
    ) -> None:
        for store in stage.stores:
            if store.buffer is not None and store.how != "least":
                axis = _axis_along(store.target, vector)
                choices = [axis] if axis is not None else sorted((wishes or {}).get(store.buffer, ()))
                if choices:
                    self._inner.setdefault(store.buffer.mirrors or store.buffer, choices[-1])

    def _add(self, stage: Stage, vector: Scalar | None) -> None:
        instances, after = prod(map(self.size, stage.loops)), []

        def needs_copy(access: Scalar) -> bool:
            return self._is_across(access, vector) and 64 <= self._elements(access) <= 4 * instances

        def read(part: Scalar) -> Scalar:
            if part.operation != "load" or part not in loaded or not needs_copy(part):
                return part
            whole, copy, stepping = self._copy_for(part, vector)
            key = (whole, stepping.vector)
            if key not in self._copies:
                self._copies[key] = copy.detail
                self.stages.append(stepping._replace(stores=(Store(copy.detail[stepping.loops], whole),)))
            return self._copies[key][copy.operands]

        # A scan reads what it writes.
        loaded, stores = set(stage.loads()).difference(store.target for store in stage.stores), []
        values = replaced([store.value for store in stage.stores], read)
        for (target, _, how), value in zip(stage.stores, values, strict=True):
            is_whole = how == "set" and all(direct_loop(index) for index, _ in factors_of(target))
            if (how == "add" or is_whole) and needs_copy(target):
                whole, target, (loops, _, own, others) = self._copy_for(target, vector)
                after.append(Stage(loops, (Store(whole, target.detail[loops], how),), others, own))
            stores.append(Store(target, value, how))
        others_ = [each for each in stage.loops if each is not vector]
        # A short vector loop goes outside, so that its sums stay in registers.
        is_short = vector is not None and self.size(vector) <= self._lanes and stage.stores[0].how != "least"
        order = [vector, *others_] if is_short else [*others_, vector]
        self.stages += [Stage(tuple(filter(None, order)), tuple(stores), vector), *after]

    def _copy_for(self, access: Scalar, vector: Scalar | None) -> tuple[Scalar, Scalar, Stage]:
        """The access for the loops of a copy, the same access into that copy, and those loops."""
        factors = factors_of(access)
        directs = [direct_loop(index) for index, _ in factors]
        loops = [
            loop(at, size_of_loop(own) if own else size)
            for at, (own, (_, size)) in enumerate(zip(directs, factors, strict=True))
        ]
        steps = iter(
            new + index.operands[1] if own and own is not index else new
            for new, own, (index, _) in zip(loops, directs, factors, strict=True)
        )
        indexes = [
            raveled([(next(steps), size) for size in index.operands[1::2]])
            if index.operation == "ravel"
            else next(steps)
            for index in access.operands
        ]
        whole, copy = access.detail[indexes], Buffer(access.type, tuple(map(size_of_loop, loops)))
        self._inner[copy] = directs.index(vector)
        moved_access = copy[[own or index for own, (index, _) in zip(directs, factors, strict=True)]]
        return (
            whole,
            moved_access,
            Stage(tuple(loops), (), loops[self._inner[copy]], self._contiguous_loop(whole)),
        )

    def _contiguous_loop(self, access: Scalar) -> Scalar | None:
        if not access.operands:
            return None
        index = access.operands[self.inner_axis(access.detail)]
        return direct_loop(index.operands[-2] if index.operation == "ravel" else index)

    def _is_across(self, access: Scalar, vector: Scalar | None) -> bool:
        return _axis_along(access, vector) is not None and self._contiguous_loop(access) is not vector

    def _elements(self, access: Scalar) -> int:
        return prod(self.size(direct_loop(index) or size) for index, size in factors_of(access))


def _accesses(stage: Stage) -> list[Scalar]:
    loads = [load for load in stage.loads() if load.type != "int"]
    return [*loads, *(store.target for store in stage.stores if store.buffer)]


def _axis_along(access: Scalar, vector: Scalar | None) -> int | None:
    """The buffer's axis that the loop steps along, if it moves no other index."""
    if vector is None or access.operation != "load":
        return None
    moving = [index for index, _ in factors_of(access) if vector in loops_in(index)]
    if len(moving) != 1 or direct_loop(moving[0]) is not vector:
        return None
    return next(axis for axis, index in enumerate(access.operands) if vector in loops_in(index))
