"""Two gloo processes on loopback run every scenario once; the tests read what they leave."""

import warnings

import pytest
import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, DistributedSampler

import fol
from tests.ranks import on_two_ranks
from tests.training.models import NoisyPoints, make_batch, make_theory

SHARDS = {"uneven": [slice(3), slice(3, 20)], "empty": [slice(20), slice(0)]}


def weights(model):
    return [parameter.detach() for parameter in model.parameters()]


def on_rows(rows, **options):
    theory = make_theory(dropout=0, **options)
    history = fol.fit(theory, make_batch(rows), steps=4, optimizer="sgd", lr=1.0, l2=0.01)
    return weights(theory), history.losses


def through_a_loss(rows):
    torch.manual_seed(0)
    model = nn.ModuleDict({"used": nn.Linear(2, 1), "unused": nn.Linear(2, 1)})
    model.register_buffer("points", make_batch(rows)["Sample"]["point"])
    fol.fit(
        model, steps=3, optimizer="sgd", loss=lambda model, _: model["used"](model.points).square().mean()
    )
    return weights(model)


def shuffled(path, stop=None):
    theory, dataset = make_theory(), NoisyPoints()
    theory.register_buffer("calls", torch.zeros(()))

    def callback(history):
        theory.calls += distributed.get_rank()
        return history.step == stop and distributed.get_rank() == 1

    loader = DataLoader(dataset, batch_size=4, sampler=DistributedSampler(dataset))
    history = fol.fit(theory, loader, steps=8, seed=0, checkpoint=path, callback=callback)
    return weights(theory), history.losses, theory.calls


def work(rank, folder):
    warnings.simplefilter("error")
    found = {name: on_rows(rows[rank], sharded=["Sample"]) for name, rows in SHARDS.items()}
    found["loss"] = through_a_loss(slice(10 * rank, 10 * rank + 10))
    # Rank 1 gets a path that does not exist, as on a machine of its own.
    path = folder / ("run.pt" if rank == 0 else "elsewhere/run.pt")
    found |= {"stopped": shuffled(path, stop=4), "resumed": shuffled(path), "unbroken": shuffled(None)}
    with pytest.raises(fol.CheckpointError, match="belongs to another run"):
        fol.fit(make_theory(width=5), make_batch(), steps=9, checkpoint=path)
    torch.save(found, folder / f"{rank}.pt")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    on_two_ranks(work, folder)
    return folder


@pytest.fixture
def ranks(folder):
    return [torch.load(folder / f"{rank}.pt", weights_only=True) for rank in range(2)]


@pytest.mark.parametrize("shards", SHARDS)
def test_shards_train_as_one_process_with_all_rows(ranks, shards):
    for found in ranks:
        torch.testing.assert_close(found[shards], on_rows(slice(20)), rtol=1e-5, atol=1e-6)


def test_gradients_through_a_loss_are_averaged_and_buffers_stay_local(ranks):
    for found in ranks:
        torch.testing.assert_close(found["loss"], through_a_loss(slice(20)))


def test_one_rank_stops_all_and_each_resumes_exactly(ranks):
    for found in ranks:
        assert len(found["stopped"][1]) == 4
        torch.testing.assert_close(found["resumed"], found["unbroken"], rtol=0, atol=0)
    assert ranks[0]["resumed"][1] != ranks[1]["resumed"][1]
    torch.testing.assert_close(ranks[0]["resumed"][0], ranks[1]["resumed"][0], rtol=0, atol=0)


def test_the_number_of_processes_must_stay(folder):
    with pytest.raises(fol.CheckpointError, match="processes is 2 in the checkpoint and 1"):
        fol.fit(make_theory(), make_batch(), steps=9, checkpoint=folder / "run.pt")
