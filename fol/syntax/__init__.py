"""The front end: from text to tokens, a syntax tree and a checked knowledge base. It never imports torch.

The stages are `parsing`, `checking` and `printing`. `reading` runs them, and the other modules are shared.
"""

from fol.syntax.adapting import adapt
from fol.syntax.checking.checker import require_positive_weight
from fol.syntax.knowledge import Axiom, KnowledgeBase
from fol.syntax.names import quote
from fol.syntax.parsing.sources import Sets
from fol.syntax.printing.printer import declarations, show
from fol.syntax.reading import SourceLike, load, parse, parse_aggregator, parse_formula, parse_query, read

__all__ = [
    "Axiom",
    "KnowledgeBase",
    "Sets",
    "SourceLike",
    "adapt",
    "declarations",
    "load",
    "parse",
    "parse_aggregator",
    "parse_formula",
    "parse_query",
    "quote",
    "read",
    "require_positive_weight",
    "show",
]
