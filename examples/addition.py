"""Learn to read handwritten digits from the sums of pairs alone."""

from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

import fol


def main() -> None:
    torch.manual_seed(0)
    pixels, digits = map(torch.as_tensor, load_digits(return_X_y=True))
    images = pixels.float() / 16
    train, test = torch.randperm(len(images)).tensor_split([1400])
    pairs = train[torch.randint(len(train), (3000, 2))]

    rules = fol.Constraint(Path(__file__).with_suffix(".fol"))

    def loss(reader: nn.Module, batch: Tensor) -> Tensor:
        worlds = rules(
            Digit=fol.logits(reader(images[batch]), softmax=True), Pair={"sum": digits[batch].sum(1)}
        )
        return -worlds.log_holds.mean()

    reader = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    fol.fit(reader, lambda step: pairs[torch.randint(len(pairs), (128,))], steps=600, loss=loss)

    accuracy = (reader(images[test]).argmax(1) == digits[test]).float().mean()
    print(f"held-out digit accuracy: {accuracy:.3f}")


if __name__ == "__main__":
    main()
