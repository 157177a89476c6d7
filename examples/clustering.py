"""Cluster generated points by rules about which of them belong together."""

from pathlib import Path

import torch
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import fol


def main() -> None:
    torch.manual_seed(2027)
    centres = [(-0.7, -0.6), (-0.6, 0.7), (0.8, 0.6), (0.6, -0.7)]
    coordinates, blobs = make_blobs(400, centers=centres, cluster_std=0.22, random_state=2027)
    train, test = torch.tensor(coordinates).float().tensor_split([120])

    network = fol.nn.MLP(2, 4, hidden=[16], logits=True)
    groundings = {"Cluster": fol.logits(network, softmax=True), "distance": torch.pairwise_distance}
    theory = fol.compile(Path(__file__).with_suffix(".fol"), groundings)
    fol.fit(theory, {"Point": train}, steps=300)

    clusters = theory.query("x in Point, c in Cluster: Cluster(x, c)", Point=test).argmax(1)
    print(f"held-out adjusted Rand index: {adjusted_rand_score(blobs[120:], clusters.numpy()):.3f}")


if __name__ == "__main__":
    main()
