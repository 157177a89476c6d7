"""Running a region: in loops where they can and should, and else in torch."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count, islice
from math import prod
from typing import Any, cast
from weakref import ref

import torch
from torch import Tensor

from fol.syntax.limits import retry_if_deep

from ...runtime.execute.reductions import Reduction, Work
from ...runtime.kernels.contraction import SMALLEST_EXPONENT
from ...runtime.loops.fusing import fuse
from ...runtime.loops.machine import Machine
from ...runtime.loops.routines import (
    PLAIN_TENSORS,
    TYPE_OF,
    Routine,
    SizedRoutine,
    Stopped,
    in_memory,
    is_watched,
)
from ...runtime.loops.stages import Buffer, Stop, given_size
from ...runtime.tensors.devices import CPU
from ...runtime.tensors.indexing import owned
from ...runtime.tensors.room import Windows, ask
from ...runtime.truth.aggregators import Exponent
from ...runtime.truth.means import plain_number, sign_of
from ..ir import build
from ..ir import operations as ops
from ..ir.nodes import Extent, Lazy, Node, Parameter, Reduce, Static
from ..ir.traversal import substitute, walk
from ..options import Semantics
from ..passes.cut_region import Cut
from ..passes.keep_indexes import Sources, sources
from .coverage import BYTES_HELD, Coverage, Sort, left_to_torch, too_large_to_hold, unaggregated_left_to_torch
from .emit import Graph
from .in_torch import in_torch
from .nests import Nests, is_op
from .truth_terms import TruthTerms

# Each is small, but many of them pin the heap between a training step's large tensors.
MOST_ROUTES = 512


class Region:
    def __init__(
        self,
        cut: Cut,
        reductions: Mapping[Node, Reduction],
        on_demand: Collection[Node],
        semantics: Semantics,
        machine: Machine,
    ) -> None:
        """`reductions` has, for each original Reduce, how torch would run it."""
        self.results, self.parameters = cut.results, list(cut.parameters)
        self.semantics, self.machine = semantics, machine
        known: dict[Node, Sources | None] = {}
        self._kept = [
            parameter for parameter, node in cut.parameters.items() if sources(node, known) is not None
        ]
        self._reduces = {
            cast(Reduce, new): (reductions[old], old in on_demand) for new, old in cut.originals.items()
        }
        self._exponents = sorted(
            {self.parameters.index(node.p) for node in self._reduces if isinstance(node.p, Parameter)}
        )
        self._may_admit = any(is_op(node, ops.ADMIT_USED) for node in walk(self.results))
        self._truth_terms = TruthTerms(self.results)
        self._always_left = unaggregated_left_to_torch(self.results) | self._truth_terms.in_guards
        self._routes: dict[Hashable, _Route] = {}
        self._exceptions: dict[Hashable, tuple[frozenset[Node], frozenset[Node]]] = {}
        self._variants: dict[Coverage, _Variant] = {}

    def run(self, *values: Any) -> Sequence[Tensor]:
        results = None if is_watched() else self._run_loops(values)
        return [owned(result) for result in self.whole(*values)] if results is None else results

    def _run_loops(self, values: Sequence[Any]) -> Sequence[Tensor] | None:
        key = (torch.get_num_threads(), *_signature(values))
        if self._exponents:
            key += tuple([_regime(values[at]) for at in self._exponents])
        route: _Route | None = self._routes.get(key)
        if route is None:
            if len(self._routes) >= MOST_ROUTES:
                self._routes.clear()
            coverage = self._coverage(values)
            route = self._routes[key] = _Route(self._variant(coverage))
            route.needs = self._needs(values, coverage.left)
        if route.needs:
            ask(*route.needs)
        while route is not None:
            try:
                return route.run(values)
            except Stopped as stopped:
                route = self._after(route, Stop(stopped.args[0]))
        return None

    def in_loops(self, work: Mapping[Reduction, Work]) -> set[Reduction]:
        """The aggregations that loops run, at these sizes."""
        own = {node: work[each] for node, (each, _) in self._reduces.items() if each in work}
        left, _ = self._exceptions_at(own, None)
        reached = walk(self.results, lambda node: node not in left)
        return {self._reduces[node][0] for node in reached if isinstance(node, Reduce) and node not in left}

    def sorts_of(self, parameters: Sequence[Sort]) -> dict[Node, Sort]:
        known: dict[Node, Sort] = dict(zip(self.parameters, parameters, strict=True))
        return known | self._truth_terms.sorts(known)

    @cached_property
    def whole(self) -> Graph:
        return self.graph("region", self.results)

    @retry_if_deep
    def graph(self, name: str, results: Sequence[Node], given: Sequence[Node] = ()) -> Graph:
        """In torch, of the parameters and then of those nodes."""
        done: dict[Node, Node] = {node: Parameter(node.axes, ("input", at)) for at, node in enumerate(given)}
        parameters = [*self.parameters, *done.values()]
        roots = in_torch(substitute(results, done=done), self.semantics, CPU, self._kept)
        return Graph(name, parameters, roots, CPU, self._kept, asks=True)

    def _after(self, route: "_Route", stop: Stop) -> "_Route | None":
        coverage = route.variant.coverage
        if Stop.UNFIT in stop and (coverage.admitted or not self._may_admit):
            return None
        if stop not in route.following:
            change = {"admitted": True} if Stop.UNFIT in stop else {"careful": True}
            route.following[stop] = _Route(self._variant(replace(coverage, **cast(Any, change))))
        return route.following[stop]

    def _variant(self, coverage: Coverage) -> "_Variant":
        if coverage not in self._variants:
            self._variants[coverage] = _Variant(
                self,
                coverage,
                dict(zip([self.parameters[at] for at in self._exponents], coverage.signs, strict=True)),
            )
        return self._variants[coverage]

    def _needs(self, values: Sequence[Any], left: Collection[Node]) -> tuple[int, Windows] | None:
        """The room for the results of aggregations in loops, and the windows of the largest."""
        value_of, needs = partial(_value_of, dict(zip(self.parameters, values, strict=True))), []
        for node in walk(self.results, lambda node: node not in left and not isinstance(node, Lazy)):
            if isinstance(node, Reduce) and node not in left and build.can_outgrow(node.axes):
                kept = [
                    size
                    for axis, size in zip(node.space, node.sizes, strict=True)
                    if axis not in node.reduced
                ]
                needs.append(
                    (
                        BYTES_HELD * prod(map(value_of, (*kept, *node.parent_sizes))),
                        build.windows_of(node.axes),
                    )
                )
        return (sum(size for size, _ in needs), max(needs)[1]) if needs else None

    def _coverage(self, values: Sequence[Any]) -> Coverage:
        value_of = partial(_value_of, dict(zip(self.parameters, values, strict=True)))
        work = {
            node: Work(reduction, tuple(map(value_of, node.sizes)), value_of(node.p), on_demand)
            for node, (reduction, on_demand) in self._reduces.items()
        }
        signs = tuple(sign_of(plain_number(values[at])) for at in self._exponents)
        roomy = (
            8 * max([prod(each.sizes) for each in work.values()], default=0)
            <= self.semantics.limits.memory_budget
        )
        sorts = tuple(map(_sort, values))
        return Coverage(sorts, signs, *self._exceptions_at(work, sorts), roomy)

    def _exceptions_at(
        self, work: Mapping[Reduce, Work], sorts: tuple[Sort, ...] | None
    ) -> tuple[frozenset[Node], frozenset[Node]]:
        """What is left to torch, and what is not held.

        Sizes count by their first three bits, so that a new batch size seldom needs a new plan.
        """
        rounded = {node: each._replace(sizes=tuple(map(_rounded, each.sizes))) for node, each in work.items()}
        key: tuple[Any, ...] = (sorts, *[(each.sizes, _regime(each.p)) for each in rounded.values()])
        if key not in self._exceptions:
            if len(self._exceptions) >= MOST_ROUTES:
                self._exceptions.clear()
            limits = self.semantics.limits
            known = None if sorts is None else self.sorts_of(sorts)
            left = self._always_left | left_to_torch(rounded, limits, known)
            self._exceptions[key] = left, too_large_to_hold(rounded, limits)
        return self._exceptions[key]


class _Variant:
    """The loops for one Coverage, and the torch operations that feed them."""

    def __init__(self, region: Region, coverage: Coverage, signs: Mapping[Node, int]) -> None:
        self.coverage, self._region, self._signs = coverage, ref(region), signs
        self._nodes, given = coverage.split(region.results, region.sorts_of(coverage.sorts))
        self._computed = [node for node in given if not isinstance(node, Parameter)]
        self._given = [*region.parameters, *self._computed]
        self._used = [at for at, node in enumerate(self._given) if node in set(given)]
        self.prepare = region.graph("prepare", self._computed) if self._computed and self._nodes else None
        self._routines: dict[tuple[Sort, ...], Routine] = {}

    @cached_property
    def in_torch(self) -> Graph:
        region = cast(Region, self._region())
        return region.graph("again", region.results, self._computed)

    def sized(self, values: Sequence[Any]) -> tuple[SizedRoutine, list[int]] | None:
        """The routine, and where its tensors are among the values. None if the loops cannot take them."""
        if not self._nodes:
            return None
        sorts, places, sizes = list[Sort](), list[int](), list[int]()
        for at in self._used:
            value, is_exponent = values[at], self._given[at] in self._signs
            sorts.append(
                sort := (torch.float64, 0) if is_exponent and not isinstance(value, Tensor) else _sort(value)
            )
            if sort is None or (isinstance(sort, tuple) and sort[0] not in TYPE_OF):
                return None
            places += [at] * isinstance(sort, tuple)
            sizes += [value] if sort is int else getattr(value, "shape", ())
        if 0 in sizes:
            return None
        if (key := tuple(sorts)) not in self._routines:
            self._routines[key] = self._routine(sorts)
        routine = self._routines[key].sized(sizes, torch.get_num_threads())
        return None if routine is None else (routine, places)

    @retry_if_deep
    def _routine(self, sorts: Sequence[Sort]) -> Routine:
        region, sizes = cast(Region, self._region()), map(given_size, count())
        given: dict[Node, Any] = {}
        for at, sort in zip(self._used, sorts, strict=True):
            if isinstance(sort, tuple):
                given[self._given[at]] = Buffer(
                    TYPE_OF[sort[0]], tuple(islice(sizes, sort[1])), is_tensor=True
                )
            else:
                given[self._given[at]] = next(sizes) if sort is int else sort
        coverage = self.coverage
        nests = Nests(self._nodes, given, self._signs, coverage.careful, coverage.roomy, coverage.unheld)
        outputs = list(map(nests.output, region.results))
        inputs = [each for each in given.values() if isinstance(each, Buffer)]
        spare = region.semantics.limits.memory_budget // 2
        return Routine(
            fuse(nests.stages), inputs, nests.constants, outputs, list(nests.fits), region.machine, spare
        )


class _Route:
    """A variant, for one signature of the region's parameters."""

    def __init__(self, variant: _Variant) -> None:
        self.variant = variant
        self.needs: tuple[int, Windows] | None = None
        self.following: dict[Stop, _Route] = {}
        self._sized: dict[Hashable, tuple[SizedRoutine, list[int]] | None] = {}

    def run(self, values: Sequence[Any]) -> Sequence[Tensor] | None:
        variant, key = self.variant, None
        if variant.prepare is not None:
            computed = variant.prepare(*values)
            values, key = (*values, *computed), tuple(_signature(computed))
        if key not in self._sized:
            if len(self._sized) >= MOST_ROUTES:
                self._sized.clear()
            self._sized[key] = variant.sized(values)
        if (found := self._sized[key]) is None:
            return None
        routine, places = found
        tensors = [
            in_memory(value)
            if isinstance(value := values[at], Tensor)
            else torch.tensor(value, dtype=torch.float64, device=CPU)
            for at in places
        ]
        return routine(tensors, _Again(variant, variant._region(), values, places))


