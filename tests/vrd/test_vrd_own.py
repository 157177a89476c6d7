"""The example on other names and other rules, and the models that earlier releases saved."""

import json
import lzma
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import fol
from fol.examples.vrd.cli import main
from fol.examples.vrd.data.loading import load_dataset, load_picture
from fol.examples.vrd.data.pairs import Pairs
from fol.examples.vrd.data.recognition import is_vrd
from fol.examples.vrd.data.sampling import Sampler
from fol.examples.vrd.data.scenes import InputError, Scene, validation_split
from fol.examples.vrd.data.vocabulary import Vocabulary, spelling
from fol.examples.vrd.drawing import draw_scene
from fol.examples.vrd.logic.knowledge import Knowledge
from fol.examples.vrd.logic.rule_set import FILES, RuleSet, copy_built_in
from fol.examples.vrd.models.best import Best
from fol.examples.vrd.models.model import Settings
from fol.examples.vrd.models.nios import LinearPredictor
from fol.examples.vrd.models.storage import load_model, save_model
from fol.examples.vrd.models.unlabelled import Surprise
from fol.examples.vrd.results import experiment

VERSION_1 = Path(__file__).with_name("version1")
ANNOTATIONS = """
relation Annotated(Region, Region, Rel)
relation Unrelated(Region, Region)
pred Related(Region, Region) on Pair
"""


def named(folder, classes, predicates):
    (folder / "objects.json").write_text(json.dumps(classes))
    (folder / "predicates.json").write_text(json.dumps(predicates))
    return folder


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("version*/*.xz")), ids=lambda p: p.parent.name + p.stem
)
def test_a_model_of_an_earlier_version_gives_its_scores(tmp_path, path):
    (tmp_path / "model.pt").write_bytes(lzma.decompress(path.read_bytes()))
    scores = json.loads(path.with_name("scores.json").read_text())[path.name.removesuffix(".pt.xz")]
    save_model(load_model(tmp_path), tmp_path / "model.pt")
    model = load_model(tmp_path)
    pairs = Pairs([load_picture(VERSION_1 / "picture.json", model.knowledge.vocabulary)])
    found = model.score(pairs, torch.tensor([1, 2, 7, 12]), False)[:, [0, 24, 33, 45, 68]]
    torch.testing.assert_close(found.float(), torch.tensor(scores), rtol=2e-4, atol=1e-12)


@pytest.mark.parametrize("model", ["best", "nios", "ltn", "frequency"])
def test_names_that_no_rule_knows_train(small_folder, model):
    dataset = load_dataset(named(small_folder, ["Ground", "x", "größe `1`"], ["x", "row"]))
    metrics, _ = experiment.measure(*experiment.train(Settings(model=model, steps=2), dataset), dataset)
    assert metrics.recalls["predicate all R@50"] == 100
    assert not metrics.comparable_with_papers and "Visual Relationship" not in metrics.measured_on


def test_rules_leave_alone_the_names_that_they_do_not_know():
    knowledge = Knowledge(Vocabulary(classes=("man", "shirt", "table"), predicates=("riding", "wear")))
    assert knowledge.kinds[0].sum() == 0
    pairs = Pairs([Scene.of("", [[0, 0, 9, 9], [2, 2, 5, 5]], [wearer, 1]) for wearer in (0, 2)])
    predictor, batch = LinearPredictor(knowledge, rules=True), pairs.batch(torch.tensor([1, 5]))
    by_man, by_table = predictor(pairs, batch)[0] - predictor.base_logits(pairs, batch.rows)[:, :-1]
    assert by_man[0] == by_table[0] == 0 and by_man[1] > 0 > by_table[1]


