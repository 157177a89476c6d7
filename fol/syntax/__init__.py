"""The front end: from text to tokens, a syntax tree and a checked knowledge base. It never imports torch."""

from fol.syntax.aggregators import parse_aggregator
from fol.syntax.knowledge import KnowledgeBase
from fol.syntax.reading import load, parse, parse_formula, parse_query

__all__ = ["KnowledgeBase", "load", "parse", "parse_aggregator", "parse_formula", "parse_query"]
