"""Whatever the text, reading it gives a result that prints back, or located errors."""

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import fol
from fol.errors import Source
from fol.syntax import declarations, show
from fol.syntax.printing.formatter import format_source

PRELUDE = """domain D = {a, b}
family F(D) = {A, B}
family N(_) = 2
relation R(D, D) = {(a, b)}
pred P(_) on G
set S = {B, A}
def E(x) := exists y where R(x, y): S(y) & Q(c)
"""
WORDS = """forall exists ∀ for in where not xor true domain pred family relation func const set def include on
a b c x y A B D E F G N P Q R S _ `a``b` row detach exactly_one pmean max 0 1 2.5 "f" @weight @each @sample @
( ) ( ) [ ] { } , , : : := . ~ & | -> <-> = != < ~= + - * ` " # ^ é""".split()  # noqa: SIM905

words = st.sampled_from([*WORDS, "\n", "\n"])


def joined(template, *parts):
    return st.tuples(*parts).map(lambda texts: template.format(*texts))


def one_of(choices):
    return st.sampled_from(choices.split(";"))


terms = st.recursive(
    one_of("x;y;x;y;a;c;k;1;0.5;row(a)"),
    lambda term: (
        joined("({} {} {})", term, one_of("+;-;*;%"), term)
        | st.one_of([joined(form, term) for form in ("-{}", "f({})", "detach({})", "f({}).k", "c[f({})]")])
    ),
    max_leaves=3,
)
atoms = (
    joined("{}({})", one_of("A;E;P;Q;S"), terms)
    | joined("{}({}, {})", one_of("R;N;T"), terms, terms)
    | joined("{} {} {}", terms, one_of("=;≠;<;≈"), terms)
    | one_of("true;U;exactly_one(F(x));at_most_one(S(y), U)")
)
heads = one_of(
    "∀x ;∃x, y ;exists[pmean(-2)] y: ;forall x in D where R(x, y) & x != y:\n;forall (x, y) in W: ;"
    "exists[sum] z in S: F(x, z) & ;forall y where G(y): # note\n"
)
formulas = st.recursive(
    atoms,
    lambda formula: (
        joined("{} {} {}", formula, one_of("&;∨;\n->;<->\n;xor"), formula)
        | joined("{}{}", heads | one_of("~;not "), formula)
        | joined("{}({})", one_of(";detach"), formula)
    ),
    max_leaves=6,
)
axioms = joined(
    "{}forall x, y: {}", one_of(";n: ;@weight(2)\n;for k in D: ;for Q in S where Q > B: "), formulas
)


def fuzz(examples):
    options = settings(
        max_examples=examples, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    return lambda test: seed(0)(options(test))


def meaning(knowledge):
    return [(axiom.name, axiom.formula) for axiom in knowledge.axioms]


def read(text):
    try:
        knowledge = fol.parse(text)
    except fol.SourceError as error:
        assert "^" in str(error)
        assert all(0 <= d.span.start <= d.span.end <= len(d.span.source.text) for d in error.diagnostics)
        return
    assert meaning(fol.parse(str(knowledge))) == meaning(knowledge)
    for axiom in knowledge.axioms:
        again = fol.parse(declarations(knowledge) + show(axiom.formula, knowledge.symbols))
        assert again.axioms[0].formula == axiom.formula


@fuzz(300)
@given(st.text())
def test_any_text(text):
    read(text)


@fuzz(500)
@given(st.lists(words, max_size=12), one_of(" ; ;"))
def test_any_tokens(tokens, gap):
    read(PRELUDE + gap.join(tokens))


@fuzz(300)
@given(axioms)
def test_well_formed_axioms(axiom):
    read(PRELUDE + axiom)


@fuzz(500)
@given(axioms, st.randoms(use_true_random=True), words | st.just(""))
def test_a_source_with_one_slip(axiom, random, word):
    text = PRELUDE + axiom
    start = random.randrange(len(text))
    read(text[:start] + word + text[start + random.randrange(3) :])


@fuzz(200)
@given(formulas)
def test_trees_print_back(text):
    formula = fol.parse_formula(text)
    assert fol.parse_formula(str(formula)) == formula


@fuzz(200)
@given(axioms)
def test_formatting_keeps_comments_and_settles(axiom):
    formatted = format_source(Source("a", axiom))
    assert formatted.count("# note") == axiom.count("# note")
    assert format_source(Source("a", formatted)) == formatted
