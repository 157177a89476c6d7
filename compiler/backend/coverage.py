"""Which nodes of a region loops compute, and which torch computes for them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import cast

import torch

from ...runtime import thresholds
from ...runtime.execute.reductions import Work
from ...runtime.kernels.shortcuts import Shortcut
from ...runtime.limits import Limits
from ...runtime.truth import logs
from ...runtime.truth import primitives as prims
from ...runtime.truth.aggregators import Least
from ...runtime.truth.scalar_means import is_small_and_whole
from ..ir import build
from ..ir import operations as ops
from ..ir.nodes import (
    NOTHING,
    Axes,
    Const,
    Iota,
    Item,
    Map,
    Node,
    Op,
    Pack,
    Parameter,
    Pullback,
    Ravel,
    Reduce,
    Stack,
    Static,
    Take,
    View,
)
from ..ir.traversal import walk
from .nests import is_op, pool_of

# Past these, compiling would take longer than the loops are likely to save: the largest bodies go first.
MOST_BODIES, LARGEST_BODY = 24, 200
# The same for what is outside the aggregations, in operations. Each new shape counts for some more.
MOST_OPERATIONS, OPERATIONS_PER_SHAPE = 2000, 10
# A loop keeps the least true instances by insertion, which is slow for more than these.
LONGEST_SEARCH = 64
# Bytes for each element of what is held between two stages, with its sums and its gradient.
BYTES_HELD = 32

# What is known of a value before any loop is made: a tensor's type and rank, a dtype, `int`, or None.
Sort = tuple[torch.dtype, int] | torch.dtype | type[int] | None


def left_to_torch(
    work: Mapping[Reduce, Work], limits: Limits, sorts: Mapping[Node, Sort] | None
) -> frozenset[Node]:
    """The aggregations that contract, that need tiles, or that are too many or too large to compile.

    Without `sorts`, terms are taken to be plain numbers.
    """
    left: set[Node] = set()
    bodies: dict[Hashable, None] = {}
    notes = sum(each.noted_bytes for each in work.values())
    may_visit_all = (
        sum(prod(each.sizes) for each in work.values() if not each.on_demand) <= limits.max_instances
    )
    for node, each in sorted(work.items(), key=lambda entry: (entry[1].on_demand, -prod(entry[1].sizes))):
        steps = _steps([node.body, node.weights])
        maps = [step for step in steps if isinstance(step, Map)]
        shape = (node.reducer, node.p, node.segments is NOTHING, _shape(steps, node.space))
        indexes = [index for step in steps if isinstance(step, Take) for index in step.indexes]
        parts = {*steps, *_with_indexes(indexes)}
        held = sum(_bytes_held(step, node, each) for step in parts if _is_held(step, sorts))
        is_new = (
            shape not in bodies and not each.on_demand and len(node.space) > 0 and node.origin.title != "sat"
        )
        if (
            not (each.p <= LONGEST_SEARCH if isinstance(node.reducer, Least) else node.reducer.suits_loops)
            or 0 in map(build.fixed_size, node.space)  # an empty set: loops take every size to be at least 1
            or len(maps) > LARGEST_BODY
            or (is_new and len(bodies) >= MOST_BODIES)
            or held + notes * bool(node.reducer.noted_bytes) > limits.memory_budget
            or (
                each.plan.shortcut is not None
                and not (may_visit_all and _beats_contraction(node, each, steps))
            )
        ):
            left.add(node)
        elif is_new:
            bodies[shape] = None
    return frozenset(left)


def too_large_to_hold(work: Mapping[Reduce, Work], limits: Limits) -> frozenset[Node]:
    """The parts of bodies that are worked out anew wherever they are used, however costly they are."""
    return frozenset(
        step
        for node, each in work.items()
        for step in _steps([node.body, node.weights])
        if _bytes_held(step, node, each) > limits.memory_budget
    )


def unaggregated_left_to_torch(results: Sequence[Node]) -> frozenset[Node]:
    """The queries, axioms without a quantifier and Enhancer's moves that are too many or large to compile."""
    bodies = [(node, node) for node in results]  # each with the node that torch would take in its stead
    for node in walk(results):
        if isinstance(node, Stack):
            bodies += [(part, part) for part in node.parts]
        elif isinstance(node, Pullback):
            bodies += [(move, node) for move in node.moves]
    left, counted, shapes, operations = set[Node](), set[Node](), set[Hashable](), 0
    for body, owner in sorted(bodies, key=lambda entry: -len(entry[0].axes)):
        steps = _steps([body])
        maps = {step for step in steps if isinstance(step, Map)}
        # So few operations, as around an aggregation's result, come in few shapes.
        if len(maps) > 3 and (shape := _shape(steps, body.axes)) not in shapes:
            more = len(maps - counted) + OPERATIONS_PER_SHAPE
            if len(maps) > LARGEST_BODY or operations + more > MOST_OPERATIONS:
                left.add(owner)
            else:
                operations += more
                counted |= maps
                shapes.add(shape)
    return frozenset(left)


