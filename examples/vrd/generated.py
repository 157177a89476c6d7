"""Generated street scenes, for trying the example without the dataset.

Relations follow from the boxes' classes and places. Some triple types are held out of training.
"""

from dataclasses import replace
from itertools import permutations
from zlib import crc32

import numpy as np

from .data.scenes import Dataset, Scene, simulate_detections
from .data.vocabulary import Vocabulary
from .logic.rule_set import built_in_rules

WIDTH, HEIGHT = 800, 600
GROUNDS = ("street", "road", "grass", "sand")
MOUNTS = ("horse", "bike", "motorcycle", "elephant")
STANDING = ("person", "person", "person", "car", "bus", "tree", "dog", "bench", *MOUNTS)
CLOTHES = ("shirt", "jacket", "coat", "hat", "helmet", "pants", "jeans")
CARRIED = ("bag", "phone", "umbrella", "bottle")
HELD_OUT_PERCENT = 15


class _Picture:
    """A sky, a ground, and a few things that stand on the ground."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.labels: list[str] = []
        self.boxes: list[tuple[float, float, float, float]] = []
        self.triples: list[tuple[int, str, int]] = []
        horizon = random.uniform(0.3, 0.5) * HEIGHT
        sky = self.add(("sky",), 0, 0, WIDTH, horizon)
        ground = self.add(GROUNDS, 0, horizon, WIDTH, HEIGHT - horizon)
        things = [self.add_standing() for _ in range(random.integers(2, 5))]
        self.triples += [t for thing in things for t in ((sky, "above", thing), (thing, "on", ground))]
        for first, second in permutations(things, 2):
            sideways, _, _, nearer = np.subtract(self.boxes[first], self.boxes[second])
            if abs(sideways) < WIDTH / 4:
                depth = "in the front of" if nearer > 0 else "behind"
                self.triples.append((first, "next to" if abs(nearer) < 40 else depth, second))

    def add(self, choices: tuple[str, ...], x: float, y: float, width: float, height: float) -> int:
        self.labels.append(str(self.random.choice(choices)))
        self.boxes.append((x, y, x + width, y + height))
        return len(self.boxes) - 1

    def add_standing(self) -> int:
        x, y, width, height = self.random.uniform((0, 200, 80, 120), (WIDTH - 200, 380, 160, 220))
        thing = self.add(STANDING, x, y, width, height)
        if self.labels[thing] in MOUNTS:
            rider = self.add(("person",), x + width / 4, y - height / 2, width / 2, height)
            self.triples.append((rider, "ride", thing))
        elif self.labels[thing] == "person":
            worn = self.add(CLOTHES, x + width / 8, y + height / 5, width * 0.75, height / 3)
            held = self.add(CARRIED, x + width * 0.85, y + height / 2, width / 3, height / 5)
            self.triples += [(thing, "wear", worn), (thing, "hold", held)]
        return thing

    def scene(self, name: str, names: Vocabulary) -> Scene:
        triples = [(first, names.predicates.index(word), second) for first, word, second in self.triples]
        return Scene.of(name, np.round(self.boxes), [names.classes.index(n) for n in self.labels], triples)


def _without_held_out(scene: Scene) -> Scene:
    kept = [crc32(str(row).encode()) % 100 >= HELD_OUT_PERCENT for row in scene.types.tolist()]
    return replace(scene, triples=scene.triples[kept])


def generate_dataset(train: int = 400, test: int = 100) -> Dataset:
    random = np.random.default_rng(0)
    names = built_in_rules().vocabulary
    scenes = [_Picture(random).scene(f"generated-{number}", names) for number in range(train + test)]
    return Dataset(
        train=[_without_held_out(scene) for scene in scenes[:train]],
        test=scenes[train:],
        detections=simulate_detections(scenes[train:], seed=0),
        vocabulary=names,
        class_ids={i: i for i in range(len(names.classes))},
        predicate_ids={i: i for i in range(len(names.predicates))},
        source="generated",
    )
