"""Our strongest model: an ensemble of perceptrons, with rules in their input, last layer and loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import torch
from torch import Tensor, nn

import fol

from ..data.geometry import LAYOUTS, RICH_FEATURES, SUREST_LAYOUT
from ..data.pairs import CONTEXT_FEATURES, Pairs
from ..data.sampling import Sampler
from ..data.scenes import InputError, Scene, annotated, mirrored
from ..logic.knowledge import Knowledge
from .frequency import CountingModel
from .model import Settings
from .muon import Muon
from .predictor import Predictor, kind_logits, warm_up_and_decay
from .unlabelled import Surprise

MEMBERS = 4
POSITIVES = 256
NEGATIVES = 128
EMBEDDING = 32
HIDDEN = (256, 256)
DROPOUT = 0.2
CLASS_DROPOUT = 0.4
RATE = 0.003
WEIGHT_DECAY = 0.5
INITIAL_WEIGHT = 0.15
FULL_SIZE = 24_000  # triples
MOST_BOXES = 32  # a picture with more looks no more crowded
# `favour_unseen` divides a score by one plus the count of its three labels in training, to this power.
DISCOUNT = 0.35


@dataclass(frozen=True)
class Schedule:
    """With fewer labels the network learns more briefly and noisily, and the rules count more."""

    steps: int
    clause_rate: float
    noise: float
    paraphrase_weight: float
    common_sense_weight: float

    @classmethod
    def of(cls, triples: int, settings: Settings) -> Self:
        size = min(max(triples / FULL_SIZE, 0.01), 1)
        return cls(
            steps=settings.steps or round(900 * size**0.45),
            clause_rate=0.004 * size**-0.25,
            noise=0.2 * size**-0.3,
            paraphrase_weight=0.02 * size**-0.35,
            common_sense_weight=0.01 * size**-0.8,
        )


class Member(Predictor):
    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        rules = settings.rules
        clauses = "expectations" if settings.expectations else "common_sense" if rules else None
        super().__init__(knowledge, clauses, INITIAL_WEIGHT, loss="paraphrases" if rules else "supervision")
        self.settings = settings
        # Without rules the network has the same shape, but is told nothing about kinds.
        self.register_buffer("kinds", kind_logits(knowledge) * rules)
        classes = len(knowledge.classes)
        self.subjects, self.objects = (fol.nn.Embedding(classes, EMBEDDING) for _ in range(2))
        of_pair = RICH_FEATURES + CONTEXT_FEATURES + 2 * (EMBEDDING + knowledge.kinds.shape[1]) + len(LAYOUTS)
        self.network = fol.nn.MLP(
            of_pair + classes + 1,
            len(knowledge.predicates) + 1,
            hidden=HIDDEN,
            activation=nn.SiLU,
            dropout=DROPOUT,
            logits=True,
        )
        self.noise = 0.0

    def base_logits(self, pairs: Pairs, rows: Tensor) -> Tensor:
        geometry, (first, second) = pairs.geometry(rows), pairs.classes(rows)
        measures, classes = geometry.rich_features().float(), [self.subjects(first), self.objects(second)]
        census = pairs.census(rows, len(self.kinds))
        crowd = 2 * census.sum(dim=1).clamp(max=MOST_BOXES).log() - 4
        present = nn.functional.dropout(0.5 * (census > 0), CLASS_DROPOUT, self.training)
        if self.training:
            measures = measures + self.noise * torch.randn_like(measures)
            # Hiding a whole class makes the network learn what carries over to unseen triples.
            classes = [vectors * (torch.rand(len(rows), 1) >= CLASS_DROPOUT) for vectors in classes]
        kinds = [2.0 * (self.kinds[labels] > 0) for labels in (first, second)]
        layout = geometry.layout(LAYOUTS) / SUREST_LAYOUT
        # Older models lack the last three. Their weights are padded at the end.
        logits: Tensor = self.network(measures, pairs.context(rows), *classes, *kinds, layout, present, crowd)
        return logits

    def learn(self, sampler: Sampler, surprise: Surprise | None, schedule: Schedule, progress: bool) -> None:
        self.noise, pairs = schedule.noise, sampler.pairs
        self._start_from_prior(pairs.predicates)

        def loss(member: Self, _: object) -> tuple[Tensor, fol.Result]:
            examples = sampler.examples(sampler.any_triples(POSITIVES), NEGATIVES, reverses=self.reverses)
            total, result = member.loss(pairs, examples, paraphrase_weight=schedule.paraphrase_weight)
            if surprise is not None:
                total = total + schedule.common_sense_weight * surprise(member, sampler)
            return total, result

        fol.fit(
            self,
            steps=schedule.steps,
            optimizer=lambda _: self._optimizer(schedule),
            loss=loss,
            scheduler=lambda optimizer: warm_up_and_decay(optimizer, schedule.steps),
            progress=progress,
        )

    def _optimizer(self, schedule: Schedule) -> torch.optim.Optimizer:
        hidden = [p for p in self.network.hidden.parameters() if p.dim() == 2]
        quick = [self.network.output.bias, *(self.enhancer.parameters() if self.enhancer else ())]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.parameters() if all(p is not q for q in (*hidden, *quick))]},
            {"params": quick, "lr": schedule.clause_rate, "weight_decay": 0},
        ]
        return Muon(hidden, groups, self.settings.rate or RATE, WEIGHT_DECAY)

    @torch.no_grad()
    def _start_from_prior(self, predicates: Tensor) -> None:
        """A flattened prior. Its level matters, as a clause moves the literal that is nearest to true."""
        prior = 0.6 * (predicates.bincount(minlength=len(self.knowledge.predicates)) / 2 + 0.5).log()
        self.network.output.weight.zero_()
        self.network.output.bias[:-1] = prior - prior.max() + 3


class Best(CountingModel):
    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        super().__init__(settings, knowledge)
        self.members = [Member(settings, knowledge) for _ in range(MEMBERS)]
        self.rule_files = self.members[0].rule_files
        self.ensemble = nn.ModuleList(self.members)

    def learn(self, scenes: Sequence[Scene], progress: bool) -> None:
        self.counts = Pairs(scenes).type_counts(self.knowledge.vocabulary)
        by_rules = self.settings.rules and self.settings.unlabelled
        surprise = Surprise.of(self.knowledge, "common_sense") if by_rules else None
        if surprise is None and not self.counts.any():
            raise InputError(
                "there is nothing to learn from: no label is kept, and no rule of common_sense.fol with a "
                "weight above 0 chooses among the data's predicates"
            )
        # Only rules can teach anything on a picture without triples.
        scenes = scenes if surprise else annotated(scenes)
        flipped = mirrored(scenes, self.knowledge.mirror_images)
        sampler = Sampler(Pairs([*scenes, *flipped]), self.settings.seed)
        schedule = Schedule.of(int(self.counts.sum()), self.settings)
        for member in self.members:
            member.learn(sampler, surprise, schedule, progress)

    def score(self, pairs: Pairs, rows: Tensor, related: bool) -> Tensor:
        batch = pairs.batch(rows, reverses=self.members[0].reverses)
        return torch.stack([member.probabilities(pairs, batch, related) for member in self.members]).mean(0)

    def score_favouring_unseen(self, pairs: Pairs, rows: Tensor, related: bool) -> Tensor:
        """Discounts familiar triples. This is a dial on zero-shot recall, so nothing is measured with it."""
        scores: Tensor = (
            self.score(pairs, rows, related) * (1 + self.counts[pairs.classes(rows)]) ** -DISCOUNT
        )
        return scores

    def clause_weights(self) -> dict[str, float]:
        tables = [member.enhancer.weights for member in self.members if member.enhancer]
        return {name: fmean(table[name] for table in tables) for name in (tables[0] if tables else ())}
