"""Two processes, each with a part of the rows, against one with all."""

from itertools import product

import pytest
import torch
from torch.nn.parallel import DistributedDataParallel

import fol
from tests.compiler.test_memory import star
from tests.properties.harness import IN_TORCH
from tests.ranks import on_two_ranks

SOURCE = """
family C(_) = {a, b}
relation Next(Row, Row)
for k in C: forall x in Row: k(x) -> exists y in Fixed: a(y) & b(x)
for k in C: exists x in Row, y in Fixed where x[0] > y[0]: k(x) & ~k(y)
forall x, y where Next(x, y): a(x) -> b(y)
for k in C: forall x in Row where k = x[1] - x[1] % 1: k(x)
(forall x in Row: a(x)) | (forall y in Fixed: b(y))
forall y in Fixed: ~a(y)
"""
MEAN = fol.Aggregator("own", lambda v, w: (v * w).sum(-1) / w.sum(-1), {"weighted", "decomposable"})
AGGREGATORS = ["pmean_error(2)", "hmean", "gmean", "pmean(3)", "min", "max", "prod", "prob_sum", "sum", MEAN]
CASES = [(aggregator, space) for aggregator in AGGREGATORS for space in ("linear", "log")]


def outcome(rows, aggregator, space, wrap=lambda theory: theory, **options):
    torch.manual_seed(0)
    net, data, fixed = (
        torch.nn.Linear(2, 2).double(),
        2 * torch.rand(8, 2).double(),
        2 * torch.rand(3, 2).double(),
    )
    shard = data[rows]
    theory = fol.compile(
        SOURCE, {"C": fol.logits(net)}, forall=aggregator, exists=aggregator, space=space, **options
    )
    model = wrap(theory)
    result = model(Row=shard, Fixed=fixed, Next=[(at, at + 1) for at in range(0, len(shard), 2)])
    result.loss.backward()
    return result.truths, net.weight.grad, net.bias.grad


def worker(rank, _):
    expected = {case: outcome(slice(None), *case, optimize=IN_TORCH) for case in CASES}
    for cut, ((aggregator, space), whole) in product((0, 2), expected.items()):
        rows = slice(cut, None) if rank else slice(cut)
        actual = outcome(rows, aggregator, space, DistributedDataParallel, sharded=["Row"])
        torch.testing.assert_close(actual, whole, msg=lambda text: f"{cut} {aggregator} {space}: {text}")  # noqa: B023
    # Only the second rank's lists pass the budget.
    source, edges = "forall x, y, z in Row where E(x, y) & E(y, z): P(x) -> P(z)", star(400 if rank else 3)
    table = torch.full((int(edges.max()) + 1,), 0.5 * rank)
    theory = fol.compile(source, sharded=["Row"], forall="mean", memory_budget=1 << 20, optimize=IN_TORCH)
    assert theory(E=edges, P=table).loss.item() == pytest.approx(0.25 * 399 * 400 / (399 * 400 + 6))
    for source in ("forall x, y in Row: P(x) -> P(y)", "forall x in Row: P(x) -> exists y in Row: P(y)"):
        with pytest.raises(fol.SourceError, match="`y` would need the rows of every rank"):
            fol.compile(source, sharded=["Row"])(P=torch.rand(2))


@pytest.mark.slow
def test_uneven_and_empty_shards_give_the_sat_and_gradients_of_one_process(tmp_path):
    on_two_ranks(worker, tmp_path)


def test_without_a_process_group_the_option_does_nothing():
    torch.testing.assert_close(
        *(outcome(slice(None), "hmean", "linear", sharded=names) for names in ([], ["Row"]))
    )
