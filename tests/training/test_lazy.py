"""Modules that get their shapes from their first batch."""

import pytest
import torch
from torch import nn

import fol
from tests.training.models import SOURCE, make_batch, make_loader


def network(width=4):
    return nn.Sequential(
        *(nn.Unflatten(1, (1, 2)), nn.LazyConv1d(3, 1), nn.LazyInstanceNorm1d(), nn.Flatten()),
        *(nn.LazyLinear(width), nn.LazyBatchNorm1d(), nn.Dropout(0.2), nn.LazyLinear(2)),
    )


def train(path, steps, data=make_loader, width=4):
    theory = fol.compile(SOURCE, {"Class": fol.logits(network(width))})
    history = fol.fit(theory, data(), steps=steps, seed=0, l2=0.01, checkpoint=path)
    return theory.state_dict(), history.losses


@pytest.mark.parametrize(
    "data", [make_batch, make_loader, lambda: (make_batch(torch.randperm(20)[:5]) for _ in range(7))]
)
def test_a_lazy_network_resumes_exactly(tmp_path, data):
    for steps in (2, 4, 7, 7):
        resumed = train(tmp_path / "run.pt", steps, data)
    torch.testing.assert_close(resumed, train(None, 7, data), rtol=0, atol=0)


def test_a_lazy_network_of_another_width_is_refused(tmp_path):
    train(tmp_path / "run.pt", 2)
    with pytest.raises(fol.CheckpointError, match=r"float32\[4, 6\] in the checkpoint and float32\[5, 6\]"):
        train(tmp_path / "run.pt", 4, width=5)


def test_a_lazy_module_may_be_called_late_or_never(tmp_path):
    def loss(model, step):
        return sum(part(torch.randn(3)).square().sum() for part in model[: 1 + (step >= 2)])

    def run(path, steps):
        model = nn.ModuleList(nn.LazyLinear(1) for _ in range(3))
        return fol.fit(
            model, lambda step: step, steps=steps, seed=0, l2=0.1, loss=loss, checkpoint=path
        ).losses

    run(tmp_path / "run.pt", 2)
    assert run(tmp_path / "run.pt", 5) == run(None, 5)
