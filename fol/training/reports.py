"""Showing a run as it goes: the progress bar and TensorBoard."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryFile
from time import monotonic

from rich import progress as bars
from rich.console import Console
from torch import Tensor

from fol.training.errors import TrainingError
from fol.training.history import History, statement_of
from fol.training.processes import on_every_rank, own_rank

Report = Callable[[float, Tensor | None], None]  # called with each step's loss and truths


@contextmanager
def reports(
    history: History, steps: int, progress: bool, tensorboard: str | os.PathLike[str] | None
) -> Iterator[list[Report]]:
    active: list[Report] = []

    def start() -> None:
        if own_rank() == 0:
            console = Console(stderr=True)
            if progress and (console.is_terminal or console.is_jupyter):
                active.append(stack.enter_context(_progress_bar(history, steps, console)))
            if tensorboard is not None:
                active.append(stack.enter_context(_tensorboard(history, os.fspath(tensorboard))))

    with ExitStack() as stack:
        on_every_rank(start)
        yield active


@contextmanager
def _progress_bar(history: History, steps: int, console: Console) -> Iterator[Report]:
    columns = [
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
    ]
    status = bars.TextColumn("{task.description}", markup=False)
    with bars.Progress(
        *columns, status, console=console, auto_refresh=False, redirect_stdout=_shares(console)
    ) as bar:
        task = bar.add_task("", total=steps, completed=history.step)
        due = 0.0

        def report(loss: float, truths: Tensor | None) -> None:
            nonlocal due
            # Drawing takes longer than a small theory's step.
            if monotonic() >= due or history.step == steps:
                due = monotonic() + 0.25
                text = f"loss {loss:.4f}"
                if truths is not None and history.names:
                    text += f"  least true: {history.names[int(truths.argmin())]} {truths.min().item():.3f}"
                bar.update(task, completed=history.step, description=text, refresh=True)

        yield report
        bar.update(task, completed=history.step)


def _shares(console: Console) -> bool:
    """Whether `print` writes where the bar is. If it goes to a file, rich must not divert it."""
    return console.is_jupyter or Console().is_terminal


@contextmanager
def _tensorboard(history: History, folder: str) -> Iterator[Report]:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise TrainingError("`tensorboard=` needs TensorBoard: pip install tensorboard") from error
    if folder and "://" not in folder:
        # The writer would fail later, in a thread of its own.
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=folder).close()
        except OSError as error:
            raise TrainingError(f"cannot write TensorBoard's files to {folder}: {error.strerror}") from error

    # What a killed run wrote after its last checkpoint is about to be written again.
    with SummaryWriter(folder, purge_step=history.step + 1) as writer:

        def report(loss: float, truths: Tensor | None) -> None:
            scalars = {
                f"validation/{n}": at[history.step]
                for n, at in history.validation.items()
                if history.step in at
            }
            if history.steps[-1] == history.step:
                statements = defaultdict(list)
                for name, truth in zip(
                    history.names, [] if truths is None else truths.tolist(), strict=False
                ):
                    statements[f"truth/{statement_of(name)}"].append(truth)
                scalars |= {"loss": loss} | {tag: fmean(values) for tag, values in statements.items()}
            for tag, value in scalars.items():
                writer.add_scalar(tag, value, history.step)

        yield report
