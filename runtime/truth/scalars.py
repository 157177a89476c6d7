"""Expressions on one instance's numbers: the scalar form of an operator, from which loops are generated."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, ClassVar, Literal
from weakref import WeakValueDictionary

from ..interning import interned

Type = Literal["bool", "int", "f32", "f64"]
_WIDTH: dict[Type, int] = {"bool": 0, "int": 1, "f32": 2, "f64": 3}


class Scalar:
    """Equal expressions are one object. A Python number takes the type of the operand beside it."""

    __slots__ = ("__weakref__", "detail", "operands", "operation", "type")
    _interned: ClassVar[WeakValueDictionary[Hashable, Scalar]] = WeakValueDictionary()
    operation: str
    type: Type
    operands: tuple[Scalar, ...]
    detail: Any

    def __new__(cls, operation: str, type: Type, *operands: Scalar, detail: Hashable = None) -> Scalar:
        found = cls._interned.get(key := (operation, type, operands, detail))
        if found is None:
            made = super().__new__(cls)
            made.operation, made.type, made.operands, made.detail = key
            found = interned(cls._interned, key, made)
        return found

    def to(self, type: Type) -> Scalar:
        if self.operation == "number":
            return number(self.detail, type)
        return self if type == self.type else Scalar("cast", type, self)

    def apply(
        self, function: Literal["neg", "not", "sqrt", "exp", "expm1", "log", "log1p", "detach"]
    ) -> Scalar:
        """A logarithm of 0 is LOG_ZERO, and `exp` stops short of infinity."""
        return Scalar(function, self.type, self)

    @property
    def tiny(self) -> float:
        return 2.0**-126 if self.type == "f32" else 2.0**-1022

    def equals(self, other: Operand) -> Scalar:
        return Scalar("eq", "bool", *alike(self, other))

    def __add__(self, other: Operand) -> Scalar:
        return _arithmetic("add", self, other, neutral=0)

    def __sub__(self, other: Operand) -> Scalar:
        return _arithmetic("sub", self, other, neutral=0)

    def __rsub__(self, other: float) -> Scalar:
        return _arithmetic("sub", other, self, neutral=0)

    def __mul__(self, other: Operand) -> Scalar:
        return _arithmetic("mul", self, other, neutral=1)

    def __truediv__(self, other: Operand) -> Scalar:
        return _arithmetic("div", self, other, neutral=1)

    def __rtruediv__(self, other: float) -> Scalar:
        return _arithmetic("div", other, self, neutral=1)

    def __neg__(self) -> Scalar:
        return self.operands[0] if self.operation == "neg" else self.apply("neg")

    def __lt__(self, other: Operand) -> Scalar:
        return Scalar("lt", "bool", *alike(self, other))

    def __le__(self, other: Operand) -> Scalar:
        return Scalar("le", "bool", *alike(self, other))

    def __gt__(self, other: Operand) -> Scalar:
        return Scalar("lt", "bool", *alike(other, self))

    def __ge__(self, other: Operand) -> Scalar:
        return Scalar("le", "bool", *alike(other, self))

    def __and__(self, other: Scalar) -> Scalar:
        return Scalar("and", "bool", self, other)

    def __or__(self, other: Scalar) -> Scalar:
        return Scalar("or", "bool", self, other)

    __radd__, __rmul__ = __add__, __mul__


Operand = Scalar | float


def number(value: float, type: Type) -> Scalar:
    return Scalar("number", type, detail=float(value) if _WIDTH[type] > 1 else int(value))


def alike(*operands: Operand) -> list[Scalar]:
    types = [operand.type for operand in operands if isinstance(operand, Scalar)]
    # Numbers alone have the types that torch gives them.
    types = types or ["f32" if isinstance(operand, float) else "int" for operand in operands]
    widest = max(types, key=_WIDTH.__getitem__)
    return [each.to(widest) if isinstance(each, Scalar) else number(each, widest) for each in operands]


def _arithmetic(operation: str, left: Operand, right: Operand, neutral: int) -> Scalar:
    a, b = alike(left, right)
    if b is number(neutral, b.type):
        return a
    if a is number(neutral, a.type) and operation in ("add", "mul"):
        return b
    return Scalar(operation, a.type, a, b)


def where(condition: Scalar, then: Operand, otherwise: Operand) -> Scalar:
    a, b = alike(then, otherwise)
    return Scalar("where", a.type, condition, a, b)


def lesser(a: Scalar, b: Operand) -> Scalar:
    """In a tie `b` is chosen, and gets the gradient."""
    return where(a < b, a, b)


def greater(a: Scalar, b: Operand) -> Scalar:
    return where(a > b, a, b)


def with_slopes(value: Scalar, *pairs: tuple[Scalar, Operand]) -> Scalar:
    """The value, with these derivatives by these operands in place of those that its expression has."""
    typed = [(operand, alike(slope, value)[0]) for operand, slope in pairs]
    return Scalar("sloped", value.type, value, *[part for pair in typed for part in pair])


def raised(base: Scalar, p: Operand) -> Scalar:
    """For a base of at least 0."""
    if isinstance(p, Scalar) or 2 * p != int(2 * p) or abs(p) > 16:
        return (base.apply("log") * p).apply("exp")
    if p < 0:
        return raised(1 / base, -p)
    if p <= 1:
        return base if p == 1 else base.apply("sqrt") if p else number(1, base.type)
    return raised(base * base, p // 2) * raised(base, p % 2) if p >= 2 else base * base.apply("sqrt")
