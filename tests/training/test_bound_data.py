"""Resuming compares the data bound in fol.compile, and never writes to it."""

import numpy as np
import pytest
import torch
from torch import nn

import fol
from tests.training.models import SOURCE, assert_same_weights, make_batch

POINTS, LABELS = make_batch()["Sample"].values()


def holding(labels=LABELS, points=POINTS, **more):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 2))
    sample = {"point": points, "label": labels, **more}
    return fol.compile(SOURCE, {"Class": fol.logits(network), "Sample": sample})


def assert_resumes(make, path, **options):
    fol.fit(make(), steps=2, checkpoint=path, **options)
    resumed, unbroken = make(), make()
    fol.fit(resumed, steps=4, checkpoint=path, **options)
    fol.fit(unbroken, steps=4, **options)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("kind", ["tensor", "array", "memmap"])
def test_corrected_labels_are_refused_and_kept(tmp_path, kind):
    fol.fit(holding(1 - LABELS), steps=2, checkpoint=tmp_path / "run.pt")
    np.save(tmp_path / "labels.npy", LABELS.numpy())
    mapped = np.load(tmp_path / "labels.npy", mmap_mode="r+")
    labels = {"tensor": LABELS.clone(), "array": np.array(mapped), "memmap": mapped}[kind]
    theory = holding(labels)
    with pytest.raises(fol.CheckpointError, match=r"bound to `Sample` \(`.*label`\) has other values"):
        fol.fit(theory, steps=4, checkpoint=tmp_path / "run.pt")
    assert labels.tolist() == np.load(tmp_path / "labels.npy").tolist() == LABELS.tolist()
    torch.testing.assert_close(theory.state_dict(), holding().state_dict(), rtol=0, atol=0)


def test_a_theory_inside_a_model_is_checked_too(tmp_path):
    def train(value):
        groundings = {"P": fol.nn.MLP(1), "a.b/c": torch.full((2, 1), value)}
        model = nn.ModuleList([fol.compile("forall x in `a.b/c`: P(x)", groundings)])
        fol.fit(model, steps=2, loss=lambda model, _: model[0](), checkpoint=tmp_path / "run.pt")

    train(1.0)
    with pytest.raises(fol.CheckpointError, match=r"bound to `a\.b/c`"):
        train(torch.nan)


def test_equal_data_is_not_written_to_under_any_name(tmp_path):
    points = POINTS.clone()

    def make():
        theory = holding(points=points)
        theory.register_buffer("alias", points[:5])
        return theory

    assert_resumes(make, tmp_path / "run.pt")
    assert points._version == 0


def test_padding_and_expanded_tensors_resume_and_batch_norm_is_restored(tmp_path):
    def make():
        theory = holding(torch.ones(1, dtype=torch.int64).expand(20), padded=torch.full((20,), torch.nan))
        theory.register_buffer("positions", torch.arange(3).expand(4, 3))
        return theory

    assert_resumes(make, tmp_path / "run.pt")


def test_a_bound_view_of_a_parameter_follows_it(tmp_path):
    def make():
        logits = nn.Parameter(torch.tensor([0.5, -1.0]))
        groundings = {"P": fol.logits(logits), "Q": fol.logits(logits.detach())}
        return fol.compile("forall x: P(x) & Q(x)", groundings)

    assert_resumes(make, tmp_path / "run.pt")


def test_a_bound_tensor_that_the_optimizer_trains_is_a_weight(tmp_path):
    def train(steps, path):
        points = POINTS.clone().requires_grad_()
        theory = holding(points=points)
        fol.fit(theory, steps=steps, optimizer=lambda p: torch.optim.Adam([*p, points]), checkpoint=path)
        return theory

    train(2, tmp_path / "run.pt")
    assert_same_weights(train(4, tmp_path / "run.pt"), train(4, None))


@pytest.mark.parametrize("other", [{"E": [(0, 2)]}, {"w": 3}])
def test_a_changed_list_or_number_is_refused(tmp_path, other):
    def run(steps, **changed):
        bound = {"P": torch.nn.Parameter(torch.full((3,), 0.5)), "E": [(0, 1)], "w": 2} | changed
        theory = fol.compile("@weight(w) forall x, y where E(x, y): P(x) -> P(y)", bound)
        return fol.fit(theory, steps=steps, checkpoint=tmp_path / "run.pt")

    run(1)
    with pytest.raises(fol.CheckpointError, match=f"bound to `{next(iter(other))}` has other values"):
        run(2, **other)
    assert run(2).step == 2
