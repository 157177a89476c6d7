"""Writing a kernel statement by statement, for loops in which each step needs the ones before it."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import cast

from ..truth.scalars import Operand, Scalar, Type, number
from .assembly import Assembly, Register
from .elementary import expanded
from .instructions import instruction
from .stages import parts_of, replaced


def held(register: Register) -> Scalar:
    return Scalar("register", cast(Type, register.type), detail=register)


class Writer:
    """An expression is computed each time that a statement uses it, unless it is `fixed` first."""

    def __init__(self) -> None:
        self.out = Assembly()

    def register(self, value: Operand) -> Register:
        return self._registers([value if isinstance(value, Scalar) else number(value, "int")])[0]

    def fixed(self, values: Sequence[Scalar]) -> tuple[Scalar, ...]:
        return tuple(map(held, self._registers(values)))

    def load(self, base: Register, place: Operand, type: str, lanes: int = 0) -> Scalar:
        loaded = self.out.load(self.out.address(base, type, self.register(place)), type, lanes)
        return held(self.out.convert("zext", loaded, "int") if type in ("i32", "byte") else loaded)

    def store(self, base: Register, place: Operand, value: Scalar, lanes: int = 0) -> None:
        address = self.out.address(base, value.type, self.register(place))
        self.out.store(address, self.out.splat(self.register(value), lanes))

    @contextmanager
    def loop(self, start: Operand, end: Operand, step: int = 1) -> Iterator[Scalar]:
        with self.out.loop(self.register(start), self.register(end), step) as index:
            yield held(index)

    def when(self, condition: Scalar) -> AbstractContextManager[None]:
        """For a vector, if it holds in any lane."""
        return self.out.when(self.out.any(self.register(condition), None))

    def _registers(self, roots: Sequence[Scalar]) -> list[Register]:
        roots, done = replaced(roots, expanded), dict[Scalar, Register]()
        for part in parts_of(roots):
            lanes = max([done[operand].lanes for operand in part.operands], default=0)
            done[part] = (
                part.detail
                if part.operation == "register"
                else instruction(self.out, part, lambda operand: self.out.splat(done[operand], lanes))  # noqa: B023
            )
        return [done[root] for root in roots]
