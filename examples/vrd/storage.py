"""Making, saving and loading models."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import fol
from fol.files import atomic_write

from .best import Best
from .frequency import Frequency
from .knowledge import Knowledge, knowledge_for
from .ltn import LogicTensorNetwork
from .model import Model, Settings
from .nios import Nios
from .rule_set import RuleSet, built_in_rules
from .scenes import InputError
from .vocabulary import Vocabulary

FORMAT = "fol.examples.vrd model"
VERSION = 2
MODEL_FILE = "model.pt"
MODELS: dict[str, Callable[[Settings, Knowledge], Model]] = {
    "ltn": LogicTensorNetwork,
    "nios": Nios,
    "best": Best,
    "frequency": Frequency,
}


def _from_version_1(settings: Settings, content: dict[str, Any], path: Path) -> Model:
    """It holds no rules, and was trained with the built-in ones on all their names."""
    rules = built_in_rules()
    model = MODELS[settings.model](settings, knowledge_for(rules.vocabulary, None))
    names = [name for family in ("Class", "Rel", "Kind") for name in rules.members(family)]
    if content["symbols"] != [*names, *model.clause_weights()]:
        raise InputError(f"{path} was trained with other rules or another vocabulary; train it again")
    # The clauses' names fix their order. Their digests differ by the guard `Known`, which holds here.
    model.load_state_dict(
        {key: value for key, value in content["weights"].items() if not key.endswith(".clauses")}
    )
    return model


def save_model(model: Model, path: Path) -> None:
    content = {
        "format": FORMAT,
        "version": VERSION,
        "settings": model.settings.model_dump(),
        "vocabulary": model.knowledge.vocabulary.model_dump(),
        "rules": model.knowledge.rules.texts,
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
    if content.get("version") not in (1, VERSION):
        raise InputError(
            f"{path} has format version {content.get('version')!r}, but only 1 to {VERSION} can be read"
        )
    try:
        settings = Settings.model_validate(content["settings"])
        if content["version"] == 1:
            return _from_version_1(settings, content, path).eval()
        knowledge = Knowledge(
            Vocabulary.model_validate(content["vocabulary"]), RuleSet.of_texts(content["rules"])
        )
        model = MODELS[settings.model](settings, knowledge)
        model.load_state_dict(content["weights"])
    except (AttributeError, KeyError, TypeError, ValueError, RuntimeError, fol.SourceError) as error:
        raise InputError(f"{path} does not fit the model that it names: {error}") from None
    return model.eval()
