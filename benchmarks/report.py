"""Writing the figures into the docs."""

import re
from collections.abc import Sequence
from math import nan
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.peers import Outcome
from benchmarks.workload import BY_HAND
from fol.files import atomic_write

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"


def write_section(name: str, text: str) -> None:
    """Replaces what stands between the page's two markers of that name."""
    marker = f"<!-- {name} -->"
    page, found = re.subn(
        f"{marker}.*{marker}",
        lambda _: f"{marker}\n\n{text}\n\n{marker}",
        PAGE.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    if not found:
        raise SystemExit(f"{PAGE} lacks a pair of {marker}")
    with atomic_write(PAGE) as file:
        file.write(page.encode())


def write_plot(outcomes: Sequence[Outcome]) -> None:
    shown = [outcome for outcome in outcomes if outcome.gain is not None]
    figure = Figure(figsize=(8, 0.32 * len(shown) + 1.3), layout="constrained")
    axes = figure.subplots()
    rows, gains = [outcome.workload.name for outcome in shown], [outcome.gain or 0 for outcome in shown]
    axes.barh(rows, [gain - 1 for gain in gains], left=1, color="#4c78a8", label="fol")
    limits = [gain * outcome.over_hand for gain, outcome in zip(gains, shown, strict=True)]
    axes.scatter(limits, rows, marker="o", color="#f58518", label=BY_HAND, zorder=3)
    axes.scatter(
        [outcome.workload.target or nan for outcome in shown],
        rows,
        marker="|",
        s=220,
        color="black",
        label="target",
        zorder=3,
    )
    axes.set(
        xscale="log",
        xlim=(0.7 * min(1, *gains, *limits), None),
        xlabel="times faster than the fastest peer (LTNtorch, LTN, KENN2 or torch.compile)",
    )
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.invert_yaxis()
    axes.legend(loc="lower right")
    with atomic_write(PAGE.with_suffix(".png")) as file:
        figure.savefig(file, format="png", dpi=110)
