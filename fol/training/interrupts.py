"""Holding Ctrl-C back until a step is complete, since half a step can be neither saved nor undone."""

import os
import signal
import threading
from contextlib import suppress
from typing import Any, Self

from fol.training.processes import from_all

_NOTICE = b"\nfol: saving a checkpoint after this step; Ctrl-C again quits without\n"


class Interrupts:
    """The first Ctrl-C puts the earlier handler back, so a second one goes straight to that."""

    def __init__(self, enabled: bool) -> None:
        self.pending = False
        self._enabled, self._process = enabled, os.getpid()
        self._earlier: Any = signal.getsignal(signal.SIGINT)

    def __enter__(self) -> Self:
        self._hold()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if signal.getsignal(signal.SIGINT) == self._note:
            signal.signal(signal.SIGINT, self._earlier)
        if self.pending and not isinstance(error, KeyboardInterrupt | SystemExit):
            signal.raise_signal(signal.SIGINT)

    def on_any_rank(self) -> bool:
        return self._enabled and any(from_all(self.pending))

    def deliver(self) -> None:
        """Passes the signal on. Training goes on only if no rank's handler raises."""
        try:
            if self.pending:
                self.pending = False
                signal.raise_signal(signal.SIGINT)
        except BaseException:
            from_all(True)
            raise
        if any(from_all(False)):
            raise KeyboardInterrupt
        self._hold()

    def _hold(self) -> None:
        # Only the main thread gets signals. None is a handler from outside Python, which cannot be put back.
        if self._enabled and threading.current_thread() is threading.main_thread():
            handler = signal.getsignal(signal.SIGINT)
            if handler not in (None, signal.SIG_IGN, self._note):
                self._earlier = handler
                signal.signal(signal.SIGINT, self._note)

    def _note(self, _number: int, _frame: object) -> None:
        self.pending = True
        signal.signal(signal.SIGINT, self._earlier)
        if os.getpid() == self._process:  # A loader's forked workers inherit this handler.
            with suppress(OSError):
                os.write(2, _NOTICE)  # `print` is not reentrant.
