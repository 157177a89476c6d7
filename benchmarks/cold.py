"""The first call and the memory of each workload, in fresh processes."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.catalogue import contest_of
from benchmarks.figures import milliseconds, missed
from benchmarks.remote import HERE, Start, under_checkout, under_tensorflow
from benchmarks.workload import BATCHED, FOL, FOREIGN, LTNTORCH, RELEASE

EMPTY, WARM = "fol, empty cache", "fol, warm cache"
# The most that an empty cache may add to the release's first call.
EXTRA_SECONDS = 1.0


def measure(name: str, device: str, tensorflow: str | None, release: Path | None) -> dict[str, Start]:
    contest = contest_of(name, device)
    with ExitStack() as stack:
        cache, release_cache = (stack.enter_context(TemporaryDirectory()) for _ in range(2))
        launches = {
            label: under_checkout(HERE.parent, name, FOL, device, FOL_CACHE=cache) for label in (EMPTY, WARM)
        }
        if release:
            launches[RELEASE] = under_checkout(release, name, FOL, device, FOL_CACHE=release_cache)
        if BATCHED in contest.steps:
            launches[LTNTORCH] = under_checkout(HERE.parent, name, BATCHED, device)
        if tensorflow and contest.foreign:
            launches[FOREIGN] = under_tensorflow(tensorflow, *contest.foreign)
        # They load side by side, and then each runs alone. The first fills the cache for the second.
        remotes = {label: stack.enter_context(launch) for label, launch in launches.items()}
        for remote in remotes.values():
            remote.wait_until_loaded()
        starts = {}
        for label, remote in remotes.items():
            starts[label] = remote.start()
            remote.finish()
        return starts


def _until_first_result(start: Start) -> float:
    """With the building, so that work cannot hide in `fol.compile`."""
    return start.building_seconds + start.seconds


def cold_table(outcomes: Mapping[str, Mapping[str, Start]]) -> list[list[str]]:
    timed = [EMPTY, WARM, RELEASE, LTNTORCH, FOREIGN]
    rows = [
        [
            "Workload",
            *timed,
            f"Empty cache less the release, limit {milliseconds(EXTRA_SECONDS)}",
            "MB, fol",
            "MB, LTNtorch",
        ]
    ]
    for name, starts in outcomes.items():
        extra = (
            _until_first_result(starts[EMPTY]) - _until_first_result(starts[RELEASE])
            if RELEASE in starts
            else None
        )
        rows.append(
            [
                f"`{name}`",
                *(milliseconds(starts[label].seconds) if label in starts else "" for label in timed),
                "" if extra is None else milliseconds(extra) + missed(extra < EXTRA_SECONDS),
                *(f"{starts[label].megabytes:,.0f}" if label in starts else "" for label in (WARM, LTNTORCH)),
            ]
        )
    return rows
