"""What loops are made of. A stage is a nest of loops that stores expressions, which load from buffers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntFlag
from math import inf, prod
from typing import Literal, NamedTuple

from ..truth.scalars import Scalar, Type

# "slopes" stores nothing: it says how the buffer, which other stores fill, depends on the instances.
# "require" stops the run where its value is false, and "least" keeps the few smallest with their places.
# A stage of SCANS sets a state from its value one step before. The first store is a part of that state.
How = Literal["set", "add", "mul", "max", "min", "slopes", "require", "least", "forwards", "backwards"]
SCANS = ("forwards", "backwards")
NEUTRAL: dict[str, float] = {"add": 0.0, "mul": 1.0, "max": -inf, "min": inf, "least": 3.0}


class Stop(IntFlag):
    """Why a run ended early."""

    UNFIT = 1  # a NaN, a truth out of range, or an index past its axis
    NEAR_ZERO = 2  # a complement needs to be worked out from the other side, or a chance in logarithms


@dataclass(eq=False)
class Buffer:
    type: Type
    sizes: tuple[Scalar, ...]
    is_tensor: bool = False  # then it is contiguous in this order; other buffers are laid out as suits
    mirrors: Buffer | None = None  # it has that one's layout
    flattens: Buffer | None = None  # it is that one's memory as one row

    def __getitem__(self, indexes: Sequence[Scalar]) -> Scalar:
        return Scalar("load", self.type, *indexes, detail=self)


class Store(NamedTuple):
    target: Scalar  # the load that would read it back; for "require", the Stop as a number
    value: Scalar
    how: How = "set"

    @property
    def buffer(self) -> Buffer | None:
        return None if self.how == "require" else self.target.detail


class Stage(NamedTuple):
    loops: tuple[Scalar, ...]  # the outermost first
    stores: tuple[Store, ...]
    vector: Scalar | None = None  # the loop whose steps are the lanes of a vector
    across: Scalar | None = None  # for a transposing copy, the loop along which the source is contiguous

    @property
    def in_lanes(self) -> tuple[Scalar | None, Scalar | None]:
        """The loops that advance by whole vectors."""
        return self.vector, self.across

    @property
    def is_scan(self) -> bool:
        return self.stores[0].how in SCANS

    @property
    def unordered(self) -> tuple[Scalar, ...]:
        """The loops whose steps may run side by side. Those of a scan go over its states."""
        if not self.is_scan:
            return self.loops
        return tuple(each for each in self.loops if each in self.stores[0].target.operands)

    def loads(self, with_slopes: bool = False) -> list[Scalar]:
        roots = [part for store in self.stores for part in (*store.target.operands, store.value)]
        with_slopes = with_slopes or self.stores[0].how == "slopes"
        return [part for part in parts_of(roots, with_slopes) if part.operation == "load"]


def given_size(place: int) -> Scalar:
    """One of the sizes that a call brings."""
    return Scalar("size", "int", detail=("given", place))


def fixed_size(size: int) -> Scalar:
    """Passed at run time all the same, so that one kernel serves every size."""
    return Scalar("size", "int", detail=("fixed", size))


def derived_size(template: str, size: Scalar) -> Scalar:
    """A Python expression of a size, which is worked out before the run."""
    return Scalar("derived", "int", detail=(template, size))


def narrowest(value: Scalar) -> Scalar:
    """A float32 value, before it was widened to be summed."""
    while value.operation == "detach":
        value = value.operands[0]
    return value.operands[0] if value.operation == "cast" and value.operands[0].type == "f32" else value


def loop(name: Hashable, size: Scalar) -> Scalar:
    return Scalar("loop", "int", detail=(name, size))


def size_of_loop(index: Scalar) -> Scalar:
    size: Scalar = index.detail[1]
    return size


def checked(index: Scalar, size: Scalar) -> Scalar:
    """An index that is not below the size reads place 0, and stops the run."""
    return Scalar("checked", "int", index, size)


def raveled(factors: Sequence[tuple[Scalar, Scalar]]) -> Scalar:
    """The row-major position of indexes, each with its size."""
    return Scalar("ravel", "int", *[part for factor in factors for part in factor])


def factors_of(load: Scalar) -> list[tuple[Scalar, Scalar]]:
    """Each index of a load and its size, with row-major positions taken apart."""
    found: list[tuple[Scalar, Scalar]] = []
    for index, size in zip(load.operands, load.detail.sizes, strict=True):
        parts = index.operands if index.operation == "ravel" else (index, size)
        found += zip(parts[::2], parts[1::2], strict=True)
    return found


def direct_loop(index: Scalar) -> Scalar | None:
    """The loop, if the index is one or one plus an offset."""
    first = index.operands[0] if index.operation == "add" and index.operands[1].operation == "size" else index
    return first if first.operation == "loop" else None


def parts_of(roots: Iterable[Scalar], with_slopes: bool = False) -> list[Scalar]:
    """Every expression once, after its operands. Stated slopes are no part of a value."""
    found: dict[Scalar, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        part, is_ready = stack.pop()
        if is_ready:
            found[part] = None
        elif part not in found:
            operands = part.operands[:1] if part.operation == "sloped" and not with_slopes else part.operands
            stack += [(part, True), *[(operand, False) for operand in reversed(operands)]]
    return list(found)


def loops_in(index: Scalar) -> set[Scalar]:
    return {part for part in parts_of([index]) if part.operation == "loop"}


def replaced(
    roots: Sequence[Scalar], rule: Callable[[Scalar], Scalar], with_slopes: bool = True
) -> list[Scalar]:
    """Applies the rule from the leaves up."""
    done: dict[Scalar, Scalar] = {}
    for part in parts_of(roots, with_slopes):
        operands = [done.get(operand, operand) for operand in part.operands]
        done[part] = rule(Scalar(part.operation, part.type, *operands, detail=part.detail))
    return [done[root] for root in roots]


def size_at(size: Scalar, given: Sequence[int]) -> int:
    if size.operation == "size":
        source, number = size.detail
        return int(given[number] if source == "given" else number)
    if size.operation == "derived":  # roughly
        return size_at(size.detail[1], given)
    return (
        int(size.detail)
        if size.operation == "number"
        else prod(size_at(part, given) for part in size.operands)
    )


def pitch(length: int) -> int:
    """From one row to the next: whole vectors, but no power of two, as such rows evict one another."""
    padded = 8 if length <= 8 else length + 15 & -16
    return padded if padded % 256 else padded + 16


def needed_for(stages: Sequence[Stage], buffers: Iterable[Buffer], checks: bool) -> list[Stage]:
    """The stores that these buffers, and with `checks` the requirements, depend on."""
    wanted: set[Buffer | None] = {*buffers, *[None] * checks}
    kept = []
    for stage in reversed(stages):
        stores = tuple(store for store in stage.stores if store.buffer in wanted and store.how != "slopes")
        if stores:
            kept.append(stage if stage.is_scan else stage._replace(stores=stores))
            wanted.update(load.detail for load in kept[-1].loads())
    return kept[::-1]
