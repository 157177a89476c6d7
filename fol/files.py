"""Writing files so that a crash never leaves half of one."""

import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_ABANDONED_AFTER = 3600  # seconds without a write, where there are no locks to tell


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block ends without an error.

    An existing file keeps its permissions, and a symbolic link keeps pointing at it.
    """
    target = Path(os.path.realpath(path))
    with draft_of(target) as file:
        with suppress(FileNotFoundError):
            shutil.copymode(target, file.name)
        yield file
        file.flush()
        os.fsync(file.fileno())
        if sys.platform == "win32":  # It renames no open file. Elsewhere the lock must outlast the name.
            file.close()
        Path(file.name).replace(target)


@contextmanager
def draft_of(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A hidden file beside `path`, gone when the block ends. Killed writers' drafts are removed first."""
    target = Path(os.path.realpath(path))
    prefix = f".{target.name[:40]}."
    _remove_abandoned(target.parent, prefix)
    while True:
        # Not tempfile: its files ignore the umask and are private to their owner.
        draft = target.with_name(f"{prefix}{os.urandom(8).hex()}.tmp")
        try:
            with draft.open("xb") as file:
                _lock(file)
                if draft.exists():  # Until it was locked, another writer could take it for abandoned.
                    yield file
                    return
        finally:
            draft.unlink(missing_ok=True)


def _lock(draft: BinaryIO) -> None:
    """Marks a draft as in use. The system lifts the lock however its holder ends."""
    if sys.platform != "win32":
        with suppress(OSError):
            fcntl.flock(draft, fcntl.LOCK_EX)


def _remove_abandoned(folder: Path, prefix: str) -> None:
    is_draft = re.compile(re.escape(prefix) + r"[0-9a-f]{16}\.tmp").fullmatch
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if is_draft(entry.name) and entry.is_file(follow_symlinks=False):
                with suppress(OSError):
                    _remove_if_abandoned(Path(entry))


def _remove_if_abandoned(draft: Path) -> None:
    if sys.platform != "win32":
        with draft.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            except OSError:
                pass  # This file system has no locks.
            else:
                draft.unlink()
                return
    if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER:
        draft.unlink()
