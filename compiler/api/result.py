"""What a call of a theory gives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fol.errors import Error, did_you_mean
from fol.syntax.knowledge import Axiom

from ...runtime.tensors.devices import workplace
from ...runtime.truth.aggregators import Aggregate, Exponent, Opposite
from ...runtime.truth.edges import mended
from ...runtime.truth.groups import group
from ...runtime.truth.logs import ZERO_BOUND, Side, finish_log, to_log
from ..driver.tables import Tabular
from ..options import Semantics


class UnknownAxiom(Error, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Directory:
    """Where each axiom, and each `for` statement, is among a result's truths."""

    def __init__(self, axioms: Sequence[Axiom], semantics: Semantics) -> None:
        self.names = tuple(axiom.name for axiom in axioms)
        self.sat, self.linear_sat = semantics.sat, semantics.linear().sat
        self.places: dict[str, int | slice] = {}
        for place, axiom in enumerate(axioms):
            self.places[axiom.name] = place
            if axiom.statement.name != axiom.name:
                earlier = self.places.get(axiom.statement.name)
                self.places[axiom.statement.name] = slice(
                    earlier.start if isinstance(earlier, slice) else place, place + 1
                )


@dataclass(eq=False, repr=False)
class Result(Tabular):
    """`sat` and `loss` (1 - sat) are scalars, and `truths` has one entry for each of `names`."""

    truths: Tensor
    sat: Tensor
    loss: Tensor
    _logs: tuple[Tensor, ...]  # in log space, those of the truths and of sat
    _directory: Directory
    _exponent: Exponent  # of the sat aggregator

    @property
    def names(self) -> tuple[str, ...]:
        return self._directory.names

    @property
    def log_sat(self) -> Tensor:
        return finish_log(self._logs[1] if self._logs else to_log(self.sat))

    def __getitem__(self, name: str) -> Tensor:
        """An axiom's truth, or for the name of a `for` statement, sat over its axioms."""
        place = self._directory.places.get(name)
        if place is None:
            near = did_you_mean(str(name), self._directory.places)
            raise UnknownAxiom(f"there is no axiom `{name}`" + (f"; {near}" if near else ""))
        if isinstance(place, int):
            return self.truths[place]
        if not self._logs:
            return self._sat(self.truths[place], self._directory.sat)
        truths, linear = self.truths[place], self._directory.linear_sat
        result = self._sat(self._logs[0][place], self._directory.sat).exp()
        # An axiom that is exactly false has its gradient in its truth alone.
        held = torch.where(self._logs[0][place] < ZERO_BOUND, truths.detach(), truths)
        return mended([result], [self._sat(truths, linear)], [self._sat(held, linear)])[0]

    def _sat(self, values: Tensor, aggregate: Aggregate) -> Tensor:
        reducer = aggregate.reducer
        reducer = Opposite(reducer.in_log, reducer) if aggregate.side is Side.FALSITY else reducer
        here = values.to(workplace(values.device))
        p = self._exponent.to(here.device) if isinstance(self._exponent, Tensor) else self._exponent
        return reducer.reduce(here, group(here, (0,)), p).squeeze(0).to(values.device)

    def __contains__(self, name: object) -> bool:
        return name in self._directory.places

    def table(self) -> tuple[Sequence[str], Iterable[Sequence[str]]]:
        rows = [*zip(self.names, self.truths.tolist(), strict=True), ("sat", self.sat.item())]
        return ("axiom", "truth"), [(name, f"{truth:.4f}") for name, truth in rows]
