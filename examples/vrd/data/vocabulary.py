"""The names of a dataset's classes and predicates."""

from typing import Self
from unicodedata import normalize

from pydantic import BaseModel, model_validator

# Models keep a number for each subject class, object class and predicate.
MAX_TYPES = 50_000_000


def spelling(name: str) -> str:
    return " ".join(normalize("NFC", name).lower().split())


class Vocabulary(BaseModel, frozen=True, extra="forbid"):
    """Labels and predicates are positions here."""

    classes: tuple[str, ...]
    predicates: tuple[str, ...]

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if len(self.classes) ** 2 * len(self.predicates) > MAX_TYPES:
            raise ValueError(
                f"{len(self.classes):,} classes and {len(self.predicates):,} predicates make over "
                f"{MAX_TYPES:,} types of triple; keep the commonest names"
            )
        return self
