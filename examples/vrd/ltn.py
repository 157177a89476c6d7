"""The Logic Tensor Network of Donadello and Serafini: the rules are the loss."""

from collections.abc import Sequence
from itertools import count

import torch
from torch import Tensor, nn

import fol

from .geometry import JOINT_FEATURES, PAPER_FEATURES, Geometry
from .knowledge import Knowledge
from .model import Model, Settings
from .pairs import Pairs
from .sampling import Examples, Sampler
from .scenes import Scene

STEPS = 2500
RATE = 0.003
L2 = 1e-5
POSITIVES_PER_PREDICATE = 8
NEGATIVES = 128

Regions = dict[str, Tensor]


def regions(pairs: Pairs, boxes: Tensor) -> Regions:
    return {"label": pairs.labels[boxes], "corners": pairs.boxes[boxes]}


class Relations(nn.Module):
    """Grounds `Rel`, as logits: a tensor network for each predicate, on the vector of Equation 9."""

    def __init__(self, knowledge: Knowledge, joint_features: bool) -> None:
        super().__init__()
        features = PAPER_FEATURES - (0 if joint_features else JOINT_FEATURES)
        self.network = fol.nn.TensorNetwork(
            features, len(knowledge.predicates), categories=[len(knowledge.classes)] * 2, logits=True
        )
        # The starting point of the authors' code: W = V = 0, b = -1, u = 1.
        for name, parameter in self.network.named_parameters():
            nn.init.constant_(parameter, {"bias": -1, "mix": 1}.get(name, 0))

    def forward(self, x: Regions, y: Regions) -> Tensor:
        features = Geometry(x["corners"], y["corners"]).paper_features()[:, : self.network.features]
        logits: Tensor = self.network(x["label"], y["label"], features)
        return logits


def rmsprop(parameters: list[nn.Parameter], rate: float = RATE) -> torch.optim.Optimizer:
    """RMSProp with the L2 term. As in TensorFlow 1 the mean square starts at 1, so first steps are small."""
    # Adam without momentum, and long past its bias correction, is RMSProp; only Adam has a fused kernel.
    optimizer = torch.optim.Adam(
        parameters, rate, betas=(0.0, 0.9), eps=1e-5, weight_decay=2 * L2, fused=True
    )
    squares = [torch.ones_like(parameter) for parameter in parameters]
    for p, square in zip(parameters, squares, strict=True):
        optimizer.state[p] = {"step": torch.tensor(1e4), "exp_avg": torch.zeros_like(p), "exp_avg_sq": square}
    steps = count()

    def avoid_denormals(*_: object) -> None:
        # The mean squares of class pairs that no batch holds decay for ever, and tiny floats are slow.
        if next(steps) % 100 == 0:
            for square in squares:
                square.clamp_(min=1e-25)

    optimizer.register_step_post_hook(avoid_denormals)
    return optimizer


def draw_examples(sampler: Sampler, reverses: bool = False) -> Examples:
    """One batch, which all the axioms share."""
    return sampler.examples(
        sampler.triples_per_predicate(POSITIVES_PER_PREDICATE), NEGATIVES, reverses=reverses
    )


class LogicTensorNetwork(Model):
    prior: Tensor

    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        super().__init__(settings, knowledge)
        self.relations = Relations(knowledge, settings.joint_features)
        self.rule_files = ["constraints"] if settings.rules else []
        self.source = "ltn" if settings.rules else "examples"
        self._wanted = knowledge.mentioned(self.source)
        self._reverses = knowledge.reads_reverses(self.source)
        self.register_buffer("prior", torch.zeros(len(knowledge.predicates)))

    def theory(self, relations: nn.Module) -> fol.Theory:
        return fol.compile(
            self.knowledge.base(self.source),
            {"Rel": fol.logits(relations)},
            logic="lukasiewicz",
            forall="hmean",
            sat=self.settings.aggregator,
            sharded=["Region"],
        )

    def draw_bindings(self, sampler: Sampler) -> dict[str, object]:
        examples = draw_examples(sampler, self._reverses)
        boxes = regions(sampler.pairs, examples.batch.boxes)
        bindings = (
            examples.bindings() | {"Region": boxes} | self.knowledge.about_boxes(boxes["label"], self._wanted)
        )
        if "Layout" in self._wanted:
            bindings["Layout"] = fol.logits(
                sampler.pairs.geometry(examples.batch.rows).layout(self.knowledge.layouts)
            )
        return bindings

    def learn(self, scenes: Sequence[Scene], progress: bool) -> None:
        pairs = Pairs(scenes)
        self.prior = pairs.predicates.bincount(minlength=len(self.prior)) / len(pairs.predicates)
        sampler = Sampler(pairs, self.settings.seed)
        fol.fit(
            self.theory(self.relations),
            lambda _: self.draw_bindings(sampler),
            steps=self.settings.steps or STEPS,
            optimizer=lambda parameters: rmsprop(parameters, self.settings.rate or RATE),
            record_every=100,
            progress=progress,
        )

    def score(self, pairs: Pairs, rows: Tensor, related: bool) -> Tensor:
        subjects, objects = regions(pairs, pairs.subject[rows]), regions(pairs, pairs.object[rows])
        truths: Tensor = self.relations(subjects, objects).sigmoid()
        for group in self.knowledge.equivalent_predicates:
            truths[:, group] = truths[:, group].amax(dim=1, keepdim=True)
        return truths * self.prior
