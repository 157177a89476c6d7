"""The errors of training."""

from fol.errors import Error


class TrainingError(Error):
    """Training cannot start or cannot go on."""


class CheckpointError(Error):
    """A checkpoint cannot be written or read, or belongs to another run."""
