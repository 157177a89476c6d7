"""The training loop."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any, NoReturn

import torch
from torch import nn, optim
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parameter import is_lazy
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from fol.errors import BindingError, OptionError
from fol.training.batches import Batches
from fol.training.crisp import check_learning
from fol.training.errors import TrainingError, listing
from fol.training.history import History
from fol.training.interrupts import Interrupts
from fol.training.objective import Loss, Objective, add_penalty
from fol.training.processes import from_all, own_rank, rank_count
from fol.training.randomness import preserved_randomness, seed_all
from fol.training.reports import reports
from fol.training.run import Run
from fol.training.weights import lazy_names

OptimizerFactory = Callable[[list[nn.Parameter]], optim.Optimizer]

_OPTIMIZERS: dict[str, Callable[..., optim.Optimizer]] = {
    "adam": optim.Adam,
    "adamw": optim.AdamW,
    "rmsprop": optim.RMSprop,
    "sgd": optim.SGD,
}


def fit(
    model: nn.Module,
    data: Mapping[str, Any] | Iterable[Any] | Callable[[int], Any] | None = None,
    *,
    steps: int,
    optimizer: str | OptimizerFactory = "adam",
    lr: float | None = None,
    l2: float = 0.0,
    seed: int | None = None,
    loss: Loss | None = None,
    scheduler: Callable[[optim.Optimizer], LRScheduler] | None = None,
    validation: Mapping[str, Any] | Iterable[Any] | Callable[[Any], Any] | None = None,
    validation_every: int = 100,
    callback: Callable[[History], object] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int = 1000,
    record_every: int = 1,
    progress: bool = True,
    tensorboard: str | os.PathLike[str] | None = None,
) -> History:
    """Train a theory, or with `loss` any module, until it has taken `steps` steps.

    Args:
        data: One dict of bindings, an iterable of batches that is gone through again and again, or a
            function from the number of steps taken so far (0, 1, ...) to a batch.
        optimizer: "adam", "adamw", "rmsprop", "sgd", or a function from the parameters to an optimizer.
        lr: The learning rate of an optimizer given by name; 0.01 by default.
        l2: This times the sum of the squares of all parameters is added to the loss.
        seed: Seeds torch, `random` and NumPy, with the rank added.
        loss: `loss(model, batch)` gives a scalar tensor, a `fol.Result`, or a pair of the two, of which the
            result goes into the history. By default it is `model(batch)`.
        scheduler: A function from the optimizer to a scheduler, which is stepped after every step.
        validation: Held-out batches, whose mean loss is measured, or a function from the model to a number
            or a dict of numbers. It runs in `eval()` mode every `validation_every` steps and after the last.
        callback: Called with the history after every step. Training stops if it gives True.
        checkpoint: A file to resume from if it exists, and to write every `checkpoint_every` steps, at
            the end, and on Ctrl-C.
        record_every: The history keeps the first step, the last, and every multiple of this.
        progress: Whether to show a bar on a terminal or in a notebook.
        tensorboard: A folder for TensorBoard's event files.
    """
    _check_counts(0, steps=steps)
    _check_counts(
        1, validation_every=validation_every, checkpoint_every=checkpoint_every, record_every=record_every
    )
    if not 0 <= l2 < math.inf:
        raise OptionError(f"`l2` must be finite and at least 0, not {l2}")
    if isinstance(validation, Iterator):
        raise OptionError("`validation` is read many times, so it cannot be an iterator; make it a list")
    if isinstance(model, DistributedDataParallel):
        raise OptionError("`fit` wraps the model in DistributedDataParallel itself; pass the bare model")
    if seed is not None:
        seed_all(seed + own_rank())
    stepper = _make_optimizer(model, optimizer, lr)
    run = Run(
        model,
        stepper,
        scheduler(stepper) if scheduler else None,
        Batches({} if data is None else data, resumable=checkpoint is not None),
        {"l2": float(l2), "seed": seed},
        None if checkpoint is None else Path(checkpoint),
    )
    history, trainer = run.history, _Trainer(run, Objective(model, loss), l2)
    run.resume(steps, trainer.dry_run)
    stop = history.step == steps
    if not stop:
        run.rehearse_saving()
    with (
        _mode(model, training=True),
        reports(history, steps, progress, tensorboard) as shown,
        Interrupts(enabled=checkpoint is not None) as interrupts,
        trainer.rescuing(interrupts),
    ):
        while not stop:
            value, names, truths = trainer.step()
            step = history.step = history.step + 1
            stop = step == steps
            if step % record_every == 0 or step == 1 or stop:
                history.record(value, names, truths)
            if validation is not None and (step % validation_every == 0 or stop):
                trainer.validate(validation)
            for report in shown:
                report(value, truths)
            if callback is not None:
                stop |= any(from_all(bool(callback(history))))
            interrupted = interrupts.on_any_rank()
            if stop or interrupted or (checkpoint is not None and step % checkpoint_every == 0):
                trainer.save()
            elif step == 1:
                run.rehearse_saving()  # Only now does the optimizer have a state.
            if interrupted:
                interrupts.deliver()
    return history


class _Trainer:
    def __init__(self, run: Run, objective: Objective, l2: float) -> None:
        self._run, self._objective, self._l2 = run, objective, l2
        groups = run.optimizer.param_groups
        self._parameters = [each for group in groups for each in group["params"] if each.requires_grad]
        self._is_first, self._is_updating = True, False

    def dry_run(self, batch: Any) -> None:
        """Gives lazy modules their shapes, and changes no running statistics."""
        with _mode(self._run.model, training=False), torch.no_grad():
            self._objective.measure(batch)

    def step(self) -> tuple[float, Any, torch.Tensor | None]:
        """Update the weights. Gives the loss before that, and the axioms' names and truths."""
        run = self._run
        batch = run.batches.take(run.history.step)
        if self._is_first and rank_count() > 1 and any(from_all(bool(lazy_names(run.model)))):
            self.dry_run(batch)  # DistributedDataParallel takes no lazy modules.
        measured = []
        self._is_updating = True

        # An optimizer such as L-BFGS calls this several times.
        def closure() -> Any:
            for parameter in self._parameters:
                parameter.grad = None
            try:
                loss, result = self._objective.for_training(batch)
            except BindingError:
                if findings := self._objective.diagnose(batch):
                    self._give_up(run.history.step + 1, findings)
                raise
            value = loss.item()
            if not math.isfinite(value):
                self._give_up(
                    run.history.step + 1, self._objective.diagnose(batch) or [f"the loss is {value}"]
                )
            if loss.requires_grad:
                loss.backward()
            if self._is_first:
                self._is_first = False
                check_learning(run.model, self._parameters, self._reached())
            measured.append((value, (), None) if result is None else (value, result.names, result.truths))
            return loss.detach() + add_penalty(self._parameters, self._l2) if self._l2 else loss

        run.optimizer.step(closure)
        if isinstance(run.scheduler, ReduceLROnPlateau):
            run.scheduler.step(fmean(from_all(measured[0][0])))
        elif run.scheduler is not None:
            run.scheduler.step()
        self._is_updating = False
        return measured[0]

    def validate(self, validation: Any) -> None:
        model, history = self._run.model, self._run.history
        with _mode(model, training=False), preserved_randomness(), torch.no_grad():
            if callable(validation):
                found = validation(model)
            else:
                batches = [validation] if isinstance(validation, Mapping) else validation
                losses = [self._objective.measure(batch)[0].item() for batch in batches]
                if not losses:
                    raise TrainingError("`validation` has no batches")
                found = {"loss": fmean(losses)}
        for name, value in (found if isinstance(found, Mapping) else {"score": found}).items():
            history.validation.setdefault(str(name), {})[history.step] = float(value)

    def save(self) -> None:
        # A finite loss can still have gradients that are not, and their work must not be saved.
        if self._broken_parameters():
            self._give_up(self._run.history.step, [])
        self._run.save()

    @contextmanager
    def rescuing(self, interrupts: Interrupts) -> Iterator[None]:
        """Ctrl-C can end a loader's workers too, which is an error here. The last step is still saved."""
        try:
            yield
        except Exception:
            is_unsaved = self._run.history.step > (self._run.saved_step or 0)
            # One rank cannot call the others from here.
            if interrupts.pending and is_unsaved and not self._is_updating and rank_count() == 1:
                self.save()
            raise

    def _reached(self) -> list[nn.Parameter]:
        """The parameters with a gradient. Across ranks, one of them gets zeros whatever the loss."""
        alone = rank_count() == 1
        return [p for p in self._parameters if p.grad is not None and (alone or p.grad.to_dense().any())]

    def _broken_parameters(self) -> list[str]:
        named = [(name, each) for name, each in self._run.model.named_parameters() if not is_lazy(each)]
        return [name for name, each in named if each.requires_grad and not each.isfinite().all()]

    def _give_up(self, step: int, findings: list[str]) -> NoReturn:
        if broken := self._broken_parameters():
            findings = [*findings, f"these parameters are not finite: {listing(broken)}"]
        if self._run.saved_step is not None:
            findings = [*findings, f"{self._run.path} still holds step {self._run.saved_step}"]
        raise TrainingError(f"training stopped at step {step}: " + "\n".join(findings)) from None


