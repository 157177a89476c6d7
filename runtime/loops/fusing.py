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
    last_reader: dict[Buffer | None, int] = {}
    users: dict[tuple[Hashable, Scalar], int] = {}
    for stage in stages:
        how, reads = stage.stores[0].how, {load.detail for load in stage.loads()}
        kind, parts = (
            (frozenset(stage.loops), how == "slopes"),
            parts_of([store.value for store in stage.stores], how == "slopes"),
        )
        stands_alone = how == "least" or stage.is_scan
        keys = [(kind, part) for part in parts if part.operation in COSTLY and not stands_alone]
        places = [
            users[key] for key in keys if key in users and 0 < len(fused[users[key]].stores) < MOST_STORES
        ]
        at = len(fused)
        if how != "slopes":
            ready = max((last_writer.get(buffer, -1) for buffer in reads), default=-1)
            at = next((place for place in places if place > ready), at)
        else:
            # Slopes are taken in reverse, and so must follow all that writes their buffer. So earlier ones
            # come here, if nothing has read their results yet.
            for place in places:
                results = {store.buffer for store in fused[place].stores}
                if results.isdisjoint(reads) and all(last_reader.get(each, -1) <= place for each in results):
                    stage = stage._replace(stores=fused[place].stores + stage.stores)
                    reads |= {load.detail for load in fused[place].loads()}
                    fused[place] = stage._replace(stores=())
                    break
        if at == len(fused):
            fused.append(stage)
        else:
            fused[at] = fused[at]._replace(stores=fused[at].stores + stage.stores)
        users |= dict.fromkeys(keys, at)
        last_writer |= {store.buffer: max(at, last_writer.get(store.buffer, -1)) for store in stage.stores}
        last_reader |= {buffer: max(at, last_reader.get(buffer, -1)) for buffer in reads}
    return [stage for stage in fused if stage.stores]
