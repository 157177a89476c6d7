"""Two gloo processes on loopback run every scenario once; the tests read what they leave."""

import signal
import warnings

import pytest
import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, DistributedSampler

import fol
from tests.ranks import on_two_ranks
from tests.training.models import SOURCE, NoisyPoints, make_batch, make_theory

pytestmark = pytest.mark.slow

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


def interrupted(path, rank):
    def data(step):
        if step == 2 and rank == 1:
            signal.raise_signal(signal.SIGINT)
        return make_batch()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        fol.fit(make_theory(), data, steps=9, checkpoint=path)


def lazy_with_shard(path, steps, rows):
    torch.manual_seed(0)
    groundings = {"Class": fol.logits(nn.LazyLinear(2)), **make_batch(rows)}
    theory = fol.compile(SOURCE, groundings, sharded=["Sample"])
    fol.fit(theory, steps=steps, seed=0, l2=0.01, checkpoint=path)
    return weights(theory)


def refusals(rank, folder):
    def message(action):
        with pytest.raises(fol.Error) as caught:
            action()
        return str(caught.value)

    def train(**options):
        return lambda: fol.fit(make_theory(), make_batch(), steps=2, callback=pytest.fail, **options)

    crisp = fol.compile("forall x: speed(x) <= 0.5", {"speed": nn.Linear(2, 1)})
    return {
        "values": message(lambda: lazy_with_shard(folder / "lazy.pt", 6, [slice(3), slice(2, 19)][rank])),
        "shape": message(lambda: lazy_with_shard(folder / "lazy.pt", 6, [slice(3), slice(4, 20)][rank])),
        "checkpoint": message(train(checkpoint=folder / "run.pt" / "run.pt")),
        "tensorboard": message(train(tensorboard=folder / "run.pt" / "events")),
        "crisp": message(lambda: fol.fit(crisp, {"Thing": torch.ones(3, 2)}, steps=2)),
    }


def work(rank, folder):
    warnings.simplefilter("error")
    found = {name: on_rows(rows[rank], sharded=["Sample"]) for name, rows in SHARDS.items()}
    found["loss"] = through_a_loss(slice(10 * rank, 10 * rank + 10))
    # Rank 1 gets a path that does not exist, as on a machine of its own.
    path = folder / ("run.pt" if rank == 0 else "elsewhere/run.pt")
    found |= {"stopped": shuffled(path, stop=4), "resumed": shuffled(path), "unbroken": shuffled(None)}
    with pytest.raises(fol.CheckpointError, match="belongs to another run"):
        fol.fit(make_theory(width=5), make_batch(), steps=9, checkpoint=path)
    interrupted(folder / "interrupted.pt", rank)
    shard = SHARDS["uneven"][rank]
    found["lazy"] = [lazy_with_shard(folder / "lazy.pt", steps, shard) for steps in (2, 5)][-1]
    found |= {"lazy unbroken": lazy_with_shard(None, 5, shard), "refusals": refusals(rank, folder)}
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


def test_ctrl_c_on_one_rank_saves_and_stops_all(folder):
    assert torch.load(folder / "interrupted.pt", weights_only=True)["history"]["step"] == 3


def test_lazy_modules_and_bound_shards_resume_exactly(ranks):
    for found in ranks:
        torch.testing.assert_close(found["lazy"], ranks[0]["lazy unbroken"], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("values", "on rank 1, the data bound to `Sample`"),
        ("shape", "on rank 1, the data bound to `Sample`"),
        ("checkpoint", "cannot write"),
        ("tensorboard", "cannot write"),
        ("crisp", "cannot train `speed`"),
    ],
)
def test_what_one_rank_finds_stops_all(ranks, case, message):
    assert message in ranks[0]["refusals"][case]
    assert ranks[0]["refusals"][case] == ranks[1]["refusals"][case]


def test_the_number_of_processes_must_stay(folder):
    with pytest.raises(fol.CheckpointError, match="processes is 2 in the checkpoint and 1"):
        fol.fit(make_theory(), make_batch(), steps=9, checkpoint=folder / "run.pt")
