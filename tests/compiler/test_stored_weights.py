"""An Enhancer's weights come back to the clauses that they belong to."""

import shutil
from pathlib import Path

import pytest
import torch

import fol

STORED = Path(__file__).with_name("stored")
RULES = ["good: forall x: P(x) -> Q(x)", "@fixed kept: forall x: P(x)", "both: forall x: Q(x) <-> R(x)"]
WEIGHTS = {"good": 3, "kept": 0.5, "both/1": 1, "both/2": 2}


def enhancer(rules=RULES):
    return fol.Enhancer("\n".join(rules))


def stored(name):
    return torch.load(STORED / name, weights_only=True)


def test_a_state_dict_of_0_1_0_loads_by_position():
    layer = enhancer()
    layer.load_state_dict(stored("enhancer_0.1.0.pt"))
    assert layer.weights == WEIGHTS


def test_a_checkpoint_of_0_1_0_resumes(tmp_path):
    path = shutil.copy(STORED / "enhancer_run_0.1.0.pt", tmp_path)
    logits = {name: torch.linspace(-1, 1, 4) * at for at, name in enumerate("PQR")}
    layer = enhancer()
    history = fol.fit(layer, logits, steps=3, loss=lambda m, b: m(b)["Q"].square().sum(), checkpoint=path)
    assert history.steps == [1, 2, 3]
    assert layer.weights["good"] == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize("convert", [dict, lambda state: {key: value.half() for key, value in state.items()}])
def test_stored_weights_follow_their_clauses(convert):
    layer = enhancer([RULES[2], RULES[1], "good: forall y: Q(y) | ~P(y)"])
    layer.load_state_dict(convert(stored("enhancer_with_digests.pt")))
    assert layer.weights == WEIGHTS


def test_unnamed_clauses_twins_and_members_in_another_order():
    rules = ["forall x: a(x) -> b(x)", "forall x: b(x) -> a(x)", "one: forall x: a(x)", "two: forall x: a(x)"]
    saved = torch.nn.Sequential(enhancer(["family C(_) = {a, b}", *rules]))
    saved[0].learned.data = torch.tensor([1.0, 2, 3, 4])
    loaded = torch.nn.Sequential(enhancer(["family C(_) = {b, a}", *rules[::-1]]))
    loaded.load_state_dict(saved.state_dict())
    assert loaded[0].learned.tolist() == [4, 3, 2, 1]


def test_a_changed_clause_is_named_or_left_as_it_was():
    layer, state = enhancer(["good: forall x: Q(x) -> P(x)", *RULES[1:]]), stored("enhancer_with_digests.pt")
    with pytest.raises(RuntimeError, match=r"Missing key.*learned\[good\]"):
        layer.load_state_dict(state)
    layer.load_state_dict(state, strict=False)
    assert layer.weights == WEIGHTS | {"good": 0.5}


def test_weights_that_have_all_faded_load_and_are_no_theory():
    layer = fol.Enhancer("rule: forall x: P(x) -> Q(x)")
    layer.learned.data.fill_(-0.1)
    assert fol.Enhancer(layer.source()).weights == {"rule": 0}
    with pytest.raises(fol.SourceError, match="weight"):
        fol.compile(layer.source())


def test_an_axiom_may_be_named_like_anothers_clause():
    layer = fol.Enhancer("a: forall x: P(x) <-> Q(x)\n@weight(2) `a/1`: forall x: P(x) | Q(x)")
    assert fol.Enhancer(layer.source()).weights == layer.weights == {"a//1": 0.5, "a/2": 0.5, "a/1": 2}


def test_state_dicts_can_be_averaged():
    layer, state = enhancer(), stored("enhancer_with_digests.pt")
    layer.load_state_dict({key: sum([value] * 3) / 3 for key, value in state.items()})
    assert layer.weights == WEIGHTS
