"""What to say about a character that the language does not have."""

import unicodedata

from fol.errors import Diagnostic, Source, Span
from fol.syntax.limits import Refusal

QUOTES = "a name is quoted with backticks, as in `next to`; double quotes are for `include`"
_ADVICE = {
    "^": "write `&` for and, `xor` for exclusive or, and `x * x` for a square",
    ";": "a statement ends with its line",
    "\\": "a statement goes on after a line that ends in an operator, and inside brackets",
    **dict.fromkeys("'‘’‚“”„«»´′″", QUOTES),
    **dict.fromkeys("←⟵⇐⟸", "an implication points right: `premise -> conclusion`"),
    "\x1b": "it starts a terminal's colour code; copy the text without colours",
    "∄": "write `~exists`",
}
# What word processors and typeset mathematics put for each spelling. Unicode itself knows the dashes and
# the full-width forms.
_LOOK_ALIKES = {
    "->": "⇒⟶⟹⇾⇨➔➜➝➞⭢↦⊃",
    "<->": "⇔⟺⇿⭤≡",
    "-": "−˗⁃",
    "~": "∼˜⁓∽〜⌐",
    "~=": "≃≅",
    "&": "⋀",
    "|": "⋁∣│¦",
    "xor": "⊻⨁",
    "<": "‹˂",
    ">": "›˃",
    "<=": "⩽≦",
    ">=": "⩾≧",
    "*": "×∗⋅·∙",
    "/": "÷∕⁄",
    ":": "∶꞉",
    ":=": "≔≝≜",
    ",": "、",
    "in": "∈∊",
    "true": "⊤",
    "false": "⊥",
}
_SPELLING_OF = {character: spelling for spelling, alike in _LOOK_ALIKES.items() for character in alike}
_LONG_OPERATORS = ("<->", "<=>", "->", "=>", "~<=", "~>=", "~=", "!=", "<=", ">=", ":=")


def stray_character(source: Source, position: int) -> Diagnostic:
    character = source.text[position]
    shown = f"`{character}`" if character.isprintable() else f"U+{ord(character):04X}"
    if not character.isascii() and (called := unicodedata.name(character, "")):
        shown += f" ({called.lower()})"
    span = Span(source, position, position + 1)
    return Diagnostic(f"unexpected character {shown}", span, _advice(source.text, position))


def refuse_zero_bytes(source: Source, mistake: int) -> None:
    """UTF-16 with no byte order mark is often valid UTF-8, with a mistake on every line."""
    start = source.text.rfind("\n", 0, mistake) + 1
    end = source.text.find("\n", mistake)
    zero = source.text.find("\0", start, len(source.text) if end < 0 else end)
    if zero >= 0:
        message = "this is not UTF-8 text: it holds zero bytes, as UTF-16 and UTF-32 do"
        raise Refusal(message, Span(source, zero, zero + 1), "save it with the encoding UTF-8")


def _advice(text: str, position: int) -> str:
    character = text[position]
    plain = _plain(character)
    if plain in _ADVICE:
        return _ADVICE[plain]
    if not character.isprintable():
        return "remove it; an editor may not show it"
    if plain == character:
        return "remove it, or put the name that holds it between backticks"
    before = "".join(map(_plain, text[max(0, position - 2) : position]))
    around = before + "".join(map(_plain, text[position : position + 4]))
    if plain == "-":  # a long arrow may be drawn with two dashes
        around = around.replace("-->", "->")
    for operator in _LONG_OPERATORS:
        if operator in around[max(0, len(before) - len(operator) + 1) : len(before) + len(operator)]:
            return f"write `{operator}`"
    if plain == "-" and before[-1:].isalpha() and text[position + 1 : position + 2].isalpha():
        return "write `-` to subtract, or put the name that holds it between backticks"
    return f"write `{plain}`"


def _plain(character: str) -> str:
    """The spelling that a character looks like, or else the character."""
    if character in _ADVICE or character in _SPELLING_OF:
        return _SPELLING_OF.get(character, character)
    if unicodedata.category(character) == "Pd":
        return "-"
    narrow = unicodedata.normalize("NFKC", character)
    is_wide = unicodedata.decomposition(character).startswith(("<wide>", "<small>"))
    return narrow if is_wide and narrow in "!\"#%&'()*+,-./:;<=>@[\\]^`{|}~¬" else character
