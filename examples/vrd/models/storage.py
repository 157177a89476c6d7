"""Making, saving and loading models."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

import fol
from fol.files import atomic_write

from ..data.scenes import InputError
from ..data.vocabulary import Vocabulary
from ..logic.knowledge import Knowledge, knowledge_for
from ..logic.rule_set import RuleSet, built_in_rules
from .best import Best
from .frequency import Frequency
from .ltn import LogicTensorNetwork
from .model import Model, Settings
from .nios import Nios

FORMAT = "fol.examples.vrd model"
VERSION = 3
MODEL_FILE = "model.pt"
MODELS: dict[str, Callable[[Settings, Knowledge], Model]] = {
    "ltn": LogicTensorNetwork,
    "nios": Nios,
    "best": Best,
    "frequency": Frequency,
}
FIRST_LAYER = ".network.hidden.0.weight"

Weights = dict[str, Tensor]


def _with_todays_best(model: Model, weights: Weights) -> Weights:
    """Before version 3, `best` had fewer inputs. The new ones come last, and get weights of 0."""
    shapes = {key: value.shape for key, value in model.state_dict().items()}
    return {
        key: pad(value, (0, shapes[key][1] - value.shape[1])) if key.endswith(FIRST_LAYER) else value
        for key, value in weights.items()
    }


def _from_version_1(model: Model, content: dict[str, Any], path: Path) -> Weights:
    rules = model.knowledge.rules
    names = [name for family in ("Class", "Rel", "Kind") for name in rules.members(family)]
    if content["symbols"] != [*names, *model.clause_weights()]:
        raise InputError(f"{path} was trained with other rules or another vocabulary; train it again")
    # The clauses' names fix their order. Their digests differ by the guard `Known`, which holds here.
    return {key: value for key, value in content["weights"].items() if not key.endswith(".clauses")}


def _restored(content: dict[str, Any], path: Path) -> Model:
    version, settings = content["version"], Settings.model_validate(content["settings"])
    if version < 3 and settings.model == "best" and settings.rules:
        settings = settings.model_copy(update={"expectations": settings.label_share < 1, "unlabelled": False})
    if version == 1:  # It holds no rules, and was trained with the built-in ones on all their names.
        knowledge = knowledge_for(built_in_rules().vocabulary, None)
    else:
        knowledge = Knowledge(
            Vocabulary.model_validate(content["vocabulary"]), RuleSet.of_texts(content["rules"])
        )
    model = MODELS[settings.model](settings, knowledge)
    weights = _from_version_1(model, content, path) if version == 1 else content["weights"]
    model.load_state_dict(_with_todays_best(model, weights) if version < 3 else weights)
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
    if content.get("version") not in range(1, VERSION + 1):
        raise InputError(
            f"{path} has format version {content.get('version')!r}, but only 1 to {VERSION} can be read"
        )
    try:
        return _restored(content, path).eval()
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError, fol.SourceError) as error:
        raise InputError(f"{path} does not fit the model that it names: {error}") from None
