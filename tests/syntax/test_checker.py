import copy
import pickle

import pytest

import fol
from fol.errors import OptionError
from fol.syntax import core, declarations, parse_aggregator, parse_query, require_positive_weight, show

PRELUDE = """
domain Box
domain Person = {anna, bob, cy}
relation Pair(Box, Box)
relation Knows(Person, Person) = {(anna, bob), (cy, anna), (anna, bob)}
family Class(Box) = {Dog, Cat, Shirt, Hat}
family Rel(Box, Box) on Pair = {ride, `next to`}
family Digit(_) = 3
func height(Person)
const centre
set Clothes = {Hat, Shirt}
set Pets = Class - Clothes
set Nothing = {}
def Rider(x) := exists[max] y where Pair(x, y): ride(x, y)
def Linked(a, b) := Pair(a, b) & a != b
def Near(a) := R(a, c)
"""

EXPANSIONS = {
    "forall x: P(x)": "forall x in Thing: P(x)",
    "forall x, y in D, z: S(x, y, z)": "forall x, y in D, z in Thing: S(x, y, z)",
    "forall x, k: Class(x, k)": "forall x in Box, k in Class: Class(x, k)",
    "forall x: Class(x, Cat) & Class(x, 0)": "forall x in Box: Cat(x) & Dog(x)",
    "forall x: Clothes(x) | Nothing(x)": "forall x in Box: (Hat(x) | Shirt(x)) | false",
    "forall p: height(detach(p)) > -1": "forall p in Person: height(detach(p)) > -1",
    "forall s: Dog(s.image) & Dog(f(s))": "forall s in Thing: Dog(s.image) & Dog(f(s))",
    "forall y: Rider(y)": "forall y in Box: exists[max] y_1 in Box where Pair(y, y_1): ride(y, y_1)",
    "Rider(y_1)": "exists[max] y_2 in Box where Pair(y_1, y_2): ride(y_1, y_2)",
    "forall c: Near(c)": "forall c_1 in Thing: R(c_1, c)",
    "forall x, y where Linked(x, y): ride(x, y)": "forall x, y in Box where Pair(x, y) & x != y: ride(x, y)",
    "forall x: P(x) & exists x: Dog(x)": "forall x in Thing: P(x) & (exists x_1 in Box: Dog(x_1))",
    "(exists x: P(x)) & exists x: Dog(x)": "(exists x in Thing: P(x)) & (exists x in Box: Dog(x))",
    "exists[sum] k in Clothes: Class(centre, k)": "exists[sum] k in {Hat, Shirt}: Class(centre, k)",
    "exists[hmean] p in {cy, anna}: P(p)": "exists[pmean(-1)] p in {cy, anna}: P(p)",
    "forall (a, b) in D: P(a) & exists (a, _) in D: S(a, b, row(a))": (
        "forall (a, b) in D: P(a) & (exists (a_1, _) in D: S(a_1, b, row(a_1)))"
    ),
    "A xor B": "~(A <-> B)",
    "at_most_one(A, B, C)": "~(A & B) & ~(A & C) & ~(B & C)",
    "exactly_one(Pets(centre))": "~(Dog(centre) & Cat(centre)) & (Dog(centre) | Cat(centre))",
    "at_most_one(Digit(k))": (
        "~(Digit(k, 0) & Digit(k, 1)) & ~(Digit(k, 0) & Digit(k, 2)) & ~(Digit(k, 1) & Digit(k, 2))"
    ),
    "at_most_one(~Pets(k), A)": "~(~(Dog(k) | Cat(k)) & A)",
    "forall x where detach(G(x)): detach(P(x))": "forall x in Thing where G(x): detach(P(x))",
    "(-centre[1] ~= 0 - 2)": "(-centre[1] ~= 0 - 2)",
    "forall[pmean_error(p)] x: x.a % 2 = 1.0": "forall[pmean_error(p)] x in Thing: x.a % 2 = 1.0",
}


def formulas(text):
    return [axiom.formula for axiom in fol.parse(PRELUDE + text).axioms]


def shown(text):
    knowledge = fol.parse(PRELUDE + text)
    return {axiom.name: show(axiom.formula, knowledge.symbols) for axiom in knowledge.axioms}


@pytest.mark.parametrize("text", EXPANSIONS)
def test_expansion(text):
    knowledge = fol.parse(PRELUDE + text)
    formula = knowledge.axioms[0].formula
    assert not knowledge.warnings
    assert show(formula, knowledge.symbols) == EXPANSIONS[text]
    assert fol.parse(declarations(knowledge) + EXPANSIONS[text]).axioms[0].formula == formula


