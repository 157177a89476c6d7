"""Reading the dataset's files and a user's picture, and writing predictions in the dataset's layout."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from scipy.io import loadmat

from fol.files import atomic_write

from .recognition import is_vrd
from .scenes import Dataset, InputError, Scene
from .vocabulary import Vocabulary, spelling

ANNOTATION_FILES = ("objects.json", "predicates.json", "annotations_train.json", "annotations_test.json")
DETECTION_FILES = ("objectDetRCNN.mat", "imagePath.mat")
BOX_FORM = '"bbox": [ymin, ymax, xmin, xmax]'
ANNOTATION_FORM = (
    f'{{image: [{{"predicate": id, "subject": {{"category": id, {BOX_FORM}}}, "object": {{...}}}}]}}'
)
PICTURE_FORM = f'[{{"label": "person", {BOX_FORM}, "score": 0.9}}, ...], where "score" is optional'
DETECTION_FORM = "per image, n boxes [xmin, ymin, xmax, ymax], n labels from 1 and n confidences in [0, 1]"

T = TypeVar("T")
Corners = tuple[float, float, float, float]


def _to_corners(bbox: Corners) -> Corners:
    ymin, ymax, xmin, xmax = bbox
    if ymin > ymax or xmin > xmax:
        raise ValueError("a minimum is above its maximum")
    return xmin, ymin, xmax, ymax


Pixel = Annotated[float, Field(strict=True, allow_inf_nan=False, gt=-1e7, lt=1e7)]
BoundingBox = Annotated[tuple[Pixel, Pixel, Pixel, Pixel], AfterValidator(_to_corners)]
Id = Annotated[int, Field(strict=True)]
Confidence = Annotated[float, Field(ge=0, le=1)]


class AnnotatedBox(BaseModel, frozen=True):
    category: Id
    bbox: BoundingBox


class Annotation(BaseModel):
    predicate: Id
    subject: AnnotatedBox
    object: AnnotatedBox


class LabelledBox(BaseModel):
    # A misspelt "score" must not pass as full confidence.
    model_config = ConfigDict(extra="forbid")
    label: str
    bbox: BoundingBox
    score: Confidence = 1.0


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def _checked(content: object, shape: type[T], where: str, form: str) -> T:
    try:
        return cast(T, _adapter(shape).validate_python(content))
    except ValidationError as error:
        first = error.errors()[0]
        entry = "".join(f"[{step!r}]" for step in first["loc"]) or "the top level"
        raise InputError(f"{where}, at {entry}: {first['msg']}\nExpected {form}") from None


def read_json(path: Path, shape: type[T], form: str) -> T:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}\nExpected {form}") from None
    return _checked(content, shape, str(path), form)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def _positions(names: Iterable[str], known: Sequence[str], path: Path) -> list[int]:
    positions = []
    for entry, name in enumerate(names):
        if spelling(name) not in known:
            near = get_close_matches(spelling(name), known, n=1)
            advice = f"Did you mean {near[0]!r}?" if near else f"Expected one of: {', '.join(sorted(known))}"
            raise InputError(f"{path}, at [{entry}]: {name!r} is no class of the model's. {advice}")
        positions.append(known.index(spelling(name)))
    return positions


def _look_up(positions: Sequence[int], number: int, where: str, first: int = 0) -> int:
    if not 0 <= number - first < len(positions):
        raise InputError(
            f"{where}: expected an id from {first} to {len(positions) - 1 + first}, got {number}"
        )
    return positions[number - first]


def _read_annotations(path: Path, classes: Sequence[int], predicates: Sequence[int]) -> list[Scene]:
    scenes = []
    for image, content in read_json(path, dict[str, Any], ANNOTATION_FORM).items():
        # One picture at a time, as checked entries are large.
        annotations = _checked({image: content}, dict[str, list[Annotation]], str(path), ANNOTATION_FORM)[
            image
        ]
        rows: dict[tuple[Corners, int], int] = {}
        triples = []
        for entry, annotation in enumerate(annotations):
            where = f"{path}, at [{image!r}][{entry}]"
            ends = []
            for role, box in (("subject", annotation.subject), ("object", annotation.object)):
                label = _look_up(classes, box.category, f"{where}[{role!r}]['category']")
                ends.append(rows.setdefault((box.bbox, label), len(rows)))
            triples.append(
                (ends[0], _look_up(predicates, annotation.predicate, f"{where}['predicate']"), ends[1])
            )
        scenes.append(Scene.of(image, [box for box, _ in rows], [label for _, label in rows], triples))
    if not any(len(scene.triples) for scene in scenes):
        raise InputError(f"{path} holds no triple\nExpected {ANNOTATION_FORM}")
    return scenes


def read_cells(path: Path, *names: str) -> list[list[Any]]:
    """The named cell arrays of a MATLAB file."""
    try:
        content = loadmat(str(path), appendmat=False)
        return [list(content[name].ravel()) for name in names]
    except Exception as error:  # SciPy raises errors of many types for a damaged file.
        raise InputError(
            f"cannot read {path}: {error!r}\nExpected a MATLAB file with the cell arrays {', '.join(names)}"
        ) from None


def _read_detections(folder: Path, test: Sequence[Scene], classes: Sequence[int]) -> list[Scene]:
    path, names_path = (folder / name for name in DETECTION_FILES)
    columns = read_cells(path, "detection_bboxes", "detection_labels", "detection_confs")
    names = ["".join(map(str, np.ravel(cell))) for cell in read_cells(names_path, "imagePath")[0]]
    if any(len(column) != len(names) for column in columns):
        raise InputError(f"{path}: expected one cell for each of the {len(names)} images of {names_path}")
    found = {}
    for name, boxes, labels, confidences in zip(names, *columns, strict=True):
        where = f"{path}, image {name!r}"
        if np.shape(boxes)[1:] != (4,) and np.size(boxes):
            raise InputError(f"{where}: the boxes have shape {np.shape(boxes)}\nExpected {DETECTION_FORM}")
        bboxes = np.reshape(boxes, (-1, 4))[:, [1, 3, 0, 2]]
        corners, ids, scores = _checked(
            (bboxes.tolist(), np.ravel(labels).tolist(), np.ravel(confidences).tolist()),
            tuple[list[BoundingBox], list[int], list[Confidence]],
            where,
            DETECTION_FORM,
        )
        if not len(corners) == len(ids) == len(scores):
            raise InputError(f"{where}: boxes, labels and confidences differ in number")
        found[name] = Scene.of(name, corners, [_look_up(classes, i, where, first=1) for i in ids], (), scores)
    if missing := [scene.name for scene in test if scene.name not in found]:
        raise InputError(
            f"{names_path} lacks the test image {missing[0]!r}. Detections must cover every test image; "
            f"without {path.name} only predicate detection is scored."
        )
    return [found[scene.name] for scene in test]


def _read_names(path: Path) -> tuple[tuple[str, ...], list[int]]:
    """The distinct names in order, so that their numbering has no effect, and each number's place there."""
    names = list(map(spelling, read_json(path, list[str], "a list of names")))
    for entry, name in enumerate(names):
        if not (name and name.isprintable()):
            raise InputError(f"{path}, at [{entry}]: expected a printable name, got {name!r}")
    places = {name: place for place, name in enumerate(sorted(set(names)))}
    return tuple(places), [places[name] for name in names]


