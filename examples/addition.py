"""Learn to read handwritten digits from the sums of pairs alone."""

from pathlib import Path

import torch
from sklearn.datasets import load_digits

import fol


def main() -> None:
    torch.manual_seed(0)
    pixels, digits = map(torch.as_tensor, load_digits(return_X_y=True))
    images = pixels.float() / 16
    train, test = torch.randperm(len(images)).tensor_split([1400])
    pairs = train[torch.randint(len(train), (3000, 2))]

    def batch(step: int) -> dict[str, object]:
        a, b = pairs[torch.randint(len(pairs), (128,))].T
        return {"Pair": {"first": images[a], "second": images[b], "sum": digits[a] + digits[b]}}

    reader = fol.nn.MLP(64, 10, hidden=[128], logits=True)
    groundings = {"Digit": fol.logits(reader, softmax=True)}
    theory = fol.compile(Path(__file__).with_suffix(".fol"), groundings, forall="gmean", space="log")
    # With these options, -log_sat is the cross-entropy of the sums.
    fol.fit(theory, batch, steps=600, loss=lambda theory, batch: -theory(batch).log_sat)

    accuracy = (reader(images[test]).argmax(1) == digits[test]).float().mean()
    print(f"held-out digit accuracy: {accuracy:.3f}")


if __name__ == "__main__":
    main()
