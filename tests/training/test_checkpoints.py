import multiprocessing
import os
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import fol
from tests.training.models import (
    SOURCE,
    NoisyPoints,
    assert_same_weights,
    make_batch,
    make_loader,
    make_theory,
)

DATA = {
    "dict": make_batch,
    "function": lambda: lambda step: make_batch(torch.randperm(20)[: 3 + step]),
    "generator": lambda: (make_batch(torch.randperm(20)[:5]) for _ in range(99)),
    "loader": make_loader,
    "loader with a generator": lambda: make_loader(generator=torch.Generator().manual_seed(5)),
    "loader with a worker": lambda: make_loader(num_workers=1),
    "persistent worker": lambda: DataLoader(
        NoisyPoints(noise=0), batch_size=6, shuffle=True, num_workers=1, persistent_workers=True
    ),
}


def train(path, data="loader", **options):
    theory = make_theory()
    options = {
        "steps": 11,
        "seed": 7,
        "scheduler": partial(torch.optim.lr_scheduler.MultiStepLR, milestones=[3, 9]),
        "checkpoint_every": 2,
        "validation": make_batch(),
        "validation_every": 3,
    } | options
    return theory, fol.fit(theory, DATA[data](), checkpoint=path, **options)


def assert_same_run(a, b):
    assert_same_weights(a[0], b[0])
    assert (a[1].steps, a[1].losses, a[1].validation) == (b[1].steps, b[1].losses, b[1].validation)
    assert torch.equal(a[1].truths, b[1].truths)


def interrupt_at(step):
    def callback(history):
        if history.step == step:
            raise KeyboardInterrupt

    return callback


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs" / "run.pt"


@pytest.mark.parametrize("data", DATA)
def test_a_run_broken_again_and_again_ends_as_an_unbroken_one(path, data):
    for step in (1, 3, 5, 8):  # before any checkpoint, within an epoch, at its end, and in the next
        with pytest.raises(KeyboardInterrupt):
            train(path, data, callback=interrupt_at(step))
    taken = []
    assert_same_run(train(path, data, callback=lambda h: taken.append(h.step)), train(None, data))
    assert taken == [7, 8, 9, 10, 11]


def test_a_finished_run_is_loaded_or_extended(path):
    first = train(path, steps=6)
    assert_same_run(train(path, steps=6, callback=pytest.fail), first)
    assert_same_run(train(path), train(None))


def die_while_writing(path):
    save = torch.save

    def save_half(content, file):
        save(content, file)
        if content["history"]["step"] == 6:
            file.truncate(file.tell() // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    torch.save = save_half
    train(path)


def test_a_kill_during_a_write_loses_nothing(path):
    process = multiprocessing.get_context("spawn").Process(target=die_while_writing, args=(path,))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert torch.load(path, weights_only=True)["history"]["step"] == 4
    assert len(list(path.parent.glob(".*.tmp"))) == 1
    assert_same_run(train(path), train(None))
    assert list(path.parent.iterdir()) == [path]


def test_a_version_1_checkpoint_still_resumes(tmp_path):
    """The file is what `train(path, steps=6)` wrote when the format was new."""
    path = shutil.copy(Path(__file__).with_name("version1.pt"), tmp_path)
    taken = []
    theory, _ = train(path, callback=lambda history: taken.append(history.step))
    assert taken == [7, 8, 9, 10, 11]
    assert_same_weights(theory, train(None)[0], tolerance=1e-5)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path.with_name("ran"),)


