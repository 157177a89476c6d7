"""Where a quantifier's kernel ends: what is computed for each tile, and what once."""

from collections.abc import Callable, Sequence
from math import prod

import torch

from fol.compiler import build
from fol.compiler.emit import Function
from fol.compiler.ir import (
    Gather,
    Lazy,
    Literal,
    Map,
    Node,
    Pack,
    Ravel,
    Reduce,
    Run,
    View,
    frontier,
    is_nothing,
    walk,
)
from fol.compiler.passes.keep_indexes import keep_indexes
from fol.runtime.shortcuts import Footprint


class Kernel:
    def __init__(self, node: Reduce, device: torch.device, is_kept: Callable[[Node], bool]) -> None:
        """`is_kept` tells the nodes that are kept from one call to the next if they stay outside."""
        self.node, self.device, self._is_kept = node, device, is_kept
        self._known: dict[Node, bool] = {}
        sizes = node.inputs[4].inputs
        self.inputs = [found for found in frontier(node.inputs[:3], self.inside) if found not in sizes]
        self._parameters = [*sizes, *self.inputs]
        self.reduced = tuple(map(node.space.index, node.reduced))

    def inside(self, step: Node) -> bool:
        if step not in self._known:
            self._known[step] = self._decide(step)
        return self._known[step]

    def function(self, name: str, results: Sequence[Node]) -> Function:
        if any(
            map(self._is_kept, self.steps(results))
        ):  # such as a mask, which lasts while there is one tile
            results = keep_indexes(
                results, self.device, {node: self._is_kept(node) for node in self._parameters}
            )
        return Function(name, self._parameters, results, self.device)

    def steps(self, results: Sequence[Node]) -> list[Node]:
        """The tensors that a tile computes for these results."""
        reached = walk(results, lambda step: self.inside(step) and not isinstance(step, Lazy))
        return [step for step in reached if self.inside(step) and isinstance(step, Map | Gather | Run)]

    def footprint(self, tensor: Node) -> Footprint:
        space = self.node.space
        others = [build.fixed_size(axis) or 1 for axis in tensor.axes if axis not in space]
        return Footprint(tuple(space.index(axis) for axis in tensor.axes if axis in space), prod(others))

    def offer(
        self, name: str, results: Sequence[Node], computed: Sequence[Node]
    ) -> tuple[Function, tuple[Footprint, ...], tuple[int, ...]]:
        """The fields that every Shortcut has."""
        return self.function(name, results), tuple(map(self.footprint, self.steps(computed))), self.reduced

    def _decide(self, step: Node) -> bool:
        space = set(self.node.space)
        if isinstance(step, Literal | Pack | Lazy):
            return True
        if space.isdisjoint(step.axes) or any(
            build.fixed_size(axis) is None for axis in set(step.axes) - space
        ):
            return False
        if isinstance(step, View):  # unless it is the one that gives a table's axis a variable's name
            return self.inside(step.inputs[0]) and space & set(step.inputs[0].axes) == space & set(step.axes)
        if isinstance(step, Run):  # a list in segments cannot be cut by the axes that it stands for
            return len(step.axes) > 1 and is_nothing(step.inputs[2])
        if not isinstance(step, Map | Gather | Ravel):
            return False
        if any(isinstance(part, Lazy) for part in step.inputs):
            return self.inside(step.inputs[0])
        if isinstance(step, Gather) and not space.isdisjoint(
            step.inputs[0].axes[step.dim :][: len(step.inputs) - 1]
        ):
            return False
        return len(step.axes) > 1 or (len(space) == 1 and not self._is_kept(step))


def operands(
    node: Node, function: Callable[..., torch.Tensor], inside: Callable[[Node], bool] = lambda _: True
) -> list[Node]:
    """Of a chain of that function."""
    found, stack = [], [node]
    while stack:
        node = stack.pop()
        if isinstance(node, Map) and node.function is function and inside(node):
            stack += reversed(node.inputs)
        else:
            found.append(node)
    return found
