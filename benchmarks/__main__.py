"""`python -m benchmarks`, or `make bench ARGS=...`."""

import os
import platform
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks import cold, constraints, counts, grid, peers, report, scale
from benchmarks.catalogue import WORKLOADS
from benchmarks.figures import markdown

# For each marker of the page, its text.
Sections = Iterator[tuple[str, str]]


def machine(device: str) -> str:
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    threads = torch.get_num_threads()
    processor = f"{threads} thread{'s' * (threads > 1)} of {model[1] if model else platform.machine()}"
    hardware = processor if device == "cpu" else torch.cuda.get_device_name(device)
    return f"Measured on {hardware}, with Python {platform.python_version()} and torch {torch.__version__}."


def runnable(names: list[str]) -> Iterator[str]:
    for name in names:
        reason = WORKLOADS[name].reason_to_skip
        print(f"skipping {name}: {reason}" if reason else f"timing {name}", flush=True)
        if not reason:
            yield name


def chosen(arguments: Namespace) -> list[str]:
    """The counts have a part of their own."""
    return arguments.only or [name for name, each in WORKLOADS.items() if each not in counts.WORKLOADS]


def run_peers(arguments: Namespace) -> Sections:
    outcomes = [
        peers.measure(name, arguments.device, arguments.tensorflow, arguments.release, arguments.compile)
        for name in runnable(chosen(arguments))
    ]
    if not outcomes:
        return
    yield "speed", f"{machine(arguments.device)}\n\n{markdown(peers.speed_table(outcomes))}"
    tables = [peers.ratio_table(outcomes), peers.further_targets(outcomes)]
    yield "ratios", "\n\n".join([*(markdown(rows) for rows in tables if rows[1:]), peers.worst(outcomes)])
    if arguments.write:
        report.write_plot(outcomes)


def run_counts(arguments: Namespace) -> Sections:
    names = runnable([workload.name for workload in counts.WORKLOADS])
    outcomes = [peers.measure(name, arguments.device, None, None, arguments.compile) for name in names]
    yield "counts", f"{machine(arguments.device)}\n\n{markdown(peers.compiled_table(outcomes))}"


def run_grid(arguments: Namespace) -> Sections:
    bodies_for_a_pair = grid.BODIES if arguments.all_cells else grid.BODIES_FOR_A_PAIR
    drawn = grid.Grid(arguments.seed, bodies_for_a_pair=bodies_for_a_pair, device=arguments.device)
    outcomes = {}
    for cell in drawn.cells:
        print(f"{cell}: ", end="", flush=True)
        outcomes[cell] = drawn.measure(cell, arguments.compile)
        print(grid.times_line(outcomes[cell]), flush=True)
    yield "grid", f"{machine(arguments.device)}\n\n{grid.summary(drawn, outcomes)}"


def run_cold(arguments: Namespace) -> Sections:
    names = [name for name in chosen(arguments) if arguments.only or not WORKLOADS[name].is_variant]
    outcomes = {
        name: cold.measure(name, arguments.device, arguments.tensorflow, arguments.release)
        for name in runnable(names)
    }
    yield "cold", markdown(cold.cold_table(outcomes))


def run_scale(_: Namespace) -> Sections:
    yield "scale", markdown(scale.scale_table())


def run_tools(_: Namespace) -> Sections:
    yield "tools", markdown(scale.tools_table())


def run_constraints(_: Namespace) -> Sections:
    yield "constraints", f"{machine('cpu')}\n\n{markdown(constraints.speed_table())}"


PARTS = {
    "constraints": run_constraints,
    "peers": run_peers,
    "counts": run_counts,
    "grid": run_grid,
    "cold": run_cold,
    "scale": run_scale,
    "tools": run_tools,
}


def parse_arguments() -> Namespace:
    parser = ArgumentParser(prog="python -m benchmarks", description="Time fol beside its peers.")
    option = parser.add_argument
    option("--parts", nargs="+", choices=PARTS, help="default: all, or with --only the part `peers`")
    option("--only", nargs="+", choices=WORKLOADS, metavar="WORKLOAD", help=f"out of: {', '.join(WORKLOADS)}")
    option("--tensorflow", metavar="PYTHON", help="an interpreter that has LTN and KENN2")
    option("--release", metavar="DIR", type=Path, help="another checkout of fol, to time beside this one")
    option("--no-compile", dest="compile", action="store_false", help="leave out the torch.compile peer")
    option("--threads", metavar="N", type=int, default=torch.get_num_threads(), help="for every contestant")
    option("--seed", type=int, default=0, help="draws the grid's bodies and tables")
    option("--all-cells", action="store_true", help="every body under every logic and aggregator")
    option("--device", default="cpu", help="for the parts `peers`, `counts`, `grid` and `cold`")
    option("--write", action="store_true", help="put the figures in docs/performance.md")
    arguments = parser.parse_args()
    arguments.parts = arguments.parts or (["peers"] if arguments.only else list(PARTS))
    if arguments.threads < 1:
        parser.error("--threads must be at least 1")
    if arguments.release and not (arguments.release / "fol" / "__init__.py").is_file():
        parser.error(f"{arguments.release} is no checkout of fol")
    if arguments.write and (arguments.only or not arguments.compile):
        parser.error("--write needs all workloads and all peers")
    if arguments.write and "peers" in arguments.parts and not arguments.tensorflow:
        parser.error("--write needs --tensorflow, since a gain is over the fastest of all peers")
    return arguments


def use_threads(count: int) -> None:
    """Here, and in every process started from here."""
    torch.set_num_threads(count)
    for variable in (
        "OMP_NUM_THREADS",
        "MKL_NUM_THREADS",
        "TF_NUM_INTRAOP_THREADS",
        "TF_NUM_INTEROP_THREADS",
    ):
        os.environ[variable] = str(count)


def main() -> None:
    arguments = parse_arguments()
    use_threads(arguments.threads)
    for part in arguments.parts:
        for section, text in PARTS[part](arguments):
            print(text, end="\n\n", flush=True)
            if arguments.write:
                report.write_section(section, text)


if __name__ == "__main__":
    main()
