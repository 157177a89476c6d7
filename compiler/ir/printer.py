"""The IR as text: a line for each node, with its axes."""

from collections.abc import Sequence
from typing import Any

import torch

from ...runtime.data.subjects import Subject
from ...runtime.truth.primitives import Primitive
from .nodes import NOTHING, Axis, Extent, Map, Node, Op, Static
from .traversal import walk

# By the first number of an axis's order: picked members, members, batches and labels, variables, tables.
_LETTERS = {-2: "n", -1: "m", 0: "k", 1: "i", 2: "t", 3: "u", 4: "v"}


def print_ir(roots: Sequence[Node]) -> str:
    names: dict[Node, str] = {}
    lines: list[str] = []

    def text(value: Any) -> str:
        if isinstance(value, Axis):
            return f"{_LETTERS[value.order[0]]}{value.order[1]}"
        if type(value) is tuple:
            return f"({', '.join(map(text, value))})"
        if isinstance(value, Node):
            return names[value]
        if isinstance(value, Subject):
            return repr(value.name)
        is_plain = isinstance(value, bool | int | float | str | Primitive | torch.dtype | torch.device | None)
        return repr(value) if is_plain else f"<{type(value).__name__}>"

    for node in walk(roots):
        match node:
            case Static(value=value):
                names[node] = text(value)
                continue
            case Extent(size=size):
                names[node] = names[size]
                continue
            case Op() | Map():
                right = f"{node.primitive}{text(node.operands)}"
            case _:
                shown = [(name, getattr(node, name)) for name, _ in type(node).layout[1:]]
                parts = [
                    f"{name}={text(value)}" for name, value in shown if value not in (NOTHING, (), False)
                ]
                right = f"{type(node).__name__}({', '.join(part for part in parts if '=<Ori' not in part)})"
        names[node] = f"%{len(lines)}"
        axes = f"[{', '.join(map(text, node.axes))}]" if node.axes else ""
        lines.append(f"{names[node]}{axes} = {right}")
    return "\n".join([*lines, f"return {', '.join(map(text, roots))}"])
