"""The front end: from text to tokens, a syntax tree and a checked knowledge base. It never imports torch.

The stages are `parsing`, `checking` and `printing`. `reading` runs them, and the other modules are shared.
"""

from fol.syntax.knowledge import KnowledgeBase
from fol.syntax.names import quote
from fol.syntax.printing.printer import declarations, show
from fol.syntax.reading import load, parse, parse_aggregator, parse_formula, parse_query

__all__ = [
    "KnowledgeBase",
    "declarations",
    "load",
    "parse",
    "parse_aggregator",
    "parse_formula",
    "parse_query",
    "quote",
    "show",
]
