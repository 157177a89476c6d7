"""Strategies that bind the symbols of a knowledge base, in every form that the API takes."""

from collections.abc import Mapping
from itertools import product
from typing import Any, Literal

import torch
from hypothesis import strategies as st
from torch import Tensor

import fol
from fol.syntax import Sets, SourceLike, read
from fol.syntax.knowledge import KnowledgeBase, Symbol
from fol.testing.reference.usage import signatures
from fol.testing.reference.world import World
from fol.testing.strategies.groundings import Wave

WIDTH = 2  # of every generated vector
SEEDS = st.integers(0, 999)
SIZES = st.sampled_from([2, 3, 3, 2, 4, 3, 1, 4, 0])

Form = Literal["table", "callable", "logit table", "logit callable"]
FORMS: tuple[Form, ...] = ("table", "callable", "logit table", "logit callable")


def uniform(seed: int, *shape: int) -> Tensor:
    """Truths of four decimals, so that a printed failure can be typed in again."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(100, 9900, shape, generator=generator).double() / 10_000


def vectors(seed: int, *rows: int) -> Tensor:
    """Sixteenths, whose sums and comparisons are exact."""
    return ((uniform(seed, *rows, WIDTH) * 48 - 24).round() / 16).requires_grad_()


def bindings(
    source: SourceLike,
    given: Mapping[str, Any] | None = None,
    *,
    sets: Sets | None = None,
    sizes: st.SearchStrategy[int] = SIZES,
    forms: tuple[Form, ...] = FORMS,
    truths: st.SearchStrategy[float] | None = None,
) -> st.SearchStrategy[dict[str, Any]]:
    """Float64 bindings for all the symbols of a knowledge base that are not `given`.

    Individuals, constants and the values of functions are vectors of two components, so a symbol that
    must be something else (a domain of records, a function that gives a label) has to be `given`.
    `forms` are those of predicates and families. `truths`, if given, fills their tables; those then have no
    gradient.
    """
    return _bindings(read(source, sets), given or {}, sizes, forms, truths)


@st.composite
def _bindings(
    draw: st.DrawFn,
    knowledge: KnowledgeBase,
    given: Mapping[str, Any],
    sizes: st.SearchStrategy[int],
    forms: tuple[Form, ...],
    truths: st.SearchStrategy[float] | None,
) -> dict[str, Any]:
    bound = {name: value for name, value in given.items() if name in knowledge.symbols}
    # Unless it is bound, `~=` keeps its built-in meaning.
    built_in = {"~="} if "callable" not in forms or draw(st.sampled_from([True, True, False])) else set()
    drawer = _Drawer(draw, knowledge, bound, forms, truths)
    by_role = {
        "domain": lambda symbol: vectors(drawer.seed(), symbol.size or draw(sizes)),
        "relation": drawer.relation,
        "predicate": drawer.predicate,
        "family": drawer.predicate,
        "function": drawer.function,
        "constant": lambda _: vectors(drawer.seed()),
        "weight": lambda _: draw(st.sampled_from([2.0, 0.25, 3, torch.tensor(1.5)])),
        "exponent": lambda _: draw(st.sampled_from([2, 1.0, 3.5, -1.0, 0.0, torch.tensor(4.0)])),
    }
    for role, bind in by_role.items():
        for name, symbol in knowledge.symbols.items():
            if symbol.role == role and name not in {*bound, *built_in} and symbol.tuples is None:
                bound[name] = bind(symbol)  # type: ignore[no-untyped-call]
    return bound


class _Drawer:
    def __init__(
        self,
        draw: st.DrawFn,
        knowledge: KnowledgeBase,
        bound: dict[str, Any],
        forms: tuple[Form, ...],
        truths: st.SearchStrategy[float] | None,
    ) -> None:
        formulas = [axiom.formula for axiom in knowledge.axioms]
        self._draw, self._forms, self._truths = draw, forms, truths
        self._world = World(knowledge.symbols, formulas, bound)
        self._signatures = signatures(knowledge.symbols, formulas)
        self._carriers = {symbol.on for symbol in knowledge.symbols.values()}
        self._seeds = 0

    def seed(self) -> int:
        # Shrinking sends every draw to 0, and the symbols must still differ then.
        self._seeds += 1000
        return self._seeds + self._draw(SEEDS)

    def relation(self, symbol: Symbol) -> Any:
        shape = self._shape(symbol)
        is_carrier = symbol.name in self._carriers
        form = self._choose(["index", "list", "table", "marked"] + ["callable"] * (not is_carrier))
        if shape is None or (form == "callable" and shape):
            return Wave(self.seed(), "bool")
        table = uniform(self.seed(), *shape) < self._choose([0.6, 0.4, 0.8, 0.25, 1, 0])
        if form == "table" or not shape:
            return table
        rows = table.nonzero()
        rows = rows[uniform(self.seed(), len(rows)).argsort(stable=True)]
        if not is_carrier:
            rows = torch.cat([rows, rows[: self._choose([0, 1, 3])]])
        if form == "list":
            return [tuple(row) for row in rows.tolist()]
        could_be_table = list(rows.T.shape) == shape and not (rows > 1).any()
        return fol.tuples(rows.T) if form == "marked" or could_be_table else rows.T

    def predicate(self, symbol: Symbol) -> Any:
        form = self._choose(list(self._forms))
        columns = () if symbol.size is None else (symbol.size,)
        shape = [len(self._world.tuples(symbol.on))] if symbol.on else self._shape(symbol)
        is_logit = form.startswith("logit")
        grounding: Wave | Tensor
        if shape is None or (form.endswith("callable") and symbol.signature):
            grounding = Wave(
                self.seed(), "real" if is_logit else "truth", columns or self._choose([(), (1,)])
            )
        else:
            grounding = self._table([*shape, *columns], is_logit)
        if is_logit:
            return fol.logits(grounding, softmax=bool(columns) and self._choose([False, True]))
        return grounding

    def function(self, symbol: Symbol) -> Any:
        shape = self._shape(symbol)
        if shape is None or (shape and self._choose([True, False])):
            return Wave(self.seed(), "real", (WIDTH,))
        return vectors(self.seed(), *shape)

    def _table(self, shape: list[int], is_logit: bool) -> Tensor:
        if self._truths is not None:
            entries = [self._draw(self._truths) for _ in product(*map(range, shape))]
            return torch.tensor(entries, dtype=torch.float64).reshape(shape)
        table = uniform(self.seed(), *shape)
        if is_logit:
            return (8 * table - 4).requires_grad_()
        if self._choose([False, False, False, True]):
            ends = uniform(self.seed(), *shape) < 0.5
            return torch.where(ends, table.round(), table).requires_grad_(self._choose([False, False, True]))
        return table.requires_grad_()

    def _shape(self, symbol: Symbol) -> list[int] | None:
        """The shape of a table for this symbol, or None if it takes values and needs a callable."""
        signature = self._signatures[symbol.name]
        return None if None in signature else [self._world.size(domain) for domain in signature if domain]

    def _choose(self, options: list[Any]) -> Any:
        return self._draw(st.sampled_from(options))
