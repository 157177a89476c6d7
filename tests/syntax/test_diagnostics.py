import copy
import os
import pickle
from pathlib import Path

import pytest
import torch

import fol
from fol.errors import BindingError, Diagnostic, LimitError, OptionError, Source, Span
from fol.testing import evaluate

GOLDEN = Path(__file__).parent / "golden"


def errors(text):
    with pytest.raises(fol.SourceError) as caught:
        fol.parse(text)
    return caught.value.diagnostics


@pytest.mark.parametrize("name", sorted(path.name for path in GOLDEN.glob("*.fol")))
def test_messages_match_the_golden_file(name, monkeypatch):
    """FOL_UPDATE_GOLDEN=1 rewrites the files; read the diff before keeping it."""
    monkeypatch.chdir(GOLDEN)
    try:
        diagnostics = fol.load(name).warnings
    except fol.SourceError as error:
        diagnostics = error.diagnostics
    text = "\n\n".join(map(str, diagnostics)) + "\n"
    golden = Path(name).with_suffix(".txt")
    if os.environ.get("FOL_UPDATE_GOLDEN"):
        golden.write_text(text, encoding="utf-8")
    assert diagnostics
    assert text == golden.read_text(encoding="utf-8")


def test_syntax_errors_and_checker_errors_come_together():
    assert [found.span.line for found in errors("P(a)\nP(a, b)\nP(a\nQ && R\nP(P)")] == [2, 3, 4, 5]


def test_a_broken_declaration_does_not_blame_its_uses():
    assert len(errors("set S = {a b}\nfor x in S: P(x)")) == 1
    assert len(errors("set S = Unknown\nfor x in S: P(x)\nS(c)\nforall y in S: P(y)")) == 1


def test_a_mistake_under_for_is_reported_once():
    assert len(errors("for A in {P, Q, R}: A(c) & c")) == 1


@pytest.mark.parametrize("name", ["rules.fol", "../my rules/a-b.fol", r"C:\data\rules.fol"])
def test_a_file_name_given_as_text(name):
    (found,) = errors(name)
    assert "file name" in found.message
    assert "fol.load" in found.help


def test_a_path_given_as_text():
    with pytest.raises(TypeError, match=r"fol\.load"):
        fol.parse(Path("rules.fol"))


@pytest.mark.parametrize(
    ("text", "line", "carets"),
    [
        ("\ta\tXY", "    a    XY", "         ^^"),
        ("猫猫 XY", "猫猫 XY", "     ^^"),
        ("e\u0301 XY", "e\u0301 XY", "  ^^"),
        ("\x1b[0m XY \u202e\ud800", r"\x1b[0m XY \u202e\ud800", "        ^^"),
    ],
)
def test_carets_line_up(text, line, carets):
    start = text.index("XY")
    shown = Span(Source("f", text), start, start + 2).excerpt().splitlines()
    assert shown[2:] == [f"1 | {line}", f"  | {carets}"]


def test_a_long_line_is_cut_around_the_place():
    (found,) = errors("a & " * 5000 + "$" + " & a" * 5000)
    line, carets = str(found).splitlines()[3:5]
    assert found.span.column == 20_001
    assert len(line) < 220
    assert line.startswith("1 | ...") and line.endswith("...")
    assert line[carets.index("^")] == "$"


def test_names_in_messages_cannot_drive_the_terminal_or_flood_it():
    name = "`\x1b[2J" + "n" * 5000 + "`"
    shown = str(errors(f"{name}\n{name}(a)")[0])
    assert "\x1b" not in shown
    assert len(shown) < 2000


def test_reading_stops_after_a_thousand_errors():
    found = errors("a b\n" * 1500)
    assert len(found) == 1001
    assert "1,000 errors" in found[-1].message


def test_errors_survive_pickling_and_copying():
    span = Span(Source("f", "one\ntwo"), 4, 7)
    for error in (
        fol.SourceError([Diagnostic("wrong", span, "fix")]),
        BindingError("wrong", span, "fix"),
        LimitError("large"),
        OptionError("unknown"),
    ):
        for twin in (pickle.loads(pickle.dumps(error)), copy.deepcopy(error)):
            assert (type(twin), str(twin)) == (type(error), str(error))


@pytest.mark.parametrize("count", ["at_most_one", "exactly_one"])
@pytest.mark.parametrize(
    "declaration", ["set S = {Dog}", "set S = {}", "family S(_) = {Dog}", "family S(_) = 1"]
)
def test_a_set_may_happen_to_be_too_small_to_count(count, declaration):
    assert not fol.parse(f"{declaration}\nforall x: {count}(S(x))").warnings


@pytest.mark.parametrize(("count", "expected"), [("at_most_one", [1, 1, 0]), ("exactly_one", [0, 1, 0])])
def test_the_help_for_counting_individuals_counts_them(count, expected):
    (warning,) = fol.parse(f"forall p: {count}(Captain(p))").warnings
    rule = warning.help.split("`")[-2]
    teams = torch.tensor([[0.0, 0, 0], [0, 1, 0], [1, 0, 1]])
    assert [evaluate(rule, {"Captain": t}, forall="min", exists="max").sat.round() for t in teams] == expected


@pytest.mark.parametrize("use", ["relation R(B) = {a}", "pred P(B)\nP(a)", "family F(_) = {a}\nF(c, a)"])
def test_a_name_listed_twice_is_the_only_mistake(use):
    found = errors(f"domain A = {{a}}\ndomain B = {{a, b}}\n{use}")
    assert all("it is already an individual of `A`" in each.message for each in found)


def test_no_name_is_its_own_correction(tmp_path):
    (tmp_path / "folder.fol").mkdir()
    (found,) = errors(f'include "{tmp_path / "folder.fol"}"')
    assert "not a regular file" in found.message
    assert found.help is None


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        *[
            (f"A {arrow} B", "write `->`")
            for arrow in ["–>", "—>", "−>", "‐>", "––>", "–->", "-＞", "⟹", "➔"]
        ],
        *[(f"A {arrow} B", "write `<->`") for arrow in ["<–>", "<—>", "<––>", "＜－＞", "⟺", "≡"]],
        *[(f"{tilde}A", "write `~`") for tilde in "∼˜～〜⁓"],
        ("A–>B", "write `->`"),
        ("A->∼B", "write `~`"),
        ("a ∼= b", "write `~=`"),
        ("a – 1 < b", "write `-`"),
        ("a ⩽ b", "write `<=`"),
        ("a × b < 1", "write `*`"),
        ("A ∣ B", "write `|`"),
        ("P（a）", "write `(`"),
        ("forall x： P(x)", "write `:`"),
        ("A ← B", "points right"),
        ("A；", "ends with its line"),
        ("t–shirt(a)", "between backticks"),
        ("A &\u200b B", "may not show it"),
        ("\x1b[31mA", "colour code"),
        ("A € B", "remove it, or put the name"),
    ],
)
def test_a_look_alike_is_told_what_it_looks_like(text, advice):
    (found,) = errors(text)
    assert "unexpected character" in found.message
    assert advice in found.help
