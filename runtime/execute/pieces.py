"""Evaluating part of a program piece by piece, with windows that are split until each piece fits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil, prod
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from fol.errors import LimitError

from ..joins.relations import Relation
from ..limits import Limits, must_fit
from ..tensors.indexing import Window
from ..tensors.recomputing import Job, Port, flattened
from ..tensors.room import Overflow, Room, Windows, ask, current_room, held
from ..tensors.sums import LONGEST_RUN
from ..truth.aggregators import Exponent, Reducer
from .reductions import Origin, Work, merge

# A piece has this share of the budget. The rest is for its gradients, and for what building a list takes.
SHARE = 4


@dataclass(frozen=True, eq=False)
class Piecewise:
    """`function(*windows, *inputs)` gives the work of a piece, and then its results."""

    function: Callable[..., Sequence[Any]]
    names: Windows
    may_split: bool
    has_parameters: bool  # a user's own operator may have, and only torch's slower recomputation reaches them
    limits: Limits
    origin: Origin


class Pieces:
    """The results for windows that cover these sizes once."""

    def __init__(self, plan: Piecewise, sizes: Sequence[int], *inputs: Any) -> None:
        self.plan, self.sizes, self.inputs = plan, sizes, inputs
        leaves, self._restore = flattened(inputs)
        self._leaves = [leaf for each in leaves for leaf in each]
        columns = [column for each in inputs if isinstance(each, Relation) for column in each.columns]
        # Each piece may go through the inputs, so a smaller one would make the time quadratic.
        largest = max(
            [leaf.nbytes for leaf in (*self._leaves, *columns) if 0 not in leaf.stride()], default=0
        )
        self.room = max(plan.limits.room // (SHARE if plan.may_split else 1), largest)
        self._pairs = 0
        self.peak, self.progress = 0, 0.0  # of the last piece, in bytes; and about which share is done

    def __iter__(self) -> Iterator[Sequence[Any]]:
        return (results for _, _, results in self.found())

    def found(self) -> Iterator[tuple[Window, Sequence[Work], Sequence[Any]]]:
        """Without gradients."""
        plan, visits, pending = self.plan, 0, [(self._whole, 0.0)]  # each with a guess at its bytes
        done = left = 0.0
        while pending:
            window, guess = pending.pop()
            left -= guess
            try:
                with torch.no_grad():
                    jobs, *results = self._within_room(window, self.inputs)
            except Overflow as overflow:
                parts = self._split(window, overflow)
                pending += [(part, overflow.needed / len(parts)) for part in reversed(parts)]
                left += overflow.needed
                continue
            done += self.peak + 1
            self.progress = done / (done + max(left, 0))
            work = [Work(*job) for job in jobs]
            visits += max(self._pairs, sum(each.plan.visits for each in work if not each.on_demand))
            plan.limits.allow(visits, plan.origin.span)
            yield window, work, results
            del results

    def collected(self, how: "Collection") -> Sequence[Tensor]:
        """With gradients."""
        if _is_in_piece() and torch.is_grad_enabled():  # which is being recomputed already
            try:
                return how.shaped(self._within_room(self._whole, self.inputs)[1:])
            except Overflow as overflow:
                self._split(self._whole, overflow)
        windows, totals = list[Window](), list[Tensor]()
        for window, _, results in self.found():
            windows.append(window)
            totals = how.added(totals, window, results)
        totals, places = how.finished(totals), how.places(windows)
        evaluate = partial(_again, self.plan, self.room, self._restore)
        if self.plan.has_parameters and torch.is_grad_enabled():
            evaluate = partial(checkpoint, evaluate, use_reentrant=False)
        job = Job(
            lambda window, leaves: how.shaped(evaluate(window, leaves)),
            windows.__iter__,
            len(windows) > LONGEST_RUN,
            [Port.of(leaf) for leaf in self._leaves],
            [Port.of(total, places) for total in totals],
        )
        if not torch.is_grad_enabled():
            return totals
        leaves = [leaf.clone() if leaf.is_inference() else leaf for leaf in self._leaves]
        return job.run(leaves) if self.plan.has_parameters else job.recomputed(leaves, totals)

    @property
    def _whole(self) -> Window:
        return tuple(slice(0, size) for size in self.sizes)

    def _within_room(self, window: Window, inputs: Sequence[Any]) -> Sequence[Any]:
        lengths = {name: part.stop - part.start for name, part in zip(self.plan.names, window, strict=True)}
        outer = current_room()
        if outer is not None and outer.is_piece:
            room = Room(outer.size, {**(outer.lengths or {}), **lengths}, is_piece=True)
            room.entries += [entry for entry in outer.entries if entry.storage() is not None]
        else:
            room = Room(self.room, lengths, is_piece=True)
        with room:
            results = self.plan.function(*window, *inputs)
        self.peak, self._pairs = room.peak, room.pairs
        if outer is not None and outer.is_piece:
            outer.entries, outer.peak = room.entries, max(outer.peak, room.peak)
        elif outer is not None:
            outer.peak = max(outer.peak, room.peak)
        return results

    def _split(self, window: Window, overflow: Overflow) -> list[Window]:
        if overflow.window not in self.plan.names:
            raise overflow
        if not self.plan.may_split:
            raise LimitError(
                f"this quantifier would hold over {overflow.needed / 1e6:,.0f} MB, which is more than "
                "memory_budget, as its aggregator must see all its values together",
                self.plan.origin.span,
                'raise memory_budget; an aggregator of your own may instead declare the law "decomposable"',
            ) from None
        at = self.plan.names.index(overflow.window)
        start, stop = window[at].start, window[at].stop
        # What did not fit is seldom the last thing that the piece needs.
        step = ceil((stop - start) / ceil(2 * overflow.needed / max(overflow.room, 1)))
        return [
            (*window[:at], slice(low, min(low + step, stop)), *window[at + 1 :])
            for low in range(start, stop, step)
        ]


def _is_in_piece() -> bool:
    return (room := current_room()) is not None and room.is_piece


def _again(
    plan: Piecewise, room: int, restore: Callable[..., list[Any]], window: Window, leaves: Sequence[Tensor]
) -> Sequence[Tensor]:
    """A piece that is known to fit. It now keeps more, for its gradient, and its own windows stay."""
    with Room(2 * room, {}, is_piece=True):
        return plan.function(*window, *restore(leaves))[1:]


class Collection:
    """How the results of pieces make up the whole. This one adds them."""

    def shaped(self, results: Sequence[Tensor]) -> Sequence[Tensor]:
        return results

    def added(self, totals: list[Any], window: Window, results: Sequence[Tensor]) -> list[Any]:
        if not totals:
            return [each.clone() for each in results]
        return [total.add_(each) for total, each in zip(totals, results, strict=True)]

    def finished(self, totals: list[Any]) -> list[Tensor]:
        return totals

    def places(self, windows: Sequence[Window]) -> Callable[[Window], Any]:
        return lambda _: ...


@dataclass
class _Stacked(Collection):
    """Aggregates and their masses, with a first axis for the pieces."""

    outer: Windows
    count: int = 0

    def shaped(self, results: Sequence[Tensor]) -> Sequence[Tensor]:
        values, mass = results
        return [each[None] for each in torch.broadcast_tensors(values, mass.detach().to(values.device))]

    def added(self, totals: list[Any], window: Window, results: Sequence[Tensor]) -> list[Any]:
        """Into tensors that grow by doubling. Small ones that outlast a piece would fragment the heap."""
        parts = self.shaped(results)
        if not totals or self.count == len(totals[0]):
            more = max(self.count, 1)
            ask((self.count + more) * sum(each.nbytes for each in parts), self.outer)
            spare = [each.new_empty(more, *each.shape[1:]) for each in parts]
            totals = held([*map(torch.cat, zip(totals, spare, strict=True))] if totals else spare, self.outer)
        for total, part in zip(totals, parts, strict=True):
            total[self.count] = part[0]
        self.count += 1
        return totals

    def finished(self, totals: list[Any]) -> list[Tensor]:
        return [total[: self.count].clone() if self.count < len(total) else total for total in totals]

    def places(self, windows: Sequence[Window]) -> Callable[[Window], Any]:
        ordinals = {id(window): at for at, window in enumerate(windows)}
        return lambda window: slice(ordinals[id(window)], ordinals[id(window)] + 1)


@dataclass
class _Placed(Collection):
    """One result, which has an axis for each window."""

    pieces: Pieces

    def added(self, totals: list[Any], window: Window, results: Sequence[Tensor]) -> list[Any]:
        (result,), sizes = results, self.pieces.sizes
        if not totals:
            size = prod(sizes) * result.element_size()
            must_fit(size, result.device, "the answer", self.pieces.plan.origin.span)
            totals = [result.new_empty(sizes)]
        totals[0][tuple(window)] = result
        return totals

    def places(self, windows: Sequence[Window]) -> Callable[[Window], Any]:
        return tuple


def summed_pieces(pieces: Pieces) -> Sequence[Tensor]:
    return pieces.collected(Collection())


def placed_pieces(pieces: Pieces) -> Tensor:
    return pieces.collected(_Placed(pieces))[0]


def merged_pieces(
    pieces: Pieces, outer: Windows, reducer: Reducer, p: Exponent, vacuous: float
) -> tuple[Tensor, Tensor]:
    """The aggregate and its mass, from those of each piece. Their axes come from the `outer` windows."""
    partials, masses = pieces.collected(_Stacked(outer))
    masses = masses.detach()
    if len(partials) == 1:
        return partials[0], masses[0]
    return held(merge(partials, masses, (0,), reducer, p, vacuous)[0], outer), masses.sum(0)


def least_of_pieces(pieces: Pieces, count: int) -> Sequence[Tensor]:
    """Each piece gives its least truths, and details of them, along a last axis."""
    best: Sequence[Tensor] = ()
    for (found,) in pieces:
        both = [torch.cat(pair, -1) for pair in zip(best, found, strict=True)] if best else found
        order = both[0].topk(min(count, both[0].shape[-1]), largest=False).indices
        best = [each.gather(-1, order) for each in both]
    return best


def rows_in(window: slice, device: torch.device) -> Tensor:
    return torch.arange(window.start, window.stop, device=device)


def narrowed(value: Tensor, dim: int, window: slice) -> Tensor:
    return value.narrow(dim, window.start, window.stop - window.start)
