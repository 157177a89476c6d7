"""Fuse: stores over the same loops that share work become one stage.

Stores that share nothing stay apart, so that their kernels are small and serve other theories too.
"""

from collections.abc import Hashable, Sequence

from ..truth.scalars import Scalar
from .stages import Buffer, Stage, parts_of

COSTLY = frozenset({"div", "sqrt", "exp", "expm1", "log", "log1p"})
MOST_STORES = 8


def fuse(stages: Sequence[Stage]) -> list[Stage]:
    """Each stage comes after those that write what it reads, and still does."""
    fused: list[Stage] = []
    last_writer: dict[Buffer | None, int] = {}
    users: dict[tuple[Hashable, Scalar], int] = {}
    for stage in stages:
        is_slopes = stage.stores[0].how == "slopes"
        if stage.stores[0].how == "least":  # a search is a stage of its own
            last_writer |= {store.buffer: len(fused) for store in stage.stores}
            fused.append(stage)
            continue
        parts = parts_of([store.value for store in stage.stores], is_slopes)
        kind = (frozenset(stage.loops), is_slopes)
        keys = [(kind, part) for part in parts if part.operation in COSTLY]
        ready = max((last_writer.get(load.detail, -1) for load in stage.loads()), default=-1)
        # Slopes are taken in reverse, and so must come after all that writes their buffer.
        ready = max([ready, *(last_writer.get(store.buffer, -1) for store in stage.stores if is_slopes)])
        places = [at for key in keys if (at := users.get(key, -1)) > ready]
        at = next((at for at in places if len(fused[at].stores) < MOST_STORES), len(fused))
        if at == len(fused):
            fused.append(stage)
        else:
            fused[at] = fused[at]._replace(stores=fused[at].stores + stage.stores)
        users |= dict.fromkeys(keys, at)
        last_writer |= {store.buffer: max(at, last_writer.get(store.buffer, -1)) for store in stage.stores}
    return fused
