"""Other systems' rule files mean in fol what they mean at home."""

import json
import os
from itertools import product
from math import exp
from pathlib import Path

import pytest
import torch

import fol
from fol.cli import main

KENN = json.loads(Path(__file__).with_name("kenn2.json").read_text())
REAL = Path(os.environ.get("FOL_DATA", "../shared/data"), "rule-files")
CLAUSES = {
    "dimacs": "c three clauses\np cnf 4 3\n1 -2 0 -1\n-3\n0\nc the last\n2 3 -4 0\n%\n0\n",
    "pishield-horn": "0.0 0 :- 1\n0.0 n2 :- 0\n0.0 1 :- n2 3",
    "pishield-clauses": "y_0 or not y_1\nnot y_0 or not y_2\ny_1 or y_2 or not y_3\n",
}


def test_kenns_unary_form():
    enhanced = fol.Enhancer(fol.convert(KENN["unary_file"]))(Unary=torch.tensor(KENN["Unary"]))
    torch.testing.assert_close(enhanced["Unary"], torch.tensor(KENN["unary_outputs"]["Unary"]))


def test_kenns_relational_form():
    source = fol.convert(KENN["relational_file"])
    tables = {name: torch.tensor(KENN[name]) for name in ("Unary", "Binary", "Pair")}
    tables |= fol.Enhancer(source, axioms=["unary_1", "unary_2"])(Unary=tables["Unary"])
    enhanced = fol.Enhancer(source, axioms=["binary_1", "binary_2", "binary_3"])(tables)
    for name, theirs in KENN["relational_outputs"].items():
        torch.testing.assert_close(enhanced[name], torch.tensor(theirs))


@pytest.mark.parametrize("names", [None, ["x", "Label", "traffic `light`", "row"]])
@pytest.mark.parametrize("format", CLAUSES)
def test_clauses_hold_where_they_do_directly(format, names):
    source = fol.convert(CLAUSES[format], names=names)
    assert source == fol.convert("\ufeff" + CLAUSES[format].replace("\n", " \t\r\n\r\n"), format, names)
    rows = list(product([False, True], repeat=4))
    holds = fol.Constraint(source).holds({"Label_" if names else "Label": torch.tensor(rows)})
    assert holds.tolist() == [(a or not b) and not (a and c) and (b or c or not d) for a, b, c, d in rows]


def test_inequalities_are_bounds():
    source = fol.convert("ordering y_0 y_1 y_2\ny_0 - 3y_2 >= 1\n-y_1 > -2.5 or y_2 >= 9\n")
    theory = fol.compile(source, {"Label": lambda row: row})
    assert theory(Row=torch.tensor([[4.0, 2, 1]])).truths.tolist() == [1, 1]
    broken = theory(Row=torch.tensor([[2.0, 3.5, 1]])).truths
    assert broken.tolist() == pytest.approx([exp(-2), 1 - (1 - exp(-1)) * (1 - exp(-8))])


@pytest.mark.skipif(not REAL.exists(), reason=f"the real rule files are not at {REAL}")
def test_real_files():
    assert all(fol.parse(fol.convert(path)).axioms for path in REAL.iterdir())
    lines = (REAL / "road-r.cnf").read_text().splitlines()
    clauses = [[int(word) for word in line.split()[:-1]] for line in lines if line[0] not in "cp"]
    rows = torch.rand(300, 41) < 0.05
    shares = [
        1 - torch.stack([rows[:, abs(n) - 1] == (n > 0) for n in each]).any(0).double().mean()
        for each in clauses
    ]
    assert list(
        fol.Constraint(fol.convert(REAL / "road-r.cnf")).broken(Label=rows).values()
    ) == pytest.approx(torch.stack(shares).tolist())


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        ("p cnf 2 1\n1 3 0", "2:3", "the header has 2 variables"),
        ("p cnf 2 2\n1 2 0", "1:1", "promises 2 clauses"),
        ("p cnf 2 1\n1 two 0", "2:3", "found `two`"),
        ("0.0 1 :- 2\n0.0 1 :- m2", "2:10", "found `m2`"),
        ("y_0 or y_1\ny_0 or", "2:7", "found nothing"),
        ("y_0 >= 1\ny_0 + z >= 1", "2:5", "a term such as"),
        ("Smoker,Cancer\n\n_:nSmoker,Cancr", "3:11", "`Cancer`"),
        ("A,B\nR\n\n>\n_:nA(x),R(x)", "5:9", "`R(x.y)`"),
        ("Dear reader", "1:1", "no known format"),
    ],
)
def test_a_malformed_line_has_its_place_and_cause(text, place, cause):
    with pytest.raises(fol.SourceError) as caught:
        fol.convert(text)
    assert f":{place}\n" in str(caught.value) and cause in str(caught.value)


def test_the_command_prints_or_writes(tmp_path, capsys):
    rules, names, out = (tmp_path / name for name in ("rules.cnf", "names.txt", "rules.fol"))
    rules.write_text("1 -2 0")
    names.write_text("café\r\nred car\r\n", encoding="utf-8-sig")
    source = "family Label(Row) = {café, `red car`}\n\nforall x: `red car`(x) -> café(x)\n"
    assert main(["convert", str(rules), "--names", str(names)]) == 0 and capsys.readouterr().out == source
    assert main(["convert", str(rules), "--names", str(names), "--out", str(out)]) == 0
    assert main(["convert", str(rules), "--from", "pishield-horn", "--out", str(out)]) == 1
    assert out.read_text(encoding="utf-8") == source
