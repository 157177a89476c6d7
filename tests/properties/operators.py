"""Operators of the kind that users bring: smooth, and with some laws or none."""

import torch

import fol

EINSTEIN = fol.Logic(
    "einstein",
    lambda a, b: a * b / (1 + (1 - a) * (1 - b)),
    lambda a, b: 1 - (1 - a) * (1 - b) / (1 + a * b),
    laws={"commutative", "associative", "monotone", "identity", "de_morgan"},
)

# It obeys no law that a rewrite could use, so any change of order, grouping or sign shows.
LOPSIDED = fol.Logic(
    "lopsided",
    lambda a, b: 0.1 + 0.8 * a * a * b,
    lambda a, b: 0.6 * a + 0.3 * b * b,
    lambda a, b: 0.9 - 0.5 * a + 0.1 * a * b,
)


def soft_implication(a, b):
    return torch.sigmoid(4 * (b - a))


WEIGHTED_MEAN = fol.Aggregator(
    "weighted mean",
    lambda values, weights: (weights * values).sum(-1) / weights.sum(-1),
    laws={"weighted", "decomposable"},
)
MEAN_OF_SINES = fol.Aggregator("mean of sines", lambda values: (0.1 + values).sin().mean(-1))