def _steps(roots: Sequence[Node]) -> list[Node]:
    """Those of one expression, with what it reads."""
    return list(walk(roots, lambda step: isinstance(step, Map | View)))


def _with_indexes(roots: Sequence[Node]) -> list[Node]:
    return list(walk(roots, lambda step: isinstance(step, Map | View | Ravel | Take)))


def _shape(steps: Sequence[Node], space: Axes) -> Hashable:
    """What sets one kernel apart from another: its operations, their operands, and the loops of each read."""
    places, loops = {step: at for at, step in enumerate(steps)}, {axis: at for at, axis in enumerate(space)}

    def form(step: Node) -> Hashable:
        if isinstance(step, Map):
            return step.primitive, *map(places.get, step.operands)
        reads = step.indexes if isinstance(step, Take) else (step,)
        return tuple([tuple(map(loops.get, each.axes)) for each in reads])

    return len(space), *map(form, steps)


def has_scalar_form(node: Map) -> bool:
    return node.primitive.scalar_form is not None or node.primitive is logs.REFINED


def _is_held(node: Node, sorts: Mapping[Node, Sort] | None) -> bool:
    """Whether it must be in memory as a whole."""
    match node:
        case Map(primitive=ops.COMPARE | ops.ARITHMETIC, operands=(_, _, Static(value=symbol), *_)):
            return symbol not in prims.ON_NUMBERS if sorts is None else _number_type(node, sorts) is None
        case Map(primitive=ops.NEGATIVE_DISTANCE, operands=(a, b, *_)) if sorts is not None:
            return not any({_features(a, sorts), _features(b, sorts)} == {(dtype, 0)} for dtype in _FLOATS)
        case Map():
            return not has_scalar_form(node)
    return isinstance(node, Reduce | Stack)


def _bytes_held(step: Node, node: Reduce, work: Work) -> int:
    """What varies along one axis alone is outside the budget."""
    size_of = dict(zip(node.space, work.sizes, strict=True))
    elements = prod(size_of.get(axis) or build.fixed_size(axis) or 1 for axis in step.axes)
    return elements * BYTES_HELD if len(step.axes) > 1 else 0


def _is_plain_row(index: Node) -> bool:
    return isinstance(index, Iota) or (isinstance(index, Ravel) and all(map(_is_plain_row, index.indexes)))


def _beats_contraction(node: Reduce, work: Work, steps: Sequence[Node]) -> bool:
    is_cheap = isinstance(node.p, Static) and is_small_and_whole(node.p.value) and not node.reducer.in_log
    picks = [step for step in steps if isinstance(step, Take) and not all(map(_is_plain_row, step.indexes))]
    each = sum(isinstance(step, Map) for step in steps) + 3 * len(picks) + (3 if is_cheap else 12)
    loops = prod(work.sizes) * each / thresholds.LOOP_GAIN
    return loops < cast(Shortcut, work.plan.shortcut).cost(work.sizes).work + thresholds.CONTRACTION_SETUP


