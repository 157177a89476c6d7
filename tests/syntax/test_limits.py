import gc
import inspect
import subprocess
import sys
from unittest.mock import patch

import pytest

import fol
from fol.errors import Source
from fol.syntax import parse_query, show
from fol.syntax.limits import deep_recursion
from fol.syntax.printing.formatter import format_source

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from fol.cli import main
sys.exit(main(["check", sys.argv[1]]))
"""

NESTINGS = {
    "not": lambda n: "~" * n + "P(c)",
    "brackets": lambda n: "(" * n + "P(c)" + ")" * n,
    "implies": lambda n: "A -> " * n + "A",
    "xor": lambda n: "A xor " * n + "A",
    "chains": lambda n: "(A & " * n + "A" + ")" * n,
    "quantifiers": lambda n: "forall[max] _x in D where G(_x): " * n + "A",
    "functions": lambda n: "P(" + "f(" * n + "c" + ")" * (n + 1),
    "sums": lambda n: "c + " * (n - 1) + "c = 0",
    "fields": lambda n: "P(c" + ".a" * (n - 1) + ")",
    "defs": lambda n: (
        f"D{n}\ndef D0 := A\n" + "".join(f"def D{i + 1} := ~D{i}\n" for i in range(n)).replace("~D0", "~A")
    ),
    "split": lambda n: "def D(x) := " + "~" * (n - 100) + "P(x)\n" + "~" * 100 + "D(c)",
}


def names(count):
    return "{" + ", ".join(f"n{i}" for i in range(count)) + "}"


def steps(count, template):
    return "".join(template.format(i, i + 1) + "\n" for i in range(count))


PAST_A_LIMIT = {
    "size": (lambda: "#" * (16 * 2**20 + 1), "16 MB of source"),
    "brackets": (lambda: "(" * 15_000_000, "200 levels"),
    "prefixes": (lambda: "~" * 15_000_000 + "A", "200 levels"),
    "left chain": (lambda: "c+" * 7_000_000 + "c = 0", "200 levels"),
    "aliases": (lambda: steps(3000, "def D{1} := D{0}") + "D3000", "200 levels"),
    "sets": (lambda: steps(3000, "set S{0} = S{1}") + "set S3000 = {}", "200 levels"),
    "sets in sets": (lambda: steps(3000, "set S{1} = {{S{0}}}") + "S3000", "200 levels"),
    "axioms": (lambda: f"for a, b, c, d in {names(1000)}: P(a, b, c, d)", "1,000,000 axioms"),
    "axioms in all": (lambda: f"A\nfor a, b in {names(1000)}: P(a, b)", "1,000,000 axioms"),
    "axioms that pass": (lambda: f"for a, b in {names(1500)} where a < b: P(a, b)", "1,000,000 axioms"),
    "labels": (lambda: "family F(_) = 1000000000000\nfor d in F: d(c)", "1,000,000 axioms"),
    "comparisons": (
        lambda: f"for a, b, c in {names(1000)} where false: P(a, b, c)",
        "20,000,000 comparisons",
    ),
    "doubled defs": (
        lambda: steps(80, "def D{1}(x) := D{0}(f(x)) & D{0}(g(x))") + "D80(c)",
        "10,000,000 formula",
    ),
    "doubled terms": (lambda: steps(80, "def D{1}(x) := D{0}(f(x, x))") + "D80(c)", "10,000,000 formula"),
    "pairs": (lambda: "family F(_) = 1000000000000\nexactly_one(F(c))", "10,000,000 formula"),
    "nested pairs": (lambda: "at_most_one(A, B, " * 60 + "A" + ")" * 60, "10,000,000 formula"),
    "nodes in all": (lambda: f"set S = {names(5000)}\nfor a in S: a & S", "10,000,000 formula"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_a_refusal_is_cheap_and_names_the_limit(case, tmp_path):
    source, limit = PAST_A_LIMIT[case]
    path = tmp_path / "large.fol"
    path.write_text(source())
    run = subprocess.run([sys.executable, "-c", CAPPED, path], capture_output=True, text=True, timeout=300)
    path.unlink()
    assert run.returncode == 1
    assert f"past the limit of {limit}" in run.stderr
    assert len(run.stderr) < 2000


@pytest.mark.parametrize("case", NESTINGS)
def test_two_hundred_levels_and_no_more(case):
    knowledge = fol.parse(NESTINGS[case](200))
    formula = knowledge.axioms[0].formula
    assert show(formula, knowledge.symbols)
    with deep_recursion():
        assert fol.parse(str(knowledge)).axioms[0].formula == formula
    with pytest.raises(fol.SourceError, match="200 levels"):
        fol.parse(NESTINGS[case](201))


def test_a_flat_chain_is_one_level():
    assert len(fol.parse(" | ".join(["A"] * 10_000)).axioms[0].formula.operands) == 10_000


def test_includes_share_the_limits(tmp_path):
    for number in range(300):
        (tmp_path / f"{number}.fol").write_text(f'include "{number + 1}.fol"')
    with pytest.raises(fol.SourceError, match="200 levels"):
        fol.load(tmp_path / "0.fol")
    (tmp_path / "300.fol").write_text("#" * 16 * 2**20)
    assert not fol.load(tmp_path / "300.fol").axioms
    with pytest.raises(fol.SourceError, match="16 MB"):
        fol.load(tmp_path / "299.fol")


def test_reading_leaves_the_interpreter_as_it_was():
    before = sys.getrecursionlimit(), gc.isenabled()
    with pytest.raises(fol.SourceError):
        fol.parse("~" * 300 + "A")
    assert (sys.getrecursionlimit(), gc.isenabled()) == before


def test_an_ordinary_source_changes_no_setting_of_the_process():
    text = "def D(x) := P(x) & (exists y: R(x, y))\n" + "forall x: D(x) -> Q(f(x))\n" * 1000
    with patch("sys.setrecursionlimit") as set_limit, patch("gc.disable") as disable:
        knowledge = fol.parse(text)
        assert str(knowledge) == format_source(Source("", text))
        assert show(parse_query(knowledge, "x: D(x)").formula, knowledge.symbols)
    assert not set_limit.called and not disable.called


@pytest.mark.parametrize("enabled", [True, False])
def test_a_large_source_leaves_the_collector_as_it_was(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(fol.SourceError):
            fol.parse("#" * 300_000 + "\n" + "~" * 300 + "A")
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


def near_the_end_of_the_stack(action):
    def descend(levels):
        return descend(levels - 1) if levels else action()

    return descend(sys.getrecursionlimit() - len(inspect.stack(0)) - 100)


@pytest.mark.parametrize("case", NESTINGS)
def test_two_hundred_levels_from_deep_in_the_stack(case, tmp_path):
    text, limit = NESTINGS[case](200) + "\nforall unused: A\n", sys.getrecursionlimit()
    for number in range(199):
        (tmp_path / f"{number}.fol").write_text(f'include "{number + 1}.fol"')
    (tmp_path / "199.fol").write_text(text)

    def describe():
        knowledge = fol.load(tmp_path / "0.fol")
        shown = show(knowledge.axioms[0].formula, knowledge.symbols)
        return str(knowledge), shown, knowledge.warnings[-1].message, format_source(Source("", text))

    assert describe() == near_the_end_of_the_stack(describe)
    assert sys.getrecursionlimit() == limit
