"""What all the models have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field
from torch import Tensor, nn

from ..data.pairs import Pairs
from ..data.scenes import Scene
from ..logic.knowledge import Knowledge


class Settings(BaseModel, frozen=True, extra="forbid"):
    """Everything but the data that decides the outcome of a run."""

    model: Literal["ltn", "nios", "best", "frequency"]
    rules: bool = True
    label_share: float = Field(default=1.0, ge=0, le=1)
    seed: int = Field(default=0, ge=0, lt=2**31)
    # None leaves these two to the model.
    steps: int | None = Field(default=None, ge=1)
    rate: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    # Of `best` only.
    expectations: bool = False
    unlabelled: bool = True
    # Of `ltn` only.
    aggregator: Literal["hmean", "min"] = "hmean"
    joint_features: bool = True
    authors_sampling: bool = False
    l2: float | None = Field(default=None, ge=0, allow_inf_nan=False)


class Model(nn.Module, ABC):
    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        super().__init__()
        self.settings, self.knowledge = settings, knowledge
        self.rule_files: list[str] = []  # whose axioms, beyond the annotations, it learns with

    @abstractmethod
    def learn(self, scenes: Sequence[Scene], progress: bool) -> None:
        """Train on scenes, of which some may have no triples."""

    @abstractmethod
    def score(self, pairs: Pairs, rows: Tensor, related: bool) -> Tensor:
        """`[rows, Rel]`, at least 0. `related` says that the pairs are known to have some predicate."""

    def clause_weights(self) -> dict[str, float]:
        """The learned weights of the rules inside the predictor, if it has any."""
        return {}
