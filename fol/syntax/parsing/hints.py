"""Wording a syntax error: what was probably meant, and how to write it."""

from collections.abc import Set
from dataclasses import dataclass

from fol.errors import Diagnostic, Span, did_you_mean
from fol.syntax.names import QUOTE_THE_NAME
from fol.syntax.parsing.characters import QUOTES, refuse_zero_bytes, stray_character
from fol.syntax.parsing.tokens import ANNOTATIONS, BINARY, CLOSER_OF, CLOSERS, DECLARING, END, UNKNOWN, Token

_CLOSING = {"(": ")", "[": "]", "{": "}"}
_ADVICE_ON_PAIR = {
    "&&": "write `&` or `and`",
    "||": "write `|` or `or`",
    "**": "there is no power operator: multiply, or bind a function",
    "/*": "a comment starts with `#`",
    "<>": "write `!=`",
    "=<": "write `<=`",
    "-->": "write `->`",
    "==>": "write `->`",
}
_FORM_OF_DECLARATION = {
    "domain": "`domain Box, Image` or `domain Person = {anna, bob}`",
    "pred": "`pred Near(Box, Box)`, with `on Pair` after it if it is given only there",
    "family": "`family Class(Box) = {Dog, Cat}` or `family Digit(_) = 10`",
    "relation": "`relation Pair(Box, Box)`, with `= {(a, b)}` after it to list its tuples",
    "func": "`func height(Person)`; Python gives its values",
    "const": "`const centre`; Python gives its value",
    "set": "`set Pets = {Dog, Cat}`",
    "def": "`def Name(x) := formula`",
    "include": '`include "other.fol"`',
}
_OPENING_WORDS = ["forall", "exists", *_FORM_OF_DECLARATION]
_FOREIGN_WORDS = {"implies": "->", "then": "->", "iff": "<->", "AND": "and", "OR": "or", "XOR": "xor"}
_DESCRIPTIONS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "STRING": "a file name in double quotes",
    "LBRACE": "`{`",
    "_IN": "`in`",
    "_COMMA": "`,`",
    "_COLON": "`:`",
    "_DEFINE": "`:=`",
    "EQUALS": "`=`",
    "LPAR": "`(`",
    "RPAR": "`)`",
    "RSQB": "`]`",
    "RBRACE": "`}`",
}


def starts_line(last: Token, token: Token) -> bool:
    return token.source.text.find("\n", last.end, token.start) >= 0


def open_brackets(tokens: list[Token]) -> list[Token]:
    opened = []
    for token in tokens:
        if token.type in CLOSER_OF:
            opened.append(token)
        elif token.type in CLOSERS:
            opened.pop()
    return opened


def explain(before: list[Token], wrong: Token, expected: Set[str]) -> Diagnostic:
    """`before` holds the statement up to `wrong`, and `expected` the terminals that could come next."""
    refuse_zero_bytes(wrong.source, wrong.start)
    mistake = _Mistake(before, wrong, expected)
    return (
        mistake.character()
        or mistake.bracket()
        or mistake.comment()
        or mistake.operator()
        or mistake.keyword()
        or mistake.quantifier()
        or mistake.name()
        or mistake.anything()
    )


def _opening_word_like(word: Token) -> str | None:
    lower = word.text[:40].lower()
    if lower != word.text and lower in _OPENING_WORDS:
        return f"did you mean `{lower}`?"
    return did_you_mean(lower, _OPENING_WORDS)


