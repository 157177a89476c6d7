"""One contestant of one workload, with the fol of a given checkout. remote.py has the protocol."""

import sys
import time
from importlib import import_module
from pathlib import Path


def load_fol(checkout: Path) -> None:
    """The checkout is on the path only for this, since it has a `benchmarks` of its own."""
    sys.path.insert(0, str(checkout))
    found = Path(import_module("fol").__file__ or "")
    if found.parent.parent != checkout:
        raise SystemExit(f"fol came from {found}, and not from {checkout}")
    sys.path[0] = str(Path(__file__).parent.parent)


def serve(workload: str, contestant: str, device: str) -> None:
    from benchmarks.catalogue import contest_of
    from benchmarks.measuring import peak_megabytes, timer_of

    print("loaded", flush=True)
    if not sys.stdin.readline():
        return
    start = time.perf_counter()
    contest = contest_of(workload, device)
    step, building_seconds = contest.steps[contestant], time.perf_counter() - start
    timer, before, start = timer_of(step, contest), peak_megabytes(), time.perf_counter()
    loss = step()
    if contest.parameters:
        loss.backward()
    value, seconds = loss.item(), time.perf_counter() - start
    del loss
    timer(2)
    print(value, seconds, peak_megabytes() - before, building_seconds, flush=True)
    for line in sys.stdin:
        print(timer(int(line)), flush=True)


if __name__ == "__main__":
    load_fol(Path(sys.argv[1]).resolve())
    serve(*sys.argv[2:])
