"""The checkpoint file: writing it, reading it safely, and telling whether it belongs to a run."""

import pickle
import zipfile
from difflib import unified_diff
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fol.files import atomic_write
from fol.syntax.knowledge import KnowledgeBase
from fol.training.errors import CheckpointError

FORMAT = "fol checkpoint"
VERSION = 1

_PARTS = ("identity", "history", "model", "optimizer", "scheduler", "ranks")
_MEANING = ("logic", "implies", "forall", "exists", "sat", "space")
_MOST_LINES = 12


def write(path: Path, parts: dict[str, Any]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            torch.save({"format": FORMAT, "version": VERSION, **parts}, file)
            file.flush()
            if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(file.name):
                raise CheckpointError(
                    f"{path} could not be read back without running code, since the state of the model, "
                    f"optimizer or scheduler holds {', '.join(sorted(unsafe))}; use tensors and plain values"
                )
    except (OSError, RuntimeError, pickle.PicklingError) as error:
        raise CheckpointError(f"cannot write {path}: {error}") from error


def read(path: Path) -> dict[str, Any]:
    try:
        # torch.load does not look at the archive's checksums.
        with zipfile.ZipFile(path) as archive:
            damaged = archive.testzip()
    except (zipfile.BadZipFile, EOFError, ValueError, RuntimeError) as error:
        raise CheckpointError(f"{path} is cut short, or is not a checkpoint") from error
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


def identify(model: nn.Module, settings: dict[str, Any]) -> dict[str, Any]:
    """All that must be the same for a checkpoint to continue a run."""
    facts = {name: str(value) for name, value in settings.items()}
    rules = {}
    for place, module in model.named_modules():
        if isinstance(knowledge := getattr(module, "knowledge", None), KnowledgeBase):
            owner = f" of `{place}`" if place else ""
            rules[f"the rules{owner}"] = str(knowledge)
            for option in _MEANING:
                if (value := getattr(getattr(module, "options", None), option, None)) is not None:
                    facts[option + owner] = getattr(value, "name", getattr(value, "__name__", None)) or (
                        value if isinstance(value, str) else type(value).__name__
                    )
    for name, entry in model.state_dict().items():
        if isinstance(entry, Tensor):
            facts[f"`{name}`"] = f"{str(entry.dtype).removeprefix('torch.')}{list(entry.shape)}"
    return {"facts": facts, "rules": rules}


def differences(saved: dict[str, Any], current: dict[str, Any]) -> list[str]:
    lines = []
    for title in saved["rules"] | current["rules"]:
        old, new = (identity["rules"].get(title, "").splitlines() for identity in (saved, current))
        if changes := [line for line in list(unified_diff(old, new, n=0))[2:] if not line.startswith("@@")]:
            lines.append(f"{title} differ (- the checkpoint's, + this run's):")
            lines += _shortened([f"  {line[0]} {line[1:]}" for line in changes])
    facts = [
        f"{name} is {was} in the checkpoint and {now} in this run"
        for name in saved["facts"] | current["facts"]
        if (was := saved["facts"].get(name, "absent")) != (now := current["facts"].get(name, "absent"))
    ]
    return lines + _shortened(facts)


def _shortened(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_LINES
    return lines[:_MOST_LINES] + [f"  and {rest} more"] * (rest > 0)
