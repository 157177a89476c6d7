"""The LTN paper's whole run, against LTNtorch: `python -m benchmarks.vrd --data DIR`.

Four set-ups of one theory each change one thing, which splits the gain in time per step into factors.
Each has its own process, so that its peak memory is its own.
"""

import time
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import ltn  # type: ignore[import-untyped]
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from benchmarks.measuring import peak_megabytes
from fol.examples.vrd.data.geometry import Geometry
from fol.examples.vrd.data.loading import load_dataset
from fol.examples.vrd.data.pairs import Pairs
from fol.examples.vrd.data.sampling import Sampler
from fol.examples.vrd.data.scenes import Dataset
from fol.examples.vrd.generated import generate_dataset
from fol.examples.vrd.logic.knowledge import Knowledge
from fol.examples.vrd.logic.rule_set import built_in_rules
from fol.examples.vrd.models import ltn as recipe
from fol.examples.vrd.models.model import Settings
from fol.examples.vrd.results import experiment

KNOWLEDGE = Knowledge(built_in_rules().vocabulary)
CLASSES, PREDICATES = len(KNOWLEDGE.classes), len(KNOWLEDGE.predicates)
# A model, and a function that gives the sat of the next step.
SetUp = tuple[nn.Module, Callable[[], Tensor]]


def pair_vectors(x: recipe.Regions, y: recipe.Regions) -> Tensor:
    features = Geometry(x["corners"], y["corners"]).paper_features()
    return torch.cat([one_hot(x["label"], CLASSES), one_hot(y["label"], CLASSES), features], dim=1).float()


class DenseNetwork(nn.Module):
    """Equation 5 as it is written, for one predicate or several. Gives logits."""

    def __init__(self, *parameters: Tensor) -> None:
        super().__init__()
        self.w, self.v, self.b, self.u = (nn.Parameter(p.clone()) for p in parameters)

    def forward(self, vectors: Tensor) -> Tensor:
        products = (vectors @ self.w.flatten(0, 2).T).view(len(vectors), *self.v.shape)
        return (self.u * (((products + self.v) * vectors[:, None, None]).sum(-1) + self.b).tanh()).sum(-1)


class DenseRelations(DenseNetwork):
    def forward(self, x: Any, y: Any = None) -> Tensor:
        return super().forward(pair_vectors(x, y))


class PeerTheory(nn.Module):
    """The axioms of `ltn.fol`, written with LTNtorch."""

    def __init__(self, relations: recipe.Relations) -> None:
        super().__init__()
        operators = ltn.fuzzy_ops
        members_weights = zip(*(p.split(1) for p in relations.network.dense()), strict=True)
        networks = [nn.Sequential(DenseNetwork(*own), nn.Flatten(0), nn.Sigmoid()) for own in members_weights]
        self.predicates = nn.ModuleList(ltn.Predicate(network) for network in networks)
        self.negate, self.implies = (
            ltn.Connective(operators.NotStandard()),
            ltn.Connective(operators.ImpliesLuk()),
        )
        self.mean = operators.AggregPMean(p=-1)
        self.forall = ltn.Quantifier(self.mean, quantifier="f")
        self.constraints = [
            (
                KNOWLEDGE.predicates.index(str(axiom.values[0])),
                self._kind(axiom.values[1], axiom.statement.name),
            )
            for axiom in KNOWLEDGE.base("constraints").axioms
        ]

    @staticmethod
    def _kind(kind: object, statement: str) -> Any:
        classes = KNOWLEDGE.kinds[:, KNOWLEDGE.rules.members("Kind").index(kind)]
        start = 0 if statement.startswith("subject") else CLASSES
        return ltn.Predicate(func=lambda vectors: vectors[:, start : start + CLASSES] @ classes)

    def forward(
        self, positives: Sequence[Tensor], negatives: Sequence[Tensor], others: Sequence[Tensor]
    ) -> Any:
        """Takes the pair vectors of each positive axiom, each negative one and each constraint."""
        truths = []
        for predicate, positive, negative in zip(self.predicates, positives, negatives, strict=True):
            p, n = ltn.Variable("p", positive), ltn.Variable("n", negative)
            truths.append(self.forall(p, predicate(p)).value if len(positive) else torch.ones(()))
            truths.append(self.forall(n, self.negate(predicate(n))).value)
        for (r, kind), vectors in zip(self.constraints, others, strict=True):
            p = ltn.Variable("p", vectors)
            truths.append(self.forall(p, self.implies(self.predicates[r](p), self.negate(kind(p)))).value)
        return self.mean(torch.stack(truths), dim=0)


def _vectors(pairs: Pairs, rows: Tensor) -> Tensor:
    return pair_vectors(recipe.regions(pairs, pairs.subject[rows]), recipe.regions(pairs, pairs.object[rows]))


def peer_own_rows(model: recipe.LogicTensorNetwork, sampler: Sampler) -> SetUp:
    """The authors redraw the rows only every 50 steps, so drawing is left out of this set-up's time."""
    pairs, peer = sampler.pairs, PeerTheory(model.relations)

    def draw(rows: Tensor) -> Tensor:
        return _vectors(
            pairs, rows[torch.randint(len(rows), (recipe.PAIRS_PER_AXIOM,))] if len(rows) else rows
        )

    positives = [draw(pairs.annotated[pairs.predicates == r]) for r in range(PREDICATES)]
    negatives = [draw(sampler.unrelated) for _ in range(PREDICATES)]
    others = [draw(pairs.distinct.nonzero()[:, 0]) for _ in peer.constraints]
    return peer, lambda: peer(positives, negatives, others)


