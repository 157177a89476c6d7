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
    classes = torch.cat([one_hot(digits), one_hot(digits % 2), one_hot(size)], dim=1).bool()
    train, test = torch.randperm(len(images)).tensor_split([1000])
    labelled = torch.zeros(len(train), dtype=torch.bool)
    labelled[torch.cat([(digits[train] == digit).nonzero()[:2, 0] for digit in range(10)])] = True
    known = classes[train] & (labelled[:, None] | (torch.arange(15) >= 10))
    source = Path(__file__).with_suffix(".fol")

    def report(title: str, predicted: torch.Tensor) -> None:
        print(f"all 15 labels right, {title}: {(predicted == classes[test]).all(1).float().mean():.3f}")
        print(f"no rule broken, {title}: {hard.holds(Class=predicted).float().mean():.3f}")

    hard = fol.Constraint(source, axioms=["is_a", "one_each"])
    # Rules that outweigh the labels can be met with no regard for which digit is which.
    for title, weight in [("without rules", 0.0), ("rules as a loss", 0.05)]:
        torch.manual_seed(0)
        network = fol.nn.MLP(64, 15, hidden=[64], logits=True)
        theory = fol.compile(source, {"Class": fol.logits(network), "rules": weight})
        fol.fit(theory, {"Image": images[train], "Has": known, "Labelled": labelled}, steps=200)
        report(title, network(images[test]) > 0)
    report("and as a guarantee", hard(Class=fol.logits(network(images[test]))).mode["Class"])


if __name__ == "__main__":
    main()
