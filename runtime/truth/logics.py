"""The built-in logics: their connectives as primitives, and the laws that they declare."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from fol.errors import OptionError

from ..tensors.bounds import at_least, at_most, unrounded
from ..tensors.reading import is_traced
from ..tensors.shapes import add_product
from .aggregators import Custom, Opposite, Reducer, known_laws
from .logs import ZERO_BOUND, expm1, log_add, scalar_log_add, to_log
from .means import power_norm
from .primitives import CHAIN, MULTIPLY, Primitive, Trait, complement
from .scalars import Scalar, greater, lesser, raised, where, with_slopes

Connective = Callable[[Tensor, Tensor], Tensor]

T_NORM_LAWS = frozenset({"commutative", "associative", "monotone", "identity", "de_morgan"})
LOGIC_LAWS = T_NORM_LAWS | {"idempotent", "multiplicative", "additive"}


@dataclass(frozen=True)
class Logic:
    """Your own connectives: functions of two tensors that broadcast. Negation is always 1 - a.

    Without an `implication`, `a -> b` is `~a | b`. The compiler rewrites only as `laws` allow:
    "commutative", "associative", "monotone", "identity", "idempotent", "de_morgan", "multiplicative"
    (`a & b` is ab) and "additive" (`a | b` is min(1, a + b)). `fol.testing` checks a declaration.
    """

    name: str
    conjunction: Connective
    disjunction: Connective
    implication: Connective | None = None
    laws: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        object.__setattr__(self, "laws", known_laws(self.laws, LOGIC_LAWS))

    def __str__(self) -> str:
        return self.name


# A user's connective is the first operand.
OWN_CONNECTIVE = Primitive(
    "own_connective",
    operator.call,
    traits=Trait.OPAQUE,
    in_log=Primitive("log_own", lambda own, a, b: to_log(own(a.exp(), b.exp())), traits=Trait.OPAQUE),
)


def _probabilistic_sum(a: Tensor, b: Tensor) -> Tensor:
    small, large = (b, a) if not is_traced() and a.numel() > b.numel() else (a, b)
    return add_product(small, complement(small), large)


def _log_probabilistic_sum(a: Tensor, b: Tensor) -> Tensor:
    peak = torch.maximum(a.detach(), b.detach())
    scaled = add_product((a - peak).exp_(), (b - peak).exp_(), expm1(a), value=-1)
    return unrounded(peak + scaled.log(), 0)


def _scalar_log_probabilistic_sum(a: Scalar, b: Scalar) -> Scalar:
    high, low = where(a > b, a, b), where(a > b, b, a)
    logs = high + ((low - high).apply("exp") * -high.apply("expm1")).apply("log1p")
    return with_slopes(lesser(logs, 0), (logs, 1))


PROBABILISTIC_SUM = Primitive(
    "probabilistic_sum",
    _probabilistic_sum,
    lambda a, b: with_slopes(a + (1 - a) * b, (a, 1 - b), (b, 1 - a)),
    CHAIN,
    Primitive("log_probabilistic_sum", _log_probabilistic_sum, _scalar_log_probabilistic_sum, CHAIN),
)
PRODUCT = Logic("product", MULTIPLY, PROBABILISTIC_SUM, laws=T_NORM_LAWS | {"multiplicative"})

# These two have a corner at their bound, where either slope is right. clamp's backward pass is far slower.
AT_LEAST_ZERO = Primitive("at_least_zero", torch.relu, lambda a: greater(a, 0), Trait.MONOTONE)
AT_MOST_ONE = Primitive(
    "at_most_one", lambda a: nn.functional.hardtanh(a, -1.0, 1.0), lambda a: lesser(a, 1), Trait.MONOTONE
)
_BOUNDED_SUM = Primitive(
    "bounded_sum",
    lambda a, b: AT_MOST_ONE(a + b),
    lambda a, b: lesser(a + b, 1),
    in_log=Primitive(
        "log_bounded_sum",
        lambda a, b: at_most(log_add(a, b), 0),
        lambda a, b: lesser(scalar_log_add(a, b), 0),
    ),
)
_BOUNDED_DIFFERENCE = Primitive("bounded_difference", lambda a, b: torch.relu(a - 1 + b))
LUKASIEWICZ = Logic("lukasiewicz", _BOUNDED_DIFFERENCE, _BOUNDED_SUM, laws=T_NORM_LAWS | {"additive"})


class _Choose(torch.autograd.Function):
    """torch.minimum and torch.maximum with a backward pass that has no branches. In a tie `b` is chosen."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, largest: bool) -> Tensor:
        ctx.largest = largest
        ctx.save_for_backward(a, b)
        return torch.maximum(a, b) if largest else torch.minimum(a, b)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        a, b = ctx.saved_tensors
        lead = (a - b if ctx.largest else b - a).detach()
        of_a = torch.ops.aten.threshold_backward(gradient, lead, 0)
        return of_a.sum_to_size(a.shape), (gradient - of_a).sum_to_size(b.shape), None


