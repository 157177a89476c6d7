"""Cut: the logic, from the groundings' outputs to the results, becomes one operation that loops can run.

    Reduce(multiply(Take(sigmoid(as_floats(output)), rows), ...))    becomes    region(output, rows, n)

Calls, joins and terms of one variable stay outside, where they are shared and kept.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ...runtime.truth.aggregators import Custom, Total
from ..ir import build
from ..ir import operations as ops
from ..ir.build import item, op
from ..ir.nodes import (
    Const,
    Extent,
    Iota,
    Item,
    Lazy,
    Map,
    Node,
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
from ..ir.traversal import eager, frontier, substitute, walk
from .keep_indexes import Sources, sources

# These need whole tensors from the region, so they and all that follows them stay outside it.
_AFTERWARDS = (ops.OWNED, ops.ACROSS_RANKS, ops.WITH_EDGES, ops.MOVED_TABLE, ops.UNRAVEL, ops.LAST_SIZE)
_ENTRIES = (ops.AS_FLOATS, ops.CHECK_TRUTHS, ops.ADMIT_USED, ops.TRUTH_TYPE)


class Cut(NamedTuple):
    results: Sequence[Node]  # of the parameters
    parameters: Mapping[Node, Node]  # and the nodes outside that they stand for
    originals: Mapping[Node, Node]  # for each Reduce in the region, the one that it was


def carriers(roots: Sequence[Node], given: Collection[Node] = ()) -> set[Node]:
    """The nodes that truths flow through."""
    found, known = set(given), dict[Node, Sources | None]()
    for node in walk(roots):
        if _is_source(node, known) or not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def _is_source(node: Node, known: dict[Node, Sources | None]) -> bool:
    if isinstance(node, Reduce):  # a count that can be kept is better left to torch, once
        return not isinstance(node.reducer, Total) or sources(node, known) is None
    return getattr(node, "primitive", None) in (*_ENTRIES, ops.NEGATIVE_DISTANCE)


def cut_region(
    roots: Sequence[Node], region_of: Callable[[Cut], Any], truths: Collection[Node] = ()
) -> list[Node]:
    """`truths` are parameters that hold some."""
    carries, known = carriers(roots, truths), dict[Node, Sources | None]()
    own = {each for node in walk(roots) if isinstance(node, Lazy) for each in node.parameters}
    always = set(eager([*roots, *_known_sizes(roots, own)]))
    given = {node for node in walk(roots) if isinstance(node, Parameter)} - own
    afterwards, inside, is_static = set[Node](), set[Node](), set[Node]()
    for node in walk(roots):
        primitive, is_source = getattr(node, "primitive", None), _is_source(node, known)
        needs_tensors = primitive in _AFTERWARDS and node in carries
        if needs_tensors or _is_whole(node) or not afterwards.isdisjoint(node.inputs):
            afterwards.add(node)
        is_pointwise = isinstance(node, Map | Take | View | Ravel)
        has_form = primitive is None or primitive.scalar_form is not None
        if isinstance(node, Static | Const | Iota) or (
            is_pointwise and has_form and is_static >= set(node.inputs)
        ):
            is_static.add(node)
        if (
            (is_source or node in is_static or (node not in always and node not in given))
            or isinstance(node, Pack | Lazy | Extent | Ravel | Stack | Pullback)
            or (isinstance(node, Item) and isinstance(node.sequence, Reduce))
            or (is_pointwise and (len(node.axes) > 1 or node in carries))
            or (primitive is not None and (primitive is ops.EXPAND or primitive.member_form is not None))
        ):
            inside.add(node)

    def leads_to_results(node: Node) -> bool:
        return (node in afterwards or isinstance(node, Pack)) and not isinstance(node, Lazy)

    ends = [node for node in frontier(roots, leads_to_results) if node in carries and node not in afterwards]
    results = [
        node
        for node in ends
        if node in inside and not isinstance(node, Lazy) and getattr(node, "primitive", None) not in _ENTRIES
    ]
    if not results:
        return list(roots)
    done: dict[Node, Node] = {
        node: Parameter(node.axes, ("given", at))
        for at, node in enumerate(frontier(results, inside.__contains__))
    }
    parameters = {parameter: node for node, parameter in done.items()}
    body = substitute(results, done=done)
    originals: dict[Node, Node] = {new: old for old, new in done.items() if isinstance(new, Reduce)}
    outputs = op(ops.RUN_REGION, region_of(Cut(body, parameters, originals)), *parameters.values())
    fresh = {node: item(outputs, at, node.axes) for at, node in enumerate(results)}
    return substitute(roots, done=fresh | {op(ops.OWNED, node): new for node, new in fresh.items()})


def _known_sizes(roots: Sequence[Node], own: Collection[Node]) -> list[Node]:
    """A region plans by its aggregations' sizes, also by those of one that runs only for some values."""
    sizes, unknown = list[Node](), set(own)
    for node in walk(roots):
        if not (isinstance(node, Lazy) or unknown.isdisjoint(node.inputs)):
            unknown.add(node)
        if isinstance(node, Reduce):
            sizes += [size for size in (*node.sizes, *node.parent_sizes) if size not in unknown]
    return sizes


def _is_whole(node: Node) -> bool:
    """The user's own aggregator over the axioms."""
    if not isinstance(node, Reduce):
        return False
    is_sat = len(node.space) == 1 and build.fixed_size(node.space[0]) is not None and not node.axes
    return isinstance(node.reducer, Custom) and is_sat
