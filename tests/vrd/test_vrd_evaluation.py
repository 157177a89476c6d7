import numpy as np
import pytest
import torch

from fol.examples.vrd.data.loading import load_dataset, read_cells
from fol.examples.vrd.data.scenes import Scene, unseen_flags
from fol.examples.vrd.results.evaluation import recalls
from fol.examples.vrd.results.ranking import rank_triples

BOXES = [[0, 0, 9, 9], [20, 0, 29, 9]]


def measure(task, boxes, triples, true_triples=((0, 7, 1),), unseen=(False,)):
    guess, truth = Scene.of("", boxes, [1, 2], triples), Scene.of("", BOXES, [1, 2], true_triples)
    return list(recalls(task, [guess], [truth], [np.array(unseen)]).values())


def test_half_overlap_is_enough_and_widths_include_both_ends():
    assert measure("relationship", [[0, 0, 4, 9], BOXES[1]], [[0, 7, 1]]) == [100, 100, None, None]
    assert measure("relationship", [[0, 0, 3, 9], BOXES[1]], [[0, 7, 1]])[0] == 0
    assert measure("phrase", [[0, 0, 3, 9], BOXES[1]], [[0, 7, 1]])[0] == 100


def test_one_prediction_recalls_one_triple():
    assert measure("predicate", BOXES, [[0, 7, 1]], [[0, 7, 1]] * 2, [False] * 2)[0] == 50


def test_zero_shot_drops_true_triples_and_no_predictions():
    guesses = [[0, 3, 1]] * 50 + [[0, 7, 1]]
    assert measure("predicate", BOXES, guesses, [[0, 3, 1], [0, 7, 1]], [False, True]) == [50, 100, 0, 100]


def test_candidates_are_the_annotated_triples_or_all_pairs_times_confidence():
    def score(pairs, rows, related):
        return torch.tensor([0.2, 0.8]).repeat(len(rows), 1)

    boxes = [*BOXES, [5, 5, 6, 6]]
    (given,) = rank_triples(score, [Scene.of("", boxes, [0] * 3, [[2, 0, 1]] * 2)], given_pairs=True)
    assert given.triples.tolist() == [[2, 1, 1], [2, 1, 1], [2, 0, 1], [2, 0, 1]]
    scenes = [Scene.of("", [], []), Scene.of("", boxes, [0] * 3, confidences=[0.1, 1, 0.5])]
    nothing, found = rank_triples(score, scenes, given_pairs=False, top=2)
    assert (len(nothing.triples), sorted(found.triples.tolist())) == (0, [[1, 1, 2], [2, 1, 1]])
    assert found.scores == pytest.approx([0.4, 0.4])


@pytest.fixture(scope="module")
def real(real_folder):
    return load_dataset(real_folder)


def by_image(folder, name, *variables):
    images = [cell.item() for cell in read_cells(folder / "imagePath.mat", "imagePath")[0]]
    return dict(
        zip(images, zip(*read_cells(folder / "reference" / name, *variables), strict=True), strict=True)
    )


@pytest.mark.parametrize(
    ("name", "task", "expected"),
    [
        ("predicate_det_result.mat", "predicate", [48.73, 48.73, 12.92, 12.92]),
        ("relationship_det_result.mat", "phrase", [16.46, 17.33, 5.13, 5.73]),
        ("relationship_det_result.mat", "relationship", [14.11, 14.96, 4.79, 5.39]),
    ],
)
def test_the_authors_predictions_get_the_authors_recalls(real, real_folder, name, task, expected):
    variables = ("rlp_labels_ours", "rlp_confs_ours", "sub_bboxes_ours", "obj_bboxes_ours")
    results, flags = (
        by_image(real_folder, name, *variables),
        by_image(real_folder, "zeroShot.mat", "zeroShot"),
    )
    classes, predicates = (np.array(sorted(ids, key=ids.get)) for ids in (real.class_ids, real.predicate_ids))
    predicted = []
    for scene in real.test:
        labels, scores, subjects, objects = results[scene.name]
        first, predicate, second = labels.reshape(-1, 3).astype(int).T - 1
        order = np.argsort(-scores.ravel(), kind="stable")
        triples = np.stack([order, predicates[predicate[order]], order + len(order)], axis=1)
        predicted.append(Scene.of("", np.vstack([subjects, objects]), classes[np.r_[first, second]], triples))
    unseen = [flags[scene.name][0].ravel().astype(bool) for scene in real.test]
    assert [round(value, 2) for value in recalls(task, predicted, real.test, unseen).values()] == expected


def test_the_real_test_set_has_its_known_size(real):
    flags = np.concatenate(unseen_flags(real.test, real.train))
    assert (len(real.test), len(real.detections), len(flags), flags.sum()) == (1000, 1000, 7638, 1170)
