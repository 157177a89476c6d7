"""What the bindings say about one individual or one tuple at a time."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fol.errors import BindingError
from fol.syntax.core import Formula
from fol.syntax.knowledge import Axiom, Statement, Symbol
from fol.testing.reference.usage import signatures

Value = Any  # a tensor, a Python number, or a tuple, list or dict of values


def leaves(value: Value) -> list[Any]:
    if isinstance(value, Mapping):
        value = list(value.values())
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, tuple | list) else [value]


def map_leaves(function: Callable[[Any], Any], value: Value) -> Value:
    if isinstance(value, Mapping):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(map_leaves(function, item) for item in value)
    return function(value)


def call_on_one_row(grounding: Callable[..., Any], arguments: Sequence[Value]) -> Value:
    output = grounding(*(map_leaves(lambda leaf: torch.as_tensor(leaf)[None], a) for a in arguments))
    return map_leaves(lambda leaf: torch.as_tensor(leaf)[0], output) if arguments else output


def unmarked(binding: Any) -> Any:
    """A binding without its `fol.logits` mark."""
    is_marked = hasattr(binding, "grounding") and hasattr(binding, "softmax")
    return binding.grounding if is_marked else binding


def pick(table: Any, index: Sequence[int], what: str) -> Tensor:
    entry = torch.as_tensor(table, dtype=torch.float64 if isinstance(table, float) else None)
    for position in index:
        if entry.ndim == 0 or not 0 <= position < len(entry):
            raise BindingError(f"{what} has no entry {list(index)}")
        entry = entry[position]
    return entry


class World:
    def __init__(
        self, symbols: Mapping[str, Symbol], formulas: Iterable[Formula], bindings: Mapping[str, Any]
    ) -> None:
        self.symbols, self.bindings = symbols, bindings
        self._signatures = signatures(symbols, formulas)
        self._tuples: dict[str, list[tuple[int, ...]]] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self.bindings:
            raise BindingError(f"`{name}` is not bound")
        return self.bindings[name]

    def number(self, number: float | str) -> Tensor:
        """A weight or an exponent, written out or bound."""
        return torch.as_tensor(self[number] if isinstance(number, str) else number, dtype=torch.float64)

    def weights(self, axioms: Sequence[Axiom]) -> list[Tensor]:
        """Before a `for` shares them."""
        found, earlier = [], Counter[Statement]()
        for axiom in axioms:
            weight = self.number(1 if axiom.statement.weight is None else axiom.statement.weight)
            found.append(weight[earlier[axiom.statement]] if weight.numel() > 1 else weight)
            earlier[axiom.statement] += 1
        return found

    def size(self, domain: str) -> int:
        if (size := self.symbols[domain].size) is not None:
            return size
        if domain in self.bindings:
            return self[domain] if isinstance(self[domain], int) else len(leaves(self[domain])[0])
        for name, signature in self._signatures.items():
            table = unmarked(self.bindings.get(name))
            is_table = isinstance(table, Tensor | np.ndarray) and self.symbols[name].on is None
            if is_table and domain in signature and not self._is_listed(name):
                return int(table.shape[signature.index(domain)])
        raise BindingError(f"nothing gives the size of `{domain}`")

    def individual(self, domain: str, row: int) -> Value:
        rows = self.bindings.get(domain, 0)
        if isinstance(rows, int) or self.symbols[domain].role == "family":
            return torch.tensor(row)
        return map_leaves(lambda column: torch.as_tensor(column)[row], rows)

    def tuples(self, relation: str) -> list[tuple[int, ...]]:
        """The tuples of a relation that is not a callable, in the order given."""
        if relation not in self._tuples:
            self._tuples[relation] = [tuple(row) for row in self._read_tuples(relation)]
        return self._tuples[relation]

    def holds(self, relation: str, index: Sequence[int]) -> bool:
        if self._is_listed(relation):
            return tuple(index) in self.tuples(relation)
        return bool(pick(self[relation], index, f"`{relation}`"))

    def _is_listed(self, name: str) -> bool:
        symbol = self.symbols[name]
        if symbol.role != "relation":
            return False
        if name not in self.bindings or not isinstance(self[name], Tensor | np.ndarray):
            return True
        given = torch.as_tensor(self[name])
        return given.dtype != torch.bool and given.ndim == 2 and len(given) == len(symbol.signature)

    def _read_tuples(self, relation: str) -> Iterable[Sequence[int]]:
        listed = self.symbols[relation].tuples
        if listed is not None and relation not in self.bindings:
            return listed
        given = self[relation]
        if not self._is_listed(relation):
            return torch.as_tensor(given).nonzero().tolist()
        if isinstance(getattr(given, "index", None), Tensor):
            given = given.index
        if isinstance(given, Tensor | np.ndarray):
            return torch.as_tensor(given).T.tolist()
        return [[int(item) for item in leaves(row)] for row in given]
