"""What a knowledge base tells of itself, and the same rules for other names."""

import pytest

import fol

SOURCE = """
family Class(Box) = {Dog, Cat, Hat}
set Pets = {Dog, Cat}
def Purrs(x) := Cat(x) & Happy(x)
kept: for C in Pets: forall x: C(x) -> Alive(x)
others: for C in Class where C != Cat: forall x: ~(C(x) & Flat(x))
direct: forall x: Purrs(x) -> ~Hat(x)
grouped: forall x: Pets(x) -> ~Hat(x)
hidden: forall Cat, y in Box where Cat != y: Near(Cat, y)
"""


def test_sets_values_and_mentions():
    knowledge = fol.parse(
        SOURCE + "family D(_) = 2\nfor d in D, (a, b) in Links: a & b & d(c)", {"Links": [("p,q", "r")]}
    )
    assert knowledge.sets == {"Pets": ("Dog", "Cat"), "Links": (("p,q", "r"),)}
    assert [axiom.values for axiom in knowledge.axioms[-3:]] == [(), (0, "p,q", "r"), (1, "p,q", "r")]
    assert (knowledge.axioms[4].variables, knowledge.axioms[4].atoms[0]) == (("x",), ("Class", ("x", None)))
    assert knowledge.mentions(knowledge.axioms[4]) == {"Box", "Class", "Cat", "Hat", "Happy"}


def test_rules_follow_the_names():
    adapted = fol.adapt(fol.parse(SOURCE), {"Class": ["Hat", "fire engine", "Dog"]})
    others = ["others[Hat]", "others[fire engine]", "others[Dog]"]
    assert [axiom.name for axiom in adapted.axioms] == ["kept[Dog]", *others, "grouped", "hidden"]
    assert adapted.sets["Pets"] == ("Dog",) and "where Cat != y" in str(adapted)
    assert [each.formula for each in fol.parse(str(adapted)).axioms] == [
        each.formula for each in adapted.axioms
    ]


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"Clas": []}, "`Class`"),
        ({"Class": "Dog"}, "a list"),
        ({"Class": ["Dog", "Dog"]}, "twice"),
        ({"Class": ["Pets"]}, "Pets"),
    ],
)
def test_unfit_names_are_refused(members, cause):
    with pytest.raises(fol.Error, match=cause):
        fol.adapt(fol.parse(SOURCE), members)


def test_a_def_that_goes_leaves_its_sets():
    source = (
        SOURCE + "def Barks(x) := Dog(x)\nset Sounds = {Purrs, Barks}\nheard: for S in Sounds: forall x: S(x)"
    )
    adapted = fol.adapt(fol.parse(source), {"Class": ["Dog"]})
    assert adapted.sets["Sounds"] == ("Barks",) and "Purrs" not in adapted.symbols
