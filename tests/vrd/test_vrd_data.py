import json
import shutil
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pytest
import torch

import fol
from fol.examples.vrd.cli import main
from fol.examples.vrd.data.geometry import LAYOUTS, Geometry
from fol.examples.vrd.data.loading import load_dataset, write_triples
from fol.examples.vrd.data.pairs import Pairs
from fol.examples.vrd.data.sampling import Sampler
from fol.examples.vrd.data.scenes import (
    InputError,
    Scene,
    keep_labels,
    mirrored,
    unseen_flags,
    validation_split,
)
from fol.examples.vrd.logic.rule_set import BUILT_IN


def test_loading_maps_ids_to_names_and_boxes_to_corners(small_folder):
    dataset = load_dataset(small_folder)
    scene = dataset.train[0]
    assert [dataset.vocabulary.classes[label] for label in scene.labels] == ["person", "horse"]
    assert scene.boxes.tolist() == [[30, 10, 50, 60], [0, 40, 80, 90]]
    assert scene.triples.tolist() == [[0, dataset.vocabulary.predicates.index("ride"), 1]] * 2
    found, nothing = dataset.detections
    assert (found.labels.tolist(), found.confidences.tolist()) == (scene.labels.tolist(), [0.9, 0.5])
    assert (found.boxes[0].tolist(), nothing.boxes.shape) == ([31, 10, 50, 60], (0, 4))


def test_writing_undoes_loading_also_with_a_bom_and_crlf(small_folder, tmp_path):
    path = small_folder / "annotations_test.json"
    original = json.loads(path.read_text())
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    dataset = load_dataset(small_folder)
    write_triples(tmp_path / "again.json", dataset.test, dataset)
    assert json.loads((tmp_path / "again.json").read_text()) == original


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        (
            "annotations_train.json",
            '"predicate": 1',
            '"predicate": 2',
            r"'a.jpg'\]\[0\]\['predicate'\].*0 to 1",
        ),
        ("annotations_train.json", '"category": 0', '"category": -1', r"\['object'\]\['category'\].*0 to 2"),
        ("annotations_train.json", "60", "5", r"\['subject'\]\['bbox'\].*above its maximum\nExpected"),
        ("annotations_train.json", "60", "NaN", "finite"),
        ("annotations_test.json", '"subject"', '"who"', r"\['b.jpg'\]\[0\]\['subject'\]: Field required"),
        ("annotations_test.json", "]", "", "is not JSON.*line"),
        ("objects.json", "horse", " ", r"\[0\]: expected a printable name"),
    ],
)
def test_a_wrong_file_is_named_with_its_entry(small_folder, name, old, new, message):
    path = small_folder / name
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load_dataset(small_folder)


def test_detections_may_be_absent_but_not_damaged(small_folder):
    path = small_folder / "objectDetRCNN.mat"
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match=r"objectDetRCNN\.mat.*\nExpected a MATLAB file"):
        load_dataset(small_folder)
    path.unlink()
    assert load_dataset(small_folder).detections is None


