"""Rules as a guarantee: exact probabilities, and predictions that always obey."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from math import isfinite
from numbers import Real
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from fol.errors import BindingError, OptionError
from fol.syntax import Sets, SourceLike
from fol.syntax.knowledge import FUZZY

from ...runtime.circuits.circuit import Form, Layout, Segment
from ...runtime.circuits.rows import side_by_side
from ...runtime.data.markers import Logits
from ...runtime.data.subjects import describe
from ...runtime.tensors.devices import moved
from ..circuits.library import Question
from ..driver.bindings import gather_bindings
from ..driver.tables import Tabular
from .hard_rules import HardRules, Reading
from .labels import as_table, read_labels
from .sources import read_source
from .worlds import Worlds, outside_graphs

Bindings = Mapping[str, Any]
_layout_of = lru_cache(256)(Layout)


class Broken(Tabular, dict[str, float]):
    """The share of the rows that break each axiom, by its name. As a table, the largest come first."""

    def table(self) -> tuple[Sequence[str], Iterable[Sequence[str]]]:
        ranked = sorted(self.items(), key=lambda entry: -entry[1])
        return ("axiom", "broken"), [(name, f"{share:.2%}") for name, share in ranked]


class Constraint(nn.Module):
    """Reads each axiom as classical and hard, and each atom as an independent coin.

    Call it with tables of truths or `fol.logits`, and the crisp data, by name, to get `fol.Worlds`.
    """

    def __init__(
        self,
        source: SourceLike,
        *,
        axioms: Collection[str] | None = None,
        sets: Sets | None = None,
        max_size: int = 1_000_000,
        solver_seconds: float = 1.0,
    ) -> None:
        super().__init__()
        for name, value in (("max_size", max_size), ("solver_seconds", solver_seconds)):
            if isinstance(value, bool) or not isinstance(value, Real) or not (value > 0 and isfinite(value)):
                raise OptionError(f"{name} must be a finite number above 0; got {value!r}")
        if isinstance(axioms, str):
            raise OptionError(f"axioms takes a list of names, as in axioms=[{axioms!r}]")
        names = tuple(axioms) if isinstance(axioms, Iterable) else axioms
        if names is not None and not (type(names) is tuple and all(isinstance(each, str) for each in names)):
            raise OptionError(f"axioms takes a list of names; got {axioms!r}")
        self.knowledge = read_source(source, sets)
        self._rules = HardRules(self.knowledge, names, int(max_size), float(solver_seconds))

    if TYPE_CHECKING:

        def __call__(self, bindings: Bindings | None = None, /, **more: Any) -> Worlds: ...

    @outside_graphs
    def forward(self, bindings: Bindings | None = None, /, **more: Any) -> Worlds:
        bound = gather_bindings(bindings, more, self.knowledge.symbols)
        forms = {name: self._form(name, bound[name]) for name in self._tables(bound)}
        reading = self._rules.read(bound, forms)
        segments = [
            Segment(name, forms[name], table.shape[reading.has_rows :])
            for name, table in reading.tables.items()
        ]
        layout, gates = _layout_of(tuple(segments)), reading.gates
        inputs = side_by_side(list(reading.tables.values()), layout, len(gates), gates.device)
        question = Question(reading.blueprint, layout, gates.shape[1])
        return Worlds(reading.rules, question, inputs, gates, reading.has_rows, reading.home)

    def holds(self, bindings: Bindings | None = None, /, **more: Any) -> Tensor:
        """Whether hard predictions obey every axiom: bools, or for a family also labels."""
        reading, broken = self._check(bindings, more)
        return moved(~broken.any(1).reshape(broken.shape[: reading.has_rows]), reading.home)

    def broken(self, bindings: Bindings | None = None, /, **more: Any) -> Broken:
        """For what `holds` takes, the share of the rows that break each axiom."""
        reading, broken = self._check(bindings, more)
        shares = (count / max(1, len(broken)) for count in broken.sum(0).tolist())
        return Broken(zip((axiom.name for axiom in reading.rules.axioms), shares, strict=True))

    def extra_repr(self) -> str:
        return f"{len(self._rules.axioms)} axioms"

    def _tables(self, bound: Bindings) -> list[str]:
        return [name for name in bound if self.knowledge.symbols[name].role in FUZZY]

    def _form(self, name: str, value: Any) -> Form:
        if callable(grounding := value.grounding if isinstance(value, Logits) else value):
            symbol = self.knowledge.symbols[name]
            message = f"{symbol.role} `{name}`: expected a table, got {describe(grounding)}"
            raise BindingError(message, symbol.span, "a Constraint takes a network's output")
        return (
            Form.TRUTHS if not isinstance(value, Logits) else Form.SOFTMAX if value.softmax else Form.SIGMOID
        )

    @outside_graphs
    def _check(self, bindings: Bindings | None, more: Bindings) -> tuple[Reading, Tensor]:
        bound = gather_bindings(bindings, more, self.knowledge.symbols)
        tables = {name: self._atoms(name, bound[name]) for name in self._tables(bound)}
        reading = self._rules.read({**bound, **tables}, tables)
        rows, first = len(reading.gates), reading.has_rows
        columns = [table.reshape(rows, table.shape[first:].numel()) for table in reading.tables.values()]
        return reading, reading.blueprint.broken(
            torch.cat([*columns, reading.gates], 1), len(reading.rules.axioms)
        )

    def _atoms(self, name: str, value: Any) -> Tensor:
        symbol = self.knowledge.symbols[name]
        table = as_table(value, symbol, "hard predictions, as `mode` gives them")
        if symbol.size is None or table.ndim != (1 if symbol.on else len(symbol.signature)):
            return table if table.dtype == torch.bool else read_labels(table, symbol, None, 2) == 1
        return read_labels(table, symbol, None, symbol.size)[..., None] == torch.arange(
            symbol.size, device=table.device
        )
