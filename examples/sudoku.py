"""Read handwritten 4 x 4 sudokus, from one labelled image of each digit and the rules of the game."""

from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

import fol


def main() -> None:
    torch.manual_seed(0)
    pixels, digits = map(torch.as_tensor, load_digits(return_X_y=True))
    images = torch.stack([pixels[digits == digit][:170] for digit in (1, 2, 3, 4)]).float() / 16
    train, test = images[:, torch.randperm(170)].tensor_split([110], 1)
    row, column = torch.arange(16) // 4, torch.arange(16) % 4
    within = torch.cat(
        [nn.functional.one_hot(group) for group in (row, column, row // 2 * 2 + column // 2)], 1
    ).bool()
    rules = fol.Constraint(Path(__file__).with_suffix(".fol"))

    def worlds(logits: Tensor) -> fol.Worlds:
        return rules(Digit=fol.logits(logits, softmax=True), Within=within)

    def boards(pool: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """With equal logits, a draw is a solved board at random."""
        solved = worlds(torch.zeros(count, 16, 4)).sample()["Digit"]
        return pool[solved, torch.randint(pool.shape[1], solved.shape)], solved

    def labels_alone(reader: nn.Module, _: Tensor) -> Tensor:
        return nn.functional.cross_entropy(reader(train[:, 0]), torch.arange(4))

    def with_rules(reader: nn.Module, unlabelled: Tensor) -> Tensor:
        return labels_alone(reader, unlabelled) - worlds(reader(unlabelled)).log_holds.mean() / 16

    written, solved = boards(test, 1000)
    for title, loss in [("labels alone", labels_alone), ("rules as a loss", with_rules)]:
        reader = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4))
        fol.fit(reader, lambda step: boards(train, 16)[0], steps=200, loss=loss)
        logits = reader(written)
        for way, read in [("cell by cell", logits.argmax(2)), ("by the mode", worlds(logits).mode["Digit"])]:
            print(f"boards read right, {title}, {way}: {(read == solved).all(1).float().mean():.3f}")


if __name__ == "__main__":
    main()
