"""The command line: `python -m fol.examples.vrd train | predict | rules | results | download`."""

import gc
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError
from rich.console import Console
from rich.table import Table
from torch import distributed

import fol

from .data import download
from .data.loading import PICTURE_FORM, load_dataset, load_picture
from .data.scenes import Dataset, InputError, validation_split
from .drawing import box_name, draw_scene
from .generated import generate_dataset
from .logic.ontology import ontology_rules, with_ontology
from .logic.rule_set import RuleSet, copy_built_in
from .models.best import Best
from .models.model import Model, Settings
from .models.storage import MODELS, load_model
from .results import experiment, rows, study
from .results.page import write_page
from .results.published import TARGETS
from .results.ranking import rank_triples

GENERATED_STEPS = 300
OPTIONS_OF_ONE_MODEL = {
    "expectations": ("--expectations", "best"),
    "unlabelled": ("--no-unlabelled", "best"),
    "aggregator": ("--aggregator", "ltn"),
    "joint_features": ("--no-joint-features", "ltn"),
    "authors_sampling": ("--authors-sampling", "ltn"),
    "l2": ("--l2", "ltn"),
}


def _say(text: str | Table) -> None:
    # Names and paths are the user's, so nothing in them is markup.
    Console(markup=False, emoji=False, highlight=False).print(text, soft_wrap=isinstance(text, str))


def _dataset(arguments: Namespace) -> Dataset:
    dataset = generate_dataset() if arguments.data is None else load_dataset(arguments.data)
    return validation_split(dataset) if arguments.validate else dataset


def _rules(arguments: Namespace) -> RuleSet | None:
    if arguments.rules_folder is None:
        return None
    rules = RuleSet.load(arguments.rules_folder)
    for warning in dict.fromkeys(str(each) for base in rules.bases.values() for each in base.warnings):
        print(warning, file=sys.stderr)
    return rules


def _steps(arguments: Namespace) -> int | None:
    return arguments.steps or (GENERATED_STEPS if arguments.data is None else None)


def _settings(arguments: Namespace) -> Settings:
    chosen = {name: getattr(arguments, name) for name in Settings.model_fields}
    try:
        settings = Settings.model_validate(chosen | {"steps": _steps(arguments)})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"--{str(first['loc'][0]).replace('_', '-')}: {first['msg']}") from None
    for name, (option, model) in OPTIONS_OF_ONE_MODEL.items():
        if settings.model != model and getattr(settings, name) != Settings.model_fields[name].default:
            raise InputError(f"{option} applies to --model {model} only")
    if settings.expectations and not settings.rules:
        raise InputError("--expectations are rules, so they cannot go with --no-rules")
    if not (settings.rules or settings.unlabelled):
        raise InputError("--no-rules already leaves out the loss that --no-unlabelled does")
    if settings.label_share == 0 and not (
        settings.model == "best" and settings.rules and settings.unlabelled
    ):
        raise InputError(
            "--label-share 0 leaves only the rules to learn from, which needs `best` without --no-rules "
            "and --no-unlabelled"
        )
    return settings


