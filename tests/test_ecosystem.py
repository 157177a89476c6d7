"""Theories and enhancers behave as any other module does, in PyTorch and in the libraries around it."""

import copy
import io
import multiprocessing
import pickle
import warnings
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import fol

SOURCE = """
relation Edge(Node, Node)
family Class(Node) = {Red, Blue}
spread: for C in Class: forall x, y where Edge(x, y): C(x) -> C(y)
"""
EXTRA = "prior: forall x in Node: Likely(x) -> Red(x) | x ~= centre\n"


def make_theory(seed=0, dropout=0.0):
    torch.manual_seed(seed)
    groundings = {
        "Class": fol.logits(fol.nn.MLP(3, 2, hidden=[4], dropout=dropout, logits=True), softmax=True),
        "Node": torch.randn(5, 3),
        "Edge": torch.randint(5, (2, 8)),
        "Likely": torch.rand(5),
        "centre": nn.Parameter(torch.randn(3)),
    }
    return fol.compile(SOURCE + EXTRA, groundings)


def make_enhancer(seed=0):
    return fol.Enhancer(SOURCE, initial_weight=1.0 + seed)


def output(module):
    if isinstance(module, fol.Theory):
        return module().truths
    logits = torch.linspace(-1, 2, 6).reshape(3, 2).to(next(module.parameters()))
    return module(Class=logits, Edge=[(0, 1), (1, 2)])["Class"]


def detached_output(module):
    return output(module).tolist()


both_modules = pytest.mark.parametrize("make", [make_theory, make_enhancer])


@both_modules
def test_a_state_dict_carries_everything_into_a_module_that_has_already_run(make):
    saved, other, file = make(0), make(1), io.BytesIO()
    assert not torch.equal(output(other), output(saved))
    torch.save(saved.state_dict(), file)
    file.seek(0)
    other.load_state_dict(torch.load(file, weights_only=True))
    assert torch.equal(output(other), output(saved))


@both_modules
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_copy_computes_the_same_with_parameters_of_its_own(make, duplicate):
    original = make()
    before = output(original)
    twin = duplicate(original)
    assert torch.equal(output(twin), before)
    output(twin).square().sum().backward()
    torch.optim.SGD(twin.parameters(), lr=1).step()
    assert not torch.equal(output(twin), before)
    assert torch.equal(output(original), before)
    assert all(parameter.grad is None for parameter in original.parameters())


def test_a_worker_process_computes_the_same():
    modules = [make_theory(), make_enhancer()]
    expected = [detached_output(module) for module in modules]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(detached_output, modules)) == expected


@both_modules
def test_to_changes_the_dtype(make):
    module = make()
    single = output(module)
    double = output(module.to(torch.float64))
    assert (single.dtype, double.dtype) == (torch.float32, torch.float64)
    torch.testing.assert_close(double.float(), single)


def test_half_precision_is_returned_as_float32():
    theory = make_theory()
    single = theory().truths
    torch.testing.assert_close(theory.to(torch.bfloat16)().truths, single, rtol=0, atol=0.02)


def test_eval_reaches_the_groundings():
    theory = make_theory(dropout=0.5)
    assert not torch.equal(theory().truths, theory().truths)
    assert torch.equal(theory.eval()().truths, make_theory()().truths)


@both_modules
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_first_call_without_gradients_does_not_spoil_training(make, mode):
    module = make()
    with mode():
        quiet = output(module)
    assert not quiet.requires_grad
    output(module).square().sum().backward()
    assert torch.equal(output(module), quiet)
    assert all(parameter.grad.any() for parameter in module.parameters())


def test_autocast_lowers_the_groundings_and_not_the_logic():
    theory = make_theory()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        result = theory()
    result.loss.backward()
    assert not torch.equal(result.truths, theory().truths)
    torch.testing.assert_close(result.truths, theory().truths, rtol=0, atol=0.02)
    assert all(parameter.grad.isfinite().all() for parameter in theory.parameters())

    transitive = fol.compile("forall x, y, z: R(x, y) & R(y, z) -> R(x, z)", {"R": torch.rand(64, 64)})
    with torch.autocast("cpu", dtype=torch.bfloat16):
        lowered = transitive().sat
    assert torch.equal(lowered, transitive().sat)


@pytest.mark.filterwarnings(
    "ignore:.*does not have many workers", "ignore:.*LeafSpec", "ignore:GPU available"
)
def test_a_rule_is_one_term_of_a_lightning_loss(tmp_path):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = nn.Linear(2, 2)
            self.rules = fol.compile("family Class(Row) = {Dog, Animal}\nforall x: Dog(x) -> Animal(x)")

        def training_step(self, points):
            logits = self.network(points)
            supervised = nn.functional.binary_cross_entropy_with_logits(
                logits[:, 0], points[:, 0].gt(0).float()
            )
            return supervised + self.rules(Class=fol.logits(logits)).loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), lr=0.1)

    torch.manual_seed(0)
    model, points = Model(), torch.randn(64, 2)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=10, accelerator="cpu", default_root_dir=tmp_path, **quiet)
    trainer.fit(model, DataLoader(points, batch_size=16))

    restored = Model.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    # Only the rule says anything about animals.
    assert restored.network(points)[points[:, 0] > 0, 1].sigmoid().min() > 0.8


def test_a_batch_of_graphs_from_pytorch_geometric():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
        from torch_geometric import EdgeIndex
        from torch_geometric.data import Batch, Data
        from torch_geometric.nn import GCNConv

    torch.manual_seed(0)
    graphs = [Data(torch.randn(n, 3), (torch.rand(n, n) < 0.4).nonzero().T) for n in (4, 7)]
    batch, convolution = Batch.from_data_list(graphs), GCNConv(3, 2)
    logits = convolution(batch.x, batch.edge_index)
    sources, targets = logits.sigmoid()[batch.edge_index]
    by_hand = 1 - (sources * (1 - targets)).square().mean(0).sqrt()

    for edges in (batch.edge_index, EdgeIndex(batch.edge_index)):
        truths = fol.compile(SOURCE)(Class=fol.logits(logits), Edge=edges).truths
        torch.testing.assert_close(truths, by_hand)
        slopes = [
            torch.autograd.grad(t.sum(), convolution.bias, retain_graph=True) for t in (truths, by_hand)
        ]
        torch.testing.assert_close(*slopes)


def test_a_transformers_padded_logits_with_their_mask():
    theory = fol.compile(
        """
        relation Real(Sentence, Place)
        family Tag(Sentence, Place) = {Outside, Begin, Inside}
        forall s, t where Real(s, t) & t > 0: Inside(s, t) -> ~Outside(s, t - 1)
        """
    )
    torch.manual_seed(0)
    mask = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    encoder = nn.TransformerEncoderLayer(3, nhead=1, dim_feedforward=8, batch_first=True)
    hidden = encoder(torch.randn(2, 5, 3), src_key_padding_mask=mask == 0)
    logits = hidden.detach().masked_fill(mask[..., None] == 0, torch.nan).requires_grad_()

    result = theory(Tag=fol.logits(logits, softmax=True), Real=mask.bool())
    result.loss.backward()

    tags = hidden.softmax(-1)
    errors = (tags[:, 1:, 2] * tags[:, :-1, 0])[mask[:, 1:] == 1]
    torch.testing.assert_close(result.loss, errors.square().mean().sqrt())
    assert logits.grad[mask == 1].all() and logits.grad.isfinite().all()
    assert not logits.grad[mask == 0].any()
    assert theory(Tag=fol.logits(logits, softmax=True), Real=mask).loss == result.loss
