"""Regression as approximate equality, on scikit-learn's diabetes data."""

from pathlib import Path

import torch
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

import fol


def main() -> None:
    torch.manual_seed(0)
    measures, outcomes = (torch.tensor(array).float() for array in load_diabetes(return_X_y=True))
    train, test = torch.randperm(len(measures)).tensor_split([300])
    # `~=` has the unit 1, so the outcome must be on that scale.
    measures, outcomes = ((t - t[train].mean(0)) / t[train].std(0) for t in (measures, outcomes))

    network = fol.nn.MLP(10, hidden=[16], activation=torch.nn.Tanh, logits=True)
    theory = fol.compile(Path(__file__).with_suffix(".fol"), {"progress": network})
    fol.fit(theory, {"Patient": (measures[train], outcomes[train])}, steps=300, l2=0.005)

    linear = LinearRegression().fit(measures[train].numpy(), outcomes[train].numpy())
    for title, predicted in [
        ("the theory", network(measures[test]).detach().numpy()),
        ("least squares", linear.predict(measures[test].numpy())),
    ]:
        print(f"held-out R² of {title}: {r2_score(outcomes[test].numpy(), predicted):.3f}")


if __name__ == "__main__":
    main()
