"""Strategies for whole problems: a source, its bindings and the options to compile it with."""

import warnings
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from hypothesis import strategies as st

from fol import syntax
from fol.errors import SourceWarning
from fol.syntax.knowledge import KnowledgeBase
from fol.testing.strategies.bindings import bindings
from fol.testing.strategies.sources import AGGREGATORS, knowledge_bases
from fol.testing.strategies.vocabulary import data

LOGICS = ("product", "godel", "lukasiewicz", "yager(2)", "yager(1.5)")
IMPLICATIONS = ("reichenbach", "lukasiewicz", "kleene_dienes", "godel", "goguen")


@lru_cache(maxsize=16)
def parse_quietly(source: str) -> KnowledgeBase:
    """Generated sources have unused variables and unguarded `on` atoms on purpose."""
    with warnings.catch_warnings(action="ignore", category=SourceWarning):
        return syntax.parse(source)


@dataclass(frozen=True)
class Problem:
    source: str
    bindings: dict[str, Any]
    options: dict[str, Any]
    sets: syntax.Sets | None = None

    @property
    def knowledge(self) -> KnowledgeBase:
        return parse_quietly(self.source) if self.sets is None else syntax.parse(self.source, self.sets)


@st.composite
def options(draw: st.DrawFn) -> dict[str, Any]:
    """Keywords for `fol.compile` and `evaluate`. Each is often left at its default."""
    logic = draw(st.sampled_from(("product", "product", *LOGICS)))
    chosen = {"logic": logic}
    choices = {"implies": IMPLICATIONS, "forall": AGGREGATORS, "exists": AGGREGATORS, "sat": AGGREGATORS}
    for name, values in choices.items():
        if draw(st.booleans()):
            chosen[name] = draw(st.sampled_from(values))
    if logic in ("product", "godel") and draw(st.sampled_from([False, False, True])):
        chosen["space"] = "log"
    return chosen


@st.composite
def problems(
    draw: st.DrawFn,
    /,
    sources: st.SearchStrategy[str] | None = None,
    settings: st.SearchStrategy[dict[str, Any]] | None = None,
    *,
    sets: syntax.Sets | None = None,
    **binding_options: Any,
) -> Problem:
    """A source over the generated vocabulary, with `bindings(..., **binding_options)` and options."""
    chosen = draw(options() if settings is None else settings)
    source = draw(knowledge_bases() if sources is None else sources)
    unbound = Problem(source, {}, chosen, sets)
    return replace(unbound, bindings=draw(bindings(unbound.knowledge, draw(data()), **binding_options)))
