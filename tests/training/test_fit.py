import io
import re

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import fol
from fol.errors import OptionError
from tests.training.models import SOURCE, assert_same_weights, make_batch, make_loader, make_theory


@pytest.mark.parametrize("l2", [0, 0.01])
@pytest.mark.parametrize("name", ["Adam", "AdamW", "RMSprop", "SGD"])
def test_fit_is_the_plain_loop(name, l2):
    plain, fitted, batch = make_theory(), make_theory(), make_batch()
    optimizer = getattr(torch.optim, name)(plain.parameters(), lr=0.05)
    torch.manual_seed(3)
    results = []
    for _ in range(5):
        optimizer.zero_grad()
        results.append(plain(batch))
        (results[-1].loss + l2 * sum(p.square().sum() for p in plain.parameters())).backward()
        optimizer.step()

    history = fol.fit(fitted, batch, steps=5, optimizer=name.lower(), lr=0.05, l2=l2, seed=3)

    assert_same_weights(plain, fitted, tolerance=1e-6 if l2 else 0)
    assert history.losses == pytest.approx([result.loss.item() for result in results])
    torch.testing.assert_close(history.truths, torch.stack([result.truths for result in results]))
    assert history.names == ("labelled", "exclusive[Left,Right]", "exclusive[Right,Left]")
    torch.testing.assert_close(history["exclusive"], history.truths[:, 1:].mean(1))


def test_a_list_an_iterator_and_a_function_give_the_same_run():
    halves = [make_batch(slice(10)), make_batch(slice(10, 20))]
    forms = [halves, iter(halves * 3), lambda step: halves[step % 2]]
    first, *others = [fol.fit(make_theory(), data, steps=5, seed=0).losses for data in forms]
    assert others == [first, first]


def test_the_seed_decides_the_run():
    a, b, c = (fol.fit(make_theory(), make_loader(), steps=6, seed=seed).losses for seed in (1, 1, 2))
    assert a == b != c


def test_a_theory_that_owns_its_data_needs_none():
    theory = fol.compile("forall x: P(x)", {"P": fol.logits(nn.Parameter(torch.zeros(3)))})
    assert fol.fit(theory, steps=30, lr=0.5)["#1"][-1] > 0.95


def test_a_batch_with_nothing_to_learn_is_passed_over():
    theory = make_theory()
    assert fol.fit(theory, make_batch(slice(0)), steps=2).losses == [0, 0]
    assert_same_weights(theory, make_theory())


def test_any_module_trains_through_a_loss_and_lbfgs_sees_the_penalty():
    model = nn.Linear(1, 1, bias=False)
    history = fol.fit(
        model,
        [torch.ones(1)],
        steps=3,
        l2=1,
        loss=lambda model, x: (model(x) - 4).square().sum(),
        optimizer=lambda parameters: torch.optim.LBFGS(parameters, line_search_fn="strong_wolfe"),
    )
    assert model.weight.item() == pytest.approx(2, abs=1e-3)
    assert history.truths.shape == (3, 0)


def test_a_loss_can_bring_its_result_along():
    def cross_entropy(theory, batch):
        result = theory(batch)
        return -result.log_sat, result

    history = fol.fit(make_theory(sat="prod"), make_batch(), steps=1, loss=cross_entropy)
    expected = -(history.truths[0].log() * torch.tensor([1, 0.5, 0.5])).sum()
    assert history.losses == [pytest.approx(expected.item())]


def test_the_scheduler_steps_with_the_optimizer():
    made = []

    def halve(optimizer):
        made.append(optimizer)
        return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    fol.fit(make_theory(), make_batch(), steps=3, lr=0.8, scheduler=halve)
    assert made[0].param_groups[0]["lr"] == pytest.approx(0.1)


def test_validation_runs_in_eval_mode_and_leaves_the_run_alone():
    def measure(theory):
        assert not theory.training and not torch.is_grad_enabled()
        return {"noise": torch.rand(())}

    theory = make_theory()
    plain = fol.fit(make_theory(), make_loader(), steps=5, seed=0)
    noisy = fol.fit(make_theory(), make_loader(), steps=5, seed=0, validation=measure, validation_every=2)
    held_out = fol.fit(theory, make_loader(), steps=5, seed=0, validation=make_batch())
    assert plain.losses == noisy.losses == held_out.losses
    assert list(noisy.validation["noise"]) == [2, 4, 5]
    assert theory.training
    assert held_out.validation == {"loss": {5: theory.eval()(make_batch()).loss.item()}}


def test_a_callback_stops_the_run():
    history = fol.fit(make_theory(), make_batch(), steps=99, record_every=3, callback=lambda h: h.step == 7)
    assert (history.step, history.steps) == (7, [1, 3, 6])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"optimizer": "adma"}, OptionError, "one of adam, adamw, rmsprop, sgd"),
        ({"optimizer": torch.optim.Adam, "lr": 1}, OptionError, "given by name"),
        ({"steps": -1}, OptionError, "`steps` must be an integer"),
        ({"l2": -1}, OptionError, "`l2` must be finite"),
        ({"validation": iter([])}, OptionError, "cannot be an iterator"),
        ({"data": torch.ones(3)}, OptionError, "not a Tensor"),
        ({"data": [[1]]}, fol.TrainingError, "collate_fn"),
        ({"data": []}, fol.TrainingError, "no batch for step 1"),
        ({"data": iter([make_batch()])}, fol.TrainingError, "no batch for step 2"),
        ({"loss": lambda *_: torch.ones(3)}, fol.TrainingError, r"shape \[3\]"),
        ({"model": nn.Tanh()}, fol.TrainingError, "no parameters"),
        ({"data": {}}, fol.BindingError, "Sample"),
    ],
)
def test_wrong_use_is_explained(arguments, error, message):
    with pytest.raises(error, match=message):
        fol.fit(**{"model": make_theory(), "data": make_batch(), "steps": 2} | arguments)


MARKUP = "[bold]$\\nonsense{$"


def theory_with_markup():
    return make_theory(SOURCE + f"`{MARKUP}`: false\n`_hidden`: true\n")


def test_the_bar_is_quiet_off_a_terminal(capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    fol.fit(make_theory(), make_batch(), steps=2)
    assert capsys.readouterr() == ("", "")


def test_the_bar_names_the_least_true_axiom(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setenv("COLUMNS", "140")
    fol.fit(theory_with_markup(), make_batch(), steps=4)
    assert re.search(f"4/4.*least true: {re.escape(MARKUP)} 0.000", terminal.getvalue())


def test_the_plot_shows_names_as_they_are(tmp_path):
    history = fol.fit(theory_with_markup(), make_batch(), steps=4, validation=make_batch())
    *_, truths = history.plot(tmp_path / "history.png").axes
    names = [text.get_text() for text in truths.get_legend().get_texts()]
    assert (names[0], names[-1], len(names)) == (MARKUP, "_hidden", 4)
    assert list(truths.lines[names.index("labelled")].get_ydata()) == history["labelled"].tolist()
    assert (tmp_path / "history.png").read_bytes().startswith(b"\x89PNG")


def test_tensorboard_gets_the_history(tmp_path):
    history = fol.fit(make_theory(), make_batch(), steps=3, validation=make_batch(), tensorboard=tmp_path)
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [event.value for event in events.Scalars("loss")] == history.losses
    assert [e.value for e in events.Scalars("truth/exclusive")] == pytest.approx(
        history["exclusive"].tolist()
    )
    assert [event.step for event in events.Scalars("validation/loss")] == [3]
