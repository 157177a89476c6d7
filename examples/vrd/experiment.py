"""One run: train a model, rank the test pictures, and measure."""

import time
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel

import fol

from .evaluation import Recalls, recalls
from .knowledge import knowledge_base, members
from .loading import write_text, write_triples
from .model import Model, Settings
from .predictor import kind_logits
from .ranking import rank_triples
from .scenes import Bools, Dataset, Scene, keep_labels, unseen_flags
from .storage import MODEL_FILE, MODELS, save_model

Predictions = dict[str, list[Scene]]  # by the name of their file


class Metrics(BaseModel):
    settings: Settings
    measured_on: str
    comparable_with_papers: bool
    training_seconds: float
    recalls: Recalls
    rule_breaking_percent: float
    clause_weights: dict[str, float]


def train(settings: Settings, dataset: Dataset, progress: bool = False) -> tuple[Model, float]:
    """The trained model, and the seconds that it took."""
    start = time.perf_counter()
    torch.manual_seed(settings.seed)
    model = MODELS[settings.model](settings)
    scenes = keep_labels(dataset.train, settings.label_share, settings.seed)
    model.learn([scene for scene in scenes if len(scene.triples)], progress)
    return model.eval(), time.perf_counter() - start


@cache
def _forbidden() -> Bools:
    """`[Class, Rel, Class]`: the triples that break a rule of `constraints.fol`."""
    classes, predicates = len(members("Class")), len(members("Rel"))
    everything = torch.cartesian_prod(torch.arange(classes), torch.arange(classes)).T
    # From a logit of 0, a clause that is broken lowers the predicate by its weight, and others leave it.
    with torch.no_grad():
        moved = fol.Enhancer(knowledge_base("constraints"), initial_weight=1.0)(
            Rel=torch.zeros(classes**2, predicates), Kind=kind_logits(), Pair=fol.tuples(everything)
        )["Rel"]
    return np.asarray(moved.reshape(classes, classes, predicates).transpose(1, 2).numpy() < -0.5)


def rule_breaking_percent(scenes: Sequence[Scene]) -> float:
    subjects, predicates, objects = np.concatenate([scene.types for scene in scenes]).T
    return 100 * float(_forbidden()[subjects, predicates, objects].mean())


def measure(model: Model, seconds: float, dataset: Dataset) -> tuple[Metrics, Predictions]:
    unseen = unseen_flags(dataset.test, dataset.train)
    rank = partial(rank_triples, model.score, predicates=dataset.predicate_ids)
    predictions = {"predicate": rank(dataset.test, given_pairs=True)}
    found = recalls("predicate", predictions["predicate"], dataset.test, unseen)
    if dataset.detections is not None:
        predictions["detection"] = rank(dataset.detections, given_pairs=False)
        found |= recalls("phrase", predictions["detection"], dataset.test, unseen)
        found |= recalls("relationship", predictions["detection"], dataset.test, unseen)
    metrics = Metrics(
        settings=model.settings,
        measured_on=dataset.origin,
        comparable_with_papers=not (dataset.generated or dataset.validation),
        training_seconds=seconds,
        recalls=found,
        rule_breaking_percent=rule_breaking_percent(predictions["predicate"]),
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
