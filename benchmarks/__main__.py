"""`python -m benchmarks`, or `make bench ARGS=...`."""

import platform
import re
from argparse import ArgumentParser
from pathlib import Path

import torch

from benchmarks import peers, report, scale

PARTS = ("peers", "scale", "tools")


def machine(device: str) -> str:
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    processor = f"{torch.get_num_threads()} threads of {model[1] if model else platform.machine()}"
    hardware = processor if device == "cpu" else torch.cuda.get_device_name(device)
    return f"Measured on {hardware}, with Python {platform.python_version()} and torch {torch.__version__}."


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks", description="Time fol beside its peers.")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--only", nargs="+", choices=peers.WORKLOADS, help="the times of these workloads alone"
    )
    parser.add_argument("--tensorflow", metavar="PYTHON", help="an interpreter that has LTN and KENN2")
    parser.add_argument("--device", default="cpu", help="for the part `peers`")
    parser.add_argument("--write", action="store_true", help="put the figures in docs/performance.md")
    arguments = parser.parse_args()
    if arguments.only and arguments.write:
        parser.error("--write needs all workloads")
    if arguments.write and "peers" in arguments.parts and not arguments.tensorflow:
        parser.error("--write needs --tensorflow, since a gain is over the fastest of all peers")

    def show(section: str, text: str) -> None:
        print(text, end="\n\n", flush=True)
        if arguments.write:
            report.write_section(section, text)

    if "peers" in arguments.parts:
        outcomes = []
        for name in arguments.only or peers.WORKLOADS:
            print(f"timing {name}", flush=True)
            outcomes.append(
                peers.measure(name, arguments.device, arguments.tensorflow, cold=not arguments.only)
            )
        show(
            "speed",
            "\n\n".join(
                [
                    machine(arguments.device),
                    report.markdown(peers.speed_table(outcomes)),
                    peers.worst(outcomes),
                ]
            ),
        )
        if arguments.only:
            return
        show("cold", report.markdown(peers.cold_table(outcomes)))
        if arguments.write:
            report.write_plot(outcomes)
    if "scale" in arguments.parts:
        show("scale", report.markdown(scale.scale_table()))
    if "tools" in arguments.parts:
        show("tools", report.markdown(scale.tools_table()))


if __name__ == "__main__":
    main()
