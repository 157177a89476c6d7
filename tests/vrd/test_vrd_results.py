from dataclasses import replace

import pytest
import torch

from fol.examples.vrd.cli import main
from fol.examples.vrd.data.pairs import Pairs
from fol.examples.vrd.data.scenes import InputError
from fol.examples.vrd.logic.knowledge import Knowledge
from fol.examples.vrd.logic.ontology import ontology_rules, with_ontology
from fol.examples.vrd.logic.rule_set import RuleSet
from fol.examples.vrd.results import experiment, rows, study
from fol.examples.vrd.results.evaluation import CUTOFFS, TASKS, metric_name
from fol.examples.vrd.results.experiment import AS_INPUT, ONE_PREDICATE, Metrics
from fol.examples.vrd.results.page import write_page
from fol.examples.vrd.results.study import Findings

METRICS = [metric_name(task, unseen, k) for task in TASKS for unseen in (False, True) for k in CUTOFFS]


def made_up(run):
    """Rules add 15 points to `best`, the ontology 1 to `ltn`, and `nios` is the strongest baseline."""
    settings = run.settings
    recall = 70 + 0.1 * settings.seed + run.ontology + 9 * (settings.model == "nios")
    recall += 15 * (settings.model == "best" and settings.rules)
    recall -= 3 * (not settings.unlabelled) + settings.expectations + 2 * (settings.aggregator == "min")
    return Metrics(
        settings=settings,
        measured_on="made-up scenes",
        comparable_with_papers=True,
        training_seconds=1,
        recalls=dict.fromkeys(METRICS, recall),
        other_recalls={AS_INPUT: dict.fromkeys(METRICS, recall - 5), ONE_PREDICATE: {METRICS[0]: 30}},
        rule_breaking_percent=2,
        clause_weights={"a|b": 3, "dead": 0},
    )


def test_the_page_says_what_the_figures_say(tmp_path):
    plan, path = rows.plan(seeds=3, steps=None, ontology=True), tmp_path / "page.md"
    write_page(path, Findings({run: made_up(run) for run in plan}), len(plan), "command", workers=2)
    page = path.read_text()
    for expected in (
        "| `best` | 85.1 ± 0.1 / 85.1 ± 0.1 |",
        "| `ltn`, confidence as input | 65.1 ± 0.1 /",
        "| `best`, one predicate a pair | 30.0 ± 0.0 / - | - |",
        "| predicate zero-shot R@50 | 80 | 85.10 ± 0.10 |",
        "| predicate zero-shot R@100 | 92 | 85.10 ± 0.10, **missed** |",
        "without rules | 8 | 6.00 ± 0.00, **missed** |",
        "| no labels | `best`, common sense only | 85.1",
        f"| with their ontology |{' 66.1 ± 0.1 / 66.1 ± 0.1 |' * 3} 71.1",
        "by +15.0 ± 0.0 for `best`, +0.0 ± 0.0 for `nios`, +0.0 ± 0.0 for `ltn` and +12.0 ± 0.0 for",
        "+3.0 ± 0.0 from there to common sense only and -1.0 ± 0.0 from there to `--expectations`",
        "+0.0 ± 0.0 with their rates, +1.0 ± 0.0 with their ontology,",
        "by -2.0 ± 0.0 with `min`, +0.0 ± 0.0 without joint features",
        "| 1 | `a\\|b` | 3.00 |",
        "| 2 | `dead` | 0.00 |",
    ):
        assert expected in page
    assert "Incomplete:" not in page
    assert "best --no-rules" in path.with_suffix(".svg").read_text()


@pytest.mark.slow
def test_a_study_resumes_from_its_own_runs_only(generated, tmp_path):
    runs = [rows.FREQUENCY, rows.FREQUENCY.changed(seed=1)]
    (first,) = study.run(runs[:1], generated, tmp_path, workers=1)
    kept, both = study.run(runs, generated, tmp_path, workers=1)
    assert kept == first and list(both) == runs
    write_page(tmp_path / "page.md", Findings(kept), len(runs), "command", workers=1)
    page = (tmp_path / "page.md").read_text()
    assert "Incomplete: 1 of 2" in page and "(not measured) for `best`" in page
    assert "Visual Relationship Dataset" not in page and "77.16" not in page
    (other,) = study.run(runs[:1], replace(generated, test=generated.test[::-1]), tmp_path, workers=1)
    assert other[runs[0]].recalls != first[runs[0]].recalls