def load_dataset(folder: Path) -> Dataset:
    """The official JSON files, and the published detections if they are there too."""
    if not (folder / ANNOTATION_FILES[0]).exists() and (folder / "vrd").is_dir():
        folder = folder / "vrd"
    paths = [folder / name for name in ANNOTATION_FILES]
    if missing := [path.name for path in paths if not path.is_file()]:
        raise InputError(f"{folder} lacks {', '.join(missing)}. The `download` command fetches them.")
    (class_names, classes), (predicate_names, predicates) = map(_read_names, paths[:2])
    names = {"classes": class_names, "predicates": predicate_names}
    vocabulary = _checked(names, Vocabulary, str(folder), "fewer names")
    train, test = (_read_annotations(path, classes, predicates) for path in paths[2:])
    detections = _read_detections(folder, test, classes) if (folder / DETECTION_FILES[0]).exists() else None
    class_ids, predicate_ids = (
        {p: i for i, p in enumerate(positions)} for positions in (classes, predicates)
    )
    dataset = Dataset(train, test, detections, vocabulary, class_ids, predicate_ids)
    return replace(dataset, source="vrd") if is_vrd(dataset) else dataset


def load_picture(path: Path, vocabulary: Vocabulary) -> Scene:
    boxes = read_json(path, list[LabelledBox], PICTURE_FORM)
    labels = _positions((box.label for box in boxes), vocabulary.classes, path)
    return Scene.of(path.stem, [box.bbox for box in boxes], labels, (), [box.score for box in boxes])


def write_triples(path: Path, scenes: Iterable[Scene], dataset: Dataset) -> None:
    """The layout of the annotations, with a "score" for predicted triples."""

    def entries(scene: Scene) -> list[dict[str, object]]:
        boxes = [
            {"category": dataset.class_ids[label], "bbox": [int(v) if v.is_integer() else v for v in bbox]}
            for label, bbox in zip(scene.labels.tolist(), scene.boxes[:, [1, 3, 0, 2]].tolist(), strict=True)
        ]
        return [
            {"predicate": dataset.predicate_ids[predicate], "subject": boxes[first], "object": boxes[second]}
            | ({"score": float(scene.scores[rank])} if len(scene.scores) else {})
            for rank, (first, predicate, second) in enumerate(scene.triples.tolist())
        ]

    with atomic_write(path) as file:
        file.write(b"{")
        for at, scene in enumerate(scenes):
            file.write(f"{', ' * bool(at)}{json.dumps(scene.name)}: {json.dumps(entries(scene))}".encode())
        file.write(b"}")
