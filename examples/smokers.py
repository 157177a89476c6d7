"""Tell who smokes in a generated town from who their friends are, with a learned vector for each person."""

from pathlib import Path

import torch

import fol


def main() -> None:
    torch.manual_seed(2027)
    people = torch.arange(120)
    circle = people % 6
    smokes = circle < 3
    chance = torch.where(circle[:, None] == circle, 0.35, 0.01)
    together = (torch.rand_like(chance) < chance).triu(1)
    asked = people < 18

    groundings = {
        "Person": fol.nn.Embedding(len(people), 8).weight,
        "Smokes": fol.nn.MLP(8, hidden=()),
        "Cancer": fol.nn.MLP(8, hidden=()),
        "Friends": fol.logits(lambda x, y: 2 - (x - y).square().sum(1)),
        "SeenTogether": together | together.T,
        "SaidYes": asked & smokes,
        "SaidNo": asked & ~smokes,
    }
    theory = fol.compile(Path(__file__).with_suffix(".fol"), groundings)
    fol.fit(theory, steps=200, lr=0.03)

    accuracy = ((theory.query("x in Person: Smokes(x)") > 0.5) == smokes)[~asked].float().mean()
    risk = theory.query("x in Person: Cancer(x)")
    print(f"accuracy on people who were not asked: {accuracy:.3f}")
    print(f"truth of Cancer for the smokers among them: {risk[~asked & smokes].mean():.3f}")
    print(f"truth of Cancer for the others: {risk[~asked & ~smokes].mean():.3f}")


if __name__ == "__main__":
    main()
