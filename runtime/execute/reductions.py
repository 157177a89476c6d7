"""Running one aggregation, by the plan that suits the sizes at hand."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fol.errors import Span

from .. import thresholds
from ..kernels.shortcuts import Partial
from ..limits import Limits
from ..tensors.devices import CPU
from ..tensors.indexing import tensors
from ..tensors.reading import is_traced
from ..tensors.room import Windows, ask
from ..tensors.shapes import squeezed, unflattened
from ..truth.aggregators import Exponent, Reducer
from ..truth.groups import Groups, group
from .planning import Plan, Shape, Space, make_plan
from .tiling import Layout, Tiling, cut

MOST_PLANS = 256


class Origin(NamedTuple):
    """Where an aggregation comes from, for errors and for `explain`."""

    span: Span
    axioms: str = ""
    title: str = ""


@dataclass(frozen=True, eq=False)
class Reduction:
    """`body(*sizes, *inputs)` gives values with an axis for each size, their weights, and their segments."""

    body: Callable[..., tuple[Tensor, Tensor | None, Tensor | None]]
    reducer: Reducer
    vacuous: float  # the result for an empty group
    shape: Shape
    layouts: tuple[Layout, ...]
    lists: tuple[int, ...]  # the axes that are lists from a guard
    limits: Limits
    device: torch.device
    origin: Origin
    windows: Windows  # that its axes come from
    _plans: dict[Hashable, Plan] = field(default_factory=dict)

    def run(
        self, sizes: tuple[int, ...], parents: tuple[int, ...] | None, p: Exponent, *inputs: Any
    ) -> Tensor:
        """With `parents`, the one reduced axis is a list in segments, and becomes axes of those sizes."""
        reduced, groups = self.shape.reduced, 1 if parents is None else prod(parents)
        if 0 in sizes:
            results = self._empty(sizes, groups, inputs)
        else:
            results, _ = self._planned(sizes, groups, p, inputs)
        return squeezed(results, reduced) if parents is None else unflattened(results, reduced[0], parents)

    def plan(self, sizes: tuple[int, ...], p: Exponent | None, inputs: Sequence[Any] = ()) -> Plan:
        """Without `p`, it takes no shortcut. `inputs` that are wider than float32 only shrink its tiles."""
        offers = () if p is None else tuple([offer for offer in self.shape.shortcuts if offer.allows(p)])
        bytes_each, uncut = 4, 0
        for value, layout in zip(inputs, self.layouts, strict=False):
            for leaf in tensors(value) if layout else ():
                if leaf.is_floating_point():
                    bytes_each = max(bytes_each, leaf.element_size() * prod(leaf.shape[len(layout) :]))
                if not any(axis is not None for axis in layout):
                    uncut = max(uncut, leaf.numel())
        # Every tile pays for the gradient of an input that is not cut, so tiles are no smaller than those.
        cache_tile = max(thresholds.CACHE_TILE * 4 // bytes_each, uncut) if self.device == CPU else None
        key = (sizes, Space(self.limits.memory_budget // bytes_each, cache_tile), offers)
        if (plan := self._plans.get(key)) is None:
            if len(self._plans) >= MOST_PLANS:
                self._plans.clear()
            plan = self._plans[key] = make_plan(self.shape, *key)
        return plan

    def plan_in_loops(self, sizes: tuple[int, ...]) -> Plan:
        """Besides a scan's notes, loops hold what they read, its gradient, and a few sums for each result."""
        results = prod([size for axis, size in enumerate(sizes) if axis not in self.shape.reduced])
        held = 2 * sum(tensor.at(sizes) for tensor in self.shape.inputs) + 8 * results
        return Plan(None, None, prod(sizes), held, in_loops=True)

    def _planned(
        self, sizes: Sequence[int], groups: int, p: Exponent, inputs: Sequence[Any], may_contract: bool = True
    ) -> Partial:
        if is_traced():
            # Traced code cannot branch on underflow, and the tracing compiler fuses the whole by itself.
            if not self.shape.splittable or self.shape.elements(sizes) * 4 <= self.limits.memory_budget:
                return self._whole(sizes, groups, p, inputs)
            untraced: Callable[..., Partial] = torch.compiler.disable(self._planned)
            return untraced(sizes, groups, p, inputs)
        plan = self.plan(tuple(sizes), p if may_contract else None, inputs)
        if not may_contract:
            self.limits.allow(plan.visits, self.origin.span)
        if plan.excess:
            ask(int(plan.excess * self.limits.memory_budget), self.windows)

        def evaluate(tile: Sequence[int], pieces: Sequence[Any]) -> Partial:
            exponent, *pieces = pieces
            if plan.shortcut is None:
                return self._whole(tile, groups, exponent, pieces)
            found = plan.shortcut.aggregate(tile, pieces, exponent, self.vacuous)
            return found or self._planned(tile, groups, exponent, pieces, may_contract=False)

        if plan.tile is None:
            return evaluate(sizes, [p, *inputs])
        reduced = self.shape.reduced
        tiling = Tiling(evaluate, sizes, plan.tile, reduced, [(), *self.layouts])
        partials, masses = tiling.partials([p, *inputs])
        if all(plan.tile[axis] == sizes[axis] for axis in reduced):
            return partials, masses
        merged = merge(partials, masses, reduced, self.reducer, p, self.vacuous)
        return merged, masses.sum(reduced, keepdim=True)

    def _whole(self, sizes: Sequence[int], count: int, p: Exponent, inputs: Sequence[Any]) -> Partial:
        values, weights, segments = self.body(*sizes, *inputs)
        if values.shape != tuple(sizes):
            values = values.expand(sizes)
        groups = group(values, self.shape.reduced, weights, segments, count)
        return _reduce(values, groups, self.reducer, p, self.vacuous), groups.mass

    def _empty(self, sizes: Sequence[int], groups: int, inputs: Sequence[Any]) -> Tensor:
        """The body is run on no instances, which gives the type and links the inputs to the result."""
        values, _, _ = self.body(*[0] * len(sizes), *cut(inputs, self.layouts, [slice(0)] * len(sizes)))
        shape = [size if axis not in self.shape.reduced else groups for axis, size in enumerate(sizes)]
        return (values.unsqueeze(0)[:0].sum() + self.vacuous).expand(shape)


