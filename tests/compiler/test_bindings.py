"""The forms of bindings and options, and the errors for wrong ones."""

import numpy
import pytest
import torch

import fol

HALF = torch.full((3,), 0.5)
EDGES = "forall x, y where E(x, y): P(x) -> P(y)"
FAMILY = "family C(_) = {a, b}\nforall x: a(x)"
ALIGNED = "relation E(Thing, Thing)\npred R(Thing, Thing) on E\nforall x, y where E(x, y): R(x, y)"
MANY = [f"x{at}" for at in range(70)]
SIMPLE = "forall x: P(x)"


@pytest.mark.parametrize(
    ("source", "bindings", "message"),
    [
        (SIMPLE, {"Thing": 3}, "predicate `P` is not bound"),
        (SIMPLE, {"P": torch.sigmoid}, "domain `Thing` is not bound(?s:.*)Thing=data"),
        (SIMPLE, {"P": "half"}, "expected a callable or a table, got a str"),
        (SIMPLE, {"P": HALF.to_sparse()}, "got a sparse one"),
        (f"forall {', '.join(MANY)}: P({') & P('.join(MANY)})", {"P": HALF[:1]}, "70 variables at once"),
        (SIMPLE, {"P": [0.5]}, "got a list(?s:.*)torch.tensor"),
        (SIMPLE, {"P": HALF, "Thing": 4}, r"expected 4 entries along axis 0, .*`Thing`, got .* shape \[3\]"),
        (SIMPLE, {"P": torch.rand(3, 2)}, r"a table with 1 axes .* shape \[3, 2\]"),
        (SIMPLE, {"P": HALF * 3}, r"truths in \[0, 1\], got the value 1.5(?s:.*)fol.logits"),
        (SIMPLE, {"P": fol.logits(HALF * torch.nan)}, "expected logits, got NaN"),
        (SIMPLE, {"P": fol.logits(HALF, softmax=True)}, "a softmax runs over the members of a family"),
        (SIMPLE, {"Thing": HALF, "P": lambda x: x[:2]}, r"shape \[3\] for 3 rows, got .* \[2\]"),
        (SIMPLE, {"Thing": HALF, "P": lambda x: None}, "got None"),
        (SIMPLE, {"Thing": {"a": HALF, "b": HALF[:2]}, "P": HALF}, r"the lengths \[2, 3\]"),
        (SIMPLE, {"Thing": -1, "P": torch.sigmoid}, "the number -1"),
        (SIMPLE, {"Thing": torch.tensor([2, 0, 1]), "P": HALF}, r"row or its value(?s:.*)row\(x\)"),
        (FAMILY, {"C": torch.rand(3, 5)}, "a last one for its 2 members"),
        (FAMILY, {"a": HALF}, "`a` belongs to the family `C`"),
        (FAMILY, {"C": fol.logits(torch.full((1, 2), -torch.inf), softmax=True)}, "no softmax"),
        (EDGES, {"P": HALF, "E": torch.tensor([[0, 1], [1, 2], [2, 0]])}, r"shape \[3, 2\](?s:.*)`.T`"),
        (EDGES, {"P": HALF, "E": [(0, 3)]}, "rows of `Thing`, which has 3, as argument 2, got row 3"),
        (EDGES, {"P": HALF, "E": [(0, -1)]}, "from 0 on, got -1"),
        (EDGES, {"P": HALF, "E": [(0, 1, 2)]}, "tuples of 2 row numbers"),
        (EDGES, {"P": HALF, "E": torch.rand(3, 3)}, "a relation is crisp"),
        (EDGES, {"P": HALF, "E": lambda x, y: x * 0.5}, "expected bools"),
        (
            EDGES,
            {"P": HALF[:2], "E": torch.tensor([[0, 1], [1, 1]])},
            r"could be either(?s:.*)\.bool\(\).*fol.tuples",
        ),
        (ALIGNED, {"Thing": 3, "E": [(0, 1), (0, 1)], "R": HALF[:2]}, "without repeats"),
        (ALIGNED, {"Thing": 3, "E": [(0, 1)], "R": HALF}, "one for each tuple of `E`"),
        (ALIGNED, {"Thing": 3, "E": torch.eq, "R": HALF}, "has no order"),
        ("forall t: P(t) -> P(t - 1)", {"P": HALF}, "an index from 0 to 2, got -1"),
        ("forall t: P(t * 0.5)", {"P": HALF, "Thing": 3}, "must be an integer"),
        ("forall s: s.lable > 0", {"Thing": {"label": HALF}}, "no field `lable`(?s:.*)did you mean `label`"),
        ("forall s: s.label > 0", {"Thing": 3}, "needs a dict"),
        ("forall x: x > 0", {"Thing": torch.rand(3, 2)}, "one number per individual"),
        ("forall x: x[2] > 0", {"Thing": torch.rand(3, 2)}, "index 2 is out of range"),
        ("forall x: 6 % x = 0", {"Thing": 3}, "an integer 0"),
        ("forall x: x ~= c", {"Thing": torch.rand(3, 2), "c": HALF}, "do not fit together"),
        ("forall x: x ~= c", {"Thing": HALF, "c": torch.nan}, "got NaN"),
        ("forall (a, b) in D: a < b", {"D": HALF}, "a tuple of 2 tensors"),
        (
            "domain D = {a, b}\nforall x in D: P(x)",
            {"D": 3, "P": torch.sigmoid},
            "2 rows, one for each named",
        ),
        ("@weight(w) forall x: P(x)", {"P": HALF, "w": -1}, "at least 0, got -1"),
        ("@weight(w) forall x: P(x)", {"P": HALF, "w": 0}, "every axiom has the weight 0"),
        ("forall[pmean(p)] x: P(x)", {"P": HALF, "p": HALF}, "one number"),
    ],
)
def test_a_wrong_binding_names_the_cause_and_the_place(source, bindings, message):
    with pytest.raises(fol.BindingError, match=message) as caught:
        fol.compile(source)(bindings)
    assert "^" in str(caught.value)


