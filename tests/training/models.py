"""A small theory that draws on every kind of randomness, shared by the training tests and their workers."""

import random

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import fol

SOURCE = """
family Class(_) = {Left, Right}
labelled: forall s in Sample: Class(s.point, s.label)
exclusive: for A, B in Class where A != B: forall s in Sample: A(s.point) -> ~B(s.point)
"""


def make_theory(source=SOURCE, width=4, dropout=0.2, **options):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(2, width), nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, 2))
    return fol.compile(source, {"Class": fol.logits(network)}, **options)


def make_batch(rows=slice(None)):
    points = torch.randn(20, 2, generator=torch.Generator().manual_seed(1))[rows]
    return {"Sample": {"point": points, "label": (points[:, 0] > 0).long()}}


class NoisyPoints(Dataset):
    def __init__(self, noise=0.1):
        self.noise = noise

    def __len__(self):
        return 20

    def __getitem__(self, row):
        sample = {key: column[0] for key, column in make_batch([row])["Sample"].items()}
        sample["point"] += self.noise * (torch.randn(2) + random.random() + np.random.randn())
        return {"Sample": sample}


def make_loader(**options):
    return DataLoader(NoisyPoints(), batch_size=6, shuffle=True, **options)


def assert_same_weights(a, b, tolerance=0):
    torch.testing.assert_close(list(a.parameters()), list(b.parameters()), rtol=0, atol=tolerance)