def _reduce(values: Tensor, groups: Groups, reducer: Reducer, p: Exponent, vacuous: float) -> Tensor:
    results = reducer.reduce(values, groups, p)
    return results.masked_fill(groups.mass == 0, vacuous) if isinstance(groups.mass, Tensor) else results


def merge(
    partials: Tensor, masses: Tensor, dims: tuple[int, ...], reducer: Reducer, p: Exponent, vacuous: float
) -> Tensor:
    """The aggregate of a whole from those of its parts: tiles, or the shards of several ranks."""
    weights = masses if reducer.averages else masses > 0
    return _reduce(partials, group(partials, dims, weights), reducer, p, vacuous)


class Work(NamedTuple):
    """One aggregation of a call."""

    reduction: Reduction
    sizes: tuple[int, ...]
    p: Exponent
    on_demand: bool  # it runs only for some values, as when an axiom is nearly false

    @property
    def plan(self) -> Plan:
        return self.reduction.plan(self.sizes, self.p)

    @property
    def noted_bytes(self) -> int:
        """What its loops hold until the backward pass, in every call."""
        return 0 if self.on_demand else self.reduction.reducer.noted_bytes * prod(self.sizes)


def check_work(limits: Limits, jobs: Sequence[tuple[Any, ...]]) -> Sequence[tuple[Any, ...]]:
    """Refuses a call that is too large before any of it is done, and whatever its values will be."""
    if sum([prod(job[1]) for job in jobs]) > limits.max_instances:
        planned = [(work.plan.visits, work) for work in (Work(*job) for job in jobs)]
        always = [(visits, work) for visits, work in planned if not work.on_demand]
        for entries in (always, *([entry] for entry in planned)):
            largest = max(entries, key=lambda entry: entry[0], default=planned[0])[1]
            limits.allow(sum(visits for visits, _ in entries), largest.reduction.origin.span)
    return jobs
