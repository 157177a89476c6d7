"""Pictures as boxes and triples, and the ways in which a set of them is divided."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

import fol

from .vocabulary import Vocabulary

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
SOURCES = {
    "vrd": "the Visual Relationship Dataset",
    "generated": "GENERATED scenes, not real data",
    "other": "your own data",
}


class InputError(fol.Error):
    """A file or an option that the example cannot use."""


@dataclass(frozen=True, eq=False)
class Scene:
    """One picture. Labels and predicates are positions in a `Vocabulary`."""

    name: str
    boxes: Floats  # [n, 4]: xmin, ymin, xmax, ymax, in pixels with both ends included
    labels: Ints  # [n]
    confidences: Floats  # [n]
    triples: Ints  # [t, 3]: the subject's row, the predicate, the object's row
    scores: Floats = field(default_factory=lambda: np.zeros(0))  # [t] for predictions, best first

    @classmethod
    def of(
        cls,
        name: str,
        boxes: ArrayLike,
        labels: ArrayLike,
        triples: ArrayLike = (),
        confidences: ArrayLike | None = None,
    ) -> Self:
        classes = np.asarray(labels, dtype=np.int64).reshape(-1)
        return cls(
            name,
            np.asarray(boxes, dtype=np.float64).reshape(-1, 4),
            classes,
            np.ones(len(classes)) if confidences is None else np.asarray(confidences, np.float64).reshape(-1),
            np.asarray(triples, dtype=np.int64).reshape(-1, 3),
        )

    @property
    def types(self) -> Ints:
        """`[t, 3]`: each triple's subject class, predicate and object class."""
        subjects, predicates, objects = self.triples.T
        return np.stack([self.labels[subjects], predicates, self.labels[objects]], axis=1)


@dataclass(frozen=True)
class Dataset:
    train: Sequence[Scene]
    test: Sequence[Scene]
    detections: Sequence[Scene] | None  # a detector's boxes for each test scene
    vocabulary: Vocabulary
    class_ids: dict[int, int]  # from our positions to the numbers in the dataset's files
    predicate_ids: dict[int, int]
    source: Literal["vrd", "generated", "other"] = "other"
    validation: bool = False

    @property
    def is_the_papers(self) -> bool:
        return self.source == "vrd" and not self.validation

    @property
    def origin(self) -> str:
        """What the test scenes are, in words."""
        source = SOURCES[self.source]
        if self.validation:
            return f"a validation split, with simulated detections, of {source}"
        return f"the test split of {source}"


def unseen_flags(scenes: Iterable[Scene], train: Iterable[Scene]) -> list[Bools]:
    """For each scene, which triples are zero-shot: their three labels never occur together in `train`."""
    seen = {tuple(row) for scene in train for row in scene.types.tolist()}
    return [np.array([tuple(row) not in seen for row in s.types.tolist()], dtype=np.bool_) for s in scenes]


def annotated(scenes: Iterable[Scene]) -> list[Scene]:
    return [scene for scene in scenes if len(scene.triples)]


def keep_labels(scenes: Sequence[Scene], share: float, seed: int) -> list[Scene]:
    """The scenes, of which only a random `share` of the annotated ones still have their triples."""
    places = [i for i, scene in enumerate(scenes) if len(scene.triples)]
    kept = set(np.random.default_rng(seed).permutation(places)[: max(share > 0, round(share * len(places)))])
    return [scene if i in kept else _without_triples(scene) for i, scene in enumerate(scenes)]


def _without_triples(scene: Scene) -> Scene:
    # Boxes are numbered as the triples mention them, so their order would still tell who is related.
    order = np.lexsort((scene.labels, *scene.boxes.T))
    return Scene.of(scene.name, scene.boxes[order], scene.labels[order], (), scene.confidences[order])


def mirrored(scenes: Iterable[Scene], images: Mapping[int, int]) -> list[Scene]:
    """Flipped from left to right: those scenes for all of whose predicates `images` says what they become."""
    flipped = []
    for scene in scenes:
        if images.keys() >= set(predicates := scene.triples[:, 1].tolist()):
            boxes, triples = scene.boxes.copy(), scene.triples.copy()
            boxes[:, [0, 2]] = boxes[:, 2].max(initial=0) - boxes[:, [2, 0]]
            triples[:, 1] = [images[predicate] for predicate in predicates]
            flipped.append(replace(scene, boxes=boxes, triples=triples))
    return flipped


def simulate_detections(scenes: Iterable[Scene], seed: int) -> list[Scene]:
    """What a weak detector might find: shifted boxes, some missing, and less confident false ones."""
    random = np.random.default_rng(seed)
    detections = []
    for scene in scenes:
        count = len(scene.labels)
        found = np.flatnonzero(random.random(count) < 0.65)
        false = random.integers(max(count, 1), size=(2, round(0.7 * count)))
        boxes = scene.boxes[np.concatenate([found, false[0]])]
        spread = np.repeat([0.07, 0.3], [len(found), false.shape[1]])[:, None]
        boxes = boxes + random.normal(size=boxes.shape) * spread * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        boxes = np.sort(boxes.reshape(-1, 2, 2), axis=1).clip(min=0).round()
        labels = scene.labels[np.concatenate([found, false[1]])]
        confidences = np.concatenate([random.beta(4, 2, len(found)), random.beta(2, 3, false.shape[1])])
        detections.append(Scene.of(scene.name, boxes, labels, (), confidences))
    return detections


def validation_split(dataset: Dataset) -> Dataset:
    """A dataset for tuning: a fixed fifth of the training pictures takes the place of the test set."""
    order = np.random.default_rng(0).permutation(len(dataset.train))
    held_out, train = ([dataset.train[i] for i in part] for part in np.split(order, [len(order) // 5]))
    if not (annotated(held_out) and annotated(train)):
        raise InputError("--validate holds out a fifth of the training pictures, and too few have triples")
    return replace(
        dataset,
        train=train,
        test=held_out,
        detections=simulate_detections(held_out, seed=0),
        validation=True,
    )
