"""One run: train a model, rank the test pictures, and measure."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel

from .evaluation import Recalls, recalls
from .knowledge import Knowledge, knowledge_for
from .loading import write_text, write_triples
from .model import Model, Settings
from .ranking import rank_triples
from .rule_set import RuleSet
from .scenes import Dataset, Scene, keep_labels, unseen_flags
from .storage import MODEL_FILE, MODELS, save_model

Predictions = dict[str, list[Scene]]  # by the name of their file


class Metrics(BaseModel):
    settings: Settings
    measured_on: str
    comparable_with_papers: bool
    training_seconds: float
    recalls: Recalls
    rule_breaking_percent: float
    rules_left_out: int = 0  # as they name a class or a predicate that the data lacks
    clause_weights: dict[str, float]


def train(
    settings: Settings, dataset: Dataset, rules: RuleSet | None = None, progress: bool = False
) -> tuple[Model, float]:
    """The trained model, and the seconds that it took."""
    knowledge, start = knowledge_for(dataset.vocabulary, rules), time.perf_counter()
    torch.manual_seed(settings.seed)
    model = MODELS[settings.model](settings, knowledge)
    scenes = keep_labels(dataset.train, settings.label_share, settings.seed)
    model.learn([scene for scene in scenes if len(scene.triples)], progress)
    return model.eval(), time.perf_counter() - start


def rule_breaking_percent(scenes: Sequence[Scene], knowledge: Knowledge) -> float:
    subjects, predicates, objects = np.concatenate([scene.types for scene in scenes]).T
    return 100 * float(knowledge.forbidden.numpy()[subjects, objects, predicates].mean())


def measure(model: Model, seconds: float, dataset: Dataset) -> tuple[Metrics, Predictions]:
    unseen = unseen_flags(dataset.test, dataset.train)
    rank = partial(rank_triples, model.score)
    predictions = {"predicate": rank(dataset.test, given_pairs=True)}
    found = recalls("predicate", predictions["predicate"], dataset.test, unseen)
    if dataset.detections is not None:
        predictions["detection"] = rank(dataset.detections, given_pairs=False)
        found |= recalls("phrase", predictions["detection"], dataset.test, unseen)
        found |= recalls("relationship", predictions["detection"], dataset.test, unseen)
    metrics = Metrics(
        settings=model.settings,
        measured_on=dataset.origin,
        comparable_with_papers=dataset.is_the_papers,
        training_seconds=seconds,
        recalls=found,
        rule_breaking_percent=rule_breaking_percent(predictions["predicate"], model.knowledge),
        rules_left_out=sum(map(model.knowledge.left_out, model.rule_files)),
        clause_weights=model.clause_weights(),
    )
    return metrics, predictions


def write_run(
    folder: Path, model: Model, metrics: Metrics, predictions: Predictions, dataset: Dataset
) -> None:
    save_model(model, folder / MODEL_FILE)
    # An earlier run's detections must not pass for this one's.
    (folder / "detection.json").unlink(missing_ok=True)
    for name, scenes in predictions.items():
        write_triples(folder / f"{name}.json", scenes, dataset)
    write_text(folder / "metrics.json", metrics.model_dump_json(indent=2))
