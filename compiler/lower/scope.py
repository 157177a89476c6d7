"""Where lowering stands: the axes whose combinations are the instances, and each variable's place on them."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import torch

from fol.errors import LimitError, Span
from fol.syntax.core import Formula

from ...runtime.execute.reductions import Origin
from ...runtime.tensors.room import Windows
from ...runtime.truth import primitives as prims
from ...runtime.truth.aggregators import Mean, Reducer
from ..ir import build
from ..ir import operations as ops
from ..ir.build import op, pointwise, take
from ..ir.nodes import NOTHING, Axes, Axis, Extent, Indexes, Node, Pending, Pieces, Reduce, Window
from ..ir.pointing import at_instances

# A tensor has at most 64 axes, and features need some.
MOST_AXES = 50

T = TypeVar("T")
# Has the type and the device of the truths.
LIKE = Pending((), "like")


class Mask(NamedTuple):
    """A part of a guard that leaves the axes as they are, and marks which combinations pass."""

    formula: Formula
    node: Node
    depth: int  # of the quantifier that it belongs to


@dataclass(frozen=True, slots=True)
class InRun(Formula):
    """Holds for the pairs of a run along that axis, and not for what fills it up."""

    axis: Axis


@dataclass(frozen=True, slots=True)
class Marked(Formula):
    """Holds where the scope's index of this name does."""

    name: Hashable


@dataclass(frozen=True, eq=False)
class Trial:
    """A guard is being tried on candidates for a sample, round after round."""

    before: "Scope"  # of all combinations
    shared: list[Node] = field(default_factory=list)  # outputs that are computed once, for all rounds


