"""What the ranks of a process group tell each other. Without a group there is one rank."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import distributed

from fol.training.errors import CheckpointError, TrainingError

T = TypeVar("T")


def rank_count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def own_rank() -> int:
    return distributed.get_rank() if rank_count() > 1 else 0


def from_all(value: T) -> list[T]:
    """Every rank's value, in the order of the ranks."""
    values = [value] * rank_count()
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values


def on_first_rank(action: Callable[[], Any]) -> Any:
    """Every rank gets the outcome, or the error, so that none is left waiting."""
    outcomes = [_attempt(action) if own_rank() == 0 else None]
    if rank_count() > 1:
        distributed.broadcast_object_list(outcomes)
    _raise_any(outcomes)
    return outcomes[0]


def on_every_rank(action: Callable[[], None]) -> None:
    """If it fails on one rank, it fails on all."""
    _raise_any(from_all(_attempt(action)))


def _attempt(action: Callable[[], Any]) -> Any:
    try:
        return action()
    except (CheckpointError, TrainingError) as error:
        return error


def _raise_any(outcomes: list[Any]) -> None:
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
