import json
import os
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from fol.examples.vrd.generated import generate_dataset


@pytest.fixture(scope="session")
def real_folder():
    folder = Path(os.environ.get("FOL_DATA", Path(__file__).parents[3] / "shared" / "data")) / "vrd"
    if not folder.is_dir():
        pytest.skip(f"the VRD files are not in {folder}; set FOL_DATA")
    return folder


@pytest.fixture(scope="session")
def generated():
    return generate_dataset(train=150, test=40)


def cells(*arrays):
    row = np.empty((1, len(arrays)), dtype=object)
    for place, array in enumerate(arrays):
        row[0, place] = np.array(array)
    return row


@pytest.fixture
def small_folder(tmp_path):
    """A dataset in the official layout, with its own numbering and the images' detections out of order."""
    person, horse = {"category": 1, "bbox": [10, 60, 30, 50]}, {"category": 0, "bbox": [40, 90, 0, 80]}
    ride = {"predicate": 1, "subject": person, "object": horse}
    files = {
        "objects.json": ["horse", "person", "traffic light"],
        "predicates.json": ["next to", "ride"],
        "annotations_train.json": {"a.jpg": [ride, ride], "empty.jpg": []},
        "annotations_test.json": {"b.jpg": [ride, ride | {"predicate": 0}], "c.jpg": []},
    }
    folder = tmp_path / "data"
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1))
    savemat(folder / "imagePath.mat", {"imagePath": cells("c.jpg", "b.jpg")})
    detections = {
        "detection_bboxes": cells([], [[31, 10, 50, 60], [0, 41, 80, 90]]),
        "detection_labels": cells([], [[2], [1]]),
        "detection_confs": cells([], [[0.9], [0.5]]),
    }
    savemat(folder / "objectDetRCNN.mat", detections)
    return folder
