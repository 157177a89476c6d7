"""All the state of a training run, and its way to and from a checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from fol.training import checkpoints, processes
from fol.training.batches import Batches
from fol.training.errors import CheckpointError
from fol.training.history import History


@dataclass
class Run:
    """Only rank 0 touches the file, so several machines need no shared disk."""

    model: nn.Module
    optimizer: Optimizer
    scheduler: LRScheduler | None
    batches: Batches
    settings: dict[str, Any]
    path: Path | None
    history: History = field(default_factory=History)
    saved_step: int | None = None
    _identity: dict[str, Any] = field(default_factory=dict)

    def resume(self, steps: int) -> None:
        """Take up the checkpoint if there is one. One that does not fit changes nothing."""
        if (path := self.path) is None:
            return
        self._identity = checkpoints.identify(self.model, self.settings | self._own_settings())
        content = _on_first_rank(lambda: self._read(path, steps) if path.exists() else None)
        if content is None:
            return
        own = content["ranks"][processes.rank()]
        self.batches.load_state_dict(own["batches"])
        self.model.load_state_dict({**content["model"], **own["buffers"]})
        self.optimizer.load_state_dict(content["optimizer"])
        if self.scheduler:
            self.scheduler.load_state_dict(content["scheduler"])
        self.history.load_state_dict(own["history"] or content["history"])
        self.saved_step = self.history.step

    def save(self) -> None:
        if (path := self.path) is None:
            return
        state, history = self.model.state_dict(), self.history.state_dict()
        own = {"batches": self.batches.state_dict(), "buffers": {}, "history": None}
        if processes.rank() > 0:
            buffers = self.model.named_buffers(remove_duplicate=False)
            own |= {"buffers": {name: b.cpu() for name, b in buffers if name in state}, "history": history}
        parts = {
            "identity": self._identity,
            "history": history,
            "model": state,
            "optimizer": self.optimizer.state_dict(),
            "scheduler": self.scheduler.state_dict() if self.scheduler else None,
            "ranks": processes.from_all(own),
        }
        _on_first_rank(lambda: checkpoints.write(path, parts))
        self.saved_step = self.history.step

    def _own_settings(self) -> dict[str, Any]:
        return {
            "the optimizer": type(self.optimizer).__name__,
            "lr": ", ".join(str(float(group["lr"])) for group in self.optimizer.param_groups),
            "the number of trained tensors": [len(group["params"]) for group in self.optimizer.param_groups],
            "the scheduler": type(self.scheduler).__name__ if self.scheduler else None,
            "the data": self.batches.describe(),
            "the number of processes": processes.count(),
        }

    def _read(self, path: Path, steps: int) -> dict[str, Any]:
        content = checkpoints.read(path)
        lines = checkpoints.differences(content["identity"], self._identity)
        if (step := content["history"]["step"]) > steps:
            lines.append(f"the checkpoint is at step {step}, past the {steps} steps of this run")
        if lines:
            advice = "= help: restore what differs, or give another path to start afresh"
            raise CheckpointError("\n  ".join([f"{path} belongs to another run:", *lines, advice]))
        return content


def _on_first_rank(action: Callable[[], Any]) -> Any:
    """Every rank gets the outcome, or the error, so that none is left waiting."""
    outcome = None
    if processes.rank() == 0:
        try:
            outcome = action()
        except CheckpointError as error:
            outcome = error
    outcome = processes.from_first(outcome)
    if isinstance(outcome, CheckpointError):
        raise outcome
    return outcome
