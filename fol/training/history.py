"""What a training run has measured."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fol.errors import did_you_mean

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class History:
    """Steps count from 1. A step's loss and truths are those from before its update, without the L2 term."""

    def __init__(self) -> None:
        self.step = 0  # the last one taken
        self.steps: list[int] = []  # the recorded ones
        self.losses: list[float] = []
        self.names: tuple[str, ...] = ()
        self.validation: dict[str, dict[int, float]] = {}  # by measure, then by step
        self._blocks: list[Tensor] = []
        self._rows: list[Tensor] = []

    @property
    def truths(self) -> Tensor:
        """`[recorded steps, axioms]`. It has no columns if the loss comes without a `fol.Result`."""
        self._pack()
        if len(self._blocks) > 1:
            self._blocks = [torch.cat(self._blocks)]
        return self._blocks[0] if self._blocks else torch.empty(len(self.steps), 0)

    def __getitem__(self, name: str) -> Tensor:
        """An axiom's truth at each recorded step. For a `for` statement, the mean of its axioms'."""
        columns = [i for i, each in enumerate(self.names) if name in (each, statement_of(each))]
        if not columns:
            raise KeyError(f"no axiom is called `{name}`; {did_you_mean(name, self.names) or 'see `names`'}")
        return self.truths[:, columns].mean(1)

    def __repr__(self) -> str:
        loss = f", loss {self.losses[0]:.4g} to {self.losses[-1]:.4g}" if self.losses else ""
        return f"<History of {self.step} steps{loss}>"

    def record(self, loss: float, names: Sequence[str], truths: Tensor | None) -> None:
        self.steps.append(self.step)
        self.losses.append(loss)
        if truths is not None:
            self.names = self.names or tuple(names)
            self._rows.append(truths.detach())
            if len(self._rows) == 256:
                self._pack()

    def plot(self, path: str | os.PathLike[str] | None = None, axioms: Sequence[str] | None = None) -> Figure:
        """The loss, the validation measures, and the truths of `axioms`, saved to `path` if there is one.

        By default the axioms are the ten statements that ended least true.
        """
        from matplotlib.figure import Figure

        if axioms is None:
            axioms = sorted(dict.fromkeys(map(statement_of, self.names)), key=lambda n: self[n][-1].item())[
                :10
            ]
        panels = {
            "loss": {"training": (self.steps, self.losses)},
            "validation": {name: (list(at), list(at.values())) for name, at in self.validation.items()},
            "truth": {name: (self.steps, self[name].tolist()) for name in axioms},
        }
        panels = {title: curves for title, curves in panels.items() if curves}
        figure = Figure(figsize=(5 * len(panels), 3.5), layout="constrained")
        for place, (title, curves) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(1, len(panels), place, xlabel="step", ylabel=title)
            lines = [axes.plot(*curve)[0] for curve in curves.values()]
            # Set afterwards, since matplotlib reads `$` in a label as mathematics and may drop `_name`.
            for text, name in zip(axes.legend(lines, ["-"] * len(lines)).get_texts(), curves, strict=True):
                text.set(text=name, parse_math=False)
        if path is not None:
            figure.savefig(path)
        return figure

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "steps": torch.tensor(self.steps, dtype=torch.int64),
            "losses": torch.tensor(self.losses, dtype=torch.float64),
            "names": list(self.names),
            "truths": self.truths,
            "validation": self.validation,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.steps, self.losses = state["step"], state["steps"].tolist(), state["losses"].tolist()
        self.names, self.validation = tuple(state["names"]), state["validation"]
        self._blocks, self._rows = [state["truths"]] if self.names else [], []

    def _pack(self) -> None:
        """Move single rows off their device into one block, which takes far less memory."""
        if self._rows:
            self._blocks.append(torch.stack(self._rows).cpu())
            self._rows = []


def statement_of(axiom: str) -> str:
    return axiom.partition("[")[0] if axiom.endswith("]") else axiom
