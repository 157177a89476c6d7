"""All the state of a training run, and its way to and from a checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from fol.training.batches import Batches
from fol.training.checkpoints import read_checkpoint, rehearse_checkpoint, write_checkpoint
from fol.training.errors import CheckpointError
from fol.training.history import History
from fol.training.identity import differences, identify
from fol.training.processes import from_all, on_every_rank, on_first_rank, own_rank, rank_count
from fol.training.randomness import preserved_randomness
from fol.training.settings import changed_settings, initial_settings
from fol.training.weights import buffer_differences, extra_state_differences, lazy_names, restore, state_of


@dataclass
class Run:
    """Only rank 0 touches the file, so several machines need no shared disk."""

    model: nn.Module
    optimizer: Optimizer
    scheduler: LRScheduler | None
    batches: Batches
    facts: dict[str, Any]
    path: Path | None
    history: History = field(default_factory=History)
    saved_step: int | None = None

    def __post_init__(self) -> None:
        if self.path is not None:
            self.facts = self.facts | self._own_facts()
            self._settings = initial_settings(self.model, self.optimizer, self.scheduler)

    def resume(self, steps: int, dry_run: Callable[[Any], None]) -> None:
        """Take up the checkpoint if there is one. One that does not fit changes nothing.

        `dry_run` puts a batch through the model, which gives lazy modules their shapes.
        """
        if self.path is None or (content := on_first_rank(partial(read_checkpoint, self.path))) is None:
            return
        self._check(content, steps)
        own, step = content["ranks"][own_rank()], content["history"]["step"]
        on_every_rank(lambda: self.batches.load_state_dict(own["batches"]))
        # Loading alone would give lazy modules the checkpoint's shapes, whatever this run asks for. But one
        # that is yet to be called must draw its weights in its own step.
        unshaped = {name for names in from_all(lazy_names(self.model)) for name in names}
        if unshaped and unshaped <= content["model"].keys():
            upcoming = self.batches.peek(min(step, steps - 1))
            if all(from_all(bool(upcoming))):
                with preserved_randomness():
                    dry_run(upcoming[0])
                self._check(content, steps)
        metadata = getattr(content["model"], "_metadata", None)
        restore(self.model, self.optimizer, {**content["model"], **own["buffers"]}, metadata)
        self.optimizer.load_state_dict(content["optimizer"])
        if self.scheduler:
            self.scheduler.load_state_dict(content["scheduler"])
        self.history.load_state_dict(own["history"] or content["history"])
        self.saved_step = self.history.step

    def save(self) -> None:
        if (path := self.path) is not None:
            parts = self._parts()
            on_first_rank(lambda: write_checkpoint(path, parts))
            self.saved_step = self.history.step

    def rehearse_saving(self) -> None:
        """Fail now, and not after the work, if saving would. The file stays as it is."""
        if (path := self.path) is not None:
            parts = self._parts()
            on_first_rank(lambda: rehearse_checkpoint(path, parts))

    def _parts(self) -> dict[str, Any]:
        state, history = state_of(self.model), self.history.state_dict()
        own = {"batches": self.batches.state_dict(), "buffers": {}, "history": None}
        if own_rank() > 0:
            buffers = self.model.named_buffers(remove_duplicate=False)
            own |= {"buffers": {name: b.cpu() for name, b in buffers if name in state}, "history": history}
        return {
            "identity": identify(self.model, self.facts) | {"settings": self._settings},
            "history": history,
            "model": state,
            "optimizer": self.optimizer.state_dict(),
            "scheduler": self.scheduler.state_dict() if self.scheduler else None,
            "ranks": from_all(own),
        }

    def _own_facts(self) -> dict[str, Any]:
        return {
            "the optimizer": type(self.optimizer).__name__,
            "lr": ", ".join(str(float(group["lr"])) for group in self.optimizer.param_groups),
            "the number of trained tensors": [len(group["params"]) for group in self.optimizer.param_groups],
            "the scheduler": type(self.scheduler).__name__ if self.scheduler else None,
            "the data": self.batches.describe(),
            "the number of processes": rank_count(),
        }

    def _check(self, content: dict[str, Any], steps: int) -> None:
        """Each rank answers for its own buffers, and all raise the same error."""
        rank, lines = own_rank(), []
        if rank == 0:
            lines += differences(content["identity"], identify(self.model, self.facts))
            lines += extra_state_differences(self.model, content["model"])
            lines += changed_settings(content, self._settings, self.optimizer, self.scheduler)
            if (step := content["history"]["step"]) > steps:
                lines.append(f"the checkpoint is at step {step}, past the {steps} steps of this run")
        if len(content["ranks"]) == rank_count():
            saved = content["ranks"][rank]["buffers"] if rank else content["model"]
            place = f"on rank {rank}, " if rank else ""
            lines += [place + line for line in buffer_differences(self.model, self.optimizer, saved)]
        if lines := list(dict.fromkeys(line for each in from_all(lines) for line in each)):
            advice = "= help: restore what differs, or give another path to start afresh"
            raise CheckpointError("\n  ".join([f"{self.path} belongs to another run:", *lines, advice]))
