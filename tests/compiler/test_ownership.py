"""What fol keeps never leaks out, and what the user owns is never written to."""

import numpy
import pytest
import torch

import fol

EDGES = {"D": 3, "E": [(0, 1), (1, 1)]}


@pytest.mark.parametrize(
    ("source", "bindings"),
    [
        ("relation E(D, D)\nforall x, y in D where E(x, y): x != y\nforall x in D: ~E(x, x)", EDGES),
        ("relation E(D, D)\nexists x, y in D: E(x, y)", EDGES),
        ("true", {}),
        ("A", {"A": torch.tensor(0.25)}),
        ("~A", {"A": torch.tensor([0.25])}),
    ],
)
@pytest.mark.parametrize("member", ["sat", "loss", "truths", "log_sat"])
def test_editing_a_result_changes_nothing_else(source, bindings, member):
    theory = fol.compile(source)

    def read(result):
        return [result.sat.item(), result.loss.item(), *result.truths.tolist()]

    before, edited = read(theory(bindings)), theory(bindings)
    getattr(edited, member).add_(5)
    assert read(theory(bindings)) == before
    assert sum(a != b for a, b in zip(read(edited), before, strict=True)) <= len(edited.truths)


@pytest.mark.parametrize("sat", ["pmean_error(3)", "hmean", "max", "prod"])
@pytest.mark.parametrize("space", ["linear", "log"])
def test_another_loss_can_be_added_in_place(sat, space):
    theory, p = fol.compile("forall x: P(x)\nexists x: P(x)", sat=sat, space=space), torch.rand(4)
    loss = theory(P=p.requires_grad_()).loss
    loss += p.sum()
    torch.testing.assert_close(
        torch.autograd.grad(loss, p)[0], torch.autograd.grad(theory(P=p).loss, p)[0] + 1
    )


def test_editing_an_answer_changes_no_later_one():
    theory = fol.compile("relation E(D, D)")
    theory.query("x, y in D: E(x, y)", EDGES).fill_(7)
    assert theory.query("x, y in D: E(x, y)", EDGES).tolist() == [[0, 1, 0], [0, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    "source",
    [
        "forall x in D: P(x)",
        "forall x, y in D where E(x, y): P(y)",
        "P(1)",
        "P(1.0)",
        "forall x in D: P(x + 1)",
    ],
)
def test_a_callable_may_edit_the_numbers_that_fol_made(source):
    def edits(rows):
        rows += 10
        return rows / 100

    bindings = {name: value for name, value in EDGES.items() if f"{name}" in source}
    theory, pure = (fol.compile(source, {"P": p}) for p in (edits, lambda rows: (rows + 10) / 100))
    assert [theory(bindings).sat for _ in range(3)] == [pure(bindings).sat] * 3


def test_an_own_aggregator_may_edit_its_arguments():
    editing = fol.Aggregator(
        "editing", lambda values, weights: values.mul_(weights.mul_(0.5)).mean(-1), {"weighted"}
    )
    p = torch.full((2,), 0.5)
    theory = fol.compile("forall x: P(x)\n@weight(2) true", forall=editing, sat=editing)
    assert len({theory(P=p).sat.item() for _ in range(3)}) == 1
    assert p.tolist() == [0.5, 0.5]


def test_the_parameters_of_an_own_aggregator_are_read_in_each_call_of_a_crisp_theory():
    scale = torch.tensor(1.0)
    theory = fol.compile("forall x in D: x > 0", forall=fol.Aggregator("own", lambda v: v.mean(-1) * scale))
    first = theory(D=2).sat.item()
    scale.fill_(0.5)
    assert (first, theory(D=2).sat.item()) == (0.5, 0.25)


ARRAYS = {
    "whole": lambda array: array.ravel(),
    "column": lambda array: array[:, 0],
    "backwards": lambda array: array[::-1, 0],
    "read-only": lambda array: numpy.broadcast_to(array[:, 0], 3),
    "field": lambda array: array.view([("p", "f8"), ("flag", "i1"), ("rest", "V7")])["p"][:, 0],
}


@pytest.mark.parametrize("form", ARRAYS)
def test_a_bound_array_is_read_as_it_is_now(form):
    array = numpy.full((3, 2), 0.5)
    theory = fol.compile("forall x: P(x)", {"P": ARRAYS[form](array)})
    theory()
    array[:] = 0.9
    assert theory().sat.item() == pytest.approx(0.9)
    assert set(theory.state_dict()["groundings.g_P"].tolist()) == {0.9}


@pytest.mark.parametrize("own", [numpy.full(3, 0.5), torch.full((3,), 0.5), torch.tensor([0.5]).expand(3)])
def test_loading_a_state_dict_leaves_bound_data_alone(own):
    theory = fol.compile("forall x: P(x)", {"P": own})
    theory.load_state_dict({"groundings.g_P": torch.full((3,), 0.25)})
    assert own.tolist() == [0.5] * 3
    assert theory().sat.item() == pytest.approx(0.25)


def test_data_stays_shared_if_a_state_dict_holds_the_same():
    own = torch.full((3,), 0.5)
    theory = fol.compile("forall x: P(x)", {"P": own})
    theory.load_state_dict({"groundings.g_P": own.clone()})
    own.fill_(1)
    assert theory().sat == 1


@pytest.mark.parametrize(
    "source", ["forall x: P(x)", "forall x: P(x.v) | Q(x.v)", "forall x: P(f(x)) | Q(f(x))"]
)
def test_a_network_that_works_in_place_changes_neither_the_data_nor_another_atom(source):
    def truth(inplace):
        data = torch.tensor([-1.0, 2.0])
        first = torch.nn.Sequential(torch.nn.ReLU(inplace), torch.nn.Sigmoid())
        groundings = {"P": first, "Q": torch.sigmoid, "f": torch.clone}
        theory = fol.compile(source, {name: g for name, g in groundings.items() if f"{name}(" in source})
        return theory(Thing={"v": data} if ".v" in source else data).sat.item(), data.tolist()

    assert truth(inplace=True) == truth(inplace=False)


def test_a_bound_view_of_a_parameter_follows_it_after_loading():
    vectors = torch.nn.Embedding(4, 2)
    theory = fol.compile("forall x: x ~= f(3)", {"Thing": vectors.weight[:3], "f": vectors})
    theory.load_state_dict({key: value + 1 for key, value in theory.state_dict().items()})
    assert theory.state_dict()["groundings.g_Thing"].data_ptr() == vectors.weight.data_ptr()
