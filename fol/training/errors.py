"""The errors of training."""

from fol.errors import Error


class TrainingError(Error):
    """Training cannot start or cannot go on."""


class CheckpointError(Error):
    """A checkpoint cannot be written or read, or belongs to another run."""


def listing(names: list[str]) -> str:
    rest = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(f"`{name}`" for name in names[:5]) + rest