@pytest.fixture
def server(small_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    shutil.make_archive(tmp_path / "json_dataset", "zip", tmp_path, small_folder.name)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as http:
        thread = Thread(target=http.serve_forever, args=(0.01,))
        thread.start()
        yield f"http://127.0.0.1:{http.server_port}"
        http.shutdown()
        thread.join()


def test_download_unpacks_the_files_or_says_why_not(server, small_folder, tmp_path, capsys):
    out = tmp_path / "fetched"
    command = ["download", "--out", str(out), "--detections-url", f"{server}/data", "--annotations-url"]
    for wrong, message in (("absent.zip", "404"), ("data/objects.json", "not a zip archive")):
        assert main([*command, f"{server}/{wrong}"]) == 1
        assert message in capsys.readouterr().err
        assert not list(out.iterdir())
    assert main([*command, f"{server}/json_dataset.zip"]) == 0
    contents = [{path.name: path.read_bytes() for path in folder.iterdir()} for folder in (out, small_folder)]
    assert contents[0] == contents[1]


@pytest.mark.parametrize("name", sorted(path.stem for path in BUILT_IN.glob("*.fol")))
def test_the_rules_check_without_warnings(name):
    assert not fol.load(BUILT_IN / f"{name}.fol").warnings


def test_label_share_hides_all_but_the_boxes_of_the_other_pictures(generated):
    chosen = [
        {s.name for s in keep_labels(generated.train, 0.1, seed) if len(s.triples)} for seed in (0, 0, 1)
    ]
    assert len(chosen[0]) == 15
    assert chosen[0] == chosen[1] != chosen[2]
    pairs = Pairs(keep_labels(generated.train, 0.1, seed=0))
    assert {generated.train[i].name for i in pairs.scene[pairs.related | pairs.unrelated]} == chosen[0]


def test_validation_comes_from_the_training_pictures_alone(generated):
    split = validation_split(generated)
    assert sorted(s.name for s in (*split.train, *split.test)) == sorted(s.name for s in generated.train)


def test_generated_scenes_hold_some_triples_out(generated):
    assert 0.05 < np.concatenate(unseen_flags(generated.test, generated.train)).mean() < 0.5


def test_mirroring_swaps_left_and_right():
    scene = Scene.of("", [[0, 1, 2, 3], [6, 1, 10, 3]], [0, 0], [[0, 4, 1], [1, 5, 0], [0, 9, 1]])
    assert mirrored([scene], {4: 5, 5: 4}) == []
    (flipped,) = mirrored([scene], {4: 5, 5: 4, 9: 9})
    assert flipped.boxes.tolist() == [[8, 1, 10, 3], [0, 1, 4, 3]]
    assert flipped.triples[:, 1].tolist() == [5, 4, 9]


def test_the_papers_features_of_a_box_in_the_corner_of_another():
    small, whole = [0.5, 0, 1, 0.5], [0, 0, 1, 1]
    ratios = [np.expm1(0.25) / np.expm1(2), np.expm1(1) / np.expm1(1.25)]
    expected = [*small, *whole, 1, 0.25, *ratios, 0.125**0.5, -(0.5**0.5), -(0.5**0.5)]
    features = Geometry(torch.tensor([small]), torch.tensor([whole]).float()).paper_features()
    assert features[0].tolist() == pytest.approx(expected, abs=1e-6)


def test_layout_describes_a_hat_on_a_person():
    pairs = Pairs([Scene.of("", [[45, 0, 55, 10], [30, 0, 70, 100]], [0, 1])])
    holding = {
        name
        for name, logit in zip(LAYOUTS, pairs.geometry(torch.tensor([1])).layout(LAYOUTS)[0], strict=True)
        if logit > 0
    }
    assert holding == {"Higher", "Stacked", "Within", "Touches", "Close", "Farther", "Smaller"}


def test_features_are_finite_for_points_and_twins():
    pairs = Pairs(
        [Scene.of("", [[0, 0, 0, 0], [0, 0, 0, 0], [-5, 9, 1e6, 9]], [0, 0, 1]), Scene.of("", [], [])]
    )
    rows = torch.arange(len(pairs))
    tables = pairs.geometry(rows).rich_features(), pairs.geometry(rows).layout(LAYOUTS), pairs.context(rows)
    assert all(table.isfinite().all() for table in tables)


def test_a_batch_holds_the_examples_that_were_drawn(generated):
    pairs = Pairs(generated.train)
    sampler = Sampler(pairs, seed=0)
    triples = sampler.triples_per_predicate(3)
    assert set(pairs.predicates[triples].unique(return_counts=True)[1].tolist()) == {3}
    examples = sampler.examples(triples, negatives=20, reverses=True)
    batch, count = examples.batch, len(examples.predicates)
    assert torch.equal(batch.rows[batch.places[:count]], pairs.annotated[triples.unique()])
    assert not pairs.related[batch.rows[batch.places[count:]]].any()
    assert torch.equal(batch.boxes[batch.index[0]], pairs.subject[batch.rows])
    assert set(map(tuple, batch.index.T.tolist())) == set(map(tuple, batch.index.flip(0).T.tolist()))


def test_scenes_in_groups_have_the_context_that_they_have_together(generated, monkeypatch):
    rows = torch.arange(len(whole := Pairs(generated.test)))
    together = whole.context(rows)
    monkeypatch.setattr("fol.examples.vrd.data.pairs.ROWS_AT_ONCE", 150)
    torch.testing.assert_close(Pairs(generated.test).context(rows), together)