@dataclass(frozen=True, eq=False)
class Scope:
    origin: Origin
    axes: Axes = ()
    # A variable's rows, a counter's values, or for an atom that a guard has joined, its tuples' places.
    indexes: Mapping[Hashable, Node] = field(default_factory=dict)
    masks: tuple[Mask, ...] = ()
    outer: Indexes = field(default_factory=dict)  # each axis around the innermost quantifier, as an index
    repeats: Node = NOTHING  # how many instances each sampled one stands for
    trial: "Trial | None" = None
    domains: tuple[str, ...] = ()  # of the variables so far
    draws: int | None = None  # of the next quantifier's sample
    visits_all: bool = True  # the instances are not just drawn from or counted
    only_counts: bool = False
    in_pieces: bool = False  # so the relations that this quantifier joins get windows
    windows: tuple[Window, ...] = ()  # this quantifier's
    named_windows: Mapping[str, Window] = field(default_factory=dict)  # of the variables so far
    depth: int = 0
    level: int = 0  # axes made so far; as their names, it makes axioms share nodes up to renaming
    _memo: dict[Hashable, tuple[Any, object]] = field(default_factory=dict, init=False)

    def remember(self, what: Hashable, formula: object, compute: Callable[[], T]) -> T:
        """Computes once for each formula. They are told apart by identity, as hashing walks a whole tree."""
        key = (what, id(formula))
        if key not in self._memo:
            self._memo[key] = (compute(), formula)  # keeps the id in use
        result: T = self._memo[key][0]
        return result

    def afresh(self) -> "Scope":
        """With no memory of what was lowered in it."""
        return replace(self)

    def nested(self, title: str = "") -> "Scope":
        outer = {axis: build.iota(axis) for axis in self.axes}
        origin = self.origin._replace(title=title)
        kept = {name: getattr(self, name) for name in ("trial", "domains", "named_windows", "level")}
        return Scope(origin, self.axes, self.indexes, self.masks, outer, depth=self.depth + 1, **kept)

    def with_axis(
        self, size: Node, leading: bool = False, listed: bool = False, windows: Windows = ()
    ) -> tuple["Scope", Axis]:
        axis = Axis((int(not leading), self.level), size, listed, windows)
        return replace(self, axes=(*self.axes, axis), level=self.level + 1), axis

    def with_window(self, size: Node, variable: str | None = None) -> "Scope":
        """It has the name of the next axis."""
        window = Window((), size, self.level)
        named = {**self.named_windows, **({variable: window} if variable else {})}
        return replace(self, windows=(*self.windows, window), named_windows=named)

    def with_rows(
        self, window: Window, device: torch.device, leading: bool = False, listed: bool = False
    ) -> tuple["Scope", Node]:
        scope, axis = self.with_axis(op(ops.WINDOW_LENGTH, window), leading, listed, (window.name,))
        return scope, op(ops.ROWS_IN, window, device, axes=(axis,))

    def pieces(self, results: Iterable[Node], may_split: bool = True) -> Node:
        return Pieces((), self.windows, tuple(results), may_split, self.origin)

    def with_indexes(self, indexes: Mapping[Any, Node]) -> "Scope":
        return replace(self, indexes={**self.indexes, **indexes})

    def masked(self, formula: Formula, node: Node, depth: int | None = None) -> "Scope":
        return replace(self, masks=(*self.masks, Mask(formula, node, self.depth if depth is None else depth)))

    def without_axes(self, pointers: Indexes) -> "Scope":
        """Those axes now follow from others. The caller lowers the masks again."""
        return replace(
            self,
            axes=tuple(axis for axis in self.axes if axis not in pointers),
            indexes={key: _moved(node, pointers) for key, node in self.indexes.items()},
            outer={axis: _moved(node, pointers) for axis, node in self.outer.items()},
            repeats=take(self.repeats, pointers),
            masks=(),
        )

    @property
    def span(self) -> Span:
        return self.origin.span

    @property
    def is_guarded(self) -> bool:
        return bool(self.masks) or any(axis.listed for axis in self.axes)

    @property
    def own_axes(self) -> Axes:
        return tuple(axis for axis in self.axes if axis not in self.outer)

    @property
    def parents(self) -> Indexes:
        """The outer axes that a list has absorbed."""
        return {axis: self.outer[axis] for axis in build.ordered(self.outer) if axis not in self.axes}

    @property
    def own_mask(self) -> Node:
        return conjunction([mask.node for mask in self.masks if mask.depth == self.depth])

    def needed(self, axes: Axes, device: torch.device) -> Node:
        """Which combinations of these axes occur in an instance that passes every guard; NOTHING for all."""
        mask = conjunction([mask.node for mask in self.masks if not isinstance(mask.formula, InRun)])
        if others := tuple(axis for axis in mask.axes if axis not in axes):
            mask = pointwise(prims.ABOVE, self.share(mask, others), 0)
        lists = [axis for axis in self.axes if axis.listed and axis not in axes]
        return conjunction([mask, *(op(ops.HAS_ROWS, build.size_of(axis), device) for axis in lists)])

    def share(self, weights: Node, over: Axes) -> Node:
        """The mean of a mask."""
        numbers = pointwise(prims.WIDEN, weights)
        return replace(self, origin=self.origin._replace(title="guard")).reduce(
            numbers, over, Mean(in_log=False)
        )

    def reduce(
        self,
        body: Node,
        over: Axes,
        reducer: Reducer,
        p: Node | float = 1.0,
        vacuous: float = 0.0,
        weights: Node = NOTHING,
        parents: Indexes | None = None,
        graded: bool = False,
    ) -> Node:
        """With `parents`, `over` is one list, and each tuple counts for the place that it points to."""
        space = build.ordered([*body.axes, *weights.axes, *over])
        if len(space) > MOST_AXES:
            message = f"this formula crosses {len(space)} variables at once, and the limit is {MOST_AXES}"
            raise LimitError(message, self.span, "move quantifiers inwards, or link variables with `where`")
        columns = [(index, build.size_of(axis)) for axis, index in (parents or {}).items()]
        node = Reduce(
            tuple(new for axis in space for new in ((parents or ()) if axis in over else (axis,))),
            body,
            weights,
            build.ravel(columns) if columns else NOTHING,
            build.node_of(p),
            tuple(Extent((), build.size_of(axis), axis) for axis in space),
            tuple(size for _, size in columns),
            space,
            build.ordered(over),
            graded,
            reducer,
            vacuous,
            self.origin,
        )
        return build.aligned(node, build.ordered(node.axes))


def _moved(index: Node, pointers: Indexes) -> Node:
    return at_instances([index], pointers)[0] if len(index.axes) > 1 else take(index, pointers)


def conjunction(conditions: Iterable[Node]) -> Node:
    return build.chained(prims.AND, conditions)
