"""A network behind a crisp comparison gets no gradient, and `fit` says so."""

import pytest
import torch
from torch import nn

import fol

DATA = {"Thing": torch.linspace(-1, 1, 8).reshape(4, 2)}
LIMIT = "limit: forall x: speed(x) <= 0.5\n"


def compile_with(source, **groundings):
    torch.manual_seed(0)
    usual = {"speed": nn.Linear(2, 1), "Fast": fol.nn.MLP(2), "Known": torch.ones(4), **groundings}
    return fol.compile(source, {name: usual[name] for name in usual if name in source})


@pytest.mark.parametrize(
    "source",
    [
        LIMIT,
        "limit: forall x where speed(x) > 0: Known(x)",
        "def Slow(x) := speed(x) * 2 < 1\nlimit: exists x: Slow(x) & Known(x)",
    ],
)
@pytest.mark.parametrize("options", [{}, {"l2": 0.1}, {"loss": lambda theory, batch: -theory(batch).sat}])
def test_it_is_an_error_if_nothing_can_train(source, options):
    theory = compile_with(source)
    with pytest.raises(fol.TrainingError, match=r"`limit` cannot train `speed`: a crisp comparison"):
        fol.fit(theory, DATA, steps=100, **options)
    torch.testing.assert_close(theory.state_dict(), compile_with(source).state_dict(), rtol=0, atol=0)


def test_learned_individuals_and_constants_count_as_networks_do():
    groundings = {"Thing": nn.Parameter(torch.ones(3, 2)), "top": nn.Parameter(torch.ones(()))}
    with pytest.raises(fol.TrainingError, match="cannot train `Thing`, `top`"):
        fol.fit(fol.compile("const top\nforall x: x[0] < top", groundings), steps=1)


def test_a_network_bound_in_the_call_is_found():
    model = nn.ModuleDict({"theory": fol.compile(LIMIT), "speed": nn.Linear(2, 1)})
    with pytest.raises(fol.TrainingError, match="`limit` cannot train `speed`"):
        fol.fit(model, DATA, steps=1, loss=lambda model, batch: model["theory"](batch, speed=model["speed"]))


@pytest.mark.parametrize(
    "source",
    [
        LIMIT + "forall x: Fast(x)",
        LIMIT + "forall x: speed(x) ~= x[0]",
        "limit: forall x where speed(x) > -9: Fast(x)",
        "limit: forall x: speed(x) > -9 -> Fast(x)",
    ],
)
def test_it_is_one_warning_if_the_rest_trains(source):
    with pytest.warns(fol.SourceWarning, match="`limit` cannot train `speed`") as caught:
        history = fol.fit(compile_with(source), DATA, steps=5)
    assert len(caught) == 1
    assert history.losses[-1] < history.losses[0]


@pytest.mark.parametrize(
    ("source", "groundings"),
    [
        ("forall x where speed(x) > -9: Fast(x)", {"speed": nn.Linear(2, 1).requires_grad_(False)}),
        ("forall x where detach(speed(x)) > -9: Fast(x)", {}),
        ("forall x where speed(x) > -9: Fast(x)\nforall x: speed(x) ~= x[0]", {}),
        ("forall x where x[0] > -9: Fast(x)", {}),
        ("@weight(0)\n" + LIMIT + "forall x: Fast(x)", {}),
    ],
)
def test_what_is_plainly_meant_trains_without_a_word(source, groundings):
    history = fol.fit(compile_with(source, **groundings), DATA, steps=5)
    assert history.losses[-1] < history.losses[0]


def test_a_network_that_learns_in_another_way_may_guard():
    speed, source = nn.Linear(2, 1), "forall x where speed(x) > -9: Fast(x)"
    shared = compile_with(source, speed=speed, Fast=lambda x: speed(x).sigmoid())
    through_a_lambda = fol.fit(shared, DATA, steps=5)
    through_the_loss = fol.fit(
        compile_with(source, speed=speed),
        DATA,
        steps=5,
        loss=lambda theory, batch: theory(batch).loss + speed(batch["Thing"]).square().mean(),
    )
    assert all(history.losses[-1] < history.losses[0] for history in (through_a_lambda, through_the_loss))
