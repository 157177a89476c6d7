"""The living drivers by key, as the tracer of `torch.compile` can pass only constants to plain Python."""

from typing import Any
from weakref import WeakValueDictionary

DRIVERS: WeakValueDictionary[str, Any] = WeakValueDictionary()
