"""The Neural Interpreter of Scenarios: a linear network whose last layer is the rules."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

import fol

from ..data.geometry import RICH_FEATURES
from ..data.pairs import Pairs
from ..data.sampling import Sampler
from ..data.scenes import Scene, annotated
from ..logic.knowledge import Knowledge
from .model import Model, Settings
from .predictor import Predictor, kind_logits, warm_up_and_decay

STEPS = 700
RATE = 0.003
POSITIVES = 256
NEGATIVES = 128


class LinearPredictor(Predictor):
    """Linear in the geometry and in both one-hot classes. The logits of `Kind` are learned too."""

    def __init__(self, knowledge: Knowledge, rules: bool) -> None:
        super().__init__(knowledge, "nios" if rules else None, initial_weight=0.5, loss="supervision")
        outputs = len(knowledge.predicates) + 1
        self.geometry = fol.nn.MLP(RICH_FEATURES, outputs, hidden=(), logits=True)
        nn.init.zeros_(self.geometry.output.weight)
        self.classes = nn.Parameter(torch.zeros(2, len(knowledge.classes), outputs))
        self.kinds = nn.Parameter(kind_logits(knowledge), requires_grad=rules)

    def base_logits(self, pairs: Pairs, rows: Tensor) -> Tensor:
        subjects, objects = pairs.classes(rows)
        logits: Tensor = self.geometry(pairs.geometry(rows).rich_features().float())
        return logits + self.classes[0, subjects] + self.classes[1, objects]


class Nios(Model):
    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        super().__init__(settings, knowledge)
        self.predictor = LinearPredictor(knowledge, settings.rules)
        self.rule_files = self.predictor.rule_files

    def learn(self, scenes: Sequence[Scene], progress: bool) -> None:
        pairs, steps = Pairs(annotated(scenes)), self.settings.steps or STEPS
        sampler = Sampler(pairs, self.settings.seed)
        fol.fit(
            self.predictor,
            # Inverses and symmetry read both directions of a pair.
            lambda _: sampler.examples(
                sampler.any_triples(POSITIVES),
                NEGATIVES,
                reverses=self.settings.rules or self.predictor.reverses,
            ),
            steps=steps,
            optimizer="rmsprop",
            lr=self.settings.rate or RATE,
            loss=lambda predictor, examples: predictor.loss(pairs, examples),
            scheduler=lambda optimizer: warm_up_and_decay(optimizer, steps),
            progress=progress,
        )

    def score(self, pairs: Pairs, rows: Tensor, related: bool) -> Tensor:
        return self.predictor.probabilities(pairs, pairs.batch(rows, reverses=self.settings.rules), related)

    def clause_weights(self) -> dict[str, float]:
        return {} if self.predictor.enhancer is None else dict(self.predictor.enhancer.weights)
