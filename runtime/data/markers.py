"""Wrappers that say how to read a binding."""

from dataclasses import dataclass
from typing import Any

import numpy
import torch


@dataclass(frozen=True, eq=False)
class Logits:
    grounding: Any
    softmax: bool


@dataclass(frozen=True, eq=False)
class Tuples:
    index: Any  # a tensor or an array


def logits(grounding: Any, softmax: bool = False) -> Logits:
    """Marks a callable or a table as giving the inputs of a sigmoid, or of a softmax over a family."""
    return Logits(grounding, softmax)


def tuples(index: Any) -> Tuples:
    """Marks an integer tensor `[arity, tuples]` as a list of tuples, where it could also be a 0/1 table."""
    return Tuples(index if isinstance(index, numpy.ndarray) else torch.as_tensor(index))
