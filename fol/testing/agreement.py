"""Comparing values and gradients with the reference's."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from fol.testing.reference.interpreter import Answer, Reference
from fol.testing.reference.world import leaves, unmarked


def learnables(bindings: Mapping[str, Any]) -> dict[str, Tensor]:
    """The tensors in some bindings that take gradients, by a name for messages."""
    found = {}
    for name, binding in bindings.items():
        inner = unmarked(binding)
        for number, leaf in enumerate(inner.parameters() if isinstance(inner, nn.Module) else leaves(inner)):
            if isinstance(leaf, Tensor) and leaf.requires_grad:
                found[f"{name}[{number}]"] = leaf
    return found


def gradients(values: Tensor, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The gradients of a sum of the values, each with a factor of its own so that errors cannot cancel."""
    if not values.requires_grad or not inputs:
        return {name: torch.zeros_like(tensor) for name, tensor in inputs.items()}
    factors = 1.5 + torch.arange(values.numel()).sin().reshape(values.shape).to(values)
    found = torch.autograd.grad(
        values, list(inputs.values()), factors, retain_graph=True, materialize_grads=True
    )
    return dict(zip(inputs, found, strict=True))


def assert_agrees(actual: Any, expected: Reference | Answer, bindings: Mapping[str, Any]) -> None:
    """Check a `fol.Result` against a `Reference`, or a query's tensor against an `Answer`.

    The tolerances are float64's. Values must lie in [0, 1] and gradients be finite in any case; beyond that,
    each is compared only if the reference vouches for it.
    """
    if isinstance(expected, Reference):
        assert tuple(actual.names) == expected.names, f"{actual.names} are not {expected.names}"
        got, wanted = (torch.cat([each.truths, each.sat[None]]) for each in (actual, expected))
    else:
        got, wanted = actual, expected.truths
    assert got.shape == wanted.shape, f"the shape is {got.shape}, not {wanted.shape}"
    assert ((got >= 0) & (got <= 1)).all(), f"these are not all truths: {got.tolist()}"
    # With no float64 truth among its inputs, a theory answers in float32.
    tolerance = 1e-8 if got.dtype == torch.float64 else 1e-5
    if expected.stable:
        torch.testing.assert_close(
            got.double(), wanted, rtol=0, atol=tolerance, msg=f"{got.tolist()} are not {wanted.tolist()}"
        )
    inputs = learnables(bindings)
    slopes = gradients(got, inputs)
    for name, slope in slopes.items():
        assert slope.isfinite().all(), f"the gradient of {name} is {slope}"
    if expected.smooth:
        torch.testing.assert_close(slopes, gradients(wanted, inputs), rtol=1e-6, atol=tolerance)
