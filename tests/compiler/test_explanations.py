"""Results, queries, violations and plans."""

import itertools

import pytest
import torch

import fol
from fol.cli import main

PEOPLE = """
domain Person = {anna, bob, carl}
family Habit(Person) = {Smokes, Runs}
pred Likes(Person, Person)
spread: for H in Habit: forall x, y where x != y: Likes(x, y) & H(x) -> H(y)
fact: ~Smokes(anna)
loved: forall x: exists[max] y: Likes(y, x)
"""
LIKES = torch.tensor([[1.0, 0.9, 0.1], [0.2, 1.0, 0.5], [0.3, 0.4, 0.6]])
HABIT = torch.tensor([[0.8, 0.1], [0.25, 1.0], [0.5, 0.0]])


@pytest.fixture
def theory():
    return fol.compile(PEOPLE, {"Likes": LIKES, "Habit": HABIT})


def test_a_result_is_read_by_name(theory):
    result = theory()
    assert result.names == ("spread[Smokes]", "spread[Runs]", "fact", "loved")
    assert result["fact"].item() == pytest.approx(0.2)
    torch.testing.assert_close(result["spread"], 1 - (1 - result.truths[:2]).square().mean().sqrt())
    with pytest.raises(KeyError, match="did you mean `fact`"):
        result["facts"]


def test_a_result_keeps_the_exponent_that_it_was_made_with():
    p = torch.tensor(1.0)
    result = fol.compile("both: for P in {A, B}: P", sat="pmean(p)")(A=0.2, B=0.8, p=p)
    p.fill_(5)
    assert result["both"].item() == pytest.approx(0.5)


def test_a_head_orders_the_axes_of_a_query(theory):
    assert torch.equal(theory.query("x, y in Person: Likes(y, x)"), LIKES.t())
    assert torch.equal(theory.query("x in Person, h in Habit: Habit(x, h)"), HABIT)
    assert fol.compile(PEOPLE).query("exists[max] y: Smokes(y)", Habit=HABIT).item() == pytest.approx(0.8)


def test_violations_name_individuals_and_atoms(theory):
    found = theory.violations(k=2)
    worst = found["spread[Smokes]"][0]
    assert worst.individuals == {"x": "anna", "y": "bob"}
    assert worst.truth == pytest.approx(1 - 0.9 * 0.8 * 0.75)
    assert worst.atoms == pytest.approx({"Likes(x, y)": 0.9, "Smokes(x)": 0.8, "Smokes(y)": 0.25})
    assert found["spread[Runs]"][0].individuals == {"x": "bob", "y": "carl"}
    assert [(instance.individuals, instance.atoms) for instance in found["fact"]] == [
        ({}, pytest.approx({"Smokes(anna)": 0.8}))
    ]
    assert found["loved"][0].individuals == {"x": "carl"}
    assert len(theory.violations(k=100)["spread[Runs]"]) == 6


@pytest.mark.parametrize("options", [{}, {"memory_budget": 300}, {"space": "log"}])
@pytest.mark.parametrize(
    "head",
    [
        "forall x, y, z where x != z:",
        "forall x, y, z where E(x, y) & x != z:",
        "forall x: forall y where E(x, y): forall z where x != z:",
    ],
)
def test_violations_are_the_least_true_instances(options, head):
    r, edges = torch.rand(6, 6), [(0, 1), (2, 3), (4, 1), (5, 5)]
    theory = fol.compile(f"relation E(Thing, Thing)\n{head} R(x, y) & R(y, z) -> R(x, z)", **options)
    found = theory.violations(Thing=6, R=lambda x, y: r[x, y], E=edges, k=4)["#1"]
    passing = [
        (x, y, z)
        for x, y, z in itertools.product(range(6), repeat=3)
        if x != z and ("E" not in head or (x, y) in edges)
    ]
    expected = sorted(passing, key=lambda at: -r[at[0], at[1]] * r[at[1], at[2]] * (1 - r[at[0], at[2]]))[:4]
    assert [tuple(instance.individuals.values()) for instance in found] == expected
    assert [instance.atoms["R(x, z)"] for instance in found] == pytest.approx(
        [r[x, z].item() for x, _, z in expected]
    )


def test_violations_of_nothing():
    assert fol.compile("forall x: P(x)").violations(P=torch.empty(0)) == {"#1": []}


def test_tables_keep_names_as_text():
    name = "<b>[red]\u202e$x$"
    source = f"`{name}`: forall x: P(x)"
    theory = fol.compile(source, {"P": torch.rand(2)})
    for table in (theory(), theory.violations(), fol.Enhancer(source).weights):
        assert "<b>[red]\\u202e" in str(table)
        assert "&lt;b&gt;" in table._repr_html_() and "<b>" not in table._repr_html_()


def test_a_long_table_shows_its_ends():
    text = str(fol.compile("true\n" * 500)())
    assert "441 more" in text and "#500" in text and len(text.splitlines()) < 70


def test_explain_allocates_nothing_and_calls_no_predicate():
    theory = fol.compile(
        "forall x, y, z: R(x, y) & R(y, z) -> R(x, z)", {"R": pytest.fail}, logic="lukasiewicz"
    )
    text = theory.explain(Thing=100_000)
    assert "predicate `R`  1      10,000,000,000" in text
    assert "100,000 x 100,000 x 100,000  loops" in text


def test_the_command_line_explains_sizes(tmp_path, capsys):
    path = tmp_path / "rules.fol"
    path.write_text(
        "forall x, y, z in Box: R(x, y) & R(y, z) -> R(x, z)\n"
        "forall x, y in Box where E(x, y): P(x.colour) -> P(y.colour)\n"
        "forall x, y in Box where x.image = y.image: R(x, y)\n"
    )
    assert main(["explain", str(path), "--size", "Box=5000", "--size", "E=10"]) == 0
    text = capsys.readouterr().out
    assert all(part in text for part in ("contract ab,", "join, loops", "depends on the data", "25,000,000"))
