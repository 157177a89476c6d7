"""The rows of the results page: which runs there are, and what they are called."""

from itertools import product
from typing import NamedTuple

from ..models.model import Settings

SHARES = (0.01, 0.05, 0.25, 1.0)
MORE_SEEDS = 3  # a factor, for the least share


class Run(NamedTuple):
    settings: Settings
    ontology: bool = False  # the LTN authors', in place of our constraints and equivalences

    def changed(self, **changes: object) -> "Run":
        return self._replace(settings=self.settings.model_copy(update=changes))


WITH_RULES = BEST, NIOS, LTN = [Run(Settings(model=model)) for model in ("best", "nios", "ltn")]
FREQUENCY = Run(Settings(model="frequency", rules=False))
LABELLED_ONLY, EXPECTING = BEST.changed(unlabelled=False), BEST.changed(expectations=True)
_LABELLED_ONLY = {"`best --no-unlabelled`": LABELLED_ONLY}
MAIN = {"`best`": BEST} | _LABELLED_ONLY  # these two come first
MAIN |= {
    f"`{run.settings.model}{'' if rules else ' --no-rules'}`": run.changed(rules=rules)
    for run, rules in product(WITH_RULES, (True, False))
} | {"`frequency`": FREQUENCY}

_AUTHORS_RATES = {"rate": 0.01, "l2": 1e-10}
_THEIR_TRAINING = LTN.changed(authors_sampling=True, **_AUTHORS_RATES)
RECIPES = {
    "ours": LTN,
    "with their sampling": LTN.changed(authors_sampling=True),
    "with their rates": LTN.changed(**_AUTHORS_RATES),
    "with their ontology": LTN._replace(ontology=True),
    "with their sampling and rates": _THEIR_TRAINING,
    "with all three": _THEIR_TRAINING._replace(ontology=True),
}
ABLATION = [
    _THEIR_TRAINING.changed(aggregator=aggregator, joint_features=joint, rules=rules)
    for aggregator, joint, rules in product(("min", "hmean"), (False, True), (False, True))
]

_COMMON_SENSE = {"`best`, common sense only": BEST}
CURVES = _COMMON_SENSE | {"`best --no-rules`": BEST.changed(rules=False)}
_EXPECTATIONS = {"`best --expectations`": EXPECTING}
_BASELINES = {"`nios --no-rules`": NIOS.changed(rules=False), "`frequency`": FREQUENCY}
_BY_SHARE = {
    0.0: _COMMON_SENSE | _EXPECTATIONS,
    SHARES[0]: _COMMON_SENSE | _EXPECTATIONS | _LABELLED_ONLY | CURVES | _BASELINES,
} | dict.fromkeys(SHARES[1:-1], CURVES)
FEW_LABELS = [
    (name, run.changed(label_share=share)) for share, runs in _BY_SHARE.items() for name, run in runs.items()
]


def plan(seeds: int, steps: int | None, *, ontology: bool = False) -> list[Run]:
    """Every run, the most important first."""
    rows = dict.fromkeys([*MAIN.values(), *(run for _, run in FEW_LABELS), *RECIPES.values(), *ABLATION])
    return [
        row.changed(seed=seed, steps=steps)
        for row in rows
        if ontology or not row.ontology
        for seed in range(seeds * (MORE_SEEDS if row.settings.label_share == SHARES[0] else 1))
    ]
