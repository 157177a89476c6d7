"""The checkpoint file: writing it, and reading it safely."""

import pickle
import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from fol.files import atomic_write, draft_of
from fol.training.errors import CheckpointError

FORMAT = "fol checkpoint"
VERSION = 1

_PARTS = ("identity", "history", "model", "optimizer", "scheduler", "ranks")


def write_checkpoint(path: Path, parts: dict[str, Any]) -> None:
    _write(path, parts, atomic_write)


def rehearse_checkpoint(path: Path, parts: dict[str, Any]) -> None:
    _write(path, parts, draft_of)


def _write(
    path: Path, parts: dict[str, Any], opened: Callable[[Path], AbstractContextManager[BinaryIO]]
) -> None:
    plain = {name: _without_numpy(parts[name]) for name in ("optimizer", "scheduler")}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with opened(path) as file:
            torch.save({"format": FORMAT, "version": VERSION, **parts, **plain}, file)
            file.flush()
            if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(file.name):
                raise CheckpointError(
                    f"{path} could not be read back without running code, since the state of the model, "
                    f"optimizer or scheduler holds {', '.join(sorted(unsafe))}; use tensors and plain values"
                )
    # pickle raises AttributeError for a local function, and TypeError for a generator or an open file.
    except (OSError, RuntimeError, ValueError, pickle.PickleError, AttributeError, TypeError) as error:
        raise CheckpointError(f"cannot write {path}: {error}") from error


def _without_numpy(state: Any) -> Any:
    """A schedule that calls `np.cos` after its warm-up must not make the run unsavable from then on."""
    if type(state) is dict:
        return {key: _without_numpy(value) for key, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(map(_without_numpy, state))
    return state.item() if isinstance(state, np.float64 | np.integer | np.bool_) else state


def read_checkpoint(path: Path) -> dict[str, Any] | None:
    """None if there is no such file."""
    try:
        # torch.load does not look at the archive's checksums.
        with zipfile.ZipFile(path) as archive:
            damaged = archive.testzip()
    except (zipfile.BadZipFile, EOFError, ValueError, RuntimeError) as error:
        raise CheckpointError(f"{path} is cut short, or is not a checkpoint") from error
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise CheckpointError(f"cannot read {path}: {error.strerror}") from error
    if damaged:
        raise CheckpointError(f"{path} is damaged: its entry {damaged} does not match its checksum")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        raise CheckpointError(
            f"{path} was not written by fol.fit: it holds something other than tensors and plain values"
        ) from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise CheckpointError(f"{path} is a PyTorch file, but was not written by fol.fit")
    if content.get("version") != VERSION:
        raise CheckpointError(
            f"{path} has format version {content.get('version')}, and this fol reads version {VERSION}"
        )
    if missing := [part for part in _PARTS if part not in content]:
        raise CheckpointError(f"{path} lacks its {', '.join(missing)}")
    return content
