"""The tables of the results page, as Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from . import published, rows
from .evaluation import CUTOFFS, TASKS, Task, metric_name
from .experiment import AS_INPUT, ONE_PREDICATE
from .rows import Run
from .study import Findings, Spread, spread

Column = tuple[Task, bool]  # a task, and whether only its zero-shot triples count
ZERO_SHOT: list[Column] = [(task, True) for task in TASKS]
HEADLINE: list[Column] = [("predicate", False), *ZERO_SHOT]
DETECTION: list[Column] = [("phrase", False), ("relationship", False)]
LISTED_CLAUSES = 6


def _table(header: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def _titles(columns: Sequence[Column]) -> list[str]:
    return [f"{task}, {'zero-shot' if unseen else 'all'}" for task, unseen in columns]


def figure(found: Spread | None, digits: int = 1, *, signed: bool = False) -> str:
    if found is None:
        return "-"
    return f"{found.mean:{'+' * signed}z.{digits}f}" + f" ± {found.deviation:.{digits}f}" * (found.seeds > 1)


def _ours(findings: Findings, row: Run, columns: Sequence[Column], way: str | None = None) -> list[str]:
    cells = [[findings.recall(row, metric_name(*column, k), way) for k in CUTOFFS] for column in columns]
    return [" / ".join(map(figure, cell)) if any(cell) else "-" for cell in cells]


def _theirs(recalls: Mapping[str, float], columns: Sequence[Column]) -> list[str]:
    cells = [[recalls.get(metric_name(*column, k)) for k in CUTOFFS] for column in columns]
    return [" / ".join(f"{value:.2f}" for value in cell if value is not None) or "-" for cell in cells]


def headline(findings: Findings) -> str:
    def ours(name: str, row: Run, way: str | None = None) -> list[str]:
        return [name, *_ours(findings, row, HEADLINE, way)]

    body = [ours(name, row) for name, row in rows.MAIN.items()]
    if findings.beside_papers:
        body.insert(-1, ours(f"`ltn`, {AS_INPUT}", rows.LTN, AS_INPUT))
        body += [[name, *_theirs(recalls, HEADLINE)] for name, recalls in published.PAPERS.items()]
        body.append(ours(f"`best`, {ONE_PREDICATE}", rows.BEST, ONE_PREDICATE))
    return _table(["", *_titles(HEADLINE)], body)


def _lead(findings: Findings, row: Run, metric: str) -> Spread | None:
    """Over the strongest row without rules."""
    leads = [
        findings.lead(row, bare, metric)
        for _, bare in rows.FEW_LABELS
        if bare.settings.label_share == row.settings.label_share and not bare.settings.rules
    ]
    return min(filter(None, leads)) if all(leads) else None


def goals(findings: Findings) -> str:
    share, metric = rows.SHARES[0], published.FEW_LABELS_METRIC
    few = rows.BEST.changed(label_share=share)
    claims = [(name, goal, findings.recall(rows.BEST, name)) for name, goal in published.GOALS.items()]
    claims += [
        (f"{share:.0%} of the labels: {metric}", published.FEW_LABELS_GOAL, findings.recall(few, metric)),
        (
            "its lead over the strongest row without rules",
            published.FEW_LABELS_LEAD,
            _lead(findings, few, metric),
        ),
    ]
    body = [
        [name, f"{goal}", figure(found, 2) + ", **missed**" * bool(found and found.mean < goal)]
        for name, goal, found in claims
    ]
    return _table(["`best`", "goal", "measured"], body)


def few_labels(findings: Findings) -> str:
    body = []
    for name, row in rows.FEW_LABELS:
        share = row.settings.label_share
        body.append([f"{share:.0%}" if share else "no labels", name, *_ours(findings, row, HEADLINE)])
    return _table(["labels", "model", *_titles(HEADLINE)], body)


def recipes(findings: Findings) -> str:
    detection = ZERO_SHOT[1:]
    body = [
        [name, *_ours(findings, row, ZERO_SHOT, AS_INPUT), *_ours(findings, row, detection)]
        for name, row in rows.RECIPES.items()
        if findings.of(row)
    ]
    body += [["LTN paper", *_theirs(published.LTN_PAPER, ZERO_SHOT), "-", "-"]] * findings.beside_papers
    return _table(["`ltn`", *TASKS, *(f"{task}, multiplied" for task, _ in detection)], body)


def ablation(findings: Findings) -> str:
    body = []
    for row in rows.ABLATION:
        aggregator, joint, rules = row.settings.aggregator, row.settings.joint_features, row.settings.rules
        cells = _ours(findings, row, ZERO_SHOT[:1]) + _ours(findings, row, ZERO_SHOT[1:], AS_INPUT)
        if findings.beside_papers:
            paper = _theirs(published.LTN_ABLATION[aggregator, joint, rules], ZERO_SHOT)
            cells = [f"{ours} ({theirs})" for ours, theirs in zip(cells, paper, strict=True)]
        body.append([aggregator, *("yes" if chosen else "no" for chosen in (joint, rules)), *cells])
    return _table(["over axioms", "joint features", "constraints", *TASKS], body)


def costs(findings: Findings) -> str:
    body = [
        [
            name,
            *_ours(findings, row, DETECTION),
            figure(spread(run.rule_breaking_percent for run in findings.of(row))),
            figure(spread(run.training_seconds for run in findings.of(row))),
        ]
        for name, row in rows.MAIN.items()
    ]
    return _table(["", *_titles(DETECTION), "break a rule, %", "training, s"], body)


def clauses(findings: Findings) -> str:
    runs = [run.clause_weights for run in findings.of(rows.NIOS)]
    means = {name: fmean(run[name] for run in runs) for name in (runs[0] if runs else ())}
    ranked = sorted(means, key=lambda name: (-means[name], name))
    # The paper saw the weight of `ride -> on` fall to 0.
    listed = {*ranked[:LISTED_CLAUSES], *ranked[-LISTED_CLAUSES:], "atop_is_on[ride]"}
    body = [
        [str(at), _code(name), f"{means[name]:.2f}"] for at, name in enumerate(ranked, 1) if name in listed
    ]
    return _table(["rank", "clause", "weight"], body)


def _code(name: str) -> str:
    """A user's name may hold the bar that parts cells."""
    return "`{}`".format(name.replace("|", "\\|"))
