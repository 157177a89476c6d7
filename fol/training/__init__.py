"""A training loop with a history, checkpoints and support for several processes."""

from fol.training.errors import CheckpointError, TrainingError
from fol.training.history import History
from fol.training.loop import fit

__all__ = ["CheckpointError", "History", "TrainingError", "fit"]