def test_the_checked_form():
    row = core.Variable("(image, label)", "Train", columns=2)
    label = core.Variable("k", "Class", among=(3, 2))
    body = core.Implies(
        core.Atom("Class", (core.Field(row, 0), label)),
        core.Atom("Class", (core.Field(row, 0), core.Individual("Class", 1))),
    )
    guard = core.Comparison("=", core.Field(row, 1), label)
    text = "forall (image, label) in Train, k in Clothes where label = k: Class(image, k) -> Cat(image)"
    assert formulas(text) == [core.Quantifier("forall", (row, label), guard, body)]


@pytest.mark.parametrize(
    ("text", "by_rows"),
    [
        ("forall x, y: x = y", True),
        ("forall x in Person: x != anna", True),
        ("forall x, y: x = y & Dog(x) & Dog(y)", True),
        ("forall x, y: x = y & Dog(x)", False),
        ("forall x, y: x < y", False),
        ("forall x: x = centre", False),
        ("forall k in Class: k = Dog", False),
    ],
)
def test_equality_in_one_domain_compares_rows(text, by_rows):
    body = formulas(text)[0].body
    comparison = body.operands[0] if isinstance(body, core.And) else body
    assert isinstance(comparison.left, core.Row) == by_rows


def test_a_name_does_not_carry_its_domain_to_the_next_axiom():
    found = formulas("forall x: Dog(x)\nforall x: P(x)\nforall x: Knows(x, x)\nforall x: Dog(x)")
    assert [formula.variables[0].domain for formula in found] == ["Box", "Thing", "Person", "Box"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "n: for C in Clothes, p in {P, Q}: C(k) & p",
            {
                "n[Hat,P]": "Hat(k) & P",
                "n[Hat,Q]": "Hat(k) & Q",
                "n[Shirt,P]": "Shirt(k) & P",
                "n[Shirt,Q]": "Shirt(k) & Q",
            },
        ),
        ("for A, B in Clothes where A < B: A(k) -> B(k)", {"#1[Hat,Shirt]": "Hat(k) -> Shirt(k)"}),
        ("for A in Pets, B in {Cat} where A != B: P(A, B)", {"#1[Dog,Cat]": "P(Dog, Cat)"}),
        ("for a, b in Person where a + 2 = b | false: P(a, b)", {"#1[anna,cy]": "P(anna, cy)"}),
        ("for a in Person where ~(a > anna -> a = cy): P(a)", {"#1[bob]": "P(bob)"}),
        ("for (r, s) in {(up, down)}: r <-> s", {"#1[up,down]": "up <-> down"}),
        ("for d in Digit where d > 1: d(k) & k = d", {"#1[2]": "Digit(k, 2) & k = 2"}),
        ("for D in {Near, Pets}: D(k)", {"#1[Near]": "R(k, c)", "#1[Pets]": "Dog(k) | Cat(k)"}),
        ("for S in {Pets}: at_most_one(S(k))", {"#1[Pets]": "~(Dog(k) & Cat(k))"}),
        ("for S in {Pets}: forall x in S: P(x)", {"#1[Pets]": "forall x in {Dog, Cat}: P(x)"}),
        ("for a in {anna}: forall anna: P(a, anna)", {"#1[anna]": "forall anna_1 in Thing: P(anna, anna_1)"}),
    ],
)
def test_for(text, expected):
    assert list(shown(text).items()) == list(expected.items())


def test_statements():
    text = "A\n@weight(w) @each\n@sample(8) @fixed\nn: for C in Pets: forall x: C(x)\n@weight(0) B"
    first, second, third, last = fol.parse(PRELUDE + text).axioms
    assert (first.name, last.name) == ("#1", "#3")
    assert (first.statement.weight, last.statement.weight) == (None, 0)
    assert second.statement is third.statement
    shared = second.statement
    assert (shared.name, shared.weight, shared.each, shared.sample, shared.fixed) == ("n", "w", True, 8, True)


def test_symbols():
    text = "@weight(w) forall x: G(x) -> exists[pmean(p)] y in D where G(y): f(x, y) ~= k & Dog(k)"
    symbols = fol.parse(PRELUDE + text).symbols
    assert {name: (symbol.role, symbol.signature) for name, symbol in symbols.items()} == {
        **dict.fromkeys(["Box", "Person", "Thing", "D"], ("domain", ())),
        **dict.fromkeys(["centre", "c", "k"], ("constant", ())),
        **dict.fromkeys(["~=", "R"], ("predicate", (None, None))),
        "Pair": ("relation", ("Box", "Box")),
        "Knows": ("relation", ("Person", "Person")),
        "G": ("relation", (None,)),
        "Class": ("family", ("Box",)),
        "Rel": ("family", ("Box", "Box")),
        "Digit": ("family", (None,)),
        "height": ("function", ("Person",)),
        "f": ("function", (None, None)),
        "w": ("weight", ()),
        "p": ("exponent", ()),
    }
    assert symbols["Knows"].tuples == ((0, 1), (2, 0), (0, 1))
    assert (symbols["Rel"].on, symbols["Rel"].members) == ("Pair", ("ride", "next to"))
    assert (symbols["Digit"].size, symbols["Person"].size, symbols["Box"].size) == (3, 3, None)
    assert symbols["Class"].span.line == PRELUDE.count("\n") + 1


