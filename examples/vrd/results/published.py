"""Other people's figures, and the goals that are set against them."""

from .evaluation import CUTOFFS, TASKS, metric_name

Both = tuple[float, float]  # R@50 and R@100


def _recalls(*zero_shot: Both, predicate_all: Both | None = None) -> dict[str, float]:
    """Zero-shot figures come in the order of `TASKS`."""
    columns = {(task, True): both for task, both in zip(TASKS, zero_shot, strict=False)}
    if predicate_all:
        columns["predicate", False] = predicate_all
    return {
        metric_name(task, unseen, cutoff): value
        for (task, unseen), both in columns.items()
        for cutoff, value in zip(CUTOFFS, both, strict=True)
    }


# Table I of Donadello and Serafini, by aggregator, joint features and constraints.
LTN_ABLATION = {
    ("min", False, False): _recalls((48.80, 68.06), (6.15, 10.04), (5.56, 9.11)),
    ("min", False, True): _recalls((48.41, 67.83), (6.29, 10.21), (5.70, 9.31)),
    ("min", True, False): _recalls((51.40, 69.91), (8.35, 12.24), (7.60, 11.20)),
    ("min", True, True): _recalls((51.22, 69.83), (8.15, 11.92), (7.47, 10.90)),
    ("hmean", False, False): _recalls((51.36, 71.11), (8.97, 13.35), (8.12, 12.22)),
    ("hmean", False, True): _recalls((52.78, 72.68), (9.25, 13.63), (8.49, 12.52)),
    ("hmean", True, False): _recalls((56.25, 74.71), (11.00, 15.91), (10.01, 14.65)),
    ("hmean", True, True): _recalls((57.34, 77.16), (11.40, 15.74), (10.47, 14.43)),
}
LTN_PAPER = LTN_ABLATION["hmean", True, True]
NIOS_PAPER = _recalls((68.95, 83.83), predicate_all=(86.02, 91.91))

# The last two are from Table 1 of the NIoS paper and Table II of the LTN paper.
PAPERS = {
    "LTN paper: confidence as input": LTN_PAPER,
    "NIoS paper: its protocol is not stated": NIOS_PAPER,
    "LKD (Yu et al.): pixels, and a better detector": _recalls(
        (54.20, 74.65), (12.96, 17.24), (12.02, 15.89), predicate_all=(85.64, 94.65)
    ),
    "Lu et al.: pixels, and one predicate a pair": _recalls(
        (8.45, 8.45), (3.36, 3.75), (3.13, 3.52), predicate_all=(47.87, 47.87)
    ),
}

GOALS = _recalls((80, 92), (15, 21), (14, 19), predicate_all=(91, 97)) | {
    metric_name("phrase", False, 100): 29
}
TARGETS = {"ltn": ("LTN paper", LTN_PAPER), "nios": ("NIoS paper", NIOS_PAPER), "best": ("our goal", GOALS)}

# With 1% of the labels and common sense only, `best` aims at this recall, and this lead over no rules.
FEW_LABELS_METRIC = metric_name("predicate", True, 100)
FEW_LABELS_GOAL, FEW_LABELS_LEAD = 83, 8