def test_own_rules_travel_with_the_model(small_folder, tmp_path, capsys):
    rules, out = tmp_path / "rules", tmp_path / "out"
    named(small_folder, ["yak", "person", "ground"], ["next to", "herding"])
    train = ["train", "--data", str(small_folder), "--out", str(out), "--model", "nios", "--steps", "2"]
    assert main([*train, "--rules", str(rules)]) == 1 and "`rules` command" in capsys.readouterr().err
    assert main(["rules", "--out", str(rules)]) == 0
    names = (rules / "vocabulary.fol").read_text()
    (rules / "vocabulary.fol").write_text(
        names.replace("Wheel\n", "Wheel, Yak\n").replace("with\n", "with, herding\n")
    )
    (rules / "nios.fol").write_text(
        'include "vocabulary.fol"\n'
        "@fixed @weight(40)\n"
        "herds: for r in {herding, ride}: forall x, y where Pair(x, y): Yak(y) -> r(x, y)\n"
    )
    assert main(["rules", "--out", str(rules)]) == 1
    assert main([*train, "--rules", str(rules)]) == 0
    printed = capsys.readouterr().out
    assert "know 2 of the 3 classes and 2 of the 2 predicates. 1 of 2 rules were left out" in printed
    assert "paper" not in printed
    shutil.rmtree(rules)
    boxes = [{"label": label, "bbox": [0, 9, 0, 9]} for label in ("Ground", "yak")]
    (tmp_path / "boxes.json").write_text(json.dumps(boxes))
    assert main(["predict", str(out), str(tmp_path / "boxes.json"), "--top", "1"]) == 0
    assert "ground #0 herding yak #1" in " ".join(capsys.readouterr().out.replace("│", " ").split())


def test_too_many_names_are_refused_at_once(small_folder):
    with pytest.raises(InputError, match="6,000 classes and 2 predicates"):
        load_dataset(named(small_folder, list(map(str, range(6000))), ["a", "b"]))


def test_only_the_whole_dataset_is_recognised(real_folder):
    dataset = load_dataset(real_folder)
    assert dataset.is_the_papers and is_vrd(replace(dataset, detections=None))
    changes = [{"train": dataset.train[:-1]}, {"test": dataset.test[:900]}, {"detections": dataset.test}]
    assert not any(is_vrd(replace(dataset, **change)) for change in changes)


def test_names_are_drawn_as_they_are(tmp_path):
    names = Vocabulary(classes=("$5 or $6",), predicates=("$a_$",))
    draw_scene(Scene.of("", [[0, 0, 9, 9], [2, 2, 5, 5]], [0, 0], [0, 0, 1]), names, tmp_path / "graph.svg")
    assert all(f">{text}<" in (tmp_path / "graph.svg").read_text() for text in ("$5 or $6 #0", "$a_$"))


def test_too_few_pictures_to_hold_some_out(small_folder):
    dataset = load_dataset(small_folder)
    with pytest.raises(InputError, match="too few"):
        validation_split(replace(dataset, train=dataset.train[:4]))


def own_rules(classes="Cat, Hat", **texts):
    shared = f"""
        domain Region
        relation Pair(Region, Region)
        relation Known(Region)
        family Class(Region) = {{{classes}}}
        family Rel(Region, Region) on Pair = {{left, right}}
        family Kind(Region) = {{Alive}}
        family Layout(Region, Region) on Pair = {{Higher}}
    """
    bare = fol.parse(shared)
    return RuleSet({name: fol.parse(shared + texts[name]) if name in texts else bare for name in FILES})


def own_knowledge(**texts):
    return Knowledge(
        Vocabulary(classes=("cat", "hat", "yak"), predicates=("left", "right")), own_rules(**texts)
    )


def test_classes_are_found_under_their_spellings():
    names = tuple(map(spelling, ["iPhone", "Cafe\u0301 e\u0301clair", "TrashCan", "trash can"]))
    knowledge = Knowledge(
        Vocabulary(classes=names, predicates=("left",)), own_rules("iPhone, CaféÉclair, TrashCan")
    )
    assert knowledge.classes == ["iPhone", "CaféÉclair", "class: trashcan", "TrashCan"]
    with pytest.raises(InputError, match="'trash can' twice"):
        own_rules("TrashCan, `trash can`")


def test_pictures_are_flipped_only_as_the_rules_say():
    assert own_knowledge().mirror_images == {}
    assert own_knowledge(nios="set Mirrored = {(left, right)}").mirror_images == {0: 1, 1: 0}
    with pytest.raises(InputError, match="rihgt"):
        _ = own_knowledge(nios="set Mirrored = {(left, rihgt)}").mirror_images


