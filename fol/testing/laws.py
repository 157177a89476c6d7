"""Checking the laws that a logic or an aggregator declares, on which the compiler's rewrites rest."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import torch
from torch import Tensor

Equation = tuple[str, Tensor, Tensor]  # a statement and its two sides, with one entry per trial

_ROUND = (0.5, 0.0, 1.0, 0.25, 0.75)
_TRIALS = 2000


def check_laws(operator: Any) -> None:
    """Raise `AssertionError`, with a counterexample each, if a `Logic` or an `Aggregator` breaks its laws."""
    check = _aggregator_failures if hasattr(operator, "reduce") else _logic_failures
    failures = {law: next(check(operator, law), None) for law in ["bounded", *sorted(operator.laws)]}
    lines = [f"  {law}: {failure}" for law, failure in failures.items() if failure]
    if lines:
        raise AssertionError("\n".join([f"`{operator.name}` breaks these laws:", *lines]))


def _trials(count: int) -> Tensor:
    """Rows of `count` truths. Round ones come first, to make the plainest counterexamples."""
    random = torch.rand(_TRIALS, count, dtype=torch.float64, generator=torch.Generator().manual_seed(count))
    return torch.cat([torch.tensor(list(product(_ROUND, repeat=count)), dtype=torch.float64), random])


def _failures(equations: list[Equation], show: Callable[[int], str]) -> Iterator[str]:
    for statement, left, right in equations:
        for trial in (~torch.isclose(left, right, rtol=0, atol=1e-7)).nonzero()[:1, 0].tolist():
            yield f"{statement} fails at {show(trial)}: {left[trial]:.6g} against {right[trial]:.6g}"


def _logic_failures(logic: Any, law: str) -> Iterator[str]:
    a, b, c = _trials(3).unbind(1)
    both, either = logic.conjunction, logic.disjunction
    signs = {"&": both, "|": either}
    equations: list[Equation]
    match law:
        case "bounded":
            signs |= {"->": logic.implication} if logic.implication else {}
            equations = [(f"0 <= a {s} b <= 1", f(a, b), f(a, b).clamp(0, 1)) for s, f in signs.items()]
        case "commutative":
            equations = [(f"a {s} b = b {s} a", f(a, b), f(b, a)) for s, f in signs.items()]
        case "associative":
            equations = [
                (f"(a {s} b) {s} c = a {s} (b {s} c)", f(f(a, b), c), f(a, f(b, c))) for s, f in signs.items()
            ]
        case "monotone":
            equations = [
                (f"a {s} b <= {text}", f(a, b), f(a, b).minimum(f(*higher)))
                for s, f in signs.items()
                for text, higher in [
                    (f"max(a, c) {s} b", (a.maximum(c), b)),
                    (f"a {s} max(b, c)", (a, b.maximum(c))),
                ]
            ]
        case "identity":
            equations = [
                (f"{text} = a", f(*operands), a)
                for s, f, unit in [("&", both, 1), ("|", either, 0)]
                for text, operands in [
                    (f"a {s} {unit}", (a, torch.full_like(a, unit))),
                    (f"{unit} {s} a", (torch.full_like(a, unit), a)),
                ]
            ]
        case "idempotent":
            equations = [(f"a {s} a = a", f(a, a), a) for s, f in signs.items()]
        case "de_morgan":
            equations = [("~(a & b) = ~a | ~b", 1 - both(a, b), either(1 - a, 1 - b))]
        case "multiplicative":
            equations = [("a & b = ab", both(a, b), a * b)]
        case "additive":
            equations = [("a | b = min(1, a + b)", either(a, b), (a + b).clamp(max=1))]
        case _:
            return iter(["a logic has no such law"])
    return _failures(equations, lambda i: f"a = {a[i]:.6g}, b = {b[i]:.6g}, c = {c[i]:.6g}")


def _aggregator_failures(aggregator: Any, law: str) -> Iterator[str]:
    if law not in ("bounded", "weighted", "decomposable"):
        yield "an aggregator has no such law"
        return
    for count in range(1, 6):
        values = _trials(count)
        yield from _failures(_aggregator_equations(aggregator, law, values), _show_row(values))


def _show_row(values: Tensor) -> Callable[[int], str]:
    return lambda trial: f"[{', '.join(f'{value:.6g}' for value in values[trial])}]"


def _aggregator_equations(aggregator: Any, law: str, values: Tensor) -> list[Equation]:
    def reduce(values: Tensor, weights: list[int] | None = None) -> Tensor:
        scale = torch.ones_like(values) * (1 if weights is None else values.new_tensor(weights))
        result: Tensor = aggregator.reduce(values, *[scale] * ("weighted" in aggregator.laws))
        return result

    count, whole = values.shape[1], reduce(values)
    if law == "bounded":
        return [("0 <= aggregate <= 1", whole, whole.clamp(0, 1))]
    if law == "weighted":
        weights = [2, 1, 3, 1, 4][:count]
        repeated = values.repeat_interleave(torch.tensor(weights), dim=1)
        return [(f"weights {weights} = repeats", reduce(values, weights), reduce(repeated))]
    splits = [[count], *([cut, count - cut] for cut in range(1, count)), [1] * count]
    return [
        (
            f"parts of sizes {sizes} = whole",
            reduce(torch.stack([reduce(part) for part in values.split(sizes, dim=1)], dim=1), sizes),
            whole,
        )
        for sizes in splits
    ]