def test_an_exception_in_a_grounding_says_whose_it_is():
    with pytest.raises(RuntimeError, match=r"predicate `P`, called with a float32 tensor of shape \[3, 2\]"):
        fol.compile(SIMPLE, {"P": torch.nn.Linear(5, 1)})(Thing=torch.rand(3, 2))


def test_a_callable_may_give_a_numpy_array():
    assert fol.compile(SIMPLE, {"P": lambda x: x.numpy()})(Thing=HALF).sat.item() == pytest.approx(0.5)


def test_an_unknown_name_gets_a_near_one():
    with pytest.raises(fol.BindingError, match="did you mean `ride`"):
        fol.compile("forall x: ride(x)", {"rides": HALF})


def test_an_index_error_points_at_its_own_axiom():
    with pytest.raises(fol.BindingError, match=r"2 \| forall t: P\(t \+ 1\)"):
        fol.compile("forall t: P(t)\nforall t: P(t + 1)")(P=HALF)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"logic": "goedel"}, "product, lukasiewicz, godel"),
        ({"logic": "yager(0)"}, "p > 0"),
        ({"implies": "material"}, "reichenbach, lukasiewicz"),
        ({"forall": "average"}, "pmean"),
        ({"forall": torch.mean}, "fol.Aggregator"),
        ({"space": "log", "logic": "lukasiewicz"}, "product or godel"),
        ({"optimize": {"melt"}}, "flatten, roll"),
        ({"memory_budget": "1GB"}, "must be a number"),
        ({"sharded": "Thing"}, "a list of domains"),
        ({"sharded": ["Things"]}, "did you mean `Thing`"),
        ({"logics": "godel"}, "did you mean `logic`"),
    ],
)
def test_a_wrong_option_lists_the_right_ones(options, message):
    with pytest.raises(fol.Error, match=message):
        fol.compile(SIMPLE, **options)


def test_every_form_of_a_relation_gives_the_same():
    table, p = torch.tensor([[0, 1, 0], [0, 0, 1], [0, 0, 0]]), torch.tensor([0.9, 0.5, 0.2])
    index = torch.tensor([[0, 1, 0], [1, 2, 1]]).repeat(1, 2)
    forms = [index, index.int(), index.numpy(), fol.tuples(index), [(0, 1), (1, 2)], {(1, 2), (0, 1)}]
    forms += [table.bool(), table, lambda x, y: y == x + 1]
    theory = fol.compile(EDGES, forall="mean")
    assert [theory(E=form, P=p).loss.item() for form in forms] == pytest.approx([0.425] * len(forms))


def test_numpy_arrays_that_torch_cannot_share():
    backwards = numpy.array([0.25, 0.75])[::-1]
    backwards.flags.writeable = False
    assert fol.compile(SIMPLE).query("x: P(x)", P=backwards).tolist() == [0.75, 0.25]


def test_the_call_wins_over_the_groundings():
    theory = fol.compile(SIMPLE, {"P": HALF})
    assert (theory().sat.item(), theory(P=HALF * 2).sat.item()) == pytest.approx((0.5, 1))


def test_the_keys_of_a_state_dict_are_a_stored_format():
    source = "forall s in `a.b`: train(s.x) & type(row(s)) & `next to`(s.x, c)"
    groundings = {
        "a.b": {"x": torch.rand(3, 1)},
        "train": fol.logits(torch.nn.Linear(1, 1, bias=False)),
        "type": HALF,
    }
    theory = fol.compile(source, {**groundings, "next to": torch.mul, "c": torch.nn.Parameter(torch.ones(1))})
    assert set(theory.state_dict()) == {
        "groundings.g_a%2Eb/x",
        "groundings.g_train.weight",
        "groundings.g_type",
        "groundings.g_c",
    }
    assert theory.double()().sat.dtype == torch.float64