def test_a_triple_is_forbidden_only_by_rules_about_it_alone():
    knowledge = own_knowledge(
        kinds="forall x where ~Known(x): Alive(x)",
        constraints="""
            forall y, x where Pair(x, y): left(x, y) -> ~(Alive(x) & Hat(y))
            forall x, y where Pair(x, y) & Pair(y, x): right(x, y) -> ~right(y, x)
        """,
    )
    assert knowledge.forbidden.nonzero().tolist() == [[2, 1, 0]]


def test_own_rules_of_best_see_reverses_classes_and_layouts():
    knowledge = own_knowledge(
        common_sense="forall x, y where Pair(x, y) & Pair(y, x): left(x, y) -> right(y, x)",
        paraphrases=f"""{ANNOTATIONS}
            forall x, y where Pair(x, y) & Known(x): Cat(x) & Higher(x, y) -> Alive(y)
        """,
    )
    model = Best(Settings(model="best"), knowledge).eval()
    pairs = Pairs([Scene.of("", [[0, 0, 9, 9], [2, 7, 5, 9]], [0, 1], [0, 0, 1])])
    alone, together = (model.score(pairs, torch.tensor(rows), True)[0] for rows in ([1], [1, 2]))
    torch.testing.assert_close(alone, together)
    loss, _ = model.members[0].loss(pairs, Sampler(pairs, 0).examples(torch.tensor([0]), 0))
    higher = pairs.geometry(torch.tensor([1])).layout(["Higher"]).sigmoid()
    assert loss.item() == pytest.approx(-(1 - higher).log().item(), rel=1e-3)


def test_a_name_that_the_vocabulary_lacks_is_refused(tmp_path):
    copy_built_in(tmp_path)
    (tmp_path / "equivalences.fol").write_text(
        'include "vocabulary.fol"\nsame: forall x, y where Pair(x, y): on(x, y) <-> atop(x, y)'
    )
    with pytest.raises(InputError, match=r"equivalences\.fol: the rule same uses `atop`"):
        RuleSet.load(tmp_path)


def test_a_rule_that_no_network_can_meet_does_not_stop_best():
    knowledge = own_knowledge(
        common_sense="forall x, y where Pair(x, y): left(x, y) & Hat(x)",
        paraphrases=f"{ANNOTATIONS}forall x, y, r where Pair(x, y) & Annotated(x, y, r): Rel(x, y, r)",
    )
    model = Best(Settings(model="best", steps=2), knowledge)
    model.learn([Scene.of("", [[0, 0, 9, 9], [2, 7, 5, 9]], [0, 1], [0, 0, 1])], progress=False)
    assert all(parameter.isfinite().all() for parameter in model.parameters())


def test_the_loss_leaves_alone_rules_of_weight_0_and_unknown_predicates():
    off = "@weight(0) forall x, y where Pair(x, y): left(x, y)\n"
    assert Surprise.of(own_knowledge(common_sense=off), "common_sense") is None
    rules = own_rules(common_sense=f"{off}@weight(5) forall x, y where Pair(x, y): right(x, y)")
    knowledge = Knowledge(Vocabulary(classes=("cat", "hat"), predicates=("left", "right", "other")), rules)
    sampler = Sampler(Pairs([Scene.of("", [[0, 0, 9, 9], [2, 7, 5, 9]], [0, 1])]), 0)
    logits = torch.tensor([0.1, 0.4, 0.5]).log().requires_grad_()
    loss = Surprise.of(knowledge, "common_sense")(
        lambda _, batch: [logits.expand(len(batch.rows), 3)], sampler
    )
    assert loss.exp().item() == pytest.approx(1 / 0.8)
    assert torch.autograd.grad(loss, logits)[0].tolist() == pytest.approx([0.2, -0.2, 0])


@pytest.mark.parametrize("predicates", [["d", "e"], ["d", "on"]])
def test_no_labels_and_no_rules_that_apply(small_folder, predicates):
    dataset = load_dataset(named(small_folder, ["a", "b", "c"], predicates))
    with pytest.raises(InputError, match="nothing to learn from"):
        experiment.train(Settings(model="best", label_share=0), dataset)
