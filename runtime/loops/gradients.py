"""The gradient of stages is stages again: the same loops in reverse, adding to each load's gradient."""

import operator
from collections.abc import Callable, Collection, Sequence
from functools import reduce

from ..truth.scalars import Scalar, greater, where
from .stages import Buffer, Stage, Store, parts_of


def _inverse(value: Scalar) -> Scalar:
    """0 where the true slope is infinite."""
    return where(value > 0, 1 / greater(value, value.tiny), 0)


# From a result's gradient, the result and the operands, to the gradient of each operand.
_RULES: dict[str, Callable[..., Sequence[Scalar | None]]] = {
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "mul": lambda g, y, a, b: (g * b, g * a),
    "div": lambda g, y, a, b: (g / b, -(g / b) * y),
    "neg": lambda g, y, a: (-g,),
    "cast": lambda g, y, a: (g,),
    "where": lambda g, y, condition, a, b: (None, where(condition, g, 0), where(condition, 0, g)),
    "sqrt": lambda g, y, a: (g * 0.5 * _inverse(y),),
    "exp": lambda g, y, a: (g * y,),
    "expm1": lambda g, y, a: (g * a.apply("exp"),),
    "log": lambda g, y, a: (g * _inverse(a),),
    "log1p": lambda g, y, a: (g * _inverse(1 + a),),
}


def gradient_stages(
    stages: Sequence[Stage], gradients: dict[Buffer, Buffer], wanted: Collection[Buffer]
) -> list[Stage]:
    """`gradients` holds those of some buffers, and receives those of all between them and the `wanted`."""
    active, found = active_buffers(stages, wanted), []
    for stage in reversed(stages):
        seeds = [
            (store.value, gradients[store.buffer][store.target.operands])
            for store in stage.stores
            if store.buffer in gradients and store.buffer in active and store.buffer not in wanted
        ]
        if stores := gradient_stores(seeds, active, gradients):
            ends = (stage.vector, None) if stage.across is None else (stage.across, stage.vector)
            found.append(Stage(stage.loops, stores, *ends))
    return found


def active_buffers(stages: Sequence[Stage], wanted: Collection[Buffer]) -> set[Buffer]:
    """Those that have a derivative by the wanted ones."""
    active = set(wanted)
    for stage in stages:
        varying = _varying([store.value for store in stage.stores], active)
        active.update(store.buffer for store in stage.stores if store.buffer and store.value in varying)
    return active


def gradient_stores(
    seeds: Sequence[tuple[Scalar, Scalar]], active: Collection[Buffer], gradients: dict[Buffer, Buffer]
) -> tuple[Store, ...]:
    stores = []
    for load, slope in _pulled_back(seeds, active).items():
        total = gradients.setdefault(load.detail, Buffer(load.type, load.detail.sizes, mirrors=load.detail))
        stores.append(Store(total[load.operands], slope, "add"))
    return tuple(stores)


def _pulled_back(seeds: Sequence[tuple[Scalar, Scalar]], active: Collection[Buffer]) -> dict[Scalar, Scalar]:
    """For each load from an active buffer, its gradient, given that of some values."""
    varying, totals = _varying([value for value, _ in seeds], active), dict[Scalar, Scalar]()

    def send(part: Scalar, gradient: Scalar | None) -> None:
        if gradient is not None and part in varying:
            typed = gradient.to(part.type)
            totals[part] = totals[part] + typed if part in totals else typed

    for value, seed in seeds:
        send(value, seed)
    for part in reversed(varying):
        if part.operation == "sloped" and part in totals:
            for operand, slope in zip(part.operands[1::2], part.operands[2::2], strict=True):
                # A slope's first factor tends to vary as seldom as the gradient, and both can leave the loop.
                factors = slope.operands if slope.operation == "mul" else (slope,)
                send(operand, reduce(operator.mul, factors, totals[part]))
        elif part.operation != "load" and part in totals:
            gradients = _RULES[part.operation](totals[part], part, *part.operands)
            for operand, gradient in zip(part.operands, gradients, strict=True):
                send(operand, gradient)
    return {part: total for part, total in totals.items() if part.operation == "load"}


def _varying(roots: Sequence[Scalar], active: Collection[Buffer]) -> dict[Scalar, None]:
    """The parts that have a derivative, each after its operands."""
    found: dict[Scalar, None] = {}
    for part in parts_of(roots, with_slopes=True):
        if part.operation == "load":
            varies = part.detail in active
        else:
            operands = part.operands[1::2] if part.operation == "sloped" else part.operands
            varies = part.operation != "detach" and any(operand in found for operand in operands)
        if varies and part.type in ("f32", "f64"):
            found[part] = None
    return found