def _check_counts(least: int, **counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < least:
            raise OptionError(f"`{name}` must be an integer of at least {least}, not {count!r}")


def _make_optimizer(model: nn.Module, optimizer: str | OptimizerFactory, lr: float | None) -> optim.Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not parameters:
        raise TrainingError(
            "the model has no parameters to train; a module or parameter belongs to a theory only if it is "
            "among the groundings given to `fol.compile`"
        )
    if callable(optimizer):
        if lr is not None:
            raise OptionError("`lr` applies to an optimizer given by name; set it in your own function")
        return optimizer(parameters)
    if optimizer not in _OPTIMIZERS:
        raise OptionError(
            f"`optimizer` must be one of {', '.join(_OPTIMIZERS)} or a function of the parameters, "
            f"not {optimizer if isinstance(optimizer, str) else type(optimizer).__name__}"
        )
    return _OPTIMIZERS[optimizer](parameters, lr=0.01 if lr is None else lr)


@contextmanager
def _mode(model: nn.Module, training: bool) -> Iterator[None]:
    """A model that is already training is left alone, so that its frozen parts stay in `eval()` mode."""
    modes = {module: module.training for module in model.modules()}
    if not (training and model.training):
        model.train(training)
    try:
        yield
    finally:
        for module, before in modes.items():
            module.training = before
