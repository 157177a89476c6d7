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
from . import published, tables
from .evaluation import CUTOFFS, metric_name
from .rows import CURVES, MORE_SEEDS, SHARES
from .study import Findings

CREDIT = "The dataset is by Lu, Krishna, Bernstein and Fei-Fei (2016), and was labelled by their annotators. "
OUR_RULES = "The rules are model-written. "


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
            axes.axhline(published.LTN_PAPER[metric] or 0, color="grey", lw=1, label="LTN paper, all labels")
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
        "The goals that we set for `best`, beside what it reaches.",
        tables.goals(findings),
    ]
    sections = [
        "# Visual relationship detection: results",
        *[f"**Incomplete: {done} of {planned} runs have finished.**"] * (done < planned),
        f"Measured on {origin}. {CREDIT * (SOURCES['vrd'] in origin)}{OUR_RULES * ('--rules' not in command)}"
        "[The method](vrd.md) has its own page. This one is written by:",
        f"```sh\n{command}\n```",
        f"Cells are R@50 / R@100 in percent: the mean and standard deviation over {seeds} seed(s), and "
        f"{MORE_SEEDS} times as many with {SHARES[0]:.0%} of the labels. "
        f"Each run had one thread, {workers} at a time, on {os.cpu_count()} {platform.machine()} cores "
        f"with torch {torch.__version__}.",
        "## Beside the papers" if papers else "## Recall",
        "Recall with all labels; `ltn` and `nios` [depart from their papers](vrd.md#the-models), and our "
        "detection scores are multiplied by the detector's confidences unless the row has them as input.",
        tables.headline(findings),
        *goals * papers,
        "## With fewer labels",
        "What rules are worth when only a share of the training pictures keeps its triples; the settings of "
        "every row, and the built-in rules, [saw more labels than that](vrd.md#what-the-tuning-saw).",
        tables.few_labels(findings),
        f"![Zero-shot recall against the share of labelled pictures]({quote(plot.name)})",
        "## The LTN paper's recipe",
        "Zero-shot recall as [the authors' choices](vrd.md#ltn-rules-as-the-loss) replace ours, first with "
        "the detector's confidences as input, which is their way, and then multiplied.",
        tables.recipes(findings),
        "## The LTN paper's ablation",
        "Zero-shot recall with the authors' sampling and rates, our constraints and the confidences as input"
        f"{', and the figures of the paper in brackets' * papers}.",
        tables.ablation(findings),
        "## Standard detection, broken rules and time",
        "Recall on all triples, and the share of each picture's 100 best predicates that go against "
        "`constraints.fol`.",
        tables.costs(findings),
        "## What `nios` learned",
        "Its strongest and weakest clauses by their mean weight, and `ride -> on` as `atop_is_on[ride]`, "
        "which fell to 0 in the NIoS paper.",
        tables.clauses(findings),
    ]
    write_text(path, "\n\n".join(sections) + "\n")