def peer_shared_batch(model: recipe.LogicTensorNetwork, sampler: Sampler) -> SetUp:
    pairs, peer = sampler.pairs, PeerTheory(model.relations)

    def sat() -> Any:
        drawn = recipe.draw_examples(sampler)
        vectors = _vectors(pairs, drawn.batch.rows)
        positive, negative = drawn.batch.places.tensor_split([len(drawn.predicates)])
        positives = [vectors[positive[drawn.predicates == r].unique()] for r in range(PREDICATES)]
        return peer(positives, [vectors[negative]] * PREDICATES, [vectors] * len(peer.constraints))

    return peer, sat


def compiled(model: recipe.LogicTensorNetwork, sampler: Sampler, grounding: nn.Module | None = None) -> SetUp:
    theory = model.theory(model.source, grounding or model.relations)
    return theory, lambda: theory(model.draw_bindings(sampler)).sat


def compiled_dense(model: recipe.LogicTensorNetwork, sampler: Sampler) -> SetUp:
    return compiled(model, sampler, DenseRelations(*model.relations.network.dense()))


SET_UPS: dict[str, Callable[[recipe.LogicTensorNetwork, Sampler], SetUp]] = {
    "LTNtorch, dense networks, 100 rows per axiom": peer_own_rows,
    "LTNtorch, dense networks, one shared batch": peer_shared_batch,
    "fol, dense networks, one shared batch": compiled_dense,
    "fol, indexed networks, one shared batch": compiled,
}
CHANGES = ("sampling", "compiler", "network")


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_megabytes: float


def _timing(seconds: float) -> Timing:
    return Timing(seconds, peak_megabytes())


def _dataset(folder: Path | None) -> Dataset:
    dataset = generate_dataset() if folder is None else load_dataset(folder)
    if dataset.source == "other":
        raise SystemExit(f"{folder} does not hold the Visual Relationship Dataset")
    return dataset


def time_step(name: str, folder: Path | None, steps: int) -> Timing:
    """The median time of a training step, after one that warms up."""
    torch.manual_seed(0)
    model = recipe.LogicTensorNetwork(Settings(model="ltn"), KNOWLEDGE)
    module, sat = SET_UPS[name](model, Sampler(Pairs(_dataset(folder).train), seed=0))
    optimizer = recipe.rmsprop(list(module.parameters()))
    moments = []
    for _ in range(steps + 1):
        optimizer.zero_grad()
        (1 - sat()).backward()
        optimizer.step()
        moments.append(time.perf_counter())
    return _timing(median(after - before for before, after in pairwise(moments)))


def time_whole_run(folder: Path | None, steps: int) -> Timing:
    """What `train --model ltn` does: reading, compiling, training, measuring and writing."""
    start, dataset = time.perf_counter(), _dataset(folder)
    model, seconds = experiment.train(Settings(model="ltn", steps=steps), dataset)
    with TemporaryDirectory() as out:
        experiment.write_run(Path(out), model, *experiment.measure(model, seconds, dataset), dataset)
    return _timing(time.perf_counter() - start)


def main(words: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(description="Times the LTN paper's run in fol and in LTNtorch.")
    parser.add_argument("--data", type=Path, help="the dataset's folder; without it, scenes are generated")
    parser.add_argument("--steps", type=int, default=recipe.STEPS, help="of the whole run")
    parser.add_argument("--timed-steps", type=int, default=15, help="of each set-up")
    arguments = parser.parse_args(words)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        timings = [pool.submit(time_step, n, arguments.data, arguments.timed_steps).result() for n in SET_UPS]
        whole = pool.submit(time_whole_run, arguments.data, arguments.steps).result()

    axioms = 2 * PREDICATES + len(KNOWLEDGE.base("constraints").axioms)
    source = "VRD" if arguments.data else "GENERATED scenes"
    print(f"{axioms} axioms on {source}, {torch.get_num_threads()} threads.\n")
    print("| set-up | ms per step | peak MB | gain over the row above |\n|---|---|---|---|")
    gains = [
        f"{c}: {a.seconds / b.seconds:.2f}x" for c, (a, b) in zip(CHANGES, pairwise(timings), strict=True)
    ]
    for name, timing, gain in zip(SET_UPS, timings, ["", *gains], strict=True):
        print(f"| {name} | {1000 * timing.seconds:.1f} | {timing.peak_megabytes:.0f} | {gain} |")
    peer = timings[0].seconds * arguments.steps
    print(
        f"\n{arguments.steps} steps take LTNtorch {peer:.0f} s, extrapolated from {arguments.timed_steps}. "
        f"fol's whole run, with reading and evaluation, takes {whole.seconds:.1f} s and "
        f"{whole.peak_megabytes:.0f} MB: {peer / whole.seconds:.1f}x faster."
    )


if __name__ == "__main__":
    main()
