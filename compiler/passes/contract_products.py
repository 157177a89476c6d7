"""Contract: a power mean of a product is an einsum, since (ab)^p = a^p b^p and products distribute over sums.

    pmean_error over x, y, z of R(x, y) & R(y, z) -> R(x, z)
    becomes einsum("xy,yz,xz->", R², R², (1 - R)²)

This pass only offers contractions. The quantifier picks one, or none, by cost at run time.
"""

from collections.abc import Sequence

import torch

from fol.compiler import build
from fol.compiler.ir import Axis, Gather, Map, Node, is_nothing
from fol.compiler.kernel import Kernel, operands
from fol.runtime import logs
from fol.runtime.contraction import Contraction
from fol.runtime.einsums import letter
from fol.runtime.propagation import Propagation

# Each axis is a small letter.
MOST_AXES = 26


def factors(node: Node, in_log: bool) -> list[Node]:
    return operands(node, logs.add_logs if in_log else torch.mul)


def contract_products(kernel: Kernel) -> list[Contraction]:
    node, inside = kernel.node, kernel.inside
    body, weights = node.inputs[:2]
    masks = [] if is_nothing(weights) else operands(weights, torch.logical_and, inside)
    terms = operands(body, logs.add_logs if node.reducer.in_log else torch.mul, inside)
    if isinstance(body, Map) and body.function is torch.Tensor.double and inside(body):
        # The share of the instances that pass a guard.
        conditions = operands(body.inputs[0], torch.logical_and, inside)
        terms = [build.pointwise(torch.Tensor.double, condition) for condition in conditions]
    offers = [_offer(kernel, terms, masks, None), None if masks else _along_edges(kernel, terms)]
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
            term, index = term.inputs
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


def _along_edges(kernel: Kernel, terms: Sequence[Node]) -> Contraction | None:
    """For a batch of axioms whose factors each read one of the two ends of a list's tuples."""
    space = kernel.node.space
    if len(space) != 2 or kernel.node.reduced != space[1:] or not space[1].listed:
        return None
    by_end: dict[Node, list[Node]] = {}
    for term in terms:
        if not (isinstance(term, Gather) and kernel.inside(term) and term.axes == space):
            return None
        source, index, *more = term.inputs
        if more or term.dim != 1 or kernel.inside(source):
            return None
        by_end.setdefault(index, []).append(source)
    if len(by_end) != 2:
        return None
    first, second = by_end.values()
    offer = kernel.offer("factors", [*first, *second, *by_end], [])
    return Propagation(*offer, (letter(0) + letter(1),) * len(terms), (), letter(0), (), "", len(first))


def _picks_along(term: Node, axis: Axis) -> bool:
    """Whether the term is whole rows of a source, picked by an index along that axis alone."""
    if not isinstance(term, Gather) or term.dim != 0 or len(term.inputs) != 2:
        return False
    source, index = term.inputs
    return index.axes == (axis,) and build.fixed_size(source.axes[0]) is not None
