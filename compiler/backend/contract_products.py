"""Contract: a power mean of a product is an einsum, since (ab)^p = a^p b^p and products distribute over sums.

    pmean_error over x, y, z of R(x, y) & R(y, z) -> R(x, z)
    becomes einsum("xy,yz,xz->", R², R², (1 - R)²)

This pass only offers contractions. The quantifier picks one, or none, by cost at run time.
"""

from collections.abc import Sequence
from typing import cast

from ...runtime.kernels.contraction import Contraction
from ...runtime.kernels.einsums import letter
from ...runtime.truth import primitives as prims
from ...runtime.truth.logics import product_of
from ...runtime.truth.primitives import Primitive
from ..ir import build
from ..ir.nodes import NOTHING, Axis, Gather, Map, Node
from ..ir.traversal import chain_of
from .kernel import Kernel

# Each axis is a small letter.
MOST_AXES = 26


def contract_products(kernel: Kernel) -> list[Contraction]:
    node, inside, weights = kernel.node, kernel.inside, kernel.node.weights
    masks = [] if weights is NOTHING else chain_of(weights, prims.AND, inside)
    terms = chain_of(node.body, cast(Primitive, product_of(node.reducer)), inside)
    match node.body:
        case Map(primitive=prims.WIDEN, operands=(condition,)) if inside(node.body):  # a guard's share
            terms = [build.pointwise(prims.WIDEN, each) for each in chain_of(condition, prims.AND, inside)]
    offers = [_offer(kernel, terms, masks, None)]
    for axis in node.space:
        users = [term for term in terms if axis in term.axes]
        is_picked = len(users) > 1 and all(inside(term) and _picks_along(term, axis) for term in users)
        if is_picked and axis not in node.reduced and axis not in weights.axes:
            offers.append(_offer(kernel, terms, masks, axis))
    return list(filter(None, offers))


def _offer(
    kernel: Kernel, terms: Sequence[Node], masks: Sequence[Node], picked: Axis | None
) -> Contraction | None:
    node = kernel.node
    letters = {axis: letter(at) for at, axis in enumerate(node.space)}
    members: dict[tuple[Node, int], str] = {}  # an index, and the number of members that it picks from
    chosen, subscripts = [], []
    for term in (*terms, *masks):
        if picked in term.axes:
            term, (index,) = cast(Gather, term).source, cast(Gather, term).indexes
            key = (index, build.fixed_size(term.axes[0]) or 0)
            lead = members.setdefault(key, letter(len(letters) + len(members)))
            subscripts.append(lead + "".join(letters[axis] for axis in term.axes[1:]))
        else:
            subscripts.append("".join(letters[axis] for axis in term.axes))
        chosen.append(term)
    if len(letters) + len(members) > MOST_AXES or any(
        len(term.axes) == len(node.space) for term in chosen if not members
    ):
        return None
    kept = "".join(letters[axis] for axis in node.space if axis not in node.reduced and axis != picked)
    return Contraction(
        *kernel.offer("factors", [*chosen, *(index for index, _ in members)], chosen),
        tuple(subscripts[: len(terms)]),
        tuple(subscripts[len(terms) :]),
        "".join(members.values()) + kept,
        tuple(size for _, size in members),
        "" if picked is None else letters[picked],
    )


def _picks_along(term: Node, axis: Axis) -> bool:
    """Whether the term is whole rows of a source, picked by an index along that axis alone."""
    if not isinstance(term, Gather) or term.dim != 0 or len(term.indexes) != 1:
        return False
    source, (index,) = term.source, term.indexes
    return index.axes == (axis,) and build.fixed_size(source.axes[0]) is not None