@dataclass(frozen=True)
class Coverage:
    """All that decides the loops of a region, besides the sizes."""

    sorts: tuple[Sort, ...]  # of the parameters
    signs: tuple[int, ...]  # of the exponents among those
    left: frozenset[Node]
    unheld: frozenset[Node]  # too large for a buffer
    roomy: bool  # the budget could hold every instance
    careful: bool = False  # complements are worked out from both sides, and chances in logarithms
    admitted: bool = False  # torch has cleared what guards exclude from the tables

    def split(self, results: Sequence[Node], sorts: Mapping[Node, Sort]) -> tuple[list[Node], list[Node]]:
        """The nodes that loops compute, in order; and those that they are given."""
        seen, stack = set(), list(results)
        native: set[Node] = set()
        while stack:
            if (node := stack.pop()) not in seen:
                seen.add(node)
                if node not in self.left and self._is_native(node, sorts):
                    native.add(node)
                    stack += self._operands(node)
        ordered = [node for node in walk(results) if node in seen]
        return [node for node in ordered if node in native], [node for node in ordered if node not in native]

    def _operands(self, node: Node) -> Sequence[Node]:
        match node:
            case Map(primitive=logs.REFINED, operands=(estimate, careful, _)):
                return [estimate, careful] if self.careful else [estimate]
            case Op(primitive=ops.ADMIT_USED, operands=(table, *_)):
                return [table]
            case Map(primitive=ops.SHIELD, operands=(term, _)):  # loops take only finite numbers
                return [term]
            case Map(primitive=ops.COMPARE | ops.ARITHMETIC | ops.NEGATIVE_DISTANCE, operands=(a, b, *_)):
                return [a, b]
        return node.inputs

    def _is_native(self, node: Node, sorts: Mapping[Node, Sort]) -> bool:
        match node:
            case Map(primitive=ops.COMPARE | ops.ARITHMETIC):
                return _number_type(node, sorts) is not None
            case Map(primitive=ops.SHIELD | ops.CAST_FLOATS):
                return _features(node, sorts) is not None
            case Map(primitive=ops.NEGATIVE_DISTANCE, operands=(a, b, *_)):
                forms = {_features(side, sorts) for side in (a, b)}
                return len(forms) == 1 and forms <= {(dtype, rank) for dtype in _FLOATS for rank in (0, 1)}
            case Op(primitive=ops.AS_FLOATS, operands=(table, _)):
                return isinstance(sort := sorts.get(table), tuple) and sort[0] in _FLOATS
            case Op(primitive=ops.CHECK_TRUTHS | ops.ADMIT_USED, operands=(table, *_)):
                return self._is_native(table, sorts) and not (
                    self.admitted and node.primitive is ops.ADMIT_USED
                )
            case Op(primitive=primitive):
                return primitive in (ops.TRUTH_TYPE, ops.EXPAND) or primitive.member_form is not None
            case Map():
                return has_scalar_form(node)
            case Item(sequence=search):
                return isinstance(search, Reduce) and search not in self.left
        return not isinstance(node, Parameter | Pack)


_FLOATS = (torch.float32, torch.float64)


def _features(term: Node, sorts: Mapping[Node, Sort]) -> tuple[torch.dtype, int] | None:
    """The type of a term that loops can read or work out, and its number of feature axes."""
    if is_op(term, ops.CAST_FLOATS):  # of a literal
        dtype = sorts.get(term.operands[1])
        return (dtype, 0) if isinstance(dtype, torch.dtype) and dtype in _FLOATS else None
    if is_op(term, ops.ARITHMETIC):
        return (dtype, 0) if (dtype := _number_type(term, sorts)) else None
    sort = sorts.get(pool := pool_of(term))
    return (sort[0], sort[1] - len(pool.axes)) if isinstance(sort, tuple) else None


def _number_type(term: Node, sorts: Mapping[Node, Sort]) -> torch.dtype | None:
    """Of a term or of a comparison's operands, if loops give torch's very bits from the same truths."""
    match term:
        case Map(primitive=ops.COMPARE | ops.ARITHMETIC, operands=(a, b, Static(value=symbol), *_)):
            types = {_number_type(a, sorts), _number_type(b, sorts)}
            floats = types - {torch.long}
            # A product of floats may be fused with a sum, and so round otherwise.
            if len(floats) > 1 or symbol not in prims.ON_NUMBERS or (floats and symbol == "*"):
                return None
            return next(iter(floats), torch.long)
        case Map(primitive=primitive) if term not in sorts and primitive not in (ops.CAST_FLOATS, ops.SHIELD):
            return torch.long if primitive in prims.ON_NUMBERS.values() else None
    if isinstance(pool := pool_of(term), Iota | Const | Ravel):
        return pool.dtype if isinstance(pool, Const) else torch.long
    dtype, rank = _features(term, sorts) or (None, 0)
    return dtype if rank == 0 and dtype in (torch.long, *_FLOATS) else None
