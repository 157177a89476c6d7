"""From a model and a batch to a loss, and to the reason why a loss is not finite."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parameter import is_lazy

from fol import Result
from fol.errors import BindingError
from fol.training.errors import TrainingError, listing
from fol.training.groundings import theories_in
from fol.training.processes import rank_count
from fol.training.weights import lazy_names

Loss = Callable[[Any, Any], Any]
Outcome = tuple[Tensor, Result | None]


class Objective:
    def __init__(self, model: nn.Module, loss: Loss | None) -> None:
        self._model, self._loss = model, loss

    @cached_property
    def for_training(self) -> Callable[[Any], Outcome]:
        """Like `measure`, with the gradients averaged over the ranks."""
        return _across_ranks(self._model, self.measure) if rank_count() > 1 else self.measure

    def measure(self, batch: Any) -> Outcome:
        """The loss on this rank alone, and the result behind it if there is one."""
        if self._loss is not None:
            output = self._loss(self._model, batch)
        elif isinstance(batch, Mapping):
            output = self._model(batch)
        else:
            raise TrainingError(
                f"a batch must be a dict of bindings, not a {type(batch).__name__}; "
                "give the DataLoader a `collate_fn` that makes one, or pass `loss=`"
            )
        if hasattr(output, "truths"):
            return output.loss, output
        loss, result = output if isinstance(output, tuple) and len(output) == 2 else (output, None)
        if isinstance(loss, Tensor) and loss.numel() == 1 and (result is None or hasattr(result, "truths")):
            return loss, result
        came = (
            f"a tensor of shape {list(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
        )
        raise TrainingError(
            f"the loss must be a scalar tensor, a fol.Result or a pair of the two, not {came}; "
            "pass `loss=lambda model, batch: ...` to say how it is computed"
        )

    def diagnose(self, batch: Any) -> list[str]:
        """Run a batch again, with its theories' checks off and then on, to say what is not finite.

        The list is empty if the batch fails without the checks too, or gives a finite loss.
        """
        try:
            with self._checks(False):
                loss, result = self.measure(batch)
        except BindingError:
            return []
        if loss.isfinite():
            return []
        findings = [f"the loss is {loss.item()}"]
        if result is not None:
            broken = [result.names[i] for i in (~result.truths.isfinite()).nonzero()[:, 0].tolist()]
            findings += [f"these axioms have no finite truth: {listing(broken)}"] * bool(broken)
        try:
            with self._checks(True):
                self.measure(batch)
        except BindingError as error:
            findings.append(str(error))
        return findings

    @contextmanager
    def _checks(self, enabled: bool) -> Iterator[None]:
        theories = {each: each.validate for each in theories_in(self._model)}
        try:
            for theory in theories:
                theory.validate = enabled
            yield
        finally:
            for theory, before in theories.items():
                theory.validate = before


def _across_ranks(model: nn.Module, measure: Callable[[Any], Outcome]) -> Callable[[Any], Outcome]:
    if unshaped := lazy_names(model):
        raise TrainingError(
            f"several processes need all shapes, and the first batch gives none to {listing(unshaped)}; "
            "call its lazy module once before `fit`"
        )
    replica = _Replica(model, measure)
    # Buffers may hold a rank's own rows, and only this deprecated option keeps rank 0 from overwriting them.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
        shared = DistributedDataParallel(replica, broadcast_buffers=False, find_unused_parameters=True)
    return lambda batch: (shared(batch), replica.result)


class _Replica(nn.Module):
    """DistributedDataParallel awaits a gradient for all that `forward` gives, so that is just the loss."""

    def __init__(self, model: nn.Module, measure: Callable[[Any], Outcome]) -> None:
        super().__init__()
        self.model, self._measure = model, measure
        self.result: Result | None = None

    def forward(self, batch: Any) -> Tensor:
        loss, self.result = self._measure(batch)
        # A rank joins the exchange of gradients only if its loss reaches at least one parameter.
        anchor = next(parameter for parameter in self.model.parameters() if parameter.requires_grad)
        return loss + anchor.flatten()[:0].sum()


def add_penalty(parameters: list[nn.Parameter], l2: float) -> Tensor | int:
    """Add the gradient of `l2` times the sum of squares, and give that term. Autograd would copy each."""
    parameters = [parameter for parameter in parameters if not is_lazy(parameter)]
    with torch.no_grad():
        for parameter in parameters:
            if parameter.grad is None:
                parameter.grad = 2 * l2 * parameter
            else:
                parameter.grad = parameter.grad.to_dense().add_(parameter, alpha=2 * l2)
        return sum(l2 * parameter.flatten().dot(parameter.flatten()) for parameter in parameters)
