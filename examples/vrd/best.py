"""Our strongest model: an ensemble of perceptrons, with rules in their input, last layer and loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import torch
from torch import Tensor, nn

import fol

from .frequency import CountingModel
from .geometry import RICH_FEATURES
from .knowledge import Knowledge
from .model import Settings
from .pairs import CONTEXT_FEATURES, Pairs
from .predictor import Predictor, kind_logits, warm_up_and_decay
from .sampling import Sampler
from .scenes import Scene, mirrored

MEMBERS = 4
POSITIVES = 256
NEGATIVES = 128
EMBEDDING = 32
HIDDEN = (256, 256)
DROPOUT = 0.25
CLASS_DROPOUT = 0.4
WEIGHT_DECAY = 0.2
INITIAL_WEIGHT = 0.5
# The score of three labels that training showed is multiplied by this in predicate detection,
PREDICATE_DISCOUNT = 0.65
# and elsewhere divided by (1 + their count) to this power.
DETECTION_DISCOUNT = 0.35
FULL_RATE = 0.003
FULL_SIZE = 24_000  # triples


@dataclass(frozen=True)
class Schedule:
    """With fewer labels the network learns more briefly, slowly and noisily, and the rules count more."""

    steps: int
    rate: float
    clause_rate: float
    noise: float
    paraphrase_weight: float

    @classmethod
    def of(cls, triples: int, settings: Settings) -> Self:
        size = min(max(triples / FULL_SIZE, 0.01), 1)
        return cls(
            steps=settings.steps or round(1400 * size**0.55),
            rate=settings.rate or FULL_RATE * size**0.6,
            clause_rate=0.004 * size**-0.25,
            noise=0.2 * size**-0.27,
            paraphrase_weight=0.007 * size**-0.73,
        )


class Member(Predictor):
    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        rules = settings.rules
        # Expectations stand in for missing labels; with all the labels they add nothing.
        expects = rules and settings.label_share < 1
        clauses = "expectations" if expects else "common_sense" if rules else None
        super().__init__(knowledge, clauses, INITIAL_WEIGHT, loss="paraphrases" if rules else "supervision")
        self.expects = expects
        # Without rules the network has the same shape, but is told nothing about kinds.
        self.register_buffer("kinds", kind_logits(knowledge) * rules)
        self.subjects, self.objects = (fol.nn.Embedding(len(knowledge.classes), EMBEDDING) for _ in range(2))
        self.network = fol.nn.MLP(
            RICH_FEATURES + CONTEXT_FEATURES + 2 * (EMBEDDING + knowledge.kinds.shape[1]),
            len(knowledge.predicates) + 1,
            hidden=HIDDEN,
            activation=nn.SiLU,
            dropout=DROPOUT,
            logits=True,
        )
        self.noise = 0.0

    def base_logits(self, pairs: Pairs, rows: Tensor) -> Tensor:
        geometry, (first, second) = pairs.geometry(rows).rich_features().float(), pairs.classes(rows)
        classes = [self.subjects(first), self.objects(second)]
        if self.training:
            geometry = geometry + self.noise * torch.randn_like(geometry)
            # Hiding a whole class makes the network learn what carries over to unseen triples.
            classes = [vectors * (torch.rand(len(rows), 1) >= CLASS_DROPOUT) for vectors in classes]
        kinds = [2.0 * (self.kinds[labels] > 0) for labels in (first, second)]
        logits: Tensor = self.network(geometry, pairs.context(rows), *classes, *kinds)
        return logits

    def learn(self, sampler: Sampler, schedule: Schedule, progress: bool) -> None:
        self.noise = schedule.noise
        self._start_from_prior(sampler.pairs.predicates)
        quick = [self.network.output.bias, *(self.enhancer.parameters() if self.enhancer else ())]
        # A large epsilon keeps what the labels say little about near the start that the rules gave it.
        epsilon = 1e-3 if self.expects else 1e-8
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.parameters() if all(p is not q for q in quick)]},
            {"params": quick, "lr": schedule.clause_rate, "weight_decay": 0, "eps": epsilon},
        ]
        weights = {"paraphrase_weight": schedule.paraphrase_weight}
        fol.fit(
            self,
            lambda _: sampler.examples(sampler.any_triples(POSITIVES), NEGATIVES, reverses=self.reverses),
            steps=schedule.steps,
            optimizer=lambda _: torch.optim.AdamW(
                groups, schedule.rate, weight_decay=WEIGHT_DECAY, fused=True
            ),
            loss=lambda member, examples: member.loss(sampler.pairs, examples, **weights),
            scheduler=lambda optimizer: warm_up_and_decay(optimizer, schedule.steps),
            progress=progress,
        )

    @torch.no_grad()
    def _start_from_prior(self, predicates: Tensor) -> None:
        """A flattened prior. Its level matters, as a clause moves the literal that is nearest to true."""
        # The rules have expectations of their own, and so lean less on the counts.
        power = 0.3 if self.expects else 0.6
        prior = power * (predicates.bincount(minlength=len(self.knowledge.predicates)) / 2 + 0.5).log()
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
        sampler = Sampler(
            Pairs([*scenes, *mirrored(scenes, self.knowledge.mirror_images)]), self.settings.seed
        )
        for member in self.members:
            member.learn(sampler, Schedule.of(int(self.counts.sum()), self.settings), progress)

    def score(self, pairs: Pairs, rows: Tensor, related: bool) -> Tensor:
        batch = pairs.batch(rows, reverses=self.members[0].reverses)
        chances = torch.stack([member.probabilities(pairs, batch, related) for member in self.members])
        counts = self.counts[pairs.classes(rows)] * self.favour_unseen
        discount = PREDICATE_DISCOUNT ** counts.sign() if related else (1 + counts) ** -DETECTION_DISCOUNT
        scores: Tensor = chances.mean(dim=0) * discount
        return scores

    def clause_weights(self) -> dict[str, float]:
        tables = [member.enhancer.weights for member in self.members if member.enhancer]
        return {name: fmean(table[name] for table in tables) for name in (tables[0] if tables else ())}