def test_one_predicate_a_pair_is_the_accuracy_of_the_first_guess(generated):
    model, _ = experiment.train(rows.FREQUENCY.settings, generated)
    single = [replace(scene, triples=scene.triples[-1:]) for scene in generated.test]
    dataset, pairs = replace(generated, test=single, source="vrd"), Pairs(single)
    right = model.score(pairs, pairs.annotated, True).argmax(dim=1) == pairs.predicates
    found = experiment.measure(model, 0, dataset)[0].other_recalls[ONE_PREDICATE]["predicate all R@100"]
    assert 0 < found < 100 and found == pytest.approx(100 * right.float().mean().item())


def test_confidences_as_input_are_not_multiplied_too(generated):
    model, _ = experiment.train(rows.LTN.changed(steps=1).settings, generated)
    torch.nn.init.normal_(model.relations.network.categorical)
    sure, unsure = (replace(generated.test[0], confidences=generated.test[0].confidences * c) for c in (1, 0))
    alone = model.score_as_the_authors(Pairs([sure]), torch.tensor([1]), False)
    assert torch.equal(alone, model.score(Pairs([unsure]), torch.tensor([1]), False))
    unknown = model.score_as_the_authors(Pairs([unsure]), torch.tensor([1]), False)
    model.relations.network.categorical.data.zero_()
    assert torch.equal(unknown, model.score(Pairs([sure]), torch.tensor([1]), False))
    # With no weight on the classes, recall cannot depend on the confidences unless they are factors.
    certain = [replace(scene, confidences=scene.confidences**0) for scene in generated.detections]
    found, plain = (
        experiment.measure(model, 0, data)[0] for data in (generated, replace(generated, detections=certain))
    )
    assert found.other_recalls[AS_INPUT] == plain.recalls != found.recalls


@pytest.fixture
def ontology(tmp_path):
    files = {
        "vrd_domain_ontology.csv": "\ufeffon\r\n\r\nsit on,person,not traffic_light,not hat,not hat,\r\n",
        "vrd_range_ontology.csv": "Wear, not Sky\n",
        "equiv.csv": '"beside,next_to"\n"in,inside"\n',
    }
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
    return tmp_path


def test_an_ontology_becomes_constraints_and_equivalences(ontology, generated):
    assert main(["rules", "--ontology", str(ontology), "--out", str(ontology / "rules")]) == 0
    names = generated.vocabulary
    knowledge = Knowledge(names, RuleSet.load(ontology / "rules"))
    forbidden = knowledge.forbidden
    sit, wear = (forbidden[:, :, names.predicates.index(name)] for name in ("sit on", "wear"))
    assert [names.classes[at] for at in sit.all(dim=1).nonzero()] == ["hat", "traffic light"]
    assert [names.classes[at] for at in wear.all(dim=0).nonzero()] == ["sky"]
    assert forbidden.sum() == 300
    groups = [[names.predicates[at] for at in group] for group in knowledge.equivalent_predicates]
    assert groups == [["beside", "next to"], ["in", "inside"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"wear,not a`}: x", "'a`}: x' is not among the names"),
        (b"wear;not sky", "with commas"),
        ("wear,not sky".encode("utf-16"), "in UTF-8"),
    ],
)
def test_a_wrong_ontology_is_refused(ontology, content, message):
    (ontology / "vrd_range_ontology.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        ontology_rules(ontology)


def test_the_authors_ontology_has_the_papers_number_of_axioms(real_folder):
    assert len(with_ontology(real_folder / "reference").bases["ltn"].axioms) == 2 * 70 + 245 + 117


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model nios --l2 0", "--l2 applies to --model ltn"),
        ("--model ltn --expectations", "--expectations applies to --model best"),
        ("--expectations --no-rules", "cannot go with --no-rules"),
        ("--label-share 0 --no-rules", "only the rules to learn from"),
        ("--no-rules --no-unlabelled", "already leaves out"),
        ("--label-share 0 --no-unlabelled", "only the rules to learn from"),
    ],
)
def test_options_that_do_not_go_together(tmp_path, capsys, options, message):
    assert main(["train", "--out", str(tmp_path), *options.split()]) == 1
    assert message in capsys.readouterr().err
