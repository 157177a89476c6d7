from dataclasses import replace

import pytest

from fol.examples.vrd import study, verdicts
from fol.examples.vrd.experiment import Metrics
from fol.examples.vrd.page import write_page
from fol.examples.vrd.study import Findings, Spread


def made_up(settings):
    """Rules add 8 points to `best`, take 2 from `ltn`, and leave the rest alone."""
    recall = 70 + 0.1 * settings.seed + settings.rules * {"best": 8, "ltn": -2}.get(settings.model, 0)
    return Metrics(
        settings=settings,
        measured_on="made-up scenes",
        comparable_with_papers=True,
        training_seconds=1,
        recalls=dict.fromkeys(verdicts.METRICS, recall),
        rule_breaking_percent=2,
        clause_weights={"strong": 3, "dead": 0},
    )


def test_the_page_says_what_the_figures_say(tmp_path):
    plan, path = study.plan(seeds=3, steps=None), tmp_path / "page.md"
    write_page(path, Findings([made_up(run) for run in plan]), len(plan), "command", workers=2)
    page = path.read_text()
    for expected in (
        "| `best` | 78.1 ± 0.1 / 78.1 ± 0.1 |",
        "(our goal)\n  - **Missed**: predicate zero-shot R@100, 78.10 against 90.00;",
        '**Missed**: the lead over "no rules", 8.00 against 10.00',
        "Reached: the LTN paper's score with all labels, 78.10 against 77.16",
        "`best` with all labels\n  - Rules help: predicate all R@50 (+8.0)",
        "`ltn` with all labels\n  - **Rules hurt**",
        "`nios` with all labels\n  - Rules do not clearly help",
        "| `strong` | 3.00 |",
        "with every seed: `dead`.",
    ):
        assert expected in page
    assert "Incomplete:" not in page
    assert "- / -" not in page
    assert "no rules, full rate" in path.with_suffix(".svg").read_text()


@pytest.mark.parametrize(
    ("ruled", "verdict"), [(Spread(72, 3, 3), "Rules do not clearly help"), (Spread(90, 0, 1), "One seed")]
)
def test_noise_is_no_effect(ruled, verdict):
    assert verdicts.effect(ruled, Spread(70, 0.1, 3)).startswith(verdict)


def test_a_study_resumes_from_its_own_runs_only(generated, tmp_path):
    runs = [study.FREQUENCY, study.FREQUENCY.model_copy(update={"seed": 1})]
    (first,) = study.run(runs[:1], generated, tmp_path, workers=1)
    kept, both = study.run(runs, generated, tmp_path, workers=1)
    assert kept == first == both[:1]
    write_page(tmp_path / "page.md", Findings(kept), len(runs), "command", workers=1)
    page = (tmp_path / "page.md").read_text()
    assert "Incomplete: 1 of 2" in page
    assert "Visual Relationship Dataset" not in page and "77.16" not in page
    (other,) = study.run(runs[:1], replace(generated, test=generated.test[::-1]), tmp_path, workers=1)
    assert other[0].recalls != first[0].recalls
