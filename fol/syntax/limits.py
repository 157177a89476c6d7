"""How large a source may be, and the room that the largest needs."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from threading import Lock
from typing import ParamSpec, TypeVar

from fol.errors import Diagnostic, Span

MAX_BYTES = 16 * 2**20
MAX_NESTING = 200
MAX_AXIOMS = 1_000_000
# `at_most_one` of up to this many operands is written out as their pairs.
MAX_PAIRED = 64
MAX_NODES = 10_000_000
MAX_LOOP_COMPARISONS = 20_000_000
MAX_ERRORS = 1_000

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_LARGE_SOURCE = 200_000
_FRAMES_PER_LEVEL = 40
_lock = Lock()
_outer_limits: list[int] = []  # one per open `deep_recursion` block, in any thread


class Refusal(Exception):
    """A limit is passed, so reading stops at once. `Report` turns this into a `SourceError`."""

    def __init__(self, message: str, span: Span, help: str | None = None) -> None:
        self.diagnostic = Diagnostic(message, span, help)


def too_deep(span: Span, what: str = "this") -> Refusal:
    return Refusal(
        f"{what} goes past the limit of {MAX_NESTING} levels of nesting",
        span,
        "flatten it: a chain of `&` or of `|` is one level, however long",
    )


def too_large(span: Span) -> Refusal:
    return Refusal(
        f"this goes past the limit of {MAX_NODES:,} formula nodes after expansion",
        span,
        "a quantifier over labels or a relation says the same without writing every case out",
    )


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Raise the whole process's recursion limit to fit the deepest formula; so prefer `retry_if_deep`.

    Blocks may nest, and overlap across threads.
    """
    with _lock:
        _outer_limits.append(sys.getrecursionlimit())
        sys.setrecursionlimit(_outer_limits[0] + MAX_NESTING * _FRAMES_PER_LEVEL)
    try:
        yield
    finally:
        with _lock:
            sys.setrecursionlimit(_outer_limits.pop())


def retry_if_deep(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Run a recursive function again under `deep_recursion` if, and only if, it runs out of stack.

    It must be safe to start again. Nothing less serves: checking 200 `def`s inside one another takes 1,400
    frames, and Python allows 1,000. Ordinary sources take under 100, and leave the host's limit alone.
    """

    @wraps(function)
    def run(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with suppress(RecursionError):
            return function(*args, **kwargs)
        with deep_recursion():
            return function(*args, **kwargs)

    return run


@contextmanager
def paused_collector(source_size: int) -> Iterator[None]:
    """Pause the collector for a large source, and leave it alone for any other.

    Trees hold no cycles. Searching them for some takes 10,000 written axioms (520 kB) from 2.4 s of CPU time,
    first call included, to 3.1 s, and 3 s is their limit. With 1,000 axioms it costs 0.1 s.
    """
    pause = source_size >= _LARGE_SOURCE and gc.isenabled()
    if pause:
        gc.disable()
    try:
        yield
    finally:
        if pause:
            gc.enable()
