import json
import re

import pytest
from pygments.token import Comment, Error, Keyword, Name, Operator

from fol.grammar import LARK, TEXTMATE
from fol.highlight import FolLexer
from fol.syntax.names import BUILT_IN, COUNTS

TERMINALS = re.findall(r'^[A-Z_]+(?:\.\d)?: (".*)', LARK.read_text(encoding="utf-8"), re.MULTILINE)
SPELLINGS = [spelling for line in TERMINALS for spelling in re.findall(r'"([^"]+)"', line)]
RULES = json.loads(TEXTMATE.read_text(encoding="utf-8"))["patterns"]


def in_context(spelling):
    return "pred P(A) on R" if spelling == "on" else f"{spelling} x"


def pygments_styles(text):
    return {piece: style for style, piece in FolLexer().get_tokens(text)}


def textmate_scopes(line):
    """As an editor does: the earliest match wins, and among those the first rule."""
    pattern = "|".join(f"({rule['match']})" for rule in RULES)
    return {match[0].strip(): RULES[match.lastindex - 1]["name"] for match in re.finditer(pattern, line)}


def test_the_spellings_are_found():
    assert {"forall", "∀", "on", "@each", "<=>", ":=", "%"} <= set(SPELLINGS)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_in_the_grammar_is_one_coloured_token(spelling):
    style, scope = (
        pygments_styles(in_context(spelling))[spelling],
        textmate_scopes(in_context(spelling))[spelling],
    )
    assert style not in (Name, Error)
    assert not scope.startswith("variable")
    if spelling.isalpha():
        assert style in Keyword or style in Operator.Word


def test_textmate_knows_no_other_words():
    patterns = " ".join(re.sub(r"\\.|\[[^]]*]", " ", rule["match"]) for rule in RULES)
    words = {spelling.lstrip("@") for spelling in SPELLINGS if spelling[-1].isalpha()}
    assert set(re.findall(r"[a-z_]{2,}", patterns)) == words | {*BUILT_IN, *COUNTS}


def test_words_that_are_not_keywords_here():
    line = "family(x) & on(x, `in`) & row(x) = format # forall"
    styles, scopes = pygments_styles(line), textmate_scopes(line)
    for word in ("family", "on", "`in`", "format"):
        assert styles[word] in Name
        assert scopes[word].startswith(("variable", "entity"))
    assert (styles["row"], styles["# forall"]) == (Name.Builtin, Comment.Single)


@pytest.mark.parametrize("text", ["a $ `b\n\t# c\r\n)", "(" * 300 + "a # b\n", ""], ids=range(3))
def test_the_lexer_loses_no_text(text):
    assert "".join(piece for _, _, piece in FolLexer().get_tokens_unprocessed(text)) == text
