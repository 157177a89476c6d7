"""Tying the weights in an Enhancer's `state_dict` to their clauses."""

from collections.abc import Mapping, Sequence
from hashlib import sha256

import torch
from torch import Tensor

from fol.syntax.knowledge import Symbol

from ..rewrite.clauses import NamedClause


def digests(clauses: Sequence[NamedClause], symbols: Mapping[str, Symbol]) -> Tensor:
    """For each clause, 16 bytes that stand for what it says and 16 for its name. This is a stored format."""
    texts = [text for name, clause, _ in clauses for text in (clause.canonical(symbols), name)]
    rows = [list(sha256(text.encode()).digest()[:16]) for text in texts]
    return torch.tensor(rows, dtype=torch.float32, device="cpu").view(len(clauses), 2, 16)


def match(own: Tensor, stored: Tensor) -> list[int | None]:
    """For each clause the stored one that says the same, if there is one. Names only tell twins apart."""
    places: list[int | None] = [None] * len(own)
    for parts in (2, 1):
        taken, free = set(places), dict[bytes, list[int]]()
        for at, key in reversed(list(enumerate(_keys(stored, parts)))):
            free.setdefault(key, []).extend([] if at in taken else [at])
        for at, key in enumerate(_keys(own, parts)):
            if places[at] is None and free.get(key):
                places[at] = free[key].pop()
    return places


def _keys(rows: Tensor, parts: int) -> list[bytes]:
    # They are floats, and rounded, so that a whole state_dict can be averaged or converted.
    return [bytes(row) for row in rows[:, :parts].flatten(1).cpu().double().round().byte().tolist()]
