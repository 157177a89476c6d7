"""What every workload gives to the harness, and the pieces that they share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

import ltn
import torch
from torch import Tensor, nn

FOL, WRITTEN, BATCHED, BY_HAND = "fol", "LTNtorch as written", "LTNtorch batched", "hand-written torch"

# Gives the loss. The harness runs the backward pass.
Step = Callable[[], Tensor]


@dataclass
class Contest:
    parameters: Sequence[Tensor]
    steps: dict[str, Step]
    # For a peer that runs under TensorFlow: its function in tensorflow_peers.py, and that function's arrays.
    foreign: tuple[str, dict[str, Tensor]] | None = None


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    build: Callable[[], Contest] = field(repr=False)
    target: float = 2  # times faster than the best peer


def feeds_of(batches: Sequence[tuple[Tensor, ...]]) -> dict[str, Iterator[tuple[Tensor, ...]]]:
    """The same batches in turn for each contestant, so that none gains by remembering the last."""
    return {name: cycle(batches) for name in (FOL, WRITTEN, BATCHED, BY_HAND)}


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
