"""Making, saving and loading models."""

from collections.abc import Callable
from pathlib import Path

import torch

from fol.files import atomic_write

from .best import Best
from .frequency import Frequency
from .knowledge import members
from .ltn import LogicTensorNetwork
from .model import Model, Settings
from .nios import Nios
from .scenes import InputError

FORMAT = "fol.examples.vrd model"
VERSION = 1
MODEL_FILE = "model.pt"
MODELS: dict[str, Callable[[Settings], Model]] = {
    "ltn": LogicTensorNetwork,
    "nios": Nios,
    "best": Best,
    "frequency": Frequency,
}


def _symbols(model: Model) -> list[str]:
    """What the positions in the weights stand for."""
    return [*members("Class"), *members("Rel"), *members("Kind"), *model.clause_weights()]


def save_model(model: Model, path: Path) -> None:
    content = {
        "format": FORMAT,
        "version": VERSION,
        "settings": model.settings.model_dump(),
        "symbols": _symbols(model),
        "weights": model.state_dict(),
    }
    with atomic_write(path) as file:
        torch.save(content, file)


def load_model(path: Path) -> Model:
    """Takes the file or the folder that `train` wrote. No code in the file is run."""
    path = path / MODEL_FILE if path.is_dir() else path
    expected = f"Expected the {MODEL_FILE} that `train` writes"
    if not path.is_file():
        raise InputError(f"{path} does not exist. {expected}")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises errors of many types for a damaged file.
        raise InputError(
            f"{path} is damaged or of another kind ({type(error).__name__}). {expected}"
        ) from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path} is not a model of this example. {expected}")
    if content.get("version") != VERSION:
        raise InputError(
            f"{path} has format version {content.get('version')!r}, but only {VERSION} can be read"
        )
    try:
        settings = Settings.model_validate(content["settings"])
        model = MODELS[settings.model](settings)
        if content["symbols"] != _symbols(model):
            raise InputError(f"{path} was trained with other rules or another vocabulary; train it again")
        model.load_state_dict(content["weights"])
    except (KeyError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} does not fit the model that it names: {error}") from None
    return model.eval()
