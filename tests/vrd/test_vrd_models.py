import json
import re
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest
import torch
from PIL import Image

import fol
from benchmarks import vrd as benchmark
from fol.examples.vrd.cli import main
from fol.examples.vrd.data.pairs import Pairs
from fol.examples.vrd.data.sampling import Sampler
from fol.examples.vrd.data.scenes import InputError, Scene, keep_labels
from fol.examples.vrd.logic.knowledge import knowledge_for
from fol.examples.vrd.models import ltn
from fol.examples.vrd.models.best import Member, Schedule
from fol.examples.vrd.models.ltn import L2, LogicTensorNetwork, rmsprop
from fol.examples.vrd.models.model import Settings
from fol.examples.vrd.models.muon import GAIN, Muon
from fol.examples.vrd.models.storage import load_model, save_model
from fol.examples.vrd.models.unlabelled import Surprise
from fol.examples.vrd.results import experiment

RIDER = [{"label": "Person", "bbox": [220, 380, 330, 390]}, {"label": "horse", "bbox": [300, 460, 300, 420]}]


@pytest.fixture(autouse=True)
def two_members(monkeypatch):
    monkeypatch.setattr("fol.examples.vrd.models.best.MEMBERS", 2)


def trained(dataset, **settings):
    return experiment.train(Settings(**settings), dataset)[0]


def first_guess_accuracy(model, dataset):
    pairs = Pairs(dataset.test)
    return (model.score(pairs, pairs.annotated, True).argmax(dim=1) == pairs.predicates).float().mean()


@pytest.mark.parametrize(("name", "steps"), [("ltn", 100), ("nios", 100), ("best", 20), ("frequency", None)])
def test_a_model_learns_and_is_the_same_after_saving(generated, tmp_path, name, steps):
    model = trained(generated, model=name, steps=steps)
    # Always guessing the commonest predicate gets a third right.
    assert first_guess_accuracy(model, generated) > 0.6
    save_model(model, tmp_path / "model.pt")
    pairs = Pairs(generated.test[:3])
    scores = [m.score(pairs, torch.arange(len(pairs)), False) for m in (model, load_model(tmp_path))]
    assert torch.equal(*scores)


def test_rules_as_a_loss_teach_the_network_without_labels(generated):
    knowledge, pairs = knowledge_for(generated.vocabulary, None), Pairs(generated.test)
    settings = Settings(model="best", label_share=0, steps=30)
    torch.manual_seed(0)
    member, unlabelled = Member(settings, knowledge), Pairs(keep_labels(generated.train, 0, seed=0))
    member.learn(
        Sampler(unlabelled, 0),
        Surprise.of(knowledge, "common_sense"),
        Schedule.of(0, settings),
        progress=False,
    )
    # The network alone, before the rules of its last layer. Five guesses of 70 are right for 7% by chance.
    guesses = member.eval().base_logits(pairs, pairs.annotated)[:, :-1].topk(5).indices
    assert not len(unlabelled.predicates)
    assert (guesses == pairs.predicates[:, None]).any(dim=1).float().mean() > 0.4


@pytest.mark.parametrize("unlabelled", [True, False])
def test_only_the_rules_loss_reads_pictures_without_triples(generated, unlabelled):
    few = [*generated.train[:4], *keep_labels(generated.train[4:8], 0, seed=0)]
    with_them, without = (
        trained(replace(generated, train=scenes), model="best", steps=2, unlabelled=unlabelled)
        for scenes in (few, few[:4])
    )
    assert all(map(torch.equal, with_them.parameters(), without.parameters())) != unlabelled


def test_only_predict_discounts_familiar_triples(generated, tmp_path, capsys):
    model, pairs = trained(generated, model="best", steps=1), Pairs(generated.test[:3])
    plain, discounted = (
        score(pairs, pairs.annotated, True) for score in (model.score, model.score_favouring_unseen)
    )
    torch.testing.assert_close(plain.sum(dim=1), torch.ones(len(plain)))
    assert torch.equal(discounted < plain, model.counts[pairs.classes(pairs.annotated)] > 0)
    save_model(model, tmp_path / "model.pt")
    scores = []
    for options in ([], ["--favour-unseen"]):
        assert predict(tmp_path, tmp_path / "boxes.json", RIDER, "--top", 140, *options) == 0
        (line,) = (row for row in capsys.readouterr().out.splitlines() if re.search("#0.* ride .*#1", row))
        scores.append(float(line.split()[-2]))
    names = generated.vocabulary
    met = model.counts[
        names.classes.index("person"), names.classes.index("horse"), names.predicates.index("ride")
    ]
    assert met > 0 and scores[1] == pytest.approx(scores[0] * (1 + met.item()) ** -0.35, rel=0.02)


def test_a_census_counts_the_boxes_of_each_rows_picture():
    pairs = Pairs([Scene.of("", [[0, 0, 1, 1]] * len(labels), labels) for labels in ([2, 0, 2], [], [1, 0])])
    assert pairs.census(torch.tensor([10, 0, 8]), 3).tolist() == [[1, 1, 0], [1, 0, 2], [1, 0, 2]]


def test_hidden_layers_take_orthogonal_steps_and_the_rest_adams():
    layer = torch.nn.Linear(3, 5)
    matrix, bias = map(torch.nn.init.zeros_, (layer.weight, layer.bias))
    slopes = torch.eye(5, 3) * torch.tensor([30.0, 1, -4]), torch.tensor([9.0, -0.01, 0, 0, 0])
    fol.fit(
        layer,
        steps=1,
        optimizer=lambda _: Muon([matrix], [{"params": [bias]}], rate=0.1, decay=0),
        loss=lambda *_: (matrix * slopes[0]).sum() + bias @ slopes[1],
        progress=False,
    )
    torch.testing.assert_close(
        matrix / (0.1 * GAIN), torch.eye(5, 3) * torch.tensor([-1, -1, 1]), atol=0.35, rtol=0
    )
    assert bias.tolist() == pytest.approx([-0.1, 0.1, 0, 0, 0], rel=1e-4)


@pytest.mark.parametrize(("satisfied", "calls"), [(2, 50), (0, 1)])
def test_the_authors_keep_a_batch_until_it_is_satisfied(generated, monkeypatch, satisfied, calls):
    monkeypatch.setattr(ltn, "SATISFIED", satisfied)
    model = LogicTensorNetwork(Settings(model="ltn"), knowledge_for(generated.vocabulary, None))
    batches = ltn.KeptBatches(model, Sampler(Pairs(generated.train[:9]), 0))
    torch.nn.init.normal_(model.relations.network.linear, std=0.2)
    with torch.no_grad():
        sats = [float(batches()) for _ in range(calls + 1)]
        truths = torch.cat(
            [theory(batches.bindings[name]).truths for name, theory in batches.theories.items()]
        )
    assert len(set(sats[:-1])) == 1 and sats[-1] != sats[0]
    assert len(truths) == 436 and sats[-1] == pytest.approx(1 / (1 / truths).mean().item())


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


@pytest.mark.slow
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
        ({"version": 4}, "format version 4"),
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
