"""The results page and its plot, written from a study's figures alone."""

import os
import platform
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from urllib.parse import quote

import torch
from matplotlib.figure import Figure

from . import published, verdicts
from .best import FULL_RATE
from .drawing import save_figure
from .evaluation import CUTOFFS, TASKS, Recalls, Task, metric_name
from .loading import write_text
from .model import Settings
from .scenes import SOURCES
from .study import (
    ABLATION_ROWS,
    FREQUENCY,
    MAIN_ROWS,
    SHARES,
    Findings,
    Spread,
    share_rows,
    spread,
)

Column = tuple[Task, bool]  # a task, and whether only its zero-shot triples count
ZERO_SHOT: list[Column] = [(task, True) for task in TASKS]
HEADLINE: list[Column] = [("predicate", False), *ZERO_SHOT]
DETECTION: list[Column] = [("phrase", False), ("relationship", False)]
LISTED_CLAUSES = 12
CREDIT = "The dataset is by Lu, Krishna, Bernstein and Fei-Fei (2016), and was labelled by their annotators. "
OUR_RULES = "The rules are model-written. "


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _titles(columns: Sequence[Column]) -> list[str]:
    return [f"{task}, {'zero-shot' if unseen else 'all'}" for task, unseen in columns]


def _figure(found: Spread | None) -> str:
    if found is None:
        return "-"
    return f"{found.mean:.1f} ± {found.deviation:.1f}" if found.seeds > 1 else f"{found.mean:.1f}"


def _ours(findings: Findings, row: Settings, columns: Sequence[Column]) -> list[str]:
    return [" / ".join(_figure(findings.recall(row, metric_name(*c, k))) for k in CUTOFFS) for c in columns]


def _theirs(recalls: Recalls, columns: Sequence[Column]) -> list[str]:
    cells = [[recalls.get(metric_name(*column, k)) for k in CUTOFFS] for column in columns]
    return [" / ".join(f"{value:.2f}" for value in cell if value is not None) for cell in cells]


def _name(row: Settings) -> str:
    return f"`{row.model}{'' if row.rules or row == FREQUENCY else ' --no-rules'}`"


def _is_vrd(findings: Findings) -> bool:
    return findings.runs[0].comparable_with_papers


def _headline(findings: Findings) -> str:
    papers = {"LTN paper": published.LTN_PAPER, "NIoS paper": published.NIOS_PAPER} | published.OTHERS
    rows = [[_name(row), *_ours(findings, row, HEADLINE)] for row in (*MAIN_ROWS, FREQUENCY)]
    rows += [[name, *_theirs(recalls, HEADLINE)] for name, recalls in papers.items() if _is_vrd(findings)]
    return _table(["", *_titles(HEADLINE)], rows)


def _costs(findings: Findings) -> str:
    rows = [
        [
            _name(row),
            *_ours(findings, row, DETECTION),
            _figure(spread(run.rule_breaking_percent for run in findings.of(row))),
            _figure(spread(run.training_seconds for run in findings.of(row))),
        ]
        for row in (*MAIN_ROWS, FREQUENCY)
    ]
    return _table(["", *_titles(DETECTION), "break a rule, %", "training, s"], rows)


def _label_shares(findings: Findings) -> str:
    rows = [
        [f"{share:.0%}", name, *_ours(findings, row, HEADLINE)]
        for share in SHARES
        for name, row in share_rows(share).items()
        if share < 1 or "rate" not in name
    ]
    return _table(["labels", "`best`", *_titles(HEADLINE)], rows)


def _ablation(findings: Findings) -> str:
    rows = []
    for row in ABLATION_ROWS:
        choices = [row.aggregator, *("yes" if chosen else "no" for chosen in (row.joint_features, row.rules))]
        paper = _theirs(published.LTN_ABLATION[row.aggregator, row.joint_features, row.rules], ZERO_SHOT)
        cells = zip(_ours(findings, row, ZERO_SHOT), paper, strict=True)
        rows.append(
            [*choices, *(f"{ours} ({theirs})" if _is_vrd(findings) else ours for ours, theirs in cells)]
        )
    return _table(["over axioms", "joint features", "constraints", *_titles(ZERO_SHOT)], rows)


