"""Building the stages of an aggregation: passes over its instances, and steps for each of its groups."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from ..truth.instances import Instances, Scanned, Step
from ..truth.scalars import Operand, Scalar, number, with_slopes
from .stages import Buffer, Stage, Stop, Store, replaced, size_of_loop


def store_all(stages: list[Stage], loops: Sequence[Scalar], value: Scalar, is_tensor: bool = False) -> Buffer:
    buffer = Buffer(value.type, tuple(map(size_of_loop, loops)), is_tensor)
    stages.append(Stage(tuple(loops), (Store(buffer[loops], value),)))
    return buffer


def requirement(loops: Iterable[Scalar], holds: Scalar, stop: Stop) -> Stage:
    return Stage(tuple(loops), (Store(number(stop, "int"), holds, "require"),))


class Passes:
    """Every result is a load at the place of an instance's group."""

    def __init__(
        self,
        stages: list[Stage],
        loops: Iterable[Scalar],
        groups: Sequence[Scalar],
        places: Sequence[Scalar] = (),
    ) -> None:
        """`groups` loop over the groups, and `places` are an instance's indexes along them, if others."""
        self._stages, self._loops, self._groups, self._places = stages, tuple(loops), groups, places or groups
        self._known: dict[Hashable, Scalar] = {}
        self._own: dict[Buffer, int] = {}  # and the stage that fills each
        self._last: dict[bool, int] = {}  # the latest pass, and the latest step

    def fold(self, how: Any, term: Scalar) -> Scalar:
        return self._add(how, term, self._loops, self._places)

    def kept(self, value: Scalar) -> Scalar:
        return self._add("set", value, tuple(self._groups), self._groups)

    def opaque_fold(self, how: Any, term: Scalar) -> Scalar:
        return self.fold(how, term.apply("detach"))

    def opaque_kept(self, value: Scalar) -> Scalar:
        return self.kept(value.apply("detach"))

    def noted(self, value: Scalar) -> Scalar:
        buffer = store_all(self._stages, self._loops, value.apply("detach"))
        self._own[buffer] = len(self._stages) - 1
        return buffer[self._loops]

    def expect(self, holds: Scalar) -> None:
        self._stages.append(requirement(self._groups, self._by_group(holds), Stop.NEAR_ZERO))

    def instances(
        self,
        values: Scalar,
        weights: Scalar | None,
        p: Operand,
        sign: int,
        count: Scalar | None,
        careful: bool,
    ) -> Instances:
        return Instances(
            values,
            weights,
            p,
            sign,
            count,
            fold=self.opaque_fold,
            kept=self.opaque_kept,
            noted=self.noted,
            scan=self.scan,
            expect=self.expect,
            careful=careful,
        )

    def scan(self, start: Sequence[Scalar], step: Step, *, backwards: bool = False) -> Scanned:
        state = [store_all(self._stages, self._groups, value)[self._places] for value in start]
        following, noted = step(state)
        notes = [Buffer(value.type, tuple(map(size_of_loop, self._loops)))[self._loops] for value in noted]
        stores = [
            Store(target, value.apply("detach"), "backwards" if backwards else "forwards")
            for target, value in zip([*state, *notes], [*following, *noted], strict=True)
        ]
        self._own |= {store.target.detail: len(self._stages) for store in stores}
        self._stages.append(Stage(self._loops, tuple(stores)))
        return Scanned(state, notes)

    def conclude(self, result: Scalar, slopes: Sequence[tuple[Scalar, Operand]]) -> Buffer:
        buffer = store_all(self._stages, self._groups, self._by_group(result.apply("detach")))
        stated = with_slopes(number(0, buffer.type), *slopes)
        self._stages.append(Stage(self._loops, (Store(buffer[self._places], stated, "slopes"),)))
        return buffer

    def _by_group(self, value: Scalar) -> Scalar:
        return replaced(
            [value],
            lambda part: (
                part.detail[self._groups] if part.operation == "load" and part.detail in self._own else part
            ),
        )[0]

    def _add(self, how: Any, value: Scalar, loops: tuple[Scalar, ...], places: Sequence[Scalar]) -> Scalar:
        if (how, value) not in self._known:
            is_pass, stages = how != "set", self._stages
            buffer = Buffer(value.type, tuple(map(size_of_loop, self._groups)))
            store = Store(buffer[places], value if is_pass else self._by_group(value), how)
            read = [self._own.get(load.detail, -1) for load in Stage(loops, (store,)).loads()]
            if (at := self._last.get(is_pass, -1)) > max(read, default=-1):
                stages[at] = stages[at]._replace(stores=(*stages[at].stores, store))
            else:
                at = self._last[is_pass] = len(stages)
                stages.append(Stage(loops, (store,)))
            self._own[buffer], self._known[how, value] = at, buffer[self._places]
        return self._known[how, value]