def test_declarations_may_follow_their_use():
    text = "forall x, y where Linked(x, y): ride(x, y) -> Rider(x) & Pets(y)"
    backwards = "\n".join(reversed((PRELUDE + text).splitlines()))
    assert [axiom.formula for axiom in fol.parse(backwards).axioms] == formulas(text)


def test_a_label_may_have_the_name_of_a_domain():
    knowledge = fol.parse("domain Box\nfamily Class(Box) = {Cup, Box}\nforall x in Box: Box(x)")
    assert knowledge.axioms[0].formula.body.arguments[1] == core.Individual("Class", 1)


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("forall x, y where Pair(x, y): ride(x, y)", False),
        ("forall x, y where Linked(x, y) & G(x): exists z: ride(x, y) & P(z)", False),
        ("forall x, y where Pair(y, x): ride(x, y)", True),
        ("forall x, y where Pair(x, y) | G(x): ride(x, y)", True),
        ("forall x, y: (exists z where Pair(x, y): P(z)) & ride(x, y)", True),
    ],
)
def test_an_on_atom_needs_a_guard(text, warns):
    assert bool(fol.parse(PRELUDE + text).warnings) == warns


def test_str_means_the_same_and_ignores_layout():
    text = PRELUDE + "\n".join(EXPANSIONS)
    knowledge = fol.parse(text)
    again = fol.parse(str(knowledge))
    assert [(a.name, a.formula) for a in again.axioms] == [(a.name, a.formula) for a in knowledge.axioms]
    assert str(fol.parse(text.replace(": ", " :  # note\n\t").replace("\n", "\r\n"))) == str(knowledge)


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_knowledge_base_can_be_copied(twin_of):
    knowledge = fol.parse(PRELUDE + "for C in Pets: forall x: C(x)\n" + "(A & " * 200 + "B" + ")" * 200)
    twin = twin_of(knowledge)
    assert str(twin) == str(knowledge)
    assert twin.axioms[0].formula == knowledge.axioms[0].formula
    assert twin.axioms[0].statement is twin.axioms[1].statement
    assert parse_query(twin, "x: Rider(x)").formula == parse_query(knowledge, "x: Rider(x)").formula


@pytest.mark.parametrize(
    ("text", "head"),
    [
        ("exists y: Knows(anna, y)", []),
        ("x: Rider(x)", [("x", "Box")]),
        ("y, x in Person, k: P(x, y) & Class(centre, k)", [("y", "Person"), ("x", "Person"), ("k", "Class")]),
        ("(a, b) in D: P(a, b)", [("(a, b)", "D")]),
    ],
)
def test_the_head_of_a_query(text, head):
    assert [
        (variable.name, variable.domain) for variable in parse_query(fol.parse(PRELUDE), text).head
    ] == head


def test_a_query_leaves_the_knowledge_base_as_it_is():
    knowledge = fol.parse(PRELUDE + "P(centre)")
    before = dict(knowledge.symbols)
    assert parse_query(knowledge, "x: New(x)").symbols.keys() == {*before, "New", "Thing"}
    assert knowledge.symbols == before
    for wrong in ("P(centre, centre)", "exists x where P(x): true", "x: Dog(x"):
        with pytest.raises(fol.SourceError, match="<query>"):
            parse_query(knowledge, wrong)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gmean", ("pmean", 0)),
        (" pmean_error( -2.5 )", ("pmean_error", -2.5)),
        ("pmean(p)", ("pmean", "p")),
        ("max", ("max",)),
    ],
)
def test_aggregator_options(text, expected):
    assert parse_aggregator(text) == core.AggregatorSpec(*expected)


@pytest.mark.parametrize(
    "text", ["", "avg", "pmean", "max(2)", "pmean(2", "pmean(1e999)", "min\nmax", 2, None]
)
def test_a_wrong_aggregator_option_lists_the_right_ones(text):
    with pytest.raises(OptionError, match=r"pmean\(p\).*prob_sum"):
        parse_aggregator(text)


def test_weights_that_are_all_zero_are_read_but_give_no_sat():
    knowledge = fol.parse("@weight(0) P\n@weight(0.0) Q")
    assert [axiom.statement.weight for axiom in knowledge.axioms] == [0, 0]
    assert not knowledge.warnings
    with pytest.raises(fol.SourceError, match=r"every axiom has weight 0\n.*:1:1(.|\n)*a positive weight"):
        require_positive_weight(knowledge)


def test_counting_too_few_formulas_warns_and_keeps_its_meaning():
    knowledge = fol.parse("at_most_one(A) & exactly_one(A) & exactly_one()")
    assert show(knowledge.axioms[0].formula, knowledge.symbols) == "true & A & false"
    assert len(knowledge.warnings) == 3