def flip_a_weight(path):
    weights = next(iter(torch.load(path, weights_only=True)["model"].values())).numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weights, weights[::-1]))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:3000]), "cut short"),
        (lambda path: path.write_bytes(b""), "cut short"),
        (lambda path: path.write_text("forall x: P(x)"), "not a checkpoint"),
        (flip_a_weight, "does not match its checksum"),
        (lambda path: torch.save({"weight": torch.ones(2)}, path), "not written by fol.fit"),
        (lambda path: torch.save(Payload(path), path), "other than tensors"),
        (
            lambda path: torch.save({"format": "fol checkpoint", "version": 2}, path),
            "version 2, .* version 1",
        ),
        (lambda path: torch.save({"format": "fol checkpoint", "version": 1}, path), "lacks its identity"),
    ],
)
def test_a_bad_file_is_explained_and_left_alone(path, spoil, message):
    train(path, steps=2)
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(fol.CheckpointError, match=message):
        train(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("theory", "arguments", "message"),
    [
        ({"source": SOURCE + "extra: true"}, {}, r"rules differ.*\n +\+ extra: true"),
        ({"logic": "godel"}, {}, "logic is product in the checkpoint and godel in this run"),
        ({"width": 5}, {}, r"weight` is float32\[4, 2\] in the checkpoint and float32\[5, 2\]"),
        ({}, {"optimizer": "sgd"}, "optimizer is Adam in the checkpoint and SGD"),
        ({}, {"lr": 0.5}, "lr is 0.01 in the checkpoint and 0.5"),
        ({}, {"data": make_loader()}, "length 1 in the checkpoint and batches of length 4"),
        ({}, {"steps": 1}, "at step 2, past the 1 steps"),
    ],
)
def test_another_runs_checkpoint_says_what_differs(path, theory, arguments, message):
    fol.fit(make_theory(), make_batch(), steps=2, checkpoint=path)
    other = make_theory(**theory)
    with pytest.raises(fol.CheckpointError, match=message):
        fol.fit(other, **{"data": make_batch(), "steps": 4, "checkpoint": path} | arguments)
    assert_same_weights(other, make_theory(**theory))


def test_comments_and_layout_do_not_make_other_rules(path):
    fol.fit(make_theory(), make_batch(), steps=2, checkpoint=path)
    reworded = make_theory("# A note.\n" + SOURCE.replace("->", "  →"))
    assert fol.fit(reworded, make_batch(), steps=3, checkpoint=path).steps == [1, 2, 3]


def test_a_state_that_could_not_be_read_back_is_not_written(path):
    def optimizer(parameters):
        return torch.optim.SGD([{"params": parameters, "note": Path("x")}])

    with pytest.raises(fol.CheckpointError, match="PosixPath"):
        train(path, optimizer=optimizer)
    assert not path.exists()


@pytest.mark.parametrize("option", ["checkpoint", "tensorboard"])
@pytest.mark.parametrize("place", ["file/run", "n" * 300])
def test_a_path_that_cannot_be_written_fails_before_the_first_step(tmp_path, option, place):
    (tmp_path / "file").touch()
    with pytest.raises((fol.CheckpointError, fol.TrainingError), match="cannot"):
        fol.fit(make_theory(), pytest.fail, steps=2000, **{option: tmp_path / place})


@pytest.mark.parametrize("note", [Path("x"), lambda: 0, (step for step in ())])
def test_a_state_that_cannot_be_saved_fails_as_soon_as_it_exists(path, note):
    def from_the_start(parameters):
        return torch.optim.SGD([{"params": parameters, "note": note}])

    def after_a_step(parameters):
        optimizer = torch.optim.SGD(parameters)
        optimizer.register_step_post_hook(lambda *_: optimizer.state[parameters[0]].update(note=note))
        return optimizer

    for optimizer, expected in ((from_the_start, []), (after_a_step, [1])):
        taken = []
        with pytest.raises(fol.CheckpointError):
            train(path, optimizer=optimizer, callback=lambda h, taken=taken: taken.append(h.step))
        assert taken == expected
        assert list(path.parent.iterdir()) == []


@pytest.mark.parametrize("validate", [True, False])
def test_a_loss_that_is_not_finite_names_its_cause_and_keeps_the_checkpoint(path, validate):
    def data(step):
        batch = make_batch()
        batch["Sample"]["point"][3] *= torch.nan if step == 4 else 1
        return batch

    theory = make_theory(validate=validate)
    with pytest.raises(fol.TrainingError, match=r"(?s)step 5: .*`labelled`.*`Class`.*still holds step 4"):
        fol.fit(theory, data, steps=9, checkpoint=path, checkpoint_every=2)
    assert theory.validate == validate
    assert_same_weights(theory, make_theory(), tolerance=0.1)
    assert torch.load(path, weights_only=True)["history"]["step"] == 4


def test_weights_spoilt_by_a_gradient_are_never_saved(path):
    def loss(model, step):
        return (model.weight.square().sum() * (step < 2)).sqrt()

    with pytest.raises(fol.TrainingError, match=r"(?s)step 3: .*not finite: `weight`.*holds step 2"):
        fol.fit(
            torch.nn.Linear(1, 1), lambda step: step, steps=5, loss=loss, checkpoint=path, checkpoint_every=1
        )
    assert torch.load(path, weights_only=True)["model"]["weight"].isfinite().all()
