"""What the ranks of a process group tell each other. Without a group there is one rank."""

from typing import Any

from torch import distributed


def count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if count() > 1 else 0


def from_all(value: Any) -> list[Any]:
    """Every rank's value, in the order of the ranks."""
    values = [value] * count()
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values


def from_first(value: Any) -> Any:
    values = [value]
    if count() > 1:
        distributed.broadcast_object_list(values)
    return values[0]
