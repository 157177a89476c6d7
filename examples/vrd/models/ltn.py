"""The Logic Tensor Network of Donadello and Serafini: the rules are the loss."""

from collections.abc import Sequence
from functools import partial
from itertools import count

import torch
from torch import Tensor, nn

import fol

from ..data.geometry import JOINT_FEATURES, PAPER_FEATURES, Geometry
from ..data.pairs import Batch, Bindings, Pairs
from ..data.sampling import Examples, Sampler
from ..data.scenes import Scene, annotated
from ..logic.knowledge import Knowledge
from .model import Model, Settings

STEPS = 2500
RATE = 0.003
L2 = 1e-5
POSITIVES_PER_PREDICATE = 8
NEGATIVES = 128
# The authors' code draws a batch every so many steps, and leaves out those after its sat is this high.
PAIRS_PER_AXIOM, KEPT_STEPS, SATISFIED = 100, 50, 0.96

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

    def forward(self, x: Regions, y: Regions, confidences: Tensor | None = None) -> Tensor:
        features = Geometry(x["corners"], y["corners"]).paper_features()[:, : self.network.features]
        logits: Tensor = self.network(x["label"], y["label"], features, scale=confidences)
        return logits


def rmsprop(parameters: list[nn.Parameter], rate: float = RATE, l2: float = L2) -> torch.optim.Optimizer:
    """RMSProp with the L2 term. As in TensorFlow 1 the mean square starts at 1, so first steps are small."""
    # Adam without momentum, and long past its bias correction, is RMSProp; only Adam has a fused kernel.
    optimizer = torch.optim.Adam(
        parameters, rate, betas=(0.0, 0.9), eps=1e-5, weight_decay=2 * l2, fused=True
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
        self.register_buffer("prior", torch.zeros(len(knowledge.predicates)))

    def theory(self, source: str, relations: nn.Module) -> fol.Theory:
        return fol.compile(
            self.knowledge.base(source),
            {"Rel": fol.logits(relations)},
            logic="lukasiewicz",
            forall="hmean",
            sat=self.settings.aggregator,
            sharded=["Region"],
        )

    def bindings(self, source: str, pairs: Pairs, batch: Batch) -> Bindings:
        boxes, wanted = regions(pairs, batch.boxes), self.knowledge.mentioned(source)
        bindings = batch.bindings() | {"Region": boxes} | self.knowledge.about_boxes(boxes["label"], wanted)
        if "Layout" in wanted:
            bindings["Layout"] = fol.logits(pairs.geometry(batch.rows).layout(self.knowledge.layouts))
        return bindings

    def draw_bindings(self, sampler: Sampler) -> Bindings:
        examples = draw_examples(sampler, self.knowledge.reads_reverses(self.source))
        return examples.bindings() | self.bindings(self.source, sampler.pairs, examples.batch)

    def learn(self, scenes: Sequence[Scene], progress: bool) -> None:
        pairs, settings = Pairs(annotated(scenes)), self.settings
        self.prior = pairs.predicates.bincount(minlength=len(self.prior)) / len(pairs.predicates)
        sampler, l2 = Sampler(pairs, settings.seed), L2 if settings.l2 is None else settings.l2
        steps = settings.steps or STEPS
        fit = partial(
            fol.fit,
            steps=steps,
            optimizer=lambda parameters: rmsprop(parameters, settings.rate or RATE, l2),
            record_every=100,
            progress=progress,
        )
        if settings.authors_sampling:
            batches = KeptBatches(self, sampler)
            fit(batches, loss=lambda sat, _: 1 - sat(), callback=lambda _: batches.steps >= steps)
        else:
            fit(self.theory(self.source, self.relations), lambda _: self.draw_bindings(sampler))

    def score(self, pairs: Pairs, rows: Tensor, related: bool) -> Tensor:
        return self._scores(pairs, rows, None)

    def score_as_the_authors(self, pairs: Pairs, rows: Tensor, related: bool) -> Tensor:
        """The detector's confidences take the place of the ones in the one-hot classes."""
        return self._scores(pairs, rows, pairs.both_confidences(rows))

    def _scores(self, pairs: Pairs, rows: Tensor, confidences: Tensor | None) -> Tensor:
        subjects, objects = regions(pairs, pairs.subject[rows]), regions(pairs, pairs.object[rows])
        truths: Tensor = self.relations(subjects, objects, confidences).sigmoid()
        for group in self.knowledge.equivalent_predicates:
            truths[:, group] = truths[:, group].amax(dim=1, keepdim=True)
        return truths * self.prior


class KeptBatches(nn.Module):
    """The authors' sampling. A call gives the sat of the next step.

    Examples and constraints are two theories here, since a constraint must see its own pairs only.
    """

    def __init__(self, model: LogicTensorNetwork, sampler: Sampler) -> None:
        super().__init__()
        self.model, self.sampler = model, sampler
        sizes = {name: len(model.knowledge.base(name).axioms) for name in ("examples", *model.rule_files)}
        self.theories = nn.ModuleDict({n: model.theory(n, model.relations) for n in sizes if sizes[n]})
        self.whole = fol.compile(
            "\n".join(f"@weight({sizes[name]}) {name}" for name in self.theories),
            sat=model.settings.aggregator,
        )
        self.bindings: dict[str, Bindings] = {}
        self.steps = 0  # with those that were left out

    def forward(self) -> Tensor:
        if self.steps % KEPT_STEPS == 0:
            self.bindings = self._draw()
        sat: Tensor = self.whole({n: theory(self.bindings[n]).sat for n, theory in self.theories.items()}).sat
        self.steps += KEPT_STEPS - self.steps % KEPT_STEPS if sat >= SATISFIED else 1
        return sat

    def _draw(self) -> dict[str, Bindings]:
        model, sampler, reverses = self.model, self.sampler, self.model.knowledge.reads_reverses
        triples = sampler.triples_per_predicate(PAIRS_PER_AXIOM)
        examples = sampler.examples(triples, PAIRS_PER_AXIOM, reverses=reverses("examples"))
        others = sampler.any_pairs(PAIRS_PER_AXIOM, reverses=reverses("constraints"))
        return {
            "examples": examples.bindings() | model.bindings("examples", sampler.pairs, examples.batch),
            "constraints": model.bindings("constraints", sampler.pairs, others),
        }
