"""Tag the names in generated texts. The rules make a CRF of a tagger that sees one word at a time."""

from pathlib import Path

import torch
from torch import Tensor, nn

import fol

Texts = tuple[Tensor, Tensor]
RULES = fol.Constraint(Path(__file__).with_suffix(".fol"))
# From each tag to the next.
NEXT = torch.tensor([[8.0, 1, 0, 1, 0], [3, 0, 7, 0, 0], [6, 0, 3, 1, 0], [4, 0, 0, 0, 6], [6, 1, 0, 0, 3]])


def make_texts(count: int, length: int = 12) -> Texts:
    """A noisy vector for each word, and the tags, which are -100 for padding."""
    columns = [torch.zeros(count, dtype=torch.long)]
    for _ in range(length):
        columns.append(NEXT[columns[-1]].multinomial(1)[:, 0])
    tags = torch.stack(columns[1:], 1)
    words = 2.5 * nn.functional.one_hot(tags, 5) + torch.randn(count, length, 5)
    return words, tags.masked_fill(torch.arange(length) >= torch.randint(4, length + 1, (count, 1)), -100)


def worlds_of(tagger: nn.Module, texts: Texts) -> fol.Worlds:
    words, tags = texts
    return RULES(Tag=fol.logits(tagger(words), softmax=True), Real=tags >= 0)


def cross_entropy(tagger: nn.Module, texts: Texts) -> Tensor:
    return nn.functional.cross_entropy(tagger(texts[0]).transpose(1, 2), texts[1])


def crf_loss(tagger: nn.Module, texts: Texts) -> Tensor:
    return -worlds_of(tagger, texts).log_prob(Tag=texts[1]).mean()


def main() -> None:
    torch.manual_seed(0)
    train, test, plain, bound = make_texts(500), make_texts(2000), nn.Linear(5, 5), nn.Linear(5, 5)
    fol.fit(plain, [train], steps=150, lr=0.1, loss=cross_entropy)
    fol.fit(bound, [train], steps=150, lr=0.1, loss=crf_loss)
    words, tags = test
    predictions = {"word by word": plain(words).argmax(2), "with rules": worlds_of(bound, test).mode["Tag"]}
    for title, predicted in predictions.items():
        right, valid = ((predicted == tags) | (tags < 0)).all(1), RULES.holds(Tag=predicted, Real=tags >= 0)
        print(f"texts with every tag right, {title}: {right.float().mean():.3f}")
        print(f"texts that break no rule, {title}: {valid.float().mean():.3f}")


if __name__ == "__main__":
    main()
