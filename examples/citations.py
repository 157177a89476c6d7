"""Classify the nodes of a generated citation graph, with the rules as stacked layers of the network."""

from pathlib import Path

import torch
from torch import Tensor, nn

import fol


class Classifier(nn.Module):
    """Each enhancer carries evidence one citation further."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.linear = nn.Linear(3, 3)
        self.enhancers = nn.ModuleList(
            fol.Enhancer(Path(__file__).with_suffix(".fol")) for _ in range(layers)
        )

    def forward(self, words: Tensor, citations: Tensor) -> Tensor:
        logits: Tensor = self.linear(words)
        for enhancer in self.enhancers:
            logits = enhancer(Topic=logits, Cites=citations)["Topic"]
        return logits


def make_graph(papers: int) -> tuple[Tensor, Tensor, Tensor]:
    """Noisy words, citations as an `edge_index` that mostly stay within a topic, and the topics."""
    topics = torch.randint(3, (papers,))
    words = nn.functional.one_hot(topics) + torch.randn(papers, 3)
    chance = torch.where(topics[:, None] == topics, 6.0, 0.4) / papers
    return words, (torch.rand_like(chance) < chance).nonzero().T, topics


def cross_entropy(model: Classifier, graph: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    words, citations, topics = graph
    return nn.functional.cross_entropy(model(words, citations), topics)


def main() -> None:
    torch.manual_seed(0)
    train, (words, citations, topics) = make_graph(300), make_graph(1000)
    for layers in (0, 1, 3):
        model = Classifier(layers)
        fol.fit(model, [train], steps=100, lr=0.05, loss=cross_entropy)
        accuracy = (model(words, citations).argmax(1) == topics).float().mean()
        print(f"accuracy on a new graph, {layers} enhancers: {accuracy:.3f}")


if __name__ == "__main__":
    main()
