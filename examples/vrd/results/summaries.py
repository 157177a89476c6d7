"""The sentence above each table of the results page. Its figures are worked out, so it fits any data."""

from collections.abc import Mapping

from . import rows
from .evaluation import Task, metric_name
from .experiment import AS_INPUT
from .rows import Run
from .study import Findings
from .tables import figure

Changes = Mapping[str, tuple[Run, Run]]  # after and before, by the words for the change


def _moves(findings: Findings, task: Task, changes: Changes, way: str | None = None) -> str:
    metric, parts = metric_name(task, True, 100), []
    for words, (after, before) in changes.items():
        lead = findings.lead(after, before, metric, way)
        parts.append(f"{figure(lead, signed=True) if lead else '(not measured)'} {words}")
    return f"zero-shot {task} R@100 by {', '.join(parts[:-1])} and {parts[-1]}"


def headline(findings: Findings) -> str:
    models = {f"for `{r.settings.model}`": (r, r.changed(rules=False)) for r in rows.WITH_RULES}
    models["for `best --no-unlabelled`"] = rows.LABELLED_ONLY, rows.BEST.changed(rules=False)
    return f"With all labels, rules move {_moves(findings, 'predicate', models)}."


def few_labels(findings: Findings) -> str:
    share = rows.SHARES[0]
    bare, labelled, whole, expecting = (
        row.changed(label_share=share)
        for row in (rows.BEST.changed(rules=False), rows.LABELLED_ONLY, rows.BEST, rows.EXPECTING)
    )
    steps = {
        "from `--no-rules` to `--no-unlabelled`": (labelled, bare),
        "from there to common sense only": (whole, labelled),
        "from there to `--expectations`": (expecting, whole),
    }
    return f"With {share:.0%} of the labels, the rules of `best` move {_moves(findings, 'predicate', steps)}."


def recipes(findings: Findings) -> str:
    choices = {
        name: (row, rows.LTN)
        for name, row in rows.RECIPES.items()
        if row != rows.LTN and (findings.of(row) or not row.ontology)
    }
    moves = _moves(findings, "phrase", choices, AS_INPUT)
    return (
        f"With the confidences as input, [the authors' choices](vrd.md#ltn-rules-as-the-loss) move {moves}."
    )


def ablation(findings: Findings) -> str:
    whole = rows.ABLATION[-1]
    parts = {
        "with `min`": (whole.changed(aggregator="min"), whole),
        "without joint features": (whole.changed(joint_features=False), whole),
        "without constraints": (whole.changed(rules=False), whole),
    }
    return f"A single change to the last row moves {_moves(findings, 'predicate', parts)}."