def _minimum(a: Tensor, b: Tensor) -> Tensor:
    return torch.minimum(a, b) if is_traced() else _Choose.apply(a, b, False)


def _maximum(a: Tensor, b: Tensor) -> Tensor:
    return torch.maximum(a, b) if is_traced() else _Choose.apply(a, b, True)


MINIMUM = Primitive("minimum", _minimum, lesser, CHAIN, Primitive("log_minimum", _minimum, lesser, CHAIN))
MAXIMUM = Primitive("maximum", _maximum, greater, CHAIN, Primitive("log_maximum", _maximum, greater, CHAIN))
GODEL = Logic("godel", MINIMUM, MAXIMUM, laws=T_NORM_LAWS | {"idempotent"})


def _yager(name: str, p: float) -> Logic:
    def either(*operands: Tensor) -> Tensor:
        return at_most(power_norm(torch.stack(torch.broadcast_tensors(*operands)), p), 1)

    def scalar_either(*operands: Scalar) -> Scalar:
        high = reduce(greater, operands)
        if p == 2:  # lifted, no square underflows
            lift = 2.0 ** (56 if high.type == "f32" else 500)
            norm = raised(reduce(operator.add, [raised(each * lift, 2) for each in operands]), 0.5) * (
                1 / lift
            )
        else:
            unit = 1 / greater(high, high.tiny)
            norm = high * raised(reduce(operator.add, [raised(each * unit, p) for each in operands]), 1 / p)
        inverse = 1 / (norm + high.tiny)
        slopes = [raised((each + high.tiny) * inverse, p - 1) for each in operands]
        if p < 1:  # the true slope at 0 is infinite
            slopes = [where(each > 0, slope, 1) for each, slope in zip(operands, slopes, strict=True)]
        return lesser(with_slopes(norm, *zip(operands, slopes, strict=True)), 1)

    both = Primitive(
        "yager_and",
        lambda *operands: complement(either(*map(complement, operands))),
        lambda *operands: 1 - scalar_either(*[1 - each for each in operands]),
        Trait.VARIADIC,
    )
    return Logic(name, both, Primitive("yager_or", either, scalar_either, Trait.VARIADIC), laws=T_NORM_LAWS)


def _residuum(name: str, torch_form: Connective, scalar_form: Callable[..., Scalar], log: Any) -> Primitive:
    """An implication that is 1 where a <= b. The forms give it elsewhere; `log` does for logarithms."""
    return Primitive(
        name,
        lambda a, b: torch.where(a <= b, 1, torch_form(a, b)),
        lambda a, b: where(a <= b, 1, scalar_form(a, b)),
        in_log=Primitive(
            f"log_{name}",
            lambda a, b: torch.where(a <= b.clamp(min=ZERO_BOUND), 0, log(a, b)),
            lambda a, b: where(a <= greater(b, ZERO_BOUND), 0, log(a, b)),
        ),
    )


def _scalar_quotient(a: Scalar, b: Scalar) -> Scalar:
    inverse = 1 / greater(a, a.tiny)
    return with_slopes(b * inverse, (a, -lesser(b * inverse, 1) * inverse), (b, inverse))


# A logic stands for its own `~a | b`.
IMPLICATIONS: dict[str, Logic | Connective] = {
    "reichenbach": PRODUCT,
    "lukasiewicz": LUKASIEWICZ,
    "kleene_dienes": GODEL,
    "godel": _residuum("godel_implies", lambda _, b: b, lambda _, b: b, lambda _, b: b),
    "goguen": _residuum(
        "goguen_implies",
        lambda a, b: b / at_least(a + (a <= b), torch.finfo(a.dtype).tiny),
        _scalar_quotient,
        lambda a, b: b - a,
    ),
}


def product_of(reducer: Reducer) -> Primitive | None:
    """The connective whose operands multiply on the side whose powers the reducer adds up."""
    product = PROBABILISTIC_SUM if isinstance(reducer, Opposite) else MULTIPLY
    return None if isinstance(reducer, Custom) else product.in_log if reducer.in_log else product


def find_logic(name: str) -> Logic:
    for logic in (PRODUCT, LUKASIEWICZ, GODEL):
        if name == logic.name:
            return logic
    match = re.fullmatch(r"yager\(\s*(\d+\.?\d*|\.\d+)\s*\)", name)
    if match is None or float(match[1]) == 0:
        raise OptionError(
            f"unknown logic {name!r}; the logics are product, lukasiewicz, godel, "
            "yager(p) with a number p > 0, or a fol.Logic"
        )
    return _yager(name, float(match[1]))
