"""The results page and its plot, written from a study's figures alone."""

import os
import platform
from pathlib import Path
from urllib.parse import quote

import torch
from matplotlib.figure import Figure

from ..data.loading import write_text
from ..data.scenes import SOURCES
from ..drawing import save_figure
from . import published, summaries, tables
from .evaluation import CUTOFFS, metric_name
from .rows import CURVES, MORE_SEEDS, SHARES
from .study import Findings

CREDIT = "The dataset is by Lu, Krishna, Bernstein and Fei-Fei (2016), and was labelled by their annotators. "
OUR_RULES = "The rules are model-written. "
BESIDE_PAPERS = (
    "`ltn` and `nios` [depart from their papers](vrd.md#the-models). Our detection scores are multiplied by "
    'the detector\'s confidences, except in the row "confidence as input". `best` is an ensemble, and sees '
    "the picture's other boxes, which in predicate detection are the annotators'."
)
WITH_FEWER_LABELS = (
    '"Common sense only" is the default: the kinds, the paraphrases and `common_sense.fol`. It also reads '
    "the boxes and classes of the pictures without triples, as `--expectations` does and no other row. The "
    "settings of every row, and the built-in rules, [saw more labels](vrd.md#what-the-tuning-saw)."
)


def _plot(findings: Findings, path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, cutoff in zip(figure.subplots(1, len(CUTOFFS)), CUTOFFS, strict=True):
        metric = metric_name("predicate", True, cutoff)
        for (name, row), style in zip(CURVES.items(), ("o-", "s--"), strict=True):
            found = {
                100 * s: at for s in SHARES if (at := findings.recall(row.changed(label_share=s), metric))
            }
            means, deviations = [p.mean for p in found.values()], [p.deviation for p in found.values()]
            axes.errorbar(list(found), means, deviations, fmt=style, capsize=3, label=name.replace("`", ""))
        if findings.beside_papers:
            axes.axhline(published.LTN_PAPER[metric], color="grey", lw=1, label="LTN paper, all labels")
        axes.set(xlim=(0.8, 125), xscale="log", xlabel="training pictures with predicate labels")
        axes.set_ylabel(f"{metric}, %")
        axes.set_xticks([100 * share for share in SHARES], [f"{share:.0%}" for share in SHARES])
        axes.minorticks_off()
    axes.legend(loc="best")
    save_figure(figure, path)


def write_page(path: Path, findings: Findings, planned: int, command: str, workers: int) -> None:
    plot, done, papers = path.with_suffix(".svg"), len(findings.runs), findings.beside_papers
    _plot(findings, plot)
    origin = findings.runs[0].measured_on
    seeds = len({run.settings.seed for run in findings.runs if run.settings.label_share != SHARES[0]})
    goals = [
        "## Goals",
        "We set these for `best` after seeing the test figures of an earlier design of it.",
        tables.goals(findings),
    ]
    sections = [
        "# Visual relationship detection: results",
        *[f"**Incomplete: {done} of {planned} runs have finished.**"] * (done < planned),
        f"Measured on {origin}. {CREDIT * (SOURCES['vrd'] in origin)}{OUR_RULES * ('--rules' not in command)}"
        "[The method](vrd.md) has its own page. This one is written by:",
        f"```sh\n{command}\n```",
        f"Cells are R@50 / R@100 in percent: the mean and standard deviation over {seeds} "
        f"seed{'s' * (seeds != 1)} ({seeds * MORE_SEEDS} with {SHARES[0]:.0%} of the labels). "
        f"Each run had one thread, {workers} at a time, on {os.cpu_count()} {platform.machine()} cores "
        f"with torch {torch.__version__}.",
        "## Beside the papers" if papers else "## Recall",
        summaries.headline(findings),
        tables.headline(findings),
        *[BESIDE_PAPERS] * papers,
        *goals * papers,
        "## With fewer labels",
        summaries.few_labels(findings),
        tables.few_labels(findings),
        WITH_FEWER_LABELS,
        f"![Zero-shot recall against the share of labelled pictures]({quote(plot.name)})",
        "## The LTN paper's recipe",
        summaries.recipes(findings),
        tables.recipes(findings),
        "All columns are zero-shot. Only the last two multiply by the detector's confidences.",
        "## The LTN paper's ablation",
        summaries.ablation(findings),
        tables.ablation(findings),
        "All columns are zero-shot, with the authors' sampling and rates, the confidences as input, and "
        f"`constraints.fol`.{' The figures of the paper are in brackets.' * papers}",
        "## Standard detection, broken rules and time",
        "Recall on all triples, and the share of each picture's 100 best predicates that go against "
        "`constraints.fol`.",
        tables.costs(findings),
        "## What `nios` learned",
        "Its strongest and weakest clauses, and `atop_is_on[ride]`: that is `ride -> on`, whose weight fell "
        "to 0 in the NIoS paper.",
        tables.clauses(findings),
    ]
    write_text(path, "\n\n".join(sections) + "\n")
