"""Seeding, saving and restoring the random generators that a run draws from."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def seed_all(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


def random_state(generators: Sequence[torch.Generator] = ()) -> dict[str, Any]:
    """The global generators' states and those of `generators`, as tensors and plain values."""
    _, key, *rest = np.random.get_state()
    return {
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
        "python": random.getstate(),
        "numpy": (torch.from_numpy(np.asarray(key, dtype=np.int64)), *rest),
        "generators": [generator.get_state() for generator in generators],
    }


def set_random_state(state: dict[str, Any], generators: Sequence[torch.Generator] = ()) -> None:
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"])
    random.setstate(state["python"])
    key, position, has_spare, spare = state["numpy"]
    np.random.set_state(("MT19937", key.numpy().astype(np.uint32), position, has_spare, spare))
    for generator, saved in zip(generators, state["generators"], strict=True):
        generator.set_state(saved)


@contextmanager
def preserved_randomness() -> Iterator[None]:
    state = random_state()
    try:
        yield
    finally:
        set_random_state(state)
