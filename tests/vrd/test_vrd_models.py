import json
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest
import torch
from PIL import Image

from benchmarks import vrd as benchmark
from fol.examples.vrd import experiment
from fol.examples.vrd.cli import main
from fol.examples.vrd.knowledge import knowledge_for
from fol.examples.vrd.ltn import L2, LogicTensorNetwork, rmsprop
from fol.examples.vrd.model import Settings
from fol.examples.vrd.pairs import Pairs
from fol.examples.vrd.sampling import Sampler
from fol.examples.vrd.scenes import InputError, Scene, keep_labels
from fol.examples.vrd.storage import load_model, save_model

RIDER = [{"label": "Person", "bbox": [220, 380, 330, 390]}, {"label": "horse", "bbox": [300, 460, 300, 420]}]


def trained(dataset, **settings):
    return experiment.train(Settings(**settings), dataset)[0]


def first_guess_accuracy(model, dataset):
    pairs = Pairs(dataset.test)
    return (model.score(pairs, pairs.annotated, True).argmax(dim=1) == pairs.predicates).float().mean()


@pytest.mark.parametrize(("name", "steps"), [("ltn", 100), ("nios", 100), ("best", 30), ("frequency", None)])
def test_a_model_learns_and_is_the_same_after_saving(generated, tmp_path, name, steps):
    model = trained(generated, model=name, steps=steps)
    # Always guessing the commonest predicate gets a third right.
    assert first_guess_accuracy(model, generated) > 0.6
    save_model(model, tmp_path / "model.pt")
    pairs = Pairs(generated.test[:3])
    scores = [m.score(pairs, torch.arange(len(pairs)), False) for m in (model, load_model(tmp_path))]
    assert torch.equal(*scores)


def test_rules_help_when_one_picture_has_labels(generated):
    ruled, bare = (
        trained(generated, model="best", label_share=0.005, steps=5, rules=r) for r in (True, False)
    )
    assert first_guess_accuracy(ruled, generated) > first_guess_accuracy(bare, generated) + 0.15
    assert ruled.clause_weights()
    assert not bare.clause_weights()


def test_best_discounts_only_the_triples_that_it_met(generated):
    model, pairs = trained(generated, model="best", steps=1), Pairs(generated.test[:3])
    discounted = model.score(pairs, pairs.annotated, True)
    model.favour_unseen = False
    plain = model.score(pairs, pairs.annotated, True)
    torch.testing.assert_close(plain.sum(dim=1), torch.ones(len(plain)))
    assert torch.equal(discounted < plain, model.counts[pairs.classes(pairs.annotated)] > 0)


def test_hidden_labels_have_no_effect(generated):
    hidden = [len(scene.triples) == 0 for scene in keep_labels(generated.train, 0.1, seed=0)]
    spoiled = [
        replace(scene, triples=scene.triples[:1] * (1, 0, 1)) if hide else scene
        for scene, hide in zip(generated.train, hidden, strict=True)
    ]
    datasets = (generated, replace(generated, train=spoiled))
    weights = [trained(dataset, model="best", label_share=0.1, steps=2).state_dict() for dataset in datasets]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_the_optimizer_is_rmsprop_from_a_mean_square_of_one():
    parameter, value, square = torch.nn.Parameter(torch.tensor([2.0])), 2.0, 1.0
    optimizer = rmsprop([parameter], rate=0.1)
    for slope in (3.0, -1.0, 0.5):
        parameter.grad = torch.tensor([slope])
        optimizer.step()
        gradient = slope + 2 * L2 * value
        square = 0.9 * square + 0.1 * gradient**2
        value -= 0.1 * gradient / (square**0.5 + 1e-5)
    assert parameter.item() == pytest.approx(value)


def test_rule_breaking_counts_negative_domains_and_ranges(generated):
    names = generated.vocabulary
    labels = [names.classes.index(name) for name in ("person", "shirt", "sky")]
    wear, hold = (names.predicates.index(name) for name in ("wear", "hold"))
    scene = Scene.of("", [[0, 0, 1, 1]] * 3, labels, [[0, wear, 1], [1, wear, 0], [0, hold, 2], [1, hold, 0]])
    assert experiment.rule_breaking_percent([scene], knowledge_for(names, None)) == 75


