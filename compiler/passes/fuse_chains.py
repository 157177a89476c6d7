"""Fuse: a power mean of one flat chain runs in a kernel with a hand-written backward pass.

    pmean over p of min(1, A[r[k], p] + B[c[k], p])
    becomes Fusion("below", A picked by r, B picked by c)

After Flatten most rules are such chains. Like Contract, this pass only makes an offer.
"""

import torch

from fol.compiler import build
from fol.compiler.ir import Gather, Map, is_nothing
from fol.compiler.kernel import Kernel, operands
from fol.runtime import logics
from fol.runtime.fusion import Chain, Fusion

_CHAINS: dict[object, Chain] = {
    logics.at_least_zero: "above",
    logics.at_most_one: "below",
    torch.mul: "product",
    logics.minimum: "minimum",
    logics.maximum: "maximum",
}


def fuse_chains(kernel: Kernel) -> list[Fusion]:
    node = kernel.node
    body, weights = node.inputs[:2]
    if not isinstance(body, Map) or body.function not in _CHAINS or body.axes != node.space:
        return []
    chain = _CHAINS[body.function]
    is_sum = chain in ("above", "below")
    leaves = (
        operands(body.inputs[0], torch.add, kernel.inside)
        if is_sum
        else operands(body, body.function, kernel.inside)
    )
    if len(leaves) < 2:
        return []
    masks = [] if is_nothing(weights) else operands(weights, torch.logical_and, kernel.inside)
    masks = [build.pointwise(torch.Tensor.float, mask) if len(mask.axes) > 1 else mask for mask in masks]
    sources, indexes = [], []
    picks: list[int | None] = []
    for leaf in leaves:
        if (
            isinstance(leaf, Gather)
            and kernel.inside(leaf)
            and len(leaf.inputs) == 2
            and len(leaf.inputs[1].axes) == 1
        ):
            source, index = leaf.inputs
            sources.append((source, build.renamed(source, leaf.axes)))
            picks.append(node.space.index(index.axes[0]))
            indexes.append(index)
        else:
            sources.append((leaf, leaf))
            picks.append(None)
    results = [
        *(build.aligned(part, node.space) for part in (*(view for _, view in sources), *masks)),
        *indexes,
    ]
    footprints = tuple(kernel.footprint(source) for source, _ in sources)
    return [
        Fusion(
            *kernel.offer("leaves", results, [*(source for source, _ in sources), *masks]),
            chain,
            tuple(picks),
            footprints,
            len(masks),
        )
    ]
