"""One object for each key, so that equal things can be told by identity."""

import os
from collections.abc import Hashable
from threading import RLock
from typing import TypeVar
from weakref import WeakValueDictionary

Made = TypeVar("Made")
_lock = RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def interned(table: WeakValueDictionary[Hashable, Made], key: Hashable, made: Made) -> Made:
    """What was just made, unless another thread has been quicker."""
    with _lock:
        return table.setdefault(key, made)
