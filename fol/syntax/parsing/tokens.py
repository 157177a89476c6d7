"""Tokens, and the groups of the grammar's terminals that the parser tells apart."""

from dataclasses import dataclass

from fol.errors import Source, Span

END = "$END"
UNKNOWN = "UNKNOWN"

DECLARING = frozenset({"DOMAIN", "PRED", "FAMILY", "RELATION", "FUNC", "CONST", "SET", "DEF", "INCLUDE"})
ANNOTATIONS = frozenset({"WEIGHT", "SAMPLE", "EACH", "FIXED"})
BINARY = frozenset(
    {"IFF", "IMPLIES", "XOR", "_OR", "_AND", "COMPARATOR", "EQUALS", "PLUS", "MINUS", "MULTIPLIER"}
)
CLOSER_OF = {"LPAR": "RPAR", "LSQB": "RSQB", "LBRACE": "RBRACE"}
CLOSERS = frozenset(CLOSER_OF.values())
JOINS_NEXT_LINE = BINARY | {"_COLON", "_DEFINE", "_COMMA"}
JOINS_LAST_LINE = BINARY | {"_WHERE"}


@dataclass(slots=True)
class Token:
    type: str  # a terminal of the grammar, END or UNKNOWN
    value: str  # the text, but for a name the name that it spells
    source: Source
    start: int
    end: int

    @property
    def span(self) -> Span:
        return Span(self.source, self.start, self.end)

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]
