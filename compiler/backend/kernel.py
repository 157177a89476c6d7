"""Where a quantifier's kernel ends: what is computed for each tile, and what once."""

from collections.abc import Callable, Sequence
from math import prod

import torch

from ...runtime.kernels.shortcuts import Footprint
from ...runtime.truth.aggregators import Reducer
from ...runtime.truth.logs import REFINED
from ..ir import build
from ..ir.nodes import Gather, Lazy, Map, Node, Pack, Ravel, Reduce, Run, Static, View
from ..ir.traversal import frontier, walk
from .emit import Graph


class Kernel:
    def __init__(self, node: Reduce, device: torch.device, is_kept: Callable[[Node], bool]) -> None:
        """`is_kept` tells the nodes that are kept from one call to the next if they stay outside."""
        self.node, self.device, self._is_kept = node, device, is_kept
        self._known: dict[Node, bool] = {}
        self.roots = [node.body, node.weights, node.segments]
        self.inputs = [found for found in frontier(self.roots, self.inside) if found not in node.sizes]
        self._parameters = [*node.sizes, *self.inputs]
        self.reduced = tuple(map(node.space.index, node.reduced))

    def inside(self, step: Node) -> bool:
        if step not in self._known:
            self._known[step] = self._decide(step)
        return self._known[step]

    def graph(self, name: str, results: Sequence[Node]) -> Graph:
        # Such as a mask, which lasts while there is one tile.
        keeps = any(map(self._is_kept, self.steps(results)))
        kept = set(filter(self._is_kept, self._parameters)) if keeps else None
        return Graph(name, self._parameters, results, self.device, kept)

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
    ) -> tuple[Graph, tuple[Footprint, ...], tuple[int, ...], Reducer]:
        """The fields that every Shortcut has."""
        return (
            self.graph(name, results),
            tuple(map(self.footprint, self.steps(computed))),
            self.reduced,
            self.node.reducer,
        )

    def _decide(self, step: Node) -> bool:
        space = set(self.node.space)
        if isinstance(step, Static | Pack | Lazy):
            return True
        if space.isdisjoint(step.axes) or any(
            build.fixed_size(axis) is None for axis in set(step.axes) - space
        ):
            return False
        if isinstance(step, View):  # unless it is the one that gives a table's axis a variable's name
            return self.inside(step.source) and space & set(step.source.axes) == space & set(step.axes)
        if isinstance(step, Run):  # a list in segments cannot be cut by the axes that it stands for
            return len(step.axes) > 1 and not step.parent_sizes
        if not isinstance(step, Map | Gather | Ravel):
            return False
        if isinstance(step, Map) and step.primitive is REFINED:
            estimate, _careful, _in_log = step.operands
            return self.inside(estimate)
        if isinstance(step, Gather) and not space.isdisjoint(
            step.source.axes[step.dim :][: len(step.indexes)]
        ):
            return False
        return len(step.axes) > 1 or (len(space) == 1 and not self._is_kept(step))
