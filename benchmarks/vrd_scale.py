"""The VRD example on many generated pictures with Visual Genome's numbers of names.

`python -m benchmarks.vrd_scale` runs the `train` command at each size, in a process of its own.
"""

import json
import time
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measuring import peak_megabytes
from fol.examples.vrd import cli
from fol.examples.vrd.logic.rule_set import built_in_rules

CLASSES, PREDICATES = 150, 50
BOXES, TRIPLES = 12, 8  # of a picture; only the boxes in triples are in the files
TEST_SHARE = 0.3


def write_dataset(folder: Path, pictures: int) -> None:
    """The rules know half of the names."""
    random, known = np.random.default_rng(0), built_in_rules().vocabulary

    def picture() -> list[dict[str, object]]:
        edges = np.sort(random.integers(600, size=(BOXES, 2, 2))).reshape(BOXES, 4).tolist()
        labels = random.integers(CLASSES, size=BOXES).tolist()
        boxes = [{"category": label, "bbox": bbox} for label, bbox in zip(labels, edges, strict=True)]
        return [
            {"predicate": (labels[a] + labels[b]) % PREDICATES, "subject": boxes[a], "object": boxes[b]}
            for a, b in random.integers(BOXES, size=(TRIPLES, 2)).tolist()
        ]

    for name, listed, count in (
        ("objects", known.classes, CLASSES),
        ("predicates", known.predicates, PREDICATES),
    ):
        names = [*listed[: count // 2], *(f"other {at}" for at in range(count - count // 2))]
        (folder / f"{name}.json").write_text(json.dumps(names))
    for split, share in (("train", 1 - TEST_SHARE), ("test", TEST_SHARE)):
        content = {f"{split}-{at}.jpg": picture() for at in range(round(share * pictures))}
        (folder / f"annotations_{split}.json").write_text(json.dumps(content))


def train(folder: Path, model: str, steps: int) -> tuple[float, float]:
    start = time.perf_counter()
    with redirect_stdout(StringIO()):
        if cli.main(["train", f"--data={folder}", f"--out={folder}", f"--model={model}", f"--steps={steps}"]):
            raise SystemExit("the run failed")
    return time.perf_counter() - start, peak_megabytes()


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--models", nargs="+", default=["best"])
    parser.add_argument("--steps", type=int, default=20, help="few, as a step's cost does not grow")
    arguments = parser.parse_args()
    print("| pictures | model | seconds | peak MB |\n|--:|---|--:|--:|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for pictures in arguments.pictures:
            with TemporaryDirectory() as folder:
                pool.submit(write_dataset, Path(folder), pictures).result()
                for model in arguments.models:
                    seconds, peak = pool.submit(train, Path(folder), model, arguments.steps).result()
                    print(f"| {pictures:,} | {model} | {seconds:.0f} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
