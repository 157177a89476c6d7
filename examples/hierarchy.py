"""Multi-label classification: a class hierarchy turns many coarse labels and a few fine ones into digits."""

from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch.nn.functional import one_hot

import fol


def main() -> None:
    torch.manual_seed(0)
    pixels, digits = map(torch.as_tensor, load_digits(return_X_y=True))
    images = pixels.float() / 16
    size = torch.bucketize(digits, torch.tensor([3, 6]))
    classes = torch.cat([one_hot(digits), one_hot(digits % 2), one_hot(size)], dim=1)
    train, test = torch.randperm(len(images)).tensor_split([1000])
    few = torch.cat([train[digits[train] == digit][:2] for digit in range(10)])
    data = {
        "Image": {"pixels": images[train], "classes": classes[train]},
        "Labelled": {"pixels": images[few], "classes": classes[few]},
    }

    # Rules that outweigh the labels can be met with no regard for which digit is which.
    for title, weight in [("without rules", 0.0), ("with rules", 0.05)]:
        torch.manual_seed(0)
        network = fol.nn.MLP(64, 15, hidden=[64], logits=True)
        theory = fol.compile(
            Path(__file__).with_suffix(".fol"), {"Class": fol.logits(network), "rules": weight}
        )
        fol.fit(theory, data, steps=200)

        correct = (network(images[test]) > 0) == classes[test]
        print(f"held-out images with all 15 labels right, {title}: {correct.all(1).float().mean():.3f}")


if __name__ == "__main__":
    main()