@dataclass
class _Mistake:
    before: list[Token]
    wrong: Token
    expected: Set[str]

    def types(self, count: int) -> list[str]:
        """Of the last tokens, the wrong one included."""
        return [token.type for token in [*self.before[-count:], self.wrong][-count:]]

    def declares(self) -> bool:
        """Whether the mistake is in a declaration, outside the formula of a `def`."""
        types = [token.type for token in self.before]
        return bool(types) and types[0] in DECLARING and "_DEFINE" not in types

    def since(self, token: Token) -> Span:
        return Span(token.source, token.start, self.wrong.end)

    def found(self, advice: str | None, wanted: str | None = None) -> Diagnostic:
        text = self.wrong.text if len(self.wrong.text) <= 40 else self.wrong.text[:40] + "..."
        what = "the end of the statement" if self.wrong.type == END else f"`{text.strip('`')}`"
        message = f"expected {wanted}, found {what}" if wanted else f"unexpected {what.removeprefix('the ')}"
        return Diagnostic(message, self.wrong.span, advice)

    def character(self) -> Diagnostic | None:
        text, span = self.wrong.text, self.wrong.span
        if self.wrong.type == "STRING":
            return self.found(QUOTES)
        if self.wrong.type != UNKNOWN:
            return None
        if text[0] == "@":
            known = sorted(f"@{annotation.lower()}" for annotation in ANNOTATIONS)
            advice = did_you_mean(text[:40], known) or f"the annotations are {', '.join(known)}"
            return Diagnostic(f"unknown annotation `{text[:40]}`", span, advice)
        if text == "``":
            return Diagnostic("a name cannot be empty", span)
        if text == "`":
            return Diagnostic("this name has no closing backtick on its line", span)
        if text == '"':
            return Diagnostic("this string has no closing quote on its line", span)
        offset = next(i for i, c in enumerate(text) if not (("_" if i else "") + c).isidentifier())
        return stray_character(span.source, span.start + offset)

    def bracket(self) -> Diagnostic | None:
        opened, wrong = open_brackets(self.before), self.wrong
        if not opened:
            return Diagnostic(f"`{wrong.text}` closes nothing", wrong.span) if wrong.type in CLOSERS else None
        bracket = opened[-1]
        closing = _CLOSING[bracket.text]
        if wrong.type in CLOSERS:
            if wrong.text == closing:
                return None
            where = f"line {bracket.span.line}, column {bracket.span.column}"
            return self.found(f"the `{bracket.text}` at {where} is still open", f"`{closing}`")
        dedented = starts_line(self.before[-1], wrong) and wrong.span.column <= self.before[0].span.column
        if wrong.type == END or dedented:
            return Diagnostic(f"this `{bracket.text}` is never closed", bracket.span, f"add `{closing}`")
        return None

    def comment(self) -> Diagnostic | None:
        """Words after `//`, which no division has."""
        if self.wrong.text[:1].isalnum() and len(self.before) > 1 and self.before[-2].text == "//":
            return self.found("`//` divides, and a comment starts with `#`")
        return None

    def operator(self) -> Diagnostic | None:
        if not self.before:
            return None
        last, wrong = self.before[-1], self.wrong
        pair = last.text + wrong.text
        if last.end == wrong.start and pair in _ADVICE_ON_PAIR:
            return Diagnostic(f"`{pair}` is not an operator", self.since(last), _ADVICE_ON_PAIR[pair])
        if wrong.text in _FOREIGN_WORDS and "IMPLIES" in self.expected:
            return self.found(f"write `{_FOREIGN_WORDS[wrong.text]}`", "an operator")
        if wrong.source.text.startswith(":-", wrong.start):
            advice = "write a rule as `forall x: premise -> conclusion`"
            return Diagnostic(
                "`:-` is not an operator", Span(wrong.source, wrong.start, wrong.end + 1), advice
            )
        if wrong.type in ("COMPARATOR", "EQUALS") and "IMPLIES" in self.expected and not self.declares():
            return Diagnostic("comparisons do not chain", wrong.span, "write `a < b & b < c`")
        return None

    def keyword(self) -> Diagnostic | None:
        wrong = self.wrong
        if self.types(2) == ["NAME", "NAME"] or self.types(2) == ["NAME", "STRING"]:
            word = self.before[-1]
            guess = _opening_word_like(word) if len(self.before) == 1 else None
            if word.text.lower() in ("forall", "exists", "exist", "all"):
                guess = _opening_word_like(word)
            if guess:
                return Diagnostic(f"`{word.text[:40]}` is not a keyword", word.span, guess)
            if word.text in _OPENING_WORDS:
                advice = "a declaration starts its own line, and takes no name or annotation"
                return Diagnostic(f"`{word.text}` cannot declare anything here", word.span, advice)
        if wrong.type == "FOR" and "FORALL" in self.expected:
            return self.found("`for` stands once, at the start of an axiom; inside a formula use `forall`")
        if wrong.type == "NAME" or not (wrong.text.isalpha() and wrong.text.isascii()):
            return None
        if "TRUE" in self.expected:
            meant_as_name = wrong.source.text.startswith(("(", ")", ","), wrong.end)
        else:  # with no name after it, a declaring word is itself read as a name
            meant_as_name = "NAME" in self.expected or [t.text in _OPENING_WORDS for t in self.before] == [
                True
            ]
        if meant_as_name:
            advice = f"to use it as a name, put it between backticks: `{wrong.text}`"
            return Diagnostic(f"`{wrong.text}` is a reserved word", wrong.span, advice)
        return None

    def quantifier(self) -> Diagnostic | None:
        wrong = self.wrong
        head = self._unfinished_head()
        if not head or wrong.type in CLOSERS:
            return None
        plain = all(token.type in ("NAME", "_COMMA") for token in head[1:])
        if wrong.type == "_DOT" and "_COLON" in self.expected:
            return self.found("write `forall x: ...`", "`:`")
        if (
            plain
            and self.types(3)[:2] == ["NAME", "NAME"]
            and wrong.type in ("_COLON", "_COMMA", "_IN", "NAME")
        ):
            second = self.before[-1]
            return Diagnostic("expected `,` between variables", second.span, "write `forall x, y: ...`")
        if head[0].type == "FOR" and all(token.type != "_IN" for token in head):
            return self.found("write `for C in {A, B}: ...`; to range over individuals use `forall`", "`in`")
        guarded = any(token.type == "_WHERE" for token in head)
        if "_COLON" in self.expected and (guarded or head[0].type == "FOR" or "NOT" in self.expected):
            return self.found(f"a colon stands between `{head[0].text} ...` and its body", "`:`")
        return None

    def _unfinished_head(self) -> list[Token]:
        """The tokens from the last quantifier or `for` on, if no colon has followed it."""
        for position in reversed(range(len(self.before))):
            if self.before[position].type == "_COLON":
                break
            if self.before[position].type in ("FORALL", "EXISTS", "FOR"):
                return self.before[position:]
        return []

    def name(self) -> Diagnostic | None:
        wrong, text = self.wrong, self.wrong.source.text
        if self.types(2) == ["NUMBER", "NAME"] and self.before[-1].end == wrong.start:
            advice = "put such a name between backticks, or write `*` to multiply"
            return Diagnostic("a name cannot start with a digit", self.since(self.before[-1]), advice)
        if self.types(2) == ["NAME", "NAME"]:
            last = self.before[-1]
            if starts_line(last, wrong):
                return self.found("a comma or an operator is missing at the end of the line above")
            advice = QUOTE_THE_NAME.format(f"{last.value[:40]} {wrong.value[:40]}")
            return Diagnostic("two names with no comma or operator between them", self.since(last), advice)
        if self.types(2) == ["NAME", "MINUS"] and self.before[-1].end == wrong.start:
            rest = text[wrong.end : wrong.end + 40]
            word = next((rest[:i] for i, c in enumerate(rest) if not c.isalnum() and c not in "_-"), rest)
            return self.found(QUOTE_THE_NAME.format(f"{self.before[-1].value[:40]}-{word}"))
        if self.types(4) == ["NAME", "MINUS", "NAME", "_COLON"]:
            return self.found(QUOTE_THE_NAME.format("".join(token.value[:40] for token in self.before[-3:])))
        return None

    def anything(self) -> Diagnostic:
        expected, wrong = self.expected, self.wrong
        if "TRUE" in expected and "_COLON" not in expected:
            if "NOT" not in expected:
                return self.found(
                    "a formula goes in brackets here" if wrong.type == "NOT" else None, "a term"
                )
            comment = wrong.text in ("/", "//", "%") and not self.before
            return self.found("a comment starts with `#`" if comment else None, "a formula or a term")
        if "IMPLIES" in expected or (END in expected and not self.declares()):
            if wrong.type == "_COMMA":
                return self.found("join formulas with `&`", "an operator")
            if wrong.type == "_WHERE":
                return self.found("a guard stands before the colon: `forall x where ...: ...`")
            return self.found(None, "an operator")
        if wrong.type in BINARY and self.before and starts_line(self.before[-1], wrong):
            return self.found("a line that starts with an operator continues the statement above it")
        advice = f"write {_FORM_OF_DECLARATION[self.before[0].text]}" if self.declares() else None
        wanted = [description for terminal, description in _DESCRIPTIONS.items() if terminal in expected]
        return self.found(
            advice, " or ".join(wanted) if 0 < len(wanted) <= 3 and END not in expected else None
        )
