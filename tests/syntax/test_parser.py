import logging
import os
import re
from pathlib import Path

import lark
import pytest

import fol
from fol import parse_formula
from fol.grammar import LARK
from fol.syntax import quote
from fol.syntax.parsing.builder import lark_parser
from fol.syntax.parsing.scanner import classify, terminals


def test_the_grammar_has_no_conflicts(caplog):
    with caplog.at_level(logging.DEBUG, logger="lark"):
        lark.Lark(
            LARK.read_text(encoding="utf-8"), parser="lalr", debug=True, start=lark_parser().options.start
        )
    assert "conflict" not in caplog.text


@pytest.mark.parametrize(
    ("plain", "bracketed"),
    [
        ("a <-> b -> c xor d | e & ~f", "a <-> (b -> (c xor (d | (e & (~f)))))"),
        ("a -> b -> c", "a -> (b -> c)"),
        ("a <-> b <-> c", "(a <-> b) <-> c"),
        ("a xor b xor c", "(a xor b) xor c"),
        ("~a = b", "~(a = b)"),
        ("a - b - c * -d % e < f", "((a - b) - ((c * (-d)) % e)) < f"),
        ("-s.a[0].b", "-(((s.a)[0]).b)"),
        ("a & forall x: b -> c", "a & (forall x: (b -> c))"),
        ("~forall x: a & b", "~(forall x: (a & b))"),
        ("∀x P(x) → Q", "(forall x: P(x)) -> Q"),
        ("∀x ∃y (R(x, y)) ∧ Q", "(forall x: exists y: R(x, y)) & Q"),
        ("∀x, y ¬x = y", "forall x, y: ~(x = y)"),
        ("∀x exists y: a | b", "forall x: (exists y: (a | b))"),
        ("x<-1", "x < (-1)"),
    ],
)
def test_grouping(plain, bracketed):
    assert parse_formula(plain) == parse_formula(bracketed)
    assert hash(parse_formula(plain)) == hash(parse_formula(bracketed))


@pytest.mark.parametrize(
    "spellings",
    [
        "& and ∧",
        "| or ∨",
        "xor ⊕",
        "-> => →",
        "<-> <=> ↔ ⟷",
        "= ==",
        "!= ≠",
        "<= ≤",
        ">= ≥",
        "~= ≈",
        "<",
        ">",
    ],
)
def test_spellings_of_binary_operators(spellings):
    assert {str(parse_formula(f"a {s} b")) for s in spellings.split()} == {f"a {spellings.split()[0]} b"}


def test_spellings_of_not():
    assert str(parse_formula("~ ! not ¬ a")) == "~~~~a"


@pytest.mark.parametrize(("one", "other"), [("a & b & c", "(a & b) & c"), ("P(1)", "P(1.0)"), ("a", "A")])
def test_trees_that_differ(one, other):
    assert parse_formula(one) != parse_formula(other)


@pytest.mark.parametrize(("written", "value"), [("007", 7), (".5", 0.5), ("1E3", 1000.0), ("2.5e-1", 0.25)])
def test_numbers(written, value):
    assert repr(parse_formula(written).value) == repr(value)


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("ﬁn", "fin"),
        ("`ﬁn`", "ﬁn"),
        ("e\u0301", "é"),
        ("हिन्दी", "हिन्दी"),
        ("`a``#b`", "a`#b"),
        ("format", "format"),
    ],
)
def test_names(written, name):
    assert parse_formula(written).text == name


@pytest.mark.parametrize(
    "name", ["a", "in", "on", "set", "next to", "`", "a``b", "ﬁ", "1", "#", "∀", "@each", " "]
)
def test_a_quoted_name_reads_as_itself(name):
    assert parse_formula(quote(name)).text == name


@pytest.mark.parametrize(
    ("text", "statements"),
    [
        ("a\nb", "a\nb\n"),
        ("\ufeffa\r\nb\rc", "a\nb\nc\n"),
        ("a &  # why\n\n b", "a & b\n"),
        ("a\n# why\n\n-> b", "a -> b\n"),
        ("a\n~b", "a\n~b\n"),
        ("a\n(b)", "a\nb\n"),
        ("P(\na\n)", "P(a)\n"),
        ("n:\nforall x,\ny\nwhere R(x, y):\nP(x)", "n: forall x, y where R(x, y): P(x)\n"),
        ("def D :=\na", "def D := a\n"),
        ("set S =\n{a,\nb,\n}\n- {a}", "set S = {a, b} - {a}\n"),
        ("@weight(2)\n\n@fixed\n(a | b)", "@weight(2) @fixed a | b\n"),
        ("a\n(-c < 1)", "a\n(-c < 1)\n"),
        ("# nothing", ""),
    ],
)
def test_where_statements_end(text, statements):
    assert str(fol.parse(text)) == statements


def test_declaring_words_are_names_elsewhere():
    knowledge = fol.parse(
        "pred on(_, _) on relation\nfamily(a) & set\ndomain: include\nfunc\nconst xor def\npred -> set"
    )
    assert knowledge.symbols["on"].on == "relation"
    assert [axiom.name for axiom in knowledge.axioms] == ["#1", "domain", "#3", "#4", "#5"]


@pytest.mark.parametrize("text", ["", "# nothing", "a\nb", "name: a", "domain A"])
def test_parse_formula_takes_exactly_one_formula(text):
    with pytest.raises(fol.SourceError):
        parse_formula(text)


def test_folio():
    path = Path(os.environ.get("FOL_DATA", Path(__file__).parents[3] / "shared/data")) / "folio/formulas.txt"
    if not path.is_file():
        pytest.skip(f"FOLIO is not at {path}; set FOL_DATA")
    parsed = 0
    for line in path.read_text(encoding="utf-8").splitlines():
        try:
            formula = parse_formula(line)
        except fol.SourceError as error:
            assert line in str(error) or "..." in str(error)
            assert error.diagnostics[0].span.column <= len(line) + 1
        else:
            assert parse_formula(str(formula)) == formula
            parsed += 1
    assert parsed >= 1630


def test_quoting_agrees_with_the_grammar():
    words = {word for pattern in terminals().values() for word in re.findall("[a-z]+", pattern)}
    assert {"forall", "xor", "domain"} < words
    characters = [chr(code) for code in range(0x3000) if chr(code) != "`"]
    for name in [*words, *characters, *(f"a{character}" for character in characters)]:
        assert (quote(name) == name) == (classify(name) == ("NAME", name)), name
