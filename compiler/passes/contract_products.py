"""Contract: a power mean of a product is an einsum, since (ab)^p = a^p b^p and products distribute over sums.

    pmean_error over x, y, z of R(x, y) & R(y, z) -> R(x, z)
    becomes einsum("xy,yz,xz->", R², R², (1 - R)²)

This pass only offers contractions. The quantifier picks one, or none, by cost at run time.
"""

from collections.abc import Callable, Sequence

import torch

from fol.compiler import build
from fol.compiler.emit import Function
from fol.compiler.ir import Axis, Gather, Map, Node, Reduce, is_nothing
from fol.runtime import logs
from fol.runtime.aggregators import Mean, Sum
from fol.runtime.contraction import Contraction, letter

# einsum's letters stay in alphabetical order only this far.
MOST_AXES = 26


def factors(node: Node, in_log: bool) -> list[Node]:
    return operands(node, logs.add_logs if in_log else torch.mul)


def contract_products(
    node: Reduce, function: Callable[..., Function], inside: Callable[[Node], bool]
) -> tuple[Contraction, ...]:
    body, weights, segments = node.inputs[:3]
    if not isinstance(node.reducer, Mean | Sum) or not is_nothing(segments):
        return ()
    masks = [] if is_nothing(weights) else operands(weights, torch.logical_and, inside)
    terms = operands(body, logs.add_logs if node.reducer.in_log else torch.mul, inside)
    if (
        isinstance(body, Map) and body.function is torch.Tensor.double and inside(body)
    ):  # the share that passes a mask
        terms = [
            build.pointwise(torch.Tensor.double, mask)
            for mask in operands(body.inputs[0], torch.logical_and, inside)
        ]
    offers = [_offer(node, terms, masks, None, function)]
    for axis in node.space:
        if axis not in node.reduced:
            users = [term for term in terms if axis in term.axes]
            if (
                len(users) > 1
                and all(inside(term) and _picks_along(term, axis) for term in users)
                and axis not in weights.axes
            ):
                offers.append(_offer(node, terms, masks, axis, function))
    return tuple(filter(None, offers))


def _offer(
    node: Reduce,
    terms: Sequence[Node],
    masks: Sequence[Node],
    picked: Axis | None,
    function: Callable[..., Function],
) -> Contraction | None:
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
        function("factors", results=[*chosen, *(index for index, _ in members)]),
        tuple(subscripts[: len(terms)]),
        tuple(subscripts[len(terms) :]),
        "".join(members.values()) + kept,
        tuple(size for _, size in members),
        "" if picked is None else letters[picked],
    )


def _picks_along(term: Node, axis: Axis) -> bool:
    """Whether the term is whole rows of a source, picked by an index along that axis alone."""
    if not isinstance(term, Gather) or term.dim != 0 or len(term.inputs) != 2:
        return False
    source, index = term.inputs
    return index.axes == (axis,) and build.fixed_size(source.axes[0]) is not None


def operands(
    node: Node, function: Callable[..., torch.Tensor], inside: Callable[[Node], bool] = lambda _: True
) -> list[Node]:
    found, stack = [], [node]
    while stack:
        node = stack.pop()
        if isinstance(node, Map) and node.function is function and inside(node):
            stack += reversed(node.inputs)
        else:
            found.append(node)
    return found
