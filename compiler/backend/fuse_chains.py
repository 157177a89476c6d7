"""Fuse: a power mean of one flat chain runs in a kernel with a hand-written backward pass.

    pmean over p of min(1, A[r[k], p] + B[c[k], p])
    becomes Fusion("below", A picked by r, B picked by c)

After Flatten most rules are such chains. Like Contract, this pass only makes an offer.
"""

import torch

from ...runtime.kernels.fusion import Chain, Fusion
from ...runtime.truth import logics
from ...runtime.truth import primitives as prims
from ..ir import build
from ..ir.nodes import NOTHING, Gather, Map
from ..ir.traversal import chain_of
from .kernel import Kernel

_CHAINS: dict[object, Chain] = {
    logics.AT_LEAST_ZERO: "above",
    logics.AT_MOST_ONE: "below",
    prims.MULTIPLY: "product",
    logics.MINIMUM: "minimum",
    logics.MAXIMUM: "maximum",
}


def fuse_chains(kernel: Kernel) -> list[Fusion]:
    node = kernel.node
    body, weights = node.body, node.weights
    if not isinstance(body, Map) or body.primitive not in _CHAINS or body.axes != node.space:
        return []
    chain = _CHAINS[body.primitive]
    is_sum = chain in ("above", "below")
    leaves = (
        chain_of(body.operands[0], prims.ADD, kernel.inside)
        if is_sum
        else chain_of(body, body.primitive, kernel.inside)
    )
    if len(leaves) < 2:
        return []
    masks = [] if weights is NOTHING else chain_of(weights, prims.AND, kernel.inside)
    masks = [
        build.pointwise(prims.LIKE, mask, torch.float32) if len(mask.axes) > 1 else mask for mask in masks
    ]
    sources, indexes = [], []
    picks: list[int | None] = []
    for leaf in leaves:
        if (
            isinstance(leaf, Gather)
            and kernel.inside(leaf)
            and len(leaf.indexes) == 1
            and len(leaf.indexes[0].axes) == 1
        ):
            source, (index,) = leaf.source, leaf.indexes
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