@dataclass(slots=True)
class _Again:
    """The region in torch, as a function of the routine's tensors."""

    variant: _Variant
    region: Region | None  # which a graph must keep alive
    values: Sequence[Any]
    places: Sequence[int]

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        values = list(self.values)
        for at, tensor in zip(self.places, tensors, strict=True):
            values[at] = tensor
        results: Sequence[Tensor] = self.variant.in_torch(*values)
        return results


def _value_of(given: Mapping[Node, Any], node: Node) -> Any:
    node = node.size if isinstance(node, Extent) else node
    return node.value if isinstance(node, Static) else given[node]


def _signature(values: Sequence[Any]) -> list[Hashable]:
    return [
        (value.shape, value.dtype, value.is_cpu)
        if type(value) in PLAIN_TENSORS
        else value
        if type(value) in (int, torch.dtype)
        else None
        for value in values
    ]


def _sort(value: Any) -> Sort:
    if isinstance(value, Tensor):
        return (value.dtype, value.ndim) if type(value) in PLAIN_TENSORS and value.is_cpu else None
    return int if type(value) is int else value if isinstance(value, torch.dtype) else None


def _regime(p: Exponent) -> tuple[int, bool]:
    """All that a plan knows of an exponent."""
    return sign_of(number := plain_number(p)), abs(number) >= SMALLEST_EXPONENT


def _rounded(size: int) -> int:
    step = 1 << max(0, size.bit_length() - 3)
    return size // step * step