def test_names_never_become_code():
    name = "x): pass\\nimport os #'\" é"
    theory = fol.compile(f"forall x: `{name}`(x)")
    assert theory({name: HALF}).sat.item() == pytest.approx(0.5)
    compile(theory.code({name: HALF}), "generated", "exec")


def test_warnings_of_the_source_are_shown():
    with pytest.warns(fol.SourceWarning, match="y"):
        fol.compile("forall x, y: P(x)")


def test_a_path_is_read(tmp_path):
    (tmp_path / "rules.fol").write_text(SIMPLE)
    assert fol.compile(tmp_path / "rules.fol")(P=HALF).sat.item() == pytest.approx(0.5)


@pytest.mark.parametrize(
    "wrap", ["~({})", "P(x) -> ({})", "({}) <-> P(x)", "exists v@: P(v@) & ({})", "forall v@: P(v@) | ({})"]
)
def test_deep_nesting_compiles(wrap):
    formula = "P(x)"
    for level in range(60):
        formula = wrap.replace("@", str(level)).format(formula)
    assert 0 <= fol.compile(f"forall x: {formula}")(P=torch.tensor([0.3, 0.001])).sat <= 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_groundings_follow_the_theory_to_cuda():
    theory = fol.compile(EDGES, {"P": HALF, "E": [(0, 1)]}).cuda()
    assert theory().sat.is_cuda


@pytest.mark.parametrize(
    ("train", "expected"),
    [
        ([0, 0, 1, 1, 1], [2, 3, 4]),
        ([False, False, True, True, True], [2, 3, 4]),
        ([[0], [0], [1]], [2]),
        ([1, 1], [0, 1]),
        ([0, 0], []),
        ([1], [0]),
        ([(0,), (1,)], [0, 1]),
    ],
)
def test_a_list_of_zeros_and_ones_is_a_mask(train, expected):
    truths = fol.compile("relation Train(D)").query("x in D: Train(x)", D=len(train), Train=train)
    assert truths.nonzero()[:, 0].tolist() == expected


@pytest.mark.parametrize(("size", "train"), [(2, [0, 1]), (1, [0]), (6, [0, 0, 1, 1, 1])])
def test_a_list_that_may_be_a_mask_or_rows_is_refused(size, train):
    with pytest.raises(fol.BindingError, match="could be either"):
        fol.compile("relation Train(D)").query("x in D: Train(x)", D=size, Train=train)


@pytest.mark.parametrize("rows", [1, 2, 3])
@pytest.mark.parametrize("form", [lambda mask: mask, torch.Tensor.tolist, torch.Tensor.numpy])
def test_an_attention_mask_is_a_table_at_every_batch_size(rows, form):
    mask, p = torch.ones(rows, 7, dtype=torch.long), torch.rand(rows, 7)
    mask[0, 4:] = 0
    theory = fol.compile("relation Real(S, T)\nforall s, t where Real(s, t): P(s, t)", forall="mean")
    torch.testing.assert_close(theory(P=p, Real=form(mask)).sat, p[mask == 1].mean())


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("width", [1, 3])
def test_groundings_may_end_in_squeeze(rows, width):
    source = f"family C(_) = {width}\nforall x where E(x): P(f(x)) & C(x, 0)"
    groundings = {
        "E": lambda x: (x[:, :1] > 0).squeeze(),
        "f": lambda x: x.squeeze(),
        "P": lambda x: x.view(rows, width)[:, :1].squeeze(),
        "C": lambda x: x.squeeze(),
    }
    assert fol.compile(source, groundings)(Thing=torch.full((rows, width), 0.5)).sat == 0.25


def test_sets_are_taken_wherever_a_source_is():
    source, sets = "family C(_) = Names\nfor k in C: forall x: k(x)", {"Names": ["a", "b c"]}
    assert fol.compile(source, sets=sets)(C=torch.rand(1, 2)).names == ("#1[a]", "#1[b c]")
    assert list(fol.Enhancer(source, sets=sets).weights) == ["#1[a]", "#1[b c]"]


def test_a_list_of_queries_shares_each_call():
    theory = fol.compile(SIMPLE, {"P": lambda x: torch.rand(len(x))})
    truths, falsities, bound = theory.query(["x: P(x)", "x: ~P(x)", "Q"], Thing=4, Q=0.5)
    torch.testing.assert_close(truths + falsities, torch.ones(4))
    assert bound == 0.5
    with pytest.raises(fol.Error, match="a query is a string"):
        theory.query({"x: P(x)"}, Thing=4)
    with pytest.raises(fol.SourceError, match="`Q` means something else"):
        theory.query(["Q", "x: Q(x)"], Thing=4, Q=0.5)
