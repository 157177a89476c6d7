import pytest
import torch
from torch.nn.functional import one_hot

import fol


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def randomised(network):
    for parameter in network.double().parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return network


def equation_5(v, w, linear, b, u):
    quadratic = torch.einsum("ri,mkij,rj->rmk", v, w, v)
    return (u * torch.tanh(quadratic + torch.einsum("mki,ri->rmk", linear, v) + b)).sum(-1).sigmoid()


@pytest.mark.parametrize(
    ("features", "categories"), [(4, ()), (4, (3,)), (4, (3, 5)), (1, (2, 4, 3)), (0, (3, 2))]
)
@pytest.mark.parametrize("scaled", [False, True])
def test_tensor_network_is_equation_5_on_one_hot_input(features, categories, scaled):
    network = randomised(fol.nn.TensorNetwork(features, 6, categories=categories, slices=3))
    x = torch.randn(20, features, dtype=torch.float64, requires_grad=True)
    indices = [torch.randint(size, (20,)) for size in categories]
    scale = torch.rand(20, len(categories), dtype=torch.float64, requires_grad=True)
    hot = [
        one_hot(index, size) * (scale[:, [c]] if scaled else 1)
        for c, (index, size) in enumerate(zip(indices, categories, strict=True))
    ]
    expected = equation_5(torch.cat([*hot, x], dim=1), *network.dense())
    actual = network(*indices, x, scale=scale if scaled else None)
    torch.testing.assert_close(actual, expected)
    gradients = [
        torch.autograd.grad(y.square().sum(), [x, scale], materialize_grads=True) for y in (actual, expected)
    ]
    torch.testing.assert_close(*gradients)


def test_tensor_network_reaches_every_entry_of_w_that_one_hot_input_can():
    w, *_ = randomised(fol.nn.TensorNetwork(2, categories=(3, 2), slices=1)).dense()
    unreachable = torch.block_diag(1 - torch.eye(3), 1 - torch.eye(2), torch.zeros(2, 2)).bool()
    assert torch.equal(w[0, 0] == 0, unreachable)
    assert torch.equal(w, w.mT)


@pytest.mark.parametrize("kind", [fol.nn.TensorNetwork, fol.nn.MLP])
@pytest.mark.parametrize("rows", [0, 7])
def test_networks_give_truths_unless_asked_for_logits(kind, rows):
    x, y = torch.randn(rows, 2, 2), torch.randn(rows)
    truths, logits = kind(5), kind(5, logits=True)
    logits.load_state_dict(truths.state_dict())
    assert truths(x, y).shape == (rows,)
    torch.testing.assert_close(truths(x, y), logits(x, y).sigmoid())
    assert kind(5, 1)(x, y).shape == (rows, 1)


@pytest.mark.parametrize("kind", [fol.nn.TensorNetwork, fol.nn.MLP])
def test_networks_learn_xor(kind):
    x, target = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]]), torch.tensor([0.0, 1, 1, 0])
    network = kind(2)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.03)
    for _ in range(100):
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy(network(x), target).backward()
        optimizer.step()
    assert torch.equal(network(x).round(), target)


def test_embedding_gives_the_rows_of_its_weight():
    embedding = fol.nn.Embedding(4, 3)
    assert torch.equal(embedding(torch.tensor([2, 0], dtype=torch.uint8)), embedding.weight[[2, 0]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fol.nn.MLP(3)(torch.ones(2, 4)), r"3 numbers in all, but got shapes \[2, 4\]"),
        (lambda: fol.nn.MLP(3, hidden=(0,)), "`hidden` must be at least 1"),
        (lambda: fol.nn.Embedding(3, 2)(torch.tensor([-1])), "from 0 to 2, but got -1"),
        (lambda: fol.nn.Embedding(3, 2)(torch.ones(1)), "integer indices"),
        (lambda: fol.nn.TensorNetwork(0, categories=[3, 3])(*torch.tensor([[3], [0]])), "from 0 to 2"),
        (lambda: fol.nn.TensorNetwork(1, categories=[3])(torch.ones(2)), "1 integer arguments"),
        (lambda: fol.nn.TensorNetwork(1)(torch.ones(2), scale=torch.ones(2)), "a scale of shape"),
    ],
)
def test_wrong_use_is_explained(call, message):
    with pytest.raises(fol.Error, match=message):
        call()
