"""One run: train a model, rank the test pictures, and measure."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from ..data.loading import write_text, write_triples
from ..data.pairs import Pairs
from ..data.scenes import Dataset, Scene, keep_labels, unseen_flags
from ..logic.knowledge import Knowledge, knowledge_for
from ..logic.rule_set import RuleSet
from ..models.ltn import LogicTensorNetwork
from ..models.model import Model, Settings
from ..models.storage import MODEL_FILE, MODELS, save_model
from .evaluation import Recalls, Task, recalls
from .ranking import rank_triples

Predictions = dict[str, list[Scene]]  # by the name of their file
AS_INPUT = "confidence as input"  # as the LTN paper's authors have it
ONE_PREDICATE = "one predicate a pair"  # as Lu et al. have it


class Metrics(BaseModel):
    settings: Settings
    measured_on: str
    comparable_with_papers: bool
    training_seconds: float
    recalls: Recalls
    other_recalls: dict[str, Recalls] = {}  # with the scores that others use, by the name of their way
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
    model.learn(keep_labels(dataset.train, settings.label_share, settings.seed), progress)
    return model.eval(), time.perf_counter() - start


def rule_breaking_percent(scenes: Sequence[Scene], knowledge: Knowledge) -> float:
    subjects, predicates, objects = np.concatenate([scene.types for scene in scenes]).T
    return 100 * float(knowledge.forbidden.numpy()[subjects, objects, predicates].mean())


def _first_guesses(model: Model, scenes: Sequence[Scene]) -> list[Scene]:
    def only_the_best(pairs: Pairs, rows: Tensor, related: bool) -> Tensor:
        scores = model.score(pairs, rows, related)
        best, places = scores.max(dim=1, keepdim=True)
        return torch.full_like(scores, -1).scatter(1, places, best)

    ranked = rank_triples(only_the_best, scenes, given_pairs=True)
    return [replace(scene, triples=scene.triples[scene.scores >= 0]) for scene in ranked]


def measure(model: Model, seconds: float, dataset: Dataset) -> tuple[Metrics, Predictions]:
    unseen = unseen_flags(dataset.test, dataset.train)

    def measured(ranked: Sequence[Scene], *tasks: Task) -> Recalls:
        return {n: r for task in tasks for n, r in recalls(task, ranked, dataset.test, unseen).items()}

    predictions = {"predicate": rank_triples(model.score, dataset.test, given_pairs=True)}
    found, others = measured(predictions["predicate"], "predicate"), {}
    if dataset.is_the_papers:
        others[ONE_PREDICATE] = measured(_first_guesses(model, dataset.test), "predicate")
    if dataset.detections is not None:
        predictions["detection"] = rank_triples(model.score, dataset.detections, given_pairs=False)
        found |= measured(predictions["detection"], "phrase", "relationship")
        if isinstance(model, LogicTensorNetwork):
            score = model.score_as_the_authors
            ranked = rank_triples(score, dataset.detections, given_pairs=False, times_confidences=False)
            others[AS_INPUT] = found | measured(ranked, "phrase", "relationship")
    metrics = Metrics(
        settings=model.settings,
        measured_on=dataset.origin,
        comparable_with_papers=dataset.is_the_papers,
        training_seconds=seconds,
        recalls=found,
        other_recalls=others,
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
