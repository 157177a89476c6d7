"""Unroll: four steps of an outer loop run side by side, and load and store once what they have in common."""

from collections.abc import Hashable, Sequence

from ..truth.scalars import Scalar
from .arranging import Arrangement
from .stages import Stage, Store, derived_size, loop, loops_in, narrowest, parts_of, replaced, size_of_loop

# Only a stage of this many cycles repays its larger kernel, and only a small body leaves it registers.
WORTH_UNROLLING, LARGEST_BODY, STEPS = 400_000, 64, 4


def unrolled(stage: Stage, arrangement: Arrangement) -> list[tuple[Stage, dict[Scalar, Scalar]]]:
    """Stages that together do the same; for each, the old loop that a new one stands for."""
    values = [store.value for store in stage.stores]
    accesses = [*stage.loads(), *(store.target for store in stage.stores if store.buffer)]
    moving = [loops for loops in map(loops_in, accesses) if stage.vector in loops]
    shared = {
        each: sum(each not in loops for loops in moving)
        for each in stage.loops[:-1]
        if arrangement.size(each) > 8
    }
    if (
        not any(shared.values())
        or stage.vector is not stage.loops[-1]
        or stage.stores[0].how == "least"
        or stage.is_scan
        or arrangement.cycles(stage, stage.vector) < WORTH_UNROLLING
        or sum(part.type != "int" and stage.vector in loops_in(part) for part in parts_of(values))
        > LARGEST_BODY
    ):
        return [(stage, {})]
    old = max(shared, key=shared.__getitem__)
    groups, rest = (
        loop(old, derived_size(f"({{}} {operator} {STEPS})", size_of_loop(old))) for operator in ("//", "%")
    )
    whole = derived_size(f"({{}} & -{STEPS})", size_of_loop(old))
    return [
        (_at(stage, old, groups, [groups * STEPS + step for step in range(STEPS)]), {groups: old}),
        (_at(stage, old, rest, [rest + whole]), {rest: old}),
    ]


def _at(stage: Stage, old: Scalar, new: Scalar, indexes: Sequence[Scalar]) -> Stage:
    stores: dict[Hashable, Store] = {}
    for step, index in enumerate(indexes):
        for at, store in enumerate(stage.stores):
            target, value = replaced(store[:2], lambda part: index if part is old else part)  # noqa: B023
            key = (at, target) if store.how == "add" else (at, step)
            stores[key] = Store(target, _sum(stores[key].value, value) if key in stores else value, store.how)
    return stage._replace(
        loops=tuple(new if each is old else each for each in stage.loops), stores=tuple(stores.values())
    )


def _sum(a: Scalar, b: Scalar) -> Scalar:
    return (narrowest(a) + narrowest(b)).to(a.type)
