"""What every workload gives to the harness, and the pieces that they share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from pathlib import Path
from typing import Any

import ltn
import torch
from torch import Tensor, nn

FOL, WRITTEN, BATCHED, BY_HAND = "fol", "LTNtorch as written", "LTNtorch batched", "hand-written torch"
COMPILED, FOREIGN, RELEASE, FORWARD = "`torch.compile`", "TensorFlow", "the release", "one forward call"
LTNTORCH, KENN = "LTNtorch", "KENN2"
# Inductor's options for the code around its kernels, whose cost shows in a small workload.
WRAPPERS = {"Python": {}, "C++": {"cpp_wrapper": True}}

# Gives the loss. The harness runs the backward pass.
Step = Callable[[], Tensor]
Batch = tuple[Tensor, ...]


def form_of(contestant: str, form: str) -> str:
    """The name of one of a contestant's several forms. Its time is that of the fastest."""
    return f"{contestant}: {form}"


def contestant_of(name: str) -> str:
    return name.partition(": ")[0]


def fed(loss: Callable[..., Tensor], batches: Sequence[Batch]) -> Step:
    """A step that takes the batches in turn, so that no contestant gains by remembering the last."""
    feed = cycle([(batch, [part for part in batch if part.requires_grad]) for batch in batches])

    def step() -> Tensor:
        batch, learned = next(feed)
        for table in learned:
            table.grad = None
        return loss(*batch)

    return step


@dataclass(frozen=True)
class Plain:
    """Broadcasting code that follows the formula, for `torch.compile`."""

    loss: Callable[..., Tensor]
    batches: Sequence[Batch] = ((),)

    def eager(self) -> dict[str, Step]:
        return {"eager": fed(self.loss, self.batches)}

    def compiled(self, wrappers: Iterable[str] = tuple(WRAPPERS)) -> dict[str, Step]:
        """Compiles on the first call. With fullgraph, a silent fall back to eager code is an error."""
        sizes_change = len({tuple(part.shape for part in batch) for batch in self.batches}) > 1
        return {
            wrapper: fed(
                torch.compile(self.loss, fullgraph=True, dynamic=sizes_change, options=WRAPPERS[wrapper]),
                self.batches,
            )
            for wrapper in wrappers
        }


@dataclass
class Contest:
    # Whose gradients are compared, on the first batch. With none, there is no backward pass.
    parameters: Sequence[Tensor]
    steps: dict[str, Step]
    plain: Sequence[Plain] = ()
    # For a peer that runs under TensorFlow: its function in tensorflow_peers.py, and that function's arrays.
    foreign: tuple[str, dict[str, Tensor]] | None = None
    # Timed in the same turns, but they compute something else.
    yardsticks: dict[str, Step] = field(default_factory=dict)

    def with_plain(self, make_steps: Callable[[Plain], Mapping[str, Step]]) -> "Contest":
        forms = {
            form_of(COMPILED, f"form {at}, {how}"): step
            for at, plain in enumerate(self.plain, 1)
            for how, step in make_steps(plain).items()
        }
        return replace(self, steps={**self.steps, **forms})


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    build: Callable[[], Contest] = field(repr=False)
    # Times faster than the fastest peer. None where networks take over half of fol's time.
    target: float | None = 3
    # Times faster than the fastest of certain contestants, by the name of that group.
    gains: Mapping[str, float] = field(default_factory=dict)
    # The most that fol's time may be over a yardstick's.
    limits: Mapping[str, float] = field(default_factory=dict)
    # Another size, or the logic alone, of a workload whose first call is measured.
    is_variant: bool = False
    needs: Path | None = None

    @property
    def reason_to_skip(self) -> str | None:
        return f"{self.needs} is absent; set FOL_DATA" if self.needs and not self.needs.exists() else None


def logits(*shape: int) -> Tensor:
    return torch.randn(shape, requires_grad=True)


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ELU(), nn.Linear(hidden, outputs))


def names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{at}" for at in range(count)]


def family(name: str, signature: str, members: Iterable[str]) -> str:
    return f"family {name}({signature}) = {{{', '.join(members)}}}\n"


def rms(errors: Tensor, dim: int | None = None) -> Tensor:
    """`pmean(2)` of errors, in the fewest operations."""
    norms: Tensor = torch.linalg.vector_norm(errors, dim=dim)
    return norms / (errors.numel() if dim is None else errors.shape[dim]) ** 0.5


def plain_rms(errors: Tensor) -> Tensor:
    """The same in operations that Inductor fuses with what comes before them."""
    return errors.square().mean().sqrt()


class Ltn:
    """LTNtorch's operators for one logic, without the epsilons that would change the values."""

    def __init__(self, logic: str = "product", mean: Any = None) -> None:
        ops = ltn.fuzzy_ops
        connectives = {
            "product": (ops.AndProd(False), ops.OrProbSum(False), ops.ImpliesReichenbach(False)),
            "lukasiewicz": (ops.AndLuk(), ops.OrLuk(), ops.ImpliesLuk()),
            "godel": (ops.AndMin(), ops.OrMax(), ops.ImpliesKleeneDienes()),
        }
        self.both, self.either, self.implies = map(ltn.Connective, connectives[logic])
        self.negate = ltn.Connective(ops.NotStandard())
        self.mean = mean or ops.AggregPMeanError(2, stable=False)
        self.forall = ltn.Quantifier(self.mean, "f")
        self.exists = ltn.Quantifier(ops.AggregPMean(2, stable=False), "e")

    def loss(self, *formulas: Any) -> Tensor:
        """1 - sat, of closed formulas or of batches of them."""
        truths = [formula.value for formula in formulas]
        joined = (
            torch.cat([t.reshape(-1) for t in truths]) if any(t.ndim for t in truths) else torch.stack(truths)
        )
        loss: Tensor = 1 - self.mean(joined, dim=0)
        return loss


def atom(truths: Tensor, *variables: str) -> Any:
    """Truths that are already computed, which spares LTNtorch its copies of the crossed arguments."""
    return ltn.LTNObject(truths, list(variables))


def variables(size: int, *labels: str) -> list[Any]:
    return [ltn.Variable(label, torch.arange(size)) for label in labels]
