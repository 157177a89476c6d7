"""What all the models have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field
from torch import Tensor, nn

from .knowledge import Knowledge
from .pairs import Pairs
from .scenes import Scene


class Settings(BaseModel, frozen=True, extra="forbid"):
    """Everything but the data that decides the outcome of a run."""

    model: Literal["ltn", "nios", "best", "frequency"]
    rules: bool = True
    label_share: float = Field(default=1.0, gt=0, le=1)
    seed: int = Field(default=0, ge=0, lt=2**31)
    # None leaves these two to the model.
    steps: int | None = Field(default=None, ge=1)
    rate: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    # The ablations of `ltn`.
    aggregator: Literal["hmean", "min"] = "hmean"
    joint_features: bool = True


class Model(nn.Module, ABC):
    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        super().__init__()
        self.settings, self.knowledge = settings, knowledge
        self.rule_files: list[str] = []  # whose axioms, beyond the annotations, it learns with
        # Whether a model that can discount the triples it met in training does so.
        self.favour_unseen = True

    @abstractmethod
    def learn(self, scenes: Sequence[Scene], progress: bool) -> None:
        """Train on scenes that all have triples."""

    @abstractmethod
    def score(self, pairs: Pairs, rows: Tensor, related: bool) -> Tensor:
        """`[rows, Rel]`, at least 0. `related` says that the pairs are known to have some predicate."""

    def clause_weights(self) -> dict[str, float]:
        """The learned weights of the rules inside the predictor, if it has any."""
        return {}
