"""Ctrl-C, as a real signal."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fol
from tests.training.models import assert_same_weights, make_batch, make_loader, make_theory


@pytest.fixture(autouse=True)
def default_handler():
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.pt"


def press():
    signal.raise_signal(signal.SIGINT)


def saved_step(path):
    return torch.load(path, weights_only=True)["history"]["step"]


def train(path, place=None, action=press, at=3):
    """Does `action` in step `at`, at one place within it."""
    calls = []

    def visit(here):
        if here == place:
            calls.append(here)
            if len(calls) == at:
                action()

    class Data:
        def __iter__(self):
            for batch in make_loader():
                visit("data")
                yield batch

    def optimizer(parameters):
        parameters[0].register_hook(lambda _: visit("backward"))
        adam = torch.optim.Adam(parameters, 0.1)
        adam.register_step_post_hook(lambda *_: visit("update"))
        return adam

    theory = make_theory()
    theory.register_forward_hook(lambda *_: visit("forward"))
    history = fol.fit(
        theory,
        Data(),
        steps=7,
        seed=0,
        optimizer=optimizer,
        scheduler=lambda optimizer: torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9),
        validation=lambda _: visit("validation") or 0,
        validation_every=1,
        callback=lambda _: visit("callback"),
        checkpoint=path,
        record_every=2,
    )
    return theory, history


def assert_resumes_exactly(path):
    (a, resumed), (b, unbroken) = train(path), train(None)
    assert_same_weights(a, b)
    assert (resumed.losses, resumed.validation) == (unbroken.losses, unbroken.validation)


@pytest.mark.parametrize("place", ["data", "forward", "backward", "update", "validation", "callback"])
def test_the_step_is_finished_and_saved(path, place):
    with pytest.raises(KeyboardInterrupt):
        train(path, place)
    assert saved_step(path) == 3
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_resumes_exactly(path)


@pytest.mark.parametrize("at", [3, 5])
def test_if_it_ends_the_workers_too_the_step_before_is_saved(path, at):
    def lose_workers():
        press()
        raise RuntimeError("DataLoader worker exited unexpectedly")

    with pytest.raises(KeyboardInterrupt):
        train(path, "data", lose_workers, at)
    assert saved_step(path) == at - 1
    assert_resumes_exactly(path)


def test_half_a_step_is_never_saved(path):
    with pytest.raises(KeyboardInterrupt):
        train(path, "update", lambda: (press(), 1 / 0))
    assert not path.exists()


def test_a_second_one_quits_at_once(path):
    with pytest.raises(KeyboardInterrupt):
        train(path, "forward", lambda: (press(), press(), pytest.fail("went on")))
    assert list(path.parent.iterdir()) == []
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_without_a_checkpoint_the_first_quits_at_once():
    with pytest.raises(KeyboardInterrupt):
        train(None, "forward", lambda: (press(), pytest.fail("went on")))


def test_the_users_handler_runs_after_the_save_and_decides(path):
    seen = []

    def handler(*_):
        seen.append(saved_step(path))

    signal.signal(signal.SIGINT, handler)
    assert train(path, "forward")[1].step == 7
    assert seen == [3]
    assert signal.getsignal(signal.SIGINT) is handler


def test_one_during_the_last_save_is_not_lost(path, monkeypatch):
    save = torch.save

    def pressing(content, file):
        if content["history"]["step"] == 7:
            press()
        save(content, file)

    monkeypatch.setattr(torch, "save", pressing)
    with pytest.raises(KeyboardInterrupt):
        train(path)
    assert saved_step(path) == 7


def test_another_thread_can_train(path):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(fol.fit, make_theory(), make_batch(), steps=2, checkpoint=path).result()
    assert saved_step(path) == 2