def _clauses(findings: Findings) -> str:
    runs = [run.clause_weights for run in findings.of(Settings(model="nios"))]
    if not runs:
        return "No run has finished."
    means = {name: fmean(run[name] for run in runs) for name in runs[0]}
    ranked = sorted(means, key=lambda name: (-means[name], name))
    # RMSProp keeps nudging a weight that rests on 0, so the last step may leave it a little above.
    zero = [f"`{name}`" for name in sorted(means) if all(run[name] < 0.005 for run in runs)]
    strongest = _table(["clause", "weight"], ([f"`{n}`", f"{means[n]:.2f}"] for n in ranked[:LISTED_CLAUSES]))
    ride = means.get("atop_is_on[ride]")
    return (
        f"The strongest of its {len(means)} clauses, by their mean weight:\n\n{strongest}\n\n"
        + ("" if ride is None else f"`ride -> on`, which fell to zero in the paper, ends at {ride:.2f}. ")
        + f"Clauses that end at 0.00 with every seed: {', '.join(zero) or 'none'}."
    )


def _plot(findings: Findings, path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, cutoff in zip(figure.subplots(1, len(CUTOFFS)), CUTOFFS, strict=True):
        metric = metric_name("predicate", True, cutoff)
        for name, style in zip(share_rows(1), ("o-", "s--", "^:"), strict=True):
            found = {
                100 * s: point for s in SHARES if (point := findings.recall(share_rows(s)[name], metric))
            }
            means, deviations = [p.mean for p in found.values()], [p.deviation for p in found.values()]
            axes.errorbar(list(found), means, deviations, fmt=style, capsize=3, label=name)
        if _is_vrd(findings):
            axes.axhline(published.LTN_PAPER[metric] or 0, color="grey", lw=1, label="LTN paper, all labels")
        axes.set(xlim=(0.8, 125), xscale="log", xlabel="training pictures with predicate labels")
        axes.set_ylabel(f"{metric}, %")
        axes.set_xticks([100 * share for share in SHARES], [f"{share:.0%}" for share in SHARES])
        axes.minorticks_off()
    axes.legend(loc="best")
    save_figure(figure, path)


def write_page(path: Path, findings: Findings, planned: int, command: str, workers: int) -> None:
    plot, done = path.with_suffix(".svg"), len(findings.runs)
    _plot(findings, plot)
    origin = findings.runs[0].measured_on
    seeds = len({run.settings.seed for run in findings.runs})
    sections = [
        "# Visual relationship detection: results",
        *([f"**Incomplete: {done} of {planned} runs have finished.**"] if done < planned else []),
        f"Measured on {origin}. {CREDIT * (SOURCES['vrd'] in origin)}{OUR_RULES * ('--rules' not in command)}"
        "[The method](vrd.md) has its own page. This one is written by:",
        f"```sh\n{command}\n```",
        f"Cells are R@50 / R@100 in percent: the mean and standard deviation over {seeds} seed(s). "
        f"Each run had one thread, {workers} at a time, on {os.cpu_count()} {platform.machine()} cores "
        f"with torch {torch.__version__}.",
        "## Beside the papers" if _is_vrd(findings) else "## Recall",
        _headline(findings),
        "`best` discounts the triples that it met in training, with and without rules, which favours "
        "zero-shot recall. `ltn` and `nios` depart from their papers' recipes as the method page lists.",
        'The LTN paper is "Compensating Supervision Incompleteness with Prior Knowledge in Semantic Image '
        'Interpretation", and the NIoS paper is "Scenarios Interpretation with Prior Knowledge".',
        *(["## Targets", "\n".join(verdicts.targets(findings))] if _is_vrd(findings) else []),
        "## What the rules are worth",
        f"In brackets: the points that rules add. {verdicts.EFFECT_RULE}",
        "\n".join(verdicts.worth_of_rules(findings)),
        "## With fewer labels",
        f"![Zero-shot recall against the share of labelled pictures]({quote(plot.name)})",
        '"No rules" is the same model with the same schedule. That schedule slows the network down when '
        'labels are few, which suits rules and not a bare network. "Full rate" is the harder baseline: no '
        f"rules, and `--rate {FULL_RATE}`. The seed also chooses the labelled pictures.",
        _label_shares(findings),
        "## Standard detection, broken rules and time",
        "A prediction breaks a rule if it goes against a negative domain or range of `constraints.fol`. The "
        "share is over each picture's 100 best predictions in predicate detection.",
        _costs(findings),
        "## The LTN paper's ablation",
        *["The paper's figures are in brackets."] * _is_vrd(findings),
        _ablation(findings),
        "## What `nios` learned",
        _clauses(findings),
    ]
    write_text(path, "\n\n".join(sections) + "\n")
