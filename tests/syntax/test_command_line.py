import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from fol.cli import main

UNTIDY = """

  # Boxes   
domain   Box,Image
family Class ( Box )={   # one grounding
Dog,
        # the rest
  `next  to` ,
  }



@weight( - 0 )   
   rule :forall [ pmean( -2 ) ] x,( a,b )in Box
where Pair (x,a)&a . k [ 0 ]- - 1<b:#why
 not  Dog(x)->~ Dog( a )
∀ x(P(x)∧¬ ∃ y -y<x)
"""  # noqa: W291

TIDY = """# Boxes
domain Box, Image
family Class(Box) = {  # one grounding
    Dog,
    # the rest
    `next  to`,
}

@weight(-0)
rule: forall[pmean(-2)] x, (a, b) in Box
    where Pair(x, a) & a.k[0] - -1 < b:  #why
    not Dog(x) -> ~Dog(a)
∀x (P(x) ∧ ¬∃y -y < x)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("good.fol").write_text("forall x, y in Box where Pair(x, y): P(x) -> P(y)\n")
    Path("bad.fol").write_text("A  &&  B\n")

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_check_goes_through_all_files(run):
    assert run("check good.fol") == (0, "good.fol: 1 axiom\n", "")
    status, out, err = run("check bad.fol good.fol")
    assert (status, out) == (1, "good.fol: 1 axiom\n")
    assert "bad.fol:1:4" in err


def test_a_warning_is_shown_and_does_not_fail(run):
    Path("odd.fol").write_text("forall x: A")
    status, out, err = run("check odd.fol")
    assert (status, out) == (0, "odd.fol: 1 axiom, 1 warning\n")
    assert err.startswith("warning: ")


def test_check_with_sets(run):
    Path("sets.json").write_text('{"S": ["a", "b"], "T": [["a", "b"]]}', encoding="utf-8-sig")
    Path("a.fol").write_text("for x in S, (y, z) in T: P(x, y, z)")
    assert run("check a.fol")[0] == 1
    assert run("check --sets sets.json a.fol") == (0, "a.fol: 2 axioms\n", "")


@pytest.mark.parametrize("text", ["{", "[]", '{"S": [1]}', '{"S": [], "S": []}', "[" * 5000], ids=range(5))
def test_a_wrong_file_of_sets(run, text):
    Path("sets.json").write_text(text)
    status, _, err = run("check --sets sets.json good.fol")
    assert status == 2
    assert "sets" in err.splitlines()[-1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        ("check", "FILE"),
        ("check missing.fol bad.fol", "missing.fol"),
        ("check --sets missing.json good.fol", "missing.json"),
        ("fmt .", "error: ."),
        ("explain good.fol --size Box", "Box=500"),
        ("explain good.fol --size Box=-1", "Box=500"),
        ("explain good.fol --size Boxs=5", "did you mean `Box`"),
        ("explain good.fol --size Box=5 --size Box=6", "twice"),
    ],
)
def test_wrong_use(run, line, cause):
    status, _, err = run(line)
    assert status == 2
    assert cause in err


def test_explain_passes_on_the_sizes_and_only_the_given_options(run, monkeypatch):
    compiler = SimpleNamespace(explain_sizes=lambda knowledge, sizes, **options: f"{sizes} {options}")
    monkeypatch.setitem(sys.modules, "fol.compiler.api.estimates", compiler)
    status, out, _ = run("explain good.fol --size Box=500 --size Pair=0 --forall min")
    assert (status, out) == (0, "{'Box': 500, 'Pair': 0} {'forall': 'min'}\n")


def test_fmt(run):
    path = Path("a.fol")
    path.write_bytes(UNTIDY.replace("\n", "\r\n").encode("utf-8-sig"))
    assert run("fmt --check a.fol good.fol") == (1, "would format a.fol\n", "")
    assert path.read_text(encoding="utf-8-sig") == UNTIDY
    assert run("fmt a.fol good.fol") == (0, "formatted a.fol\n", "")
    assert path.read_bytes() == TIDY.encode()
    assert run("fmt --check a.fol") == (0, "", "")


def test_fmt_leaves_a_file_with_a_syntax_error_alone(run):
    assert run("fmt bad.fol")[0] == 1
    assert Path("bad.fol").read_text() == "A  &&  B\n"


@pytest.mark.parametrize("command", ["check", "fmt"])
def test_torch_is_not_imported(command, tmp_path):
    path = tmp_path / "a.fol"
    path.write_text("forall x: P(x)\n")
    line = [sys.executable, "-X", "importtime", "-m", "fol", command, path]
    imports = subprocess.run(line, capture_output=True, text=True, check=True).stderr
    imported = {entry.rpartition("|")[2].strip() for entry in imports.splitlines()}
    assert "lark" in imported
    assert not imported & {"torch", "numpy"}
