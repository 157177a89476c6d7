"""From a model's scores to each picture's best triples."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..data.pairs import Pairs, in_groups
from ..data.scenes import Scene
from .evaluation import CUTOFFS

CHUNK = 4096
# Gives `[rows, Rel]`. The flag says whether the pairs are known to be related, as in predicate detection.
Scorer = Callable[[Pairs, Tensor, bool], Tensor]


@torch.no_grad()
def rank_triples(
    score: Scorer,
    scenes: Sequence[Scene],
    *,
    given_pairs: bool,
    top: int = max(CUTOFFS),
    times_confidences: bool = True,
) -> list[Scene]:
    """The scenes with their `top` best triples in place of their own.

    With `given_pairs` there is one candidate for each of a scene's triples, scored on its own. Otherwise
    every pair of two boxes is one.
    """

    def weighted(pairs: Pairs, rows: Tensor, related: bool) -> Tensor:
        return score(pairs, rows, related) * pairs.both_confidences(rows).prod(dim=1, keepdim=True)

    scorer = weighted if times_confidences else score
    return [scene for group in in_groups(scenes) for scene in _ranked(scorer, group, given_pairs, top)]


def _ranked(score: Scorer, scenes: Sequence[Scene], given_pairs: bool, top: int) -> list[Scene]:
    pairs = Pairs(scenes)
    rows = pairs.annotated if given_pairs else pairs.distinct.nonzero()[:, 0]
    if not len(rows):
        return [replace(scene, triples=scene.triples[:0]) for scene in scenes]
    scores = torch.cat([score(pairs, chunk, given_pairs) for chunk in rows.split(CHUNK)])
    predicates = scores.shape[1]
    counts = pairs.scene[rows].bincount(minlength=len(scenes)).tolist()
    ranked = []
    for scene, start, own, table in zip(
        scenes, pairs.starts, rows.split(counts), scores.split(counts), strict=True
    ):
        best, places = table.flatten().topk(min(top, table.numel()))
        pair, boxes = own[places // predicates] - start, max(len(scene.labels), 1)
        triples = torch.stack([pair // boxes, places % predicates, pair % boxes], dim=1)
        ranked.append(replace(scene, triples=triples.numpy(), scores=best.double().numpy()))
    return ranked
