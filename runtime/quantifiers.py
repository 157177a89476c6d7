"""Running one quantifier, by the plan that suits the sizes at hand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import torch
from torch import Tensor

from fol.errors import Span
from fol.runtime import costs
from fol.runtime.aggregators import Exponent, Mean, Reducer
from fol.runtime.costs import Limits
from fol.runtime.groups import Groups, group
from fol.runtime.indexing import tensors
from fol.runtime.logics import complement
from fol.runtime.logs import log_complement
from fol.runtime.means import quadratic_mean
from fol.runtime.planning import Plan, Shape, plan
from fol.runtime.shortcuts import conclude
from fol.runtime.tiling import Layout, Partial, Tiling, cut

# Above this, 1 - v has lost two digits, and is worked out again from the other side.
NEAR_ONE = 0.99


@dataclass(frozen=True, eq=False)
class Quantifier:
    """`body(*sizes, *inputs)` gives values with an axis for each size, their weights, and their segments."""

    body: Callable[..., tuple[Tensor, Tensor | None, Tensor | None]]
    reducer: Reducer
    vacuous: float  # the result for an empty group
    shape: Shape
    layouts: tuple[Layout, ...]
    limits: Limits
    device: torch.device
    span: Span
    title: tuple[str, str]  # the axioms and the aggregation, for `explain`
    lists: tuple[int, ...]  # the axes that are lists from a guard
    is_mean: bool = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "is_mean", self.reducer == Mean(in_log=False))

    def run(
        self, sizes: tuple[int, ...], parents: tuple[int, ...] | None, p: Exponent, *inputs: Any
    ) -> Tensor:
        """With `parents`, the one reduced axis is a list in segments, and becomes axes of those sizes."""
        reduced = self.shape.reduced
        groups = 1 if parents is None else prod(parents)
        instances = prod(sizes)
        if instances == 0:
            results = self._empty(sizes, groups, inputs)
        elif instances <= costs.SMALL and instances * 256 <= self.limits.memory_budget:
            values, weights, segments = self.body(*sizes, *inputs)
            # The default aggregators of a small theory, where every operation and every line counts.
            is_plain = weights is None and segments is None and self.is_mean and type(p) is float and p == 2
            if (
                is_plain
                and values.shape == sizes
                and costs.free_to_read(values)
                and (means := quadratic_mean(values, reduced)) is not None
            ):
                return means
            results, _ = self._aggregate(sizes, groups, p, values, weights, segments)
        else:
            results, _ = self._planned(sizes, groups, p, inputs, shortcuts=True)
        return results.squeeze(reduced) if parents is None else results.unflatten(reduced[0], parents)

    def plan(self, sizes: tuple[int, ...], p: float | None, inputs: Sequence[Any] = ()) -> Plan:
        """Without `p`, a plan that takes no shortcut."""
        bytes_each, uncut = 4, 0
        for value, layout in zip(inputs, self.layouts, strict=False):
            for leaf in tensors(value) if layout else ():
                if leaf.is_floating_point():
                    bytes_each = max(bytes_each, leaf.element_size() * prod(leaf.shape[len(layout) :]))
                if None in layout and all(axis is None for axis in layout):
                    uncut = max(uncut, leaf.numel())
        # Every tile pays for the gradient of an input that is not cut, so tiles are no smaller than those.
        cache_tile = max(costs.CACHE_TILE * 4 // bytes_each, uncut) if self.device.type == "cpu" else None
        return plan(self.shape, sizes, self.limits.memory_budget // bytes_each, cache_tile, p)

    def _planned(
        self, sizes: Sequence[int], groups: int, p: Exponent, inputs: Sequence[Any], shortcuts: bool
    ) -> Partial:
        if torch.compiler.is_compiling():
            # Traced code cannot branch on underflow, and the tracing compiler fuses the whole by itself.
            if self.shape.elements(sizes) * 4 <= self.limits.memory_budget:
                return self._whole(sizes, groups, p, inputs)
            untraced: Callable[..., Partial] = torch.compiler.disable(self._planned)
            return untraced(sizes, groups, p, inputs, shortcuts)
        costs.keep_freed_blocks()
        number = plain_number(p) if shortcuts else None
        chosen = self.plan(tuple(sizes), number, inputs)
        self.limits.allow(chosen.visits, self.span)

        def evaluate(tile: Sequence[int], pieces: Sequence[Any]) -> Partial:
            exponent, *pieces = pieces
            if chosen.shortcut is None or number is None:
                return self._whole(tile, groups, exponent, pieces)
            reducer = self.reducer
            sums = chosen.shortcut.sum_powers(tile, pieces, number, reducer.in_log, chosen.inner_tile)
            if sums is None:
                return self._planned(tile, groups, exponent, pieces, shortcuts=False)
            return conclude(sums, number, reducer.averages, reducer.in_log, self.vacuous), sums.mass

        if chosen.tile is None:
            return evaluate(sizes, [p, *inputs])
        reduced = self.shape.reduced
        tiling = Tiling(evaluate, sizes, chosen.tile, reduced, [(), *self.layouts])
        partials, masses = tiling.partials([p, *inputs])
        if all(chosen.tile[axis] == sizes[axis] for axis in reduced):
            return partials, masses
        return merge(partials, masses, reduced, self.reducer, p, self.vacuous), masses.sum(
            reduced, keepdim=True
        )

    def _whole(self, sizes: Sequence[int], count: int, p: Exponent, inputs: Sequence[Any]) -> Partial:
        return self._aggregate(sizes, count, p, *self.body(*sizes, *inputs))

    def _aggregate(
        self,
        sizes: Sequence[int],
        count: int,
        p: Exponent,
        values: Tensor,
        weights: Tensor | None,
        segments: Tensor | None,
    ) -> Partial:
        if values.shape != tuple(sizes):
            values = values.expand(sizes)
        groups = group(values, self.shape.reduced, weights, segments, count)
        return _reduce(values, groups, self.reducer, p, self.vacuous), groups.mass

    def _empty(self, sizes: Sequence[int], groups: int, inputs: Sequence[Any]) -> Tensor:
        """The body is run on no instances, which gives the type and links the inputs to the result."""
        window = [slice(0)] * len(sizes)
        values, _, _ = self.body(
            *[0] * len(sizes),
            *cut(inputs, self.layouts, window),
        )
        shape = [size if axis not in self.shape.reduced else groups for axis, size in enumerate(sizes)]
        return (values.unsqueeze(0)[:0].sum() + self.vacuous).expand(shape)


def plain_number(p: Exponent) -> float | None:
    """None for an exponent that needs a gradient, which the shortcuts do not give."""
    return None if isinstance(p, Tensor) and p.requires_grad else float(p)


def _reduce(values: Tensor, groups: Groups, reducer: Reducer, p: Exponent, vacuous: float) -> Tensor:
    results = reducer.reduce(values, groups, p)
    return results.masked_fill(groups.mass == 0, vacuous) if isinstance(groups.mass, Tensor) else results


def merge(
    partials: Tensor, masses: Tensor, dims: tuple[int, ...], reducer: Reducer, p: Exponent, vacuous: float
) -> Tensor:
    """The aggregate of a whole from those of its parts: tiles, or the shards of several ranks."""
    weights = masses if reducer.averages else masses > 0
    return _reduce(partials, group(partials, dims, weights), reducer, p, vacuous)


def with_the_rest(
    results: Tensor, mass: Tensor, sizes: Sequence[int], reducer: Reducer, p: Exponent, vacuous: float
) -> Tensor:
    """From the aggregates of `mass` instances to those of all, where the others have the vacuous value."""
    mass = mass.to(results.device).expand_as(results)
    partials = torch.stack([results, torch.full_like(results, vacuous)])
    masses = torch.stack([mass, float(prod(sizes)) - mass])
    return merge(partials, masses, (0,), reducer, p, vacuous).squeeze(0)


def unless_empty(results: Tensor, vacuous: float, *sizes: int) -> Tensor:
    return results * 0 + vacuous if 0 in sizes else results


def refined_complement(values: Tensor, carefully: Callable[[], Sequence[Tensor]], in_log: bool) -> Tensor:
    """1 - values; where that is nearly 0, the result of `carefully`, which is run only then."""
    plain = log_complement(values) if in_log else complement(values)
    near_one = NEAR_ONE - 1 if in_log else NEAR_ONE
    if costs.readable(values):
        count = values.numel()
        if count == 0 or not (values if count == 1 else values.detach().amax()).item() > near_one:
            return plain
    (careful,) = carefully()
    return torch.where(values > near_one, careful, plain)


def check_work(limits: Limits, jobs: Sequence[tuple[Quantifier, tuple[int, ...], Exponent]]) -> None:
    """Refuses a call that is too large before any of it is done."""
    if sum([prod(sizes) for _, sizes, _ in jobs]) > limits.max_instances:
        visits = [
            quantifier.plan(sizes, plain_number(p)).visits if prod(sizes) else 0
            for quantifier, sizes, p in jobs
        ]
        limits.allow(sum(visits), jobs[visits.index(max(visits))][0].span)