@contextmanager
def _process_group() -> Iterator[int]:
    """Joins the other processes that torchrun started, if it did. Gives this one's rank."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield 0
        return
    distributed.init_process_group("gloo")
    try:
        yield distributed.get_rank()
    finally:
        gc.collect()  # a leftover wrapper would keep the group's threads running into Python's shutdown
        distributed.destroy_process_group()


def _show_metrics(metrics: experiment.Metrics, dataset: Dataset) -> None:
    source, target = TARGETS.get(metrics.settings.model, ("", {}))
    as_input = {way: found for way, found in metrics.other_recalls.items() if way == experiment.AS_INPUT}
    goals = {source: target} if target and dataset.is_the_papers else {}
    columns = {"this run": metrics.recalls} | as_input | goals
    table = Table("recall, %", *columns)
    for name in metrics.recalls:
        values = [column.get(name) for column in columns.values()]
        table.add_row(name, *("-" if value is None else f"{value:.2f}" for value in values))
    _say(table)
    _say(f"Measured on {dataset.origin}, after {metrics.training_seconds:.0f} s of training.")
    _say(f"{metrics.rule_breaking_percent:.1f}% of the predicted predicates break a constraint.")


def _show_coverage(model: Model, left_out: int) -> None:
    knowledge = model.knowledge
    classes, predicates = knowledge.known_classes.tolist(), knowledge.known_predicates
    if model.rule_files and (left_out or not all([*classes, *predicates])):
        written = sum(len(knowledge.rules.bases[name].axioms) for name in model.rule_files)
        _say(
            f"The rules know {sum(classes)} of the {len(classes)} classes and {sum(predicates)} of the "
            f"{len(predicates)} predicates. {left_out} of {written} rules were left out, for names that the "
            "data lacks. The `rules` command starts a set of your own."
        )


def _train(arguments: Namespace) -> None:
    settings, rules, dataset = _settings(arguments), _rules(arguments), _dataset(arguments)
    arguments.out.mkdir(parents=True, exist_ok=True)
    with _process_group() as rank:
        if rank == 0 and dataset.source == "generated":
            _say("No --data: training on GENERATED scenes. Their figures say nothing about the real dataset.")
        model, seconds = experiment.train(settings, dataset, rules, progress=rank == 0)
    if rank == 0:
        metrics, predictions = experiment.measure(model, seconds, dataset)
        experiment.write_run(arguments.out, model, metrics, predictions, dataset)
        _show_metrics(metrics, dataset)
        _show_coverage(model, metrics.rules_left_out)
        _say(f"Wrote the model, its metrics and its predictions to {arguments.out}")


def _predict(arguments: Namespace) -> None:
    if arguments.image and not arguments.draw:
        raise InputError("--image is the background of the drawing, so it needs --draw")
    model = load_model(arguments.model)
    names = model.knowledge.vocabulary
    picture = load_picture(arguments.boxes, names)
    score = (
        model.score_favouring_unseen if arguments.favour_unseen and isinstance(model, Best) else model.score
    )
    (scene,) = rank_triples(score, [picture], given_pairs=False, top=arguments.top)
    if len(scene.triples):
        table = Table("subject", "predicate", "object", "score")
        for (first, predicate, second), value in zip(scene.triples, scene.scores, strict=True):
            table.add_row(
                box_name(scene, names, first),
                names.predicates[predicate],
                box_name(scene, names, second),
                f"{value:.3g}",
            )
        _say(table)
    else:
        _say(f"No triples: a relationship needs two boxes, and {arguments.boxes} has {len(scene.labels)}.")
    if arguments.draw:
        draw_scene(scene, names, arguments.draw, arguments.image)
        _say(f"Drew the scene graph in {arguments.draw}")


def _results(arguments: Namespace) -> None:
    dataset, page = _dataset(arguments), arguments.page or arguments.out / "vrd-results.md"
    if arguments.ontology and arguments.rules_folder:
        raise InputError(
            "--ontology takes the place of two built-in rule files, so it cannot go with --rules"
        )
    ontology = with_ontology(arguments.ontology) if arguments.ontology else None
    plan = rows.plan(arguments.seeds, _steps(arguments), ontology=ontology is not None)
    # The page names no folder of the machine that made it.
    options = ["--data DIR"] * bool(arguments.data) + ["--validate"] * dataset.validation
    options += ["--rules DIR"] * bool(arguments.rules_folder) + ["--ontology DIR"] * bool(ontology)
    options += [f"--{name} {n}" for name in ("steps", "seeds", "workers") if (n := getattr(arguments, name))]
    command = f"python -m fol.examples.vrd results {' '.join(options)} --out RUNS --page PAGE"
    for finished in study.run(plan, dataset, arguments.out, arguments.workers, _rules(arguments), ontology):
        write_page(page, study.Findings(finished), len(plan), command, arguments.workers)
        _say(f"{len(finished)} of {len(plan)} runs are in {page}")


def _copy_rules(arguments: Namespace) -> None:
    copy_built_in(arguments.out, ontology_rules(arguments.ontology) if arguments.ontology else None)
    _say(f"Wrote the rules to {arguments.out}. Edit them, and pass the folder to `train` as --rules.")


def _download(arguments: Namespace) -> None:
    download.download(arguments.out, arguments.annotations_url, arguments.detections_url)
    dataset = load_dataset(arguments.out)
    _say(f"{arguments.out} holds {len(dataset.train)} training and {len(dataset.test)} test pictures.")
    _say("The dataset is by Lu, Krishna, Bernstein and Fei-Fei (2016), and is for research use only.")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="python -m fol.examples.vrd", description="Visual relationship detection.")
    commands = parser.add_subparsers(required=True, dest="command")
    runs = ArgumentParser(add_help=False)
    runs.add_argument("--data", type=Path, help="the dataset's folder; without it, scenes are generated")
    runs.add_argument("--out", type=Path, required=True, help="the folder to write to")
    runs.add_argument("--rules", dest="rules_folder", metavar="DIR", type=Path, help="your own rule files")
    runs.add_argument("--steps", type=_count, help="training steps, in place of the model's own number")
    runs.add_argument("--validate", action="store_true", help="measure on held-out training pictures")

    train = commands.add_parser("train", parents=[runs], help="train and measure one model")
    train.set_defaults(run=_train)
    train.add_argument("--model", choices=list(MODELS), default="best")
    train.add_argument("--no-rules", dest="rules", action="store_false", help="the same model without logic")
    train.add_argument(
        "--label-share", type=float, default=1.0, help="of the pictures that keep their triples"
    )
    train.add_argument("--seed", type=int, default=0)
    train.add_argument("--rate", type=float, help="the learning rate, in place of the model's own")
    train.add_argument("--aggregator", choices=["hmean", "min"], default="hmean", help="ltn: over the axioms")
    train.add_argument("--no-joint-features", dest="joint_features", action="store_false", help="ltn only")
    train.add_argument("--authors-sampling", action="store_true", help="ltn: 100 pairs for each axiom")
    train.add_argument("--l2", type=float, help="ltn: the weight of the L2 term")
    train.add_argument("--expectations", action="store_true", help="best: expectations.fol as the last layer")
    train.add_argument(
        "--no-unlabelled", dest="unlabelled", action="store_false", help="best: no loss from common_sense.fol"
    )

    predict = commands.add_parser("predict", help="find the relationships in one picture")
    predict.set_defaults(run=_predict)
    predict.add_argument("model", type=Path, help="the folder or the model file that `train` wrote")
    predict.add_argument("boxes", type=Path, help=f"a JSON file: {PICTURE_FORM}")
    predict.add_argument("--top", type=_count, default=10, help="how many triples")
    predict.add_argument("--favour-unseen", action="store_true", help="best: discount familiar triples")
    predict.add_argument("--draw", type=Path, help="an .svg, .png or .pdf file for the scene graph")
    predict.add_argument("--image", type=Path, help="the picture, to draw over")

    copy = commands.add_parser("rules", help="copy the built-in rules, as a start for your own")
    copy.set_defaults(run=_copy_rules)
    copy.add_argument("--out", type=Path, required=True, help="the folder to write to")

    results = commands.add_parser("results", parents=[runs], help="run everything and write the results page")
    results.set_defaults(run=_results)
    results.add_argument("--page", type=Path, help="the Markdown file to write; by default, in --out")
    results.add_argument("--seeds", type=_count, default=3)
    results.add_argument("--workers", type=_count, default=2, help="runs at a time, with one thread each")

    for command in (copy, results):
        command.add_argument("--ontology", metavar="DIR", type=Path, help="the LTN authors' CSV files")

    fetch = commands.add_parser("download", help="fetch the dataset from its authors")
    fetch.set_defaults(run=_download)
    fetch.add_argument("--out", type=Path, required=True, help="the folder to write to")
    fetch.add_argument("--annotations-url", default=download.ANNOTATIONS_URL, help="of json_dataset.zip")
    fetch.add_argument("--detections-url", default=download.DETECTIONS_URL, help="of the .mat files' folder")
    return parser


def main(words: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(words)
    try:
        arguments.run(arguments)
    except (fol.Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0
