"""Primitives: the closed set of operations that the IR is made of. These are the plain pointwise ones."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

import torch
from torch import Tensor

from .scalars import Scalar, greater, lesser, where


class Trait(Flag):
    NONE = 0
    MONOTONE = auto()  # in every operand
    CHAINS = auto()  # commutative and associative
    VARIADIC = auto()  # it takes a chain of operands at once
    COMPLEMENTS = auto()  # it gives 1 minus its first operand
    OPAQUE = auto()  # it runs a user's own function, which may have parameters
    RANDOM = auto()
    STABLE = auto()  # it gives the very same object, or an equal integer, while its operands are equal
    DYNAMIC = auto()  # the size of its result depends on values
    CHECKS = auto()  # it may stop the call, so nothing that comes after it may be done before


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    """Passes tell primitives by identity and by their traits, and never look at the functions.

    The scalar form states the derivative too: that of its expression, or the one given by `with_slopes`.
    A primitive without one always runs in torch.
    """

    name: str
    torch_form: Callable[..., Any]
    scalar_form: Callable[..., Scalar] | None = None
    traits: Trait = Trait.NONE
    in_log: Primitive | None = None  # the same on logarithms
    # For one over a family's members: of a member's value, and of `fold` and `kept` as in Instances.
    member_form: Callable[..., Scalar] | None = None
    linear_in: int | None = None  # the operand that it scales, instance by instance
    terms: int = 0  # so many first operands have feature axes; the torch form then gets the rank last
    scratch: int = 1  # how many tensors of its result's size it makes

    def __call__(self, *operands: Any) -> Any:
        return self.torch_form(*operands)

    def __repr__(self) -> str:
        return self.name


# torch converts a Python number on every use, which takes longer than a small operation.
_ONE = torch.ones((), dtype=torch.float32, device="cpu")


def complement(a: Tensor) -> Tensor:
    return torch.sub(_ONE, a)


CHAIN = Trait.MONOTONE | Trait.CHAINS
ADD = Primitive("add", operator.add, operator.add, CHAIN)
SUBTRACT = Primitive("subtract", operator.sub, operator.sub)
MULTIPLY = Primitive("multiply", operator.mul, operator.mul, CHAIN, in_log=ADD)  # monotone on truths
DIVIDE = Primitive("divide", operator.truediv, operator.truediv)
NEGATE = Primitive("negate", torch.neg, operator.neg, linear_in=0)
EXP = Primitive("exp", torch.exp, lambda a: a.apply("exp"))
DETACH = Primitive("detach", torch.detach, lambda a: a.apply("detach"))
# An axiom of weight 0, as sat sees it: 0 times NaN or an infinite slope would still be NaN.
LEFT_OUT = Primitive(
    "left_out", lambda a: a.detach().masked_fill(~a.isfinite(), 0), lambda a: a.apply("detach")
)
WHERE = Primitive("where", torch.where, where, linear_in=1)
LIKE = Primitive("like", Tensor.to, lambda a, like: a.to(like.type))
WIDEN = Primitive("widen", Tensor.double, lambda a: a.to("f64"))
NOT = Primitive("not", torch.logical_not, lambda a: a.apply("not"))
AND = Primitive("and", torch.logical_and, operator.and_, CHAIN)
OR = Primitive("or", torch.logical_or, operator.or_, CHAIN)
EQUAL = Primitive("equal", torch.eq, Scalar.equals)
UNEQUAL = Primitive("unequal", torch.ne, lambda a, b: a.equals(b).apply("not"))
BELOW = Primitive("below", torch.lt, operator.lt)
NOT_ABOVE = Primitive("not_above", torch.le, operator.le)
ABOVE = Primitive("above", torch.gt, operator.gt)
NOT_BELOW = Primitive("not_below", torch.ge, operator.ge)
# A place in a relation, or 0 for a tuple that is not there.
PLACE_OR_FIRST = Primitive(
    "place_or_first", lambda place: place.clamp_min(0), lambda place: greater(place, 0)
)
LESSER = Primitive("lesser", torch.minimum, lesser)
UNLESS_EMPTY = Primitive(
    "unless_empty",
    lambda results, vacuous, *sizes: results * 0 + vacuous if 0 in sizes else results,
    lambda results, *_: results,  # loops never run on an empty axis
)

ON_NUMBERS = {"+": ADD, "-": SUBTRACT, "*": MULTIPLY}
ON_NUMBERS |= {"=": EQUAL, "!=": UNEQUAL, "<": BELOW, "<=": NOT_ABOVE, ">": ABOVE, ">=": NOT_BELOW}
