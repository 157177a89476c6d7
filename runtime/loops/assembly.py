"""Writing LLVM's text: values, memory and counted loops. Only numbers and names of our own go into it."""

import ctypes
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ..truth.scalars import Type

TYPES = {
    "bool": "i1",
    "int": "i64",
    "f32": "float",
    "f64": "double",
    "byte": "i8",
    "i32": "i32",
    "ptr": "ptr",
}
BYTES = {"bool": 1, "byte": 1, "int": 8, "f32": 4, "f64": 8}
_SUFFIXES = {"bool": "i1", "int": "i64", "f32": "f32", "f64": "f64", "byte": "i8"}


class Register(NamedTuple):
    text: str
    type: str
    lanes: int = 0  # 0 for a scalar

    @property
    def kind(self) -> str:
        return f"<{self.lanes} x {TYPES[self.type]}>" if self.lanes else TYPES[self.type]

    @property
    def suffix(self) -> str:
        return f"v{self.lanes}" * bool(self.lanes) + _SUFFIXES[self.type]

    def __str__(self) -> str:
        return f"{self.kind} {self.text}"


def literal(value: float, type: str, lanes: int = 0) -> Register:
    if type in ("f32", "f64"):
        exact = ctypes.c_float(value).value if type == "f32" else value
        text = f"0x{struct.pack('>d', exact).hex()}"
    else:
        text = str(int(value))
    return Register(f"splat ({TYPES[type]} {text})" if lanes else text, type, lanes)


def counting(numbers: Iterable[int], type: str = "int") -> Register:
    texts = [f"{TYPES[type]} {each}" for each in numbers]
    return Register(f"<{', '.join(texts)}>", type, len(texts))


class Assembly:
    def __init__(self) -> None:
        self._variables: list[str] = []
        self._lines: list[str] = []
        self._declared: dict[str, None] = {}

    def text(self, head: str) -> str:
        return "\n".join([f"{head} nounwind {{", *self._variables, *self._lines, "}", *self._declared, ""])

    def line(self, text: str) -> None:
        self._lines.append(text)

    def new(self, text: str, type: str, lanes: int = 0) -> Register:
        self.line(f"%v{len(self._lines)} = {text}")
        return Register(f"%v{len(self._lines) - 1}", type, lanes)

    def binary(self, instruction: str, a: Register, b: Register | float) -> Register:
        b = b if isinstance(b, Register) else literal(b, a.type, a.lanes)
        return self.new(f"{instruction} {a}, {b.text}", "bool" if "cmp " in instruction else a.type, a.lanes)

    def select(self, condition: Register, a: Register, b: Register) -> Register:
        return self.new(f"select {condition}, {a}, {b}", a.type, a.lanes)

    def convert(self, instruction: str, value: Register, type: str) -> Register:
        return self.new(f"{instruction} {value} to {value._replace(type=type).kind}", type, value.lanes)

    def cast(self, value: Register, type: Type | str) -> Register:
        if value.type == type:
            return value
        if value.type in ("bool", "byte"):
            if type == "bool":
                return self.binary("icmp ne", value, 0)
            return self.convert("uitofp" if type in ("f32", "f64") else "zext", value, type)
        instruction = "sitofp" if value.type in ("int", "i32") else "fpext" if type == "f64" else "fptrunc"
        return self.convert(instruction, value, type)

    def intrinsic(
        self, name: str, result: Register | None, *arguments: Register, flags: str = ""
    ) -> Register:
        """`result` gives the type, and None none."""
        kind = result.kind if result else "void"
        self._declared[f"declare {kind} @llvm.{name}({', '.join(each.kind for each in arguments)})"] = None
        text = f"call {flags} {kind} @llvm.{name}({', '.join(map(str, arguments))})"
        if result is None:
            self.line(text)
            return arguments[0]
        return self.new(text, result.type, result.lanes)

    def splat(self, value: Register, lanes: int) -> Register:
        if value.lanes or not lanes:
            return value
        if not value.text.startswith("%"):
            return Register(f"splat ({value})", value.type, lanes)
        empty = Register("poison", value.type, lanes)
        first = self.new(f"insertelement {empty}, {value}, i64 0", value.type, lanes)
        return self.shuffle(first, empty, [0] * lanes)

    def shuffle(self, a: Register, b: Register, picks: Iterable[int]) -> Register:
        return self.new(f"shufflevector {a}, {b}, {counting(picks, 'i32')}", a.type, a.lanes)

    def variable(self, like: Register, count: int = 1) -> Register:
        self._variables.append(f"%m{len(self._variables)} = alloca {like.kind}, i32 {count}")
        return Register(f"%m{len(self._variables) - 1}", "ptr")

    def address(self, base: Register, type: str, place: Register | int) -> Register:
        place = place if isinstance(place, Register) else literal(place, "int")
        return self.new(f"getelementptr {TYPES[type]}, {base}, {place}", "ptr", place.lanes)

    def load(self, address: Register, type: str, lanes: int = 0, mask: Register | None = None) -> Register:
        """From a vector of addresses it gathers."""
        zero = literal(0, type, lanes)
        if not address.lanes and (mask is None or not lanes):
            return self.new(f"load {zero.kind}, {address}, align {BYTES.get(type, 1)}", type, lanes)
        name = f"gather.{zero.suffix}.v{lanes}p0" if address.lanes else f"load.{zero.suffix}.p0"
        return self.intrinsic(
            f"masked.{name}", zero, address, _UNALIGNED, mask or literal(1, "bool", lanes), zero
        )

    def store(self, address: Register, value: Register, mask: Register | None = None) -> None:
        if mask is None or not value.lanes:
            self.line(f"store {value}, {address}, align {BYTES.get(value.type, 1)}")
        else:
            self.intrinsic(f"masked.store.{value.suffix}.p0", None, value, address, _UNALIGNED, mask)

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        label = f"b{len(self._lines)}"
        self.line(f"br {condition}, label %{label}.then, label %{label}.end\n{label}.then:")
        yield
        self.line(f"br label %{label}.end\n{label}.end:")

    @contextmanager
    def loop(self, start: Register, end: Register, step: int = 1) -> Iterator[Register]:
        counter, label = self.variable(start), f"l{len(self._lines)}"
        self.store(counter, start)
        with self.when(self.binary("icmp slt", start, end)):
            self.line(f"br label %{label}\n{label}:")
            yield (index := self.load(counter, "int"))
            self.store(counter, following := self.binary("add nsw", index, step))
            again = self.binary("icmp slt", following, end)
            self.line(f"br {again}, label %{label}, label %{label}.end\n{label}.end:")

    def lesser(self, a: Register, b: Register | int) -> Register:
        b = b if isinstance(b, Register) else literal(b, "int")
        return self.select(self.binary("icmp slt", a, b), a, b)

    def any(self, holds: Register, mask: Register | None) -> Register:
        if not holds.lanes:
            return holds
        live = holds if mask is None else self.binary("and", holds, mask)
        return self.intrinsic(f"vector.reduce.or.{live.suffix}", live._replace(lanes=0), live)

    def first_lanes(self, count: Register, lanes: int) -> Register:
        """The mask of that many, which is at most all."""
        narrow = self.splat(self.convert("trunc", count, "i32"), lanes)
        return self.binary("icmp slt", counting(range(lanes), "i32"), narrow)


_UNALIGNED = literal(1, "i32")
