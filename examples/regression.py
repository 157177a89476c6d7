"""Regression from twenty labels, with bounds and monotonicity, on scikit-learn's diabetes data."""

from pathlib import Path

import numpy
import torch
from sklearn.datasets import load_diabetes
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from torch import Tensor

import fol

LABELS, DRAWS = 20, 5
# By column: more body mass, blood pressure, triglycerides or sugar is no better, and more HDL no worse.
WORSENING = torch.eye(10)[[2, 3, 8, 9, 6]] * torch.tensor([[1], [1], [1], [1], [-1]])


def trained(measures: Tensor, outcomes: Tensor, knowledge: float, l2: float) -> torch.nn.Module:
    """Only the first patients have outcomes."""
    network = fol.nn.MLP(10, hidden=[16], activation=torch.nn.Tanh, logits=True)
    known = {"lowest": outcomes.min(), "highest": outcomes.max(), "Worsening": WORSENING, "trust": knowledge}
    theory = fol.compile(Path(__file__).with_suffix(".fol"), {"progress": network, **known})
    data = {"Labelled": (measures[: len(outcomes)], outcomes), "Patient": measures}
    fol.fit(theory, data, steps=200, l2=l2)
    return network


def main() -> None:
    torch.manual_seed(0)
    measures, outcomes = (torch.tensor(array).float() for array in load_diabetes(return_X_y=True))
    train, test = torch.randperm(len(measures)).tensor_split([300])
    measures = (measures - measures[train].mean(0)) / measures[train].std(0)

    scores = []
    for _ in range(DRAWS):
        patients = train[torch.randperm(len(train))]
        labelled = patients[:LABELS]
        # Fuzzy comparisons have the unit 1, so the outcome must be on that scale.
        scaled = (outcomes - outcomes[labelled].mean()) / outcomes[labelled].std()
        ridge = RidgeCV(numpy.logspace(-1, 3, 9)).fit(measures[labelled].numpy(), scaled[labelled].numpy())
        networks = [
            trained(measures[patients], scaled[labelled], *setting) for setting in [(0, 0.03), (10, 0.015)]
        ]
        predictions = [
            ridge.predict(measures[test].numpy()),
            *(each(measures[test]).detach() for each in networks),
        ]
        scores.append([r2_score(scaled[test], predicted) for predicted in predictions])
    titles = ["ridge regression", "the network alone", "the network with knowledge"]
    for title, score in zip(titles, numpy.mean(scores, 0), strict=True):
        print(f"held-out R² of {title}: {score:.3f}")


if __name__ == "__main__":
    main()
