"""A resumed run has the optimizer and the scheduler that the user asked for, or is refused."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

import fol
from tests.training.models import assert_same_weights, make_batch, make_theory
from tests.training.schedules import SCHEDULES, train


@pytest.fixture(params=["today", "0.1.0"])
def checkpoint_of(request, tmp_path):
    """The files in version1/ are what `train(path, name, 5)` wrote with fol 0.1.0."""

    def make(name):
        if request.param == "0.1.0":
            return Path(shutil.copy(Path(__file__).with_name("version1") / f"{name}.pt", tmp_path))
        train(tmp_path / "run.pt", name, 5)
        return tmp_path / "run.pt"

    return make


@pytest.mark.parametrize("name", SCHEDULES)
def test_the_same_settings_resume(checkpoint_of, name):
    path = checkpoint_of(name)
    train(path, name, 7)
    assert_same_weights(train(path, name, 10), train(None, name, 10), tolerance=1e-5)


@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("one_cycle", {"total": 20}, ["`total_steps` is 12 in the checkpoint and 20"]),
        ("one_cycle", {"total": 3}, ["`total_steps` is 12 in the checkpoint and 3"]),
        ("one_cycle", {"optimizer": {"betas": (0.9, 0.5)}}, ["`betas[1]` is 0.999"]),
        ("cyclic", {"top": 0.95}, ["`max_momentums[0]` is 0.9 in the checkpoint and 0.95"]),
        ("restarts", {"first": 3}, ["`T_0` is 2"]),
        ("plateau", {"patience": 4, "optimizer": {"betas": (0.5, 0.999)}}, ["`patience` is 1", "`betas[0]`"]),
        ("function", {"end": 40}, ["`lr_lambdas[0]`"]),
        ("custom", {"fade": 0.5}, ["`fade` is 0.9"]),
        ("sequence", {"switch": 3, "period": 9}, ["`_milestones[0]` is 2", "`_schedulers[1].T_max` is 8"]),
        ("sequence", {"second": lr_scheduler.StepLR}, ["`_schedulers[1]"]),
        ("chain", {"milestones": [2, 7, 9]}, ["milestones` is [2, 7] in the checkpoint and [2, 7, 9]"]),
        ("chain", {"optimizer": {"weight_decay": 0.5, "eps": 0.1}}, ["`weight_decay` is 0", "`eps`"]),
    ],
)
def test_changed_settings_are_listed(checkpoint_of, name, changes, expected):
    path = checkpoint_of(name)
    before = path.read_bytes()
    with pytest.raises(fol.CheckpointError) as caught:
        train(path, name, 10, **changes)
    assert [text for text in expected if text not in str(caught.value)] == []
    assert path.read_bytes() == before


def run(path, steps, **options):
    return fol.fit(make_theory(), make_batch(), steps=steps, seed=0, checkpoint=path, **options).losses


def test_no_difference_is_left_out_of_a_long_list(tmp_path):
    def adam(x):
        return lambda p: torch.optim.Adam([{"params": [each]} for each in p], 0.1, (x, x), x, x)

    run(tmp_path / "run.pt", 2, optimizer=adam(0.5))
    with pytest.raises(fol.CheckpointError) as caught:
        run(tmp_path / "run.pt", 4, optimizer=adam(0.6))
    assert str(caught.value).count("is 0.5 in the checkpoint and 0.6") == 16


def test_parameters_in_another_order_do_not_get_each_others_moments(tmp_path):
    run(tmp_path / "run.pt", 2, optimizer=torch.optim.Adam)
    with pytest.raises(fol.CheckpointError, match=r"`tensors\[0\]` is .*0\.weight in the checkpoint"):
        run(tmp_path / "run.pt", 4, optimizer=lambda p: torch.optim.Adam(p[::-1]))


def test_another_spelling_of_a_setting_is_no_change(tmp_path):
    run(tmp_path / "run.pt", 2, optimizer=lambda p: torch.optim.Adam(p, weight_decay=0.0, betas=[0.9, 0.999]))
    assert run(tmp_path / "run.pt", 4, optimizer=torch.optim.Adam) == run(None, 4, optimizer=torch.optim.Adam)


def test_a_schedule_may_give_numpy_numbers(tmp_path):
    def scheduler(optimizer):
        return lr_scheduler.LambdaLR(optimizer, lambda step: 1.0 if step < 2 else np.cos(step / 9))

    run(tmp_path / "run.pt", 3, scheduler=scheduler)
    assert run(tmp_path / "run.pt", 6, scheduler=scheduler) == run(None, 6, scheduler=scheduler)
