"""What the figures of a study say, in sentences."""

from collections import defaultdict
from collections.abc import Iterator
from math import sqrt

from .evaluation import CUTOFFS, TASKS, metric_name
from .model import Settings
from .published import FEW_LABELS_LEAD, FEW_LABELS_METRIC, LTN_PAPER, TARGETS
from .study import MAIN_ROWS, SHARES, Findings, Spread, share_rows

METRICS = [metric_name(task, unseen, k) for task in TASKS for unseen in (False, True) for k in CUTOFFS]
LEAST_EFFECT = 0.3
EFFECT_RULE = f"A difference counts when it exceeds both {LEAST_EFFECT} points and twice its standard error."


def _against(value: float, goal: float) -> str:
    return f"{value:.2f} against {goal:.2f}"


def _listing(groups: dict[str, list[str]]) -> list[str]:
    return [f"  - {heading}: {'; '.join(groups[heading])}." for heading in sorted(groups)]


def targets(findings: Findings) -> Iterator[str]:
    """A Markdown list of the targets that are reached and missed."""
    for row in MAIN_ROWS:
        source, goals = TARGETS[row.model]
        groups = defaultdict(list)
        for metric, goal in goals.items():
            if row.rules and goal is not None and (found := findings.recall(row, metric)):
                verdict = "Reached" if found.mean >= goal else "**Missed**"
                groups[verdict].append(f"{metric}, {_against(found.mean, goal)}")
        if groups:
            yield from (f"- `{row.model}` and its target ({source})", *_listing(groups))
    yield from _few_labels(findings)


def _few_labels(findings: Findings) -> Iterator[str]:
    found = {name: findings.recall(row, FEW_LABELS_METRIC) for name, row in share_rows(SHARES[0]).items()}
    ours, goal = found.pop("with rules"), LTN_PAPER[FEW_LABELS_METRIC]
    if ours is None or goal is None:
        return
    claims = [("the LTN paper's score with all labels", ours.mean, goal)]
    claims += [(f'the lead over "{n}"', ours.mean - s.mean, FEW_LABELS_LEAD) for n, s in found.items() if s]
    groups = defaultdict(list)
    for claim, value, least in claims:
        groups["Reached" if value >= least else "**Missed**"].append(f"{claim}, {_against(value, least)}")
    yield from (f"- `best` with {SHARES[0]:.0%} of the labels, in {FEW_LABELS_METRIC}", *_listing(groups))


def effect(ruled: Spread, bare: Spread) -> str:
    if min(ruled.seeds, bare.seeds) < 2:
        return "One seed cannot tell"
    error = sqrt(ruled.deviation**2 / ruled.seeds + bare.deviation**2 / bare.seeds)
    if abs(ruled.mean - bare.mean) <= max(LEAST_EFFECT, 2 * error):
        return "Rules do not clearly help"
    return "Rules help" if ruled.mean > bare.mean else "**Rules hurt**"


def _comparison(
    findings: Findings, title: str, ruled: Settings, bare: Settings, metrics: list[str]
) -> list[str]:
    groups = defaultdict(list)
    for metric in metrics:
        first, second = findings.recall(ruled, metric), findings.recall(bare, metric)
        if first and second:
            groups[effect(first, second)].append(f"{metric} ({first.mean - second.mean:+.1f})")
    return [f"- {title}", *_listing(groups)] if groups else []


def worth_of_rules(findings: Findings) -> Iterator[str]:
    """A Markdown list of where rules help, where they do not, and where they hurt."""
    # The recalls that have targets: predicate detection, and the other tasks' zero-shot ones.
    compared = [metric for metric in METRICS if metric in TARGETS["best"][1]]
    for ruled, bare in zip(MAIN_ROWS[::2], MAIN_ROWS[1::2], strict=True):
        yield from _comparison(findings, f"`{ruled.model}` with all labels", ruled, bare, compared)
    for share in SHARES[:-1]:
        ruled, *baselines = share_rows(share).values()
        strongest = max(baselines, key=lambda row: findings.recall(row, FEW_LABELS_METRIC) or (0,))
        title = f"`best` with {share:.0%} of the labels, against the stronger of its two baselines"
        yield from _comparison(findings, title, ruled, strongest, METRICS[:4])
