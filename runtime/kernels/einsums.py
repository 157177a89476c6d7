"""einsum in the order that opt_einsum finds."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import opt_einsum
import torch
from torch import Tensor


class Step(NamedTuple):
    operands: tuple[int, ...]  # leave the list of operands, and the result joins its end
    terms: tuple[str, ...]
    result: str


def letter(axis: int) -> str:
    return chr(ord("a") + axis)


def einsum(
    operands: Sequence[Tensor], terms: tuple[str, ...], output: str, size_of: Mapping[str, int]
) -> Tensor:
    operands = list(operands)
    for step in path(terms, output, size_of):
        operands.append(_apply(step, [operands.pop(position) for position in step.operands]))
    return operands[0]


def path(terms: tuple[str, ...], output: str, size_of: Mapping[str, int]) -> tuple[Step, ...]:
    # An order that is best for some sizes is good for those nearby, so new batch sizes find it cached.
    return _search(
        terms, output, tuple([tuple([1 << size_of[axis].bit_length() for axis in term]) for term in terms])
    )


@lru_cache(maxsize=4096)
def _search(terms: tuple[str, ...], output: str, shapes: tuple[tuple[int, ...], ...]) -> tuple[Step, ...]:
    _, info = opt_einsum.contract_path(f"{','.join(terms)}->{output}", *shapes, shapes=True)
    steps = []
    for operands, _, equation, _, _ in info.contraction_list:
        left, result = equation.split("->")
        steps.append(Step(tuple(operands), tuple(left.split(",")), result))
    return tuple(steps)


def _apply(step: Step, operands: Sequence[Tensor]) -> Tensor:
    """torch.einsum does all by `bmm`, whose gradients come in other layouts and make later steps strided."""
    if [len(term) for term in step.terms] == [2, 2]:
        (a, left), (b, right) = zip(operands, step.terms, strict=True)
        if len(step.result) == 2 and set(left) ^ set(right) == set(step.result):
            if step.result[0] in right:
                a, left, b, right = b, right, a, left
            return (a if left[0] == step.result[0] else a.t()) @ (b if right[1] == step.result[1] else b.t())
        if _is_dot(step):
            return (a * (b if left == right else b.t())).sum()
    return torch.einsum(f"{','.join(step.terms)}->{step.result}", *operands)


def longest_sum(terms: tuple[str, ...], output: str, size_of: Mapping[str, int]) -> int:
    """The most terms that a matrix product adds up, in either pass."""
    return max(
        prod(size_of[axis] for axis in set("".join(step.terms)) - set(term))
        for step in path(terms, output, size_of)
        for term in (*step.terms, *([] if _is_dot(step) else [step.result]))
    )


def _is_dot(step: Step) -> bool:
    return (
        not step.result and [len(term) for term in step.terms] == [2, 2] and len({*"".join(step.terms)}) == 2
    )