def test_the_benchmarks_set_ups_compute_the_same_sat(generated):
    torch.manual_seed(0)
    model, pairs = LogicTensorNetwork(Settings(model="ltn"), benchmark.KNOWLEDGE), Pairs(generated.train)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    with torch.no_grad():
        sats = [float(make(model, Sampler(pairs, 0))[1]()) for make in list(benchmark.SET_UPS.values())[1:]]
    # LTNtorch shifts truths by 1e-4 to keep its means stable.
    assert sats == pytest.approx([sats[-1]] * 3, abs=1e-3)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    assert main(["train", "--model", "nios", "--steps", "150", "--out", str(out)]) == 0
    return out


def test_train_writes_ranked_predictions_and_says_that_they_are_generated(run):
    assert "GENERATED" in json.loads((run / "metrics.json").read_text())["measured_on"]
    for name in ("predicate.json", "detection.json"):
        for triples in json.loads((run / name).read_text()).values():
            assert len(triples) == 100
            assert set(triples[0]) == {"predicate", "subject", "object", "score"}
            assert triples == sorted(triples, key=lambda triple: -triple["score"])


def test_two_processes_train_the_model_that_one_does(tmp_path):
    words = ["train", "--model", "ltn", "--steps", "5", "--out"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    local = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    command = [*launcher, *local, "-m", "fol.examples.vrd", *words, tmp_path / "two"]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("Wrote the model") == 1
    assert main([*words, str(tmp_path / "one")]) == 0
    one, two = (load_model(tmp_path / name).relations.network.linear for name in ("one", "two"))
    assert one.abs().max() > 0
    torch.testing.assert_close(one, two, rtol=1e-3, atol=1e-8)


def predict(run, path, boxes, *options):
    path.write_text(json.dumps(boxes))
    return main(["predict", str(run), str(path), *map(str, options)])


def test_predict_names_triples_and_draws_them(run, tmp_path, capsys):
    Image.new("L", (800, 600)).save(tmp_path / "photo.png")
    name, drawing = r"[red]$\oops$ <&>", tmp_path / "[bold].svg"
    options = ["--top", 1, "--draw", drawing, "--image", tmp_path / "photo.png"]
    assert predict(run, tmp_path / f"{name}.json", RIDER, *options) == 0
    printed = capsys.readouterr().out
    assert "person #0 ride horse #1" in " ".join(printed.replace("│", " ").split())
    assert "[bold].svg" in printed
    texts = {element.text for element in ElementTree.parse(drawing).iterfind(".//{*}text")}
    assert texts == {name, "person #0", "horse #1", "ride"}


@pytest.mark.parametrize(
    ("boxes", "status", "message"),
    [
        ([], 0, "needs two boxes"),
        (RIDER[:1], 0, "needs two boxes"),
        ([{"label": "dog", "bbox": [5, 5, 5, 5]}] * 2, 0, "dog #1"),
        ([RIDER[0] | {"label": "persn"}], 1, "Did you mean 'person'"),
        ([RIDER[0] | {"score": 90}], 1, "[0]['score']"),
        ([RIDER[0] | {"confidence": 0.5}], 1, "[0]['confidence']"),
        ({"boxes": RIDER}, 1, 'Expected [{"label"'),
    ],
)
def test_predict_on_odd_pictures(run, tmp_path, capsys, boxes, status, message):
    assert predict(run, tmp_path / "boxes.json", boxes, "--draw", tmp_path / "graph.png") == status
    printed = "".join(capsys.readouterr())
    assert message in printed
    assert " nan " not in printed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "format version 3"),
        ({"format": None}, "not a model of this example"),
        ({"version": 1, "symbols": []}, "other rules"),
        ({"rules": {"kinds": "forall"}}, "does not fit"),
        ({"weights": {}}, "does not fit"),
        ({"settings": Settings(model="nios")}, "damaged or of another kind"),
    ],
)
def test_a_foreign_model_is_refused(run, tmp_path, change, message):
    torch.save(torch.load(run / "model.pt") | change, tmp_path / "model.pt")
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)


def test_train_takes_a_tiny_dataset_and_refuses_a_wrong_share(small_folder, tmp_path, capsys):
    words = ["train", "--data", str(small_folder), "--out", str(tmp_path / "out"), "--steps", "2"]
    assert main([*words, "--label-share", "5"]) == 1
    assert "--label-share" in capsys.readouterr().err
    assert main(words) == 0
    detections = json.loads((tmp_path / "out" / "detection.json").read_text())
    assert {name: len(triples) for name, triples in detections.items()} == {"b.jpg": 4, "c.jpg": 0}
