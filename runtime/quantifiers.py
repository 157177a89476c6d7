"""Running one quantifier, by the plan that suits the sizes at hand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor

from fol.errors import Span
from fol.runtime import costs
from fol.runtime.aggregators import Exponent, Reducer
from fol.runtime.contraction import SMALLEST_EXPONENT, Contraction, letter, root
from fol.runtime.costs import Limits
from fol.runtime.groups import Groups, group
from fol.runtime.indexing import ravel, tensors, unravel
from fol.runtime.logics import complement
from fol.runtime.logs import log_complement
from fol.runtime.planning import Plan, Shape, plan
from fol.runtime.tiling import Layout, Partial, Tiling, cut, extents, windows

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
    span: Span
    title: tuple[str, str]  # the axioms and the aggregation, for `explain`
    listed: bool  # whether an axis is a list from a guard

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
            results, _ = self._whole(sizes, groups, p, inputs)
        else:
            results, _ = self._planned(sizes, groups, p, inputs, contract=True)
        return results.squeeze(reduced) if parents is None else results.unflatten(reduced[0], parents)

    def least(self, sizes: tuple[int, ...], _parents: None, _p: Exponent, *inputs: Any) -> list[Tensor]:
        """The smallest values, then their index on each reduced axis, which are the last axes.

        Excluded instances count as 2.
        """
        kept, reduced = sizes[: self.shape.reduced[0]], sizes[self.shape.reduced[0] :]
        count = min(getattr(self.reducer, "count", 1), prod(reduced))
        device = _device(inputs)
        best = torch.full((*kept, count), 3.0, dtype=torch.float64, device=device)
        places = best.new_zeros(best.shape, dtype=torch.long)
        tile = self.plan(sizes, 1.0, device, inputs).tile or sizes
        for window in windows(sizes, tile) if count else ():
            shape = extents(window)
            values, passes, _ = self.body(
                *shape,
                *cut(inputs, self.layouts, window),
            )
            values = (values if passes is None else values.where(passes, 2)).expand(shape).flatten(len(kept))
            values, found = values.topk(min(count, values.shape[-1]), largest=False)
            starts = [part.start for part in window[len(kept) :]]
            found = ravel(
                [
                    index + start
                    for index, start in zip(unravel(found, shape[len(kept) :]), starts, strict=True)
                ],
                reduced,
            )
            rows = window[: len(kept)]
            best[rows], order = torch.cat([best[rows], values], -1).topk(count, largest=False)
            places[rows] = torch.cat([places[rows], found], -1).gather(-1, order)
        return [best, *unravel(places, reduced)]

    def plan(
        self,
        sizes: tuple[int, ...],
        p: Exponent,
        device: torch.device,
        inputs: Sequence[Any] = (),
        contract: bool = True,
    ) -> Plan:
        bytes_each, uncut = 4, 0
        for value, layout in zip(inputs, self.layouts, strict=False):
            for leaf in tensors(value) if layout else ():
                if leaf.is_floating_point():
                    bytes_each = max(bytes_each, leaf.element_size() * prod(leaf.shape[len(layout) :]))
                if None in layout and all(axis is None for axis in layout):
                    uncut = max(uncut, leaf.numel())
        # Every tile pays for the gradient of an input that is not cut, so tiles are no smaller than those.
        cache_tile = max(costs.CACHE_TILE * 4 // bytes_each, uncut) if device.type == "cpu" else None
        contract = (
            contract
            and not (isinstance(p, Tensor) and p.requires_grad)
            and abs(float(p)) >= SMALLEST_EXPONENT
        )
        return plan(self.shape, sizes, self.limits.memory_budget // bytes_each, cache_tile, contract)

    def _planned(
        self, sizes: Sequence[int], groups: int, p: Exponent, inputs: Sequence[Any], contract: bool
    ) -> Partial:
        if torch.compiler.is_compiling():
            # Traced code cannot branch on underflow, and the tracing compiler fuses the whole by itself.
            if self.shape.elements(sizes) * 4 <= self.limits.memory_budget:
                return self._whole(sizes, groups, p, inputs)
            untraced: Callable[..., Partial] = torch.compiler.disable(self._planned)
            return untraced(sizes, groups, p, inputs, contract)
        chosen = self.plan(tuple(sizes), p, _device(inputs), inputs, contract)
        self.limits.allow(chosen.visits, self.span)

        def evaluate(tile: Sequence[int], pieces: Sequence[Any]) -> Partial:
            exponent, *pieces = pieces
            if chosen.contraction is None:
                return self._whole(tile, groups, exponent, pieces)
            contracted = self._contract(chosen.contraction, tile, float(exponent), pieces)
            return contracted or self._planned(tile, groups, exponent, pieces, contract=False)

        if chosen.tile is None:
            return evaluate(sizes, [p, *inputs])
        reduced = self.shape.reduced
        tiling = Tiling(evaluate, sizes, chosen.tile, reduced, [(), *self.layouts], self.limits.memory_budget)
        partials, masses = tiling.partials([p, *inputs])
        if all(chosen.tile[axis] == sizes[axis] for axis in reduced):
            return partials, masses
        return merge(partials, masses, reduced, self.reducer, p, self.vacuous), masses.sum(
            reduced, keepdim=True
        )

    def _whole(self, sizes: Sequence[int], count: int, p: Exponent, inputs: Sequence[Any]) -> Partial:
        values, weights, segments = self.body(*sizes, *inputs)
        if values.shape != tuple(sizes):
            values = values.expand(sizes)
        groups = group(values, self.shape.reduced, weights, segments, count)
        return _reduce(values, groups, self.reducer, p, self.vacuous), groups.mass

    def _contract(
        self, contraction: Contraction, sizes: Sequence[int], p: float, inputs: Sequence[Any]
    ) -> Partial | None:
        contracted = contraction.sum_powers(sizes, inputs, p, self.reducer.in_log)
        if contracted is None:
            return None
        sums, counts, dtype = contracted
        reduced = self.shape.reduced
        summed = set("".join(contraction.factors + contraction.masks))
        if counts is None:
            mass: float | Tensor = prod(sizes[axis] for axis in reduced)
            means = sums / prod(sizes[axis] for axis in reduced if letter(axis) in summed)
        else:
            mass = counts.to(dtype) * prod(sizes[axis] for axis in reduced if letter(axis) not in summed)
            means = torch.where(counts == 0, 1, sums / counts.clamp(min=1))
        results = root(means if self.reducer.averages else means * mass, p, self.reducer.in_log).to(dtype)
        if isinstance(mass, Tensor):
            results = results.masked_fill(mass == 0, self.vacuous)
            mass = self._in_order(mass, contraction)
        return self._in_order(results, contraction), mass

    def _in_order(self, results: Tensor, contraction: Contraction) -> Tensor:
        """From the order of the einsum's output to that of the quantifier's axes."""
        kept = contraction.picked + contraction.output[len(contraction.members) :]
        if len(kept) > 1:
            results = results.permute([kept.index(name) for name in sorted(kept)])
        for axis in self.shape.reduced:
            results = results.unsqueeze(axis)
        return results

    def _empty(self, sizes: Sequence[int], groups: int, inputs: Sequence[Any]) -> Tensor:
        """The body is run on no instances, which gives the type and links the inputs to the result."""
        window = [slice(0)] * len(sizes)
        values, _, _ = self.body(
            *[0] * len(sizes),
            *cut(inputs, self.layouts, window),
        )
        shape = [size if axis not in self.shape.reduced else groups for axis, size in enumerate(sizes)]
        return (values.unsqueeze(0)[:0].sum() + self.vacuous).expand(shape)


def _device(inputs: Sequence[Any]) -> torch.device:
    return next((value.device for value in inputs if isinstance(value, Tensor)), torch.device("cpu"))


def _reduce(values: Tensor, groups: Groups, reducer: Reducer, p: Exponent, vacuous: float) -> Tensor:
    results = reducer.reduce(values, groups, p)
    return results.masked_fill(groups.mass == 0, vacuous) if isinstance(groups.mass, Tensor) else results


def merge(
    partials: Tensor, masses: Tensor, dims: tuple[int, ...], reducer: Reducer, p: Exponent, vacuous: float
) -> Tensor:
    """The aggregate of a whole from those of its parts: tiles, or the shards of several ranks."""
    weights = masses if reducer.averages else masses > 0
    return _reduce(partials, group(partials, dims, weights), reducer, p, vacuous)


def unless_empty(results: Tensor, vacuous: float, *sizes: int) -> Tensor:
    return results * 0 + vacuous if 0 in sizes else results


def refined_complement(values: Tensor, carefully: Callable[[], Sequence[Tensor]], in_log: bool) -> Tensor:
    """1 - values; where that is nearly 0, the result of `carefully`, which is run only then."""
    plain = log_complement(values) if in_log else complement(values)
    near_one = NEAR_ONE - 1 if in_log else NEAR_ONE
    if costs.readable(values):
        count = values.numel()
        if count == 0 or not (values if count == 1 else values.detach().max()).item() > near_one:
            return plain
    (careful,) = carefully()
    return torch.where(values > near_one, careful, plain)


def check_work(
    limits: Limits, device: torch.device, jobs: Sequence[tuple[Quantifier, tuple[int, ...], Exponent]]
) -> None:
    """Refuses a call that is too large before any of it is done."""
    if sum([prod(sizes) for _, sizes, _ in jobs]) > limits.max_instances:
        visits = [
            quantifier.plan(sizes, p, device).visits if prod(sizes) else 0 for quantifier, sizes, p in jobs
        ]
        limits.allow(sum(visits), jobs[visits.index(max(visits))][0].span)
