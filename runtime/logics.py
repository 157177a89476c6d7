"""Connectives, the laws that they declare, and their forms in log space."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fol.errors import OptionError
from fol.runtime.aggregators import known_laws
from fol.runtime.bounds import at_least, at_most, unrounded
from fol.runtime.logs import ZERO_BOUND, add_logs, to_log
from fol.runtime.means import power_norm

Connective = Callable[[Tensor, Tensor], Tensor]

# torch converts a Python number on every use, which takes longer than a small operation.
_ONE = torch.ones((), dtype=torch.float32, device="cpu")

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


def complement(a: Tensor) -> Tensor:
    return torch.sub(_ONE, a)


def probabilistic_sum(a: Tensor, b: Tensor) -> Tensor:
    if a.numel() > b.numel():
        a, b = b, a
    return torch.addcmul(a, complement(a), b)


def at_least_zero(a: Tensor) -> Tensor:
    return torch.relu(a)


def at_most_one(a: Tensor) -> Tensor:
    # clamp has the same values, and a backward pass several times slower.
    return torch.nn.functional.hardtanh(a, -1.0, 1.0)


def bounded_difference(a: Tensor, b: Tensor) -> Tensor:
    return at_least_zero(a - 1 + b)


def bounded_sum(a: Tensor, b: Tensor) -> Tensor:
    return at_most_one(a + b)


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


def minimum(a: Tensor, b: Tensor) -> Tensor:
    return torch.minimum(a, b) if torch.compiler.is_compiling() else _Choose.apply(a, b, False)


def maximum(a: Tensor, b: Tensor) -> Tensor:
    return torch.maximum(a, b) if torch.compiler.is_compiling() else _Choose.apply(a, b, True)


def godel_implication(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(a <= b, 1, b)


def goguen_implication(a: Tensor, b: Tensor) -> Tensor:
    holds = a <= b
    return torch.where(holds, 1, b / at_least(a + holds, torch.finfo(a.dtype).tiny))


@dataclass(frozen=True)
class _Yager:
    p: float

    def disjunction(self, a: Tensor, b: Tensor) -> Tensor:
        both = torch.stack(torch.broadcast_tensors(a, b))
        return at_most(power_norm(both, self.p), 1)

    def conjunction(self, a: Tensor, b: Tensor) -> Tensor:
        return complement(self.disjunction(complement(a), complement(b)))


PRODUCT = Logic("product", torch.mul, probabilistic_sum, laws=T_NORM_LAWS | {"multiplicative"})
LUKASIEWICZ = Logic("lukasiewicz", bounded_difference, bounded_sum, laws=T_NORM_LAWS | {"additive"})
GODEL = Logic("godel", minimum, maximum, laws=T_NORM_LAWS | {"idempotent"})

# A logic stands for its own `~a | b`.
IMPLICATIONS: dict[str, Logic | Connective] = {
    "reichenbach": PRODUCT,
    "lukasiewicz": LUKASIEWICZ,
    "kleene_dienes": GODEL,
    "godel": godel_implication,
    "goguen": goguen_implication,
}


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
    yager = _Yager(float(match[1]))
    return Logic(name, yager.conjunction, yager.disjunction, laws=T_NORM_LAWS)


def log_probabilistic_sum(a: Tensor, b: Tensor) -> Tensor:
    peak = torch.maximum(a.detach(), b.detach())
    scaled = torch.addcmul((a - peak).exp_(), (b - peak).exp_(), a.expm1(), value=-1)
    return unrounded(peak + scaled.log(), 0)


def log_bounded_sum(a: Tensor, b: Tensor) -> Tensor:
    return at_most(torch.logaddexp(a, b), 0)


def log_godel_implication(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(a <= b.clamp(min=ZERO_BOUND), 0, b)


def log_goguen_implication(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(a <= b.clamp(min=ZERO_BOUND), 0, b - a)


def through_linear(a: Tensor, b: Tensor, connective: Connective) -> Tensor:
    return to_log(connective(a.exp(), b.exp()))


LOG_FORMS: dict[Connective, Connective] = {
    torch.mul: add_logs,
    probabilistic_sum: log_probabilistic_sum,
    minimum: minimum,
    maximum: maximum,
    bounded_sum: log_bounded_sum,
    godel_implication: log_godel_implication,
    goguen_implication: log_goguen_implication,
}
