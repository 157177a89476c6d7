"""Telling the Visual Relationship Dataset from other data in its layout."""

from hashlib import sha256

import numpy as np

from .scenes import Dataset

TRIPLES = "1535180796d2dfe9"
DETECTIONS = "c91b1f4c8183096b"


def is_vrd(dataset: Dataset) -> bool:
    """Its copies differ in their empty pictures and in repeated training triples, so those do not count."""
    names, annotated = dataset.vocabulary, sum(len(scene.triples) > 0 for scene in dataset.train)
    train, test = (np.concatenate([scene.types for scene in part]) for part in (dataset.train, dataset.test))
    triples = _digest(
        names.classes, names.predicates, annotated, np.unique(train, axis=0).tolist(), sorted(test.tolist())
    )
    found = sorted(label for scene in dataset.detections or () for label in scene.labels.tolist())
    return triples == TRIPLES and (dataset.detections is None or _digest(found) == DETECTIONS)


def _digest(*parts: object) -> str:
    return sha256(repr(parts).encode()).hexdigest()[:16]
