"""How large a source may be, and the room that the largest needs."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from fol.errors import Diagnostic, Span

MAX_BYTES = 16 * 2**20
MAX_NESTING = 200
MAX_AXIOMS = 1_000_000
MAX_NODES = 10_000_000
MAX_LOOP_COMPARISONS = 20_000_000
MAX_ERRORS = 1_000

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
    """Give the stack room to walk the deepest formula. Blocks may nest, and overlap across threads."""
    with _lock:
        _outer_limits.append(sys.getrecursionlimit())
        sys.setrecursionlimit(_outer_limits[0] + MAX_NESTING * _FRAMES_PER_LEVEL)
    try:
        yield
    finally:
        with _lock:
            sys.setrecursionlimit(_outer_limits.pop())


@contextmanager
def paused_collector() -> Iterator[None]:
    """Trees hold no cycles, and searching them for some would double the time to build them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
