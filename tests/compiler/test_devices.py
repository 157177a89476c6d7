"""Other devices, and torch.compile."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import fol

DENSE = """
family C(_) = {a, b, c}
for k in C: forall x, y where x != y: R(x, y) & k(x) -> k(y)
@weight(2) forall x: exists y: R(x, y) | x ~= y
forall x, y, z: R(x, y) & R(y, z) -> R(x, z)
"""
JOINED = "forall x, y, z where E(x, y) & E(y, z): R(x, z)\nforall x: exists y where E(x, y): R(y, x)"
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def bindings_for(source, n, device="cpu"):
    generator = torch.Generator().manual_seed(n)
    tensors = {"Thing": torch.rand(n, 2, generator=generator), "R": torch.rand(n, n, generator=generator)}
    tensors |= (
        {"E": torch.randint(n, (2, 3 * n), generator=generator)}
        if "E(" in source
        else {"C": torch.rand(n, 3, generator=generator)}
    )
    return {name: tensor.to(device).requires_grad_(name == "R") for name, tensor in tensors.items()}


def loss_and_slope(theory, bindings):
    loss = theory(bindings).loss
    return loss.detach().cpu(), torch.autograd.grad(loss, bindings["R"])[0].cpu()


@needs_cuda
@pytest.mark.parametrize("source", [DENSE, JOINED])
@pytest.mark.parametrize("options", [{}, {"logic": "lukasiewicz", "memory_budget": 10**6}, {"space": "log"}])
def test_cuda_agrees_with_the_cpu(source, options):
    theory = fol.compile(source, **options)
    torch.testing.assert_close(
        *(loss_and_slope(theory, bindings_for(source, 80, device)) for device in ("cuda", "cpu"))
    )


@pytest.mark.parametrize("options", [{}, {"logic": "lukasiewicz", "memory_budget": 10**6}, {"space": "log"}])
def test_without_joins_no_value_must_be_read_and_nothing_is_left_on_the_cpu(options):
    """Meta tensors have no values, and refuse to mix with those of the CPU."""
    bindings = bindings_for(DENSE, 50, "meta")
    result = fol.compile(DENSE, validate=False, **options)(bindings)
    result.loss.backward()
    assert result.truths.is_meta and bindings["R"].grad.shape == (50, 50)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute")
@pytest.mark.parametrize(
    ("source", "options", "fullgraph"),
    [
        (DENSE, {"validate": False}, True),
        (DENSE, {"validate": False, "logic": "godel", "forall": "hmean", "space": "log"}, True),
        (DENSE, {"validate": False, "logic": "lukasiewicz", "memory_budget": 20_000}, False),
        (JOINED, {}, False),
    ],
)
def test_torch_compile(source, options, fullgraph):
    torch.compiler.reset()
    compiled = torch.compile(fol.compile(source, **options), fullgraph=fullgraph, backend="aot_eager")
    bindings = bindings_for(source, 30)
    torch.testing.assert_close(
        loss_and_slope(compiled, bindings), loss_and_slope(fol.compile(source, **options), bindings)
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute")
def test_torch_compile_takes_networks_and_new_batch_sizes():
    torch.compiler.reset()
    groundings = {"ride": fol.logits(torch.nn.Bilinear(2, 2, 1)), "Dog": fol.logits(torch.nn.Linear(2, 1))}
    theory = fol.compile("forall x, y: ride(x, y) -> ~Dog(x)", groundings, validate=False)
    compiled = torch.compile(theory, fullgraph=True, backend="aot_eager")
    for size in (4, 7, 9):
        boxes = torch.rand(size, 2)
        torch.testing.assert_close(compiled(Thing=boxes).loss, theory(Thing=boxes).loss)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
def test_torch_compile_with_its_default_backend():
    torch.compiler.reset()
    theory, bindings = fol.compile(DENSE, validate=False), bindings_for(DENSE, 30)
    compiled = torch.compile(theory, fullgraph=True, options={"compile_threads": 1})
    torch.testing.assert_close(loss_and_slope(compiled, bindings), loss_and_slope(theory, bindings))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torch_compile_keeps_two_theories_apart():
    torch.compiler.reset()
    p = torch.rand(4)
    for source in ("forall x: P(x)", "forall x: ~P(x)", "exists x: P(x)"):
        theory = fol.compile(source, validate=False)
        compiled = torch.compile(theory, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(compiled(P=p).sat, theory(P=p).sat)


@pytest.mark.slow
def test_on_a_fake_accelerator():
    cases = Path(__file__).with_name("on_accelerator.py")
    run = subprocess.run([sys.executable, "-m", "pytest", "-q", cases], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-5000:]
