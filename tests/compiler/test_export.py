"""A model with rules exports with dynamic rows and edges, and gives the eager values on another graph."""

import io

import pytest
import torch
from torch import nn
from torch.export import Dim

import fol

pytestmark = pytest.mark.filterwarnings("ignore")
HEAD = "family T(N) = {a, b, c}\nrelation E(N, N)\n"


class Enhanced(nn.Module):
    def __init__(self, source, **options):
        super().__init__()
        self.linear, self.rules = nn.Linear(4, 3), fol.Enhancer(HEAD + source, **options)

    def forward(self, nodes, edges):
        return self.rules(T=self.linear(nodes), E=edges)["T"]


class Asked(nn.Module):
    def __init__(self, source, query=None, **options):
        super().__init__()
        groundings = {"T": fol.logits(nn.Linear(4, 3))} | (
            {"S": fol.nn.MLP(8, hidden=[3])} if "S(" in source else {}
        )
        self.theory, self.query = fol.compile(HEAD + source, groundings, **options), query

    def forward(self, nodes, edges):
        if self.query:
            return self.theory.query(self.query, N=nodes, E=edges)
        result = self.theory(N=nodes, E=edges)
        return torch.cat([result.truths, result.loss[None]])


SPREAD = "for k in T: forall x, y where E(x, y): k(x) -> k(y)\nforall x: a(x) & b(x) -> ~c(x)"
MODELS = {
    "unary": lambda: Enhanced("forall x: a(x) -> b(x)"),
    "enhancer": lambda: Enhanced(SPREAD),
    "mean": lambda: Enhanced("forall x, y: E(x, y) & x != y & a(x) & b(y) -> c(y)", moves="mean"),
    "theory": lambda: Asked(
        SPREAD + "\nforall x: exists y where E(x, y): S(x, y)\nforall x, y: E(x, y) -> a(y)"
    ),
    "extremes": lambda: Asked("forall[min] x: exists[max] y where E(y, x): a(y)", logic="lukasiewicz"),
    "log": lambda: Asked(SPREAD, space="log", forall="gmean"),
    "look-ups": lambda: Asked(
        "forall x, y where E(x, y) & ~E(y, x): a(x) -> a(y)\nforall x, y in N where E(x, y) | x = y: b(y)\n"
        "forall x where E(x, row(x) - 1): c(x)"
    ),
    "query": lambda: Asked("", "x: exists y where E(x, y): a(y) & ~b(x)"),
}


def graph(nodes, edges):
    index = torch.randint(nodes - 1, (2, edges))
    return torch.randn(nodes, 4), torch.cat([index, index[:, :2]], 1)


def by_export(model, example):
    dynamic = ({0: Dim("nodes")}, {1: Dim("edges")})
    return torch.export.export(model, example, dynamic_shapes=dynamic).module()


def in_onnxruntime(content):
    session = pytest.importorskip("onnxruntime").InferenceSession(content)
    names = [each.name for each in session.get_inputs()]
    return lambda *inputs: torch.tensor(
        session.run(None, dict(zip(names, (each.numpy() for each in inputs), strict=False)))[0]
    )


def by_onnx(model, example):
    pytest.importorskip("onnxscript")
    dynamic = ({0: Dim("nodes")}, {1: Dim("edges")})
    program = torch.onnx.export(model, example, dynamic_shapes=dynamic, verbose=False)
    return in_onnxruntime(program.model_proto.SerializeToString())


def by_older_onnx(model, example):
    pytest.importorskip("onnx")
    file, dynamic = io.BytesIO(), {"nodes": [0], "edges": [1]}
    torch.onnx.export(model, example, file, dynamo=False, input_names=list(dynamic), dynamic_axes=dynamic)
    return in_onnxruntime(file.getvalue())


def by_compile(model, _):
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True, dynamic=True, backend="eager")


WAYS = [by_export, by_onnx, by_older_onnx, by_compile, torch.jit.trace]


SLOW_WAYS = {
    by_export: ["unary", "enhancer", "theory", "log", "look-ups", "query"],
    by_onnx: ["enhancer", "query"],
    by_compile: ["enhancer", "query"],
}


@pytest.mark.parametrize(
    ("way", "name"), [(way, name) for way in WAYS for name in SLOW_WAYS.get(way, MODELS)]
)
def test_another_graph_gets_the_eager_values(way, name):
    model = MODELS[name]().eval()
    exported = way(model, graph(6, 9))
    for inputs in (graph(11, 40), graph(3, 2), (torch.randn(5, 4), torch.zeros(2, 0).long())):
        torch.testing.assert_close(exported(*inputs), model(*inputs))


class Varied(nn.Module):
    """For what exporters are apt to tie to the example's sizes, to round otherwise, or to lack."""

    def __init__(self, source, **options):
        super().__init__()
        self.theory = fol.compile(HEAD + source, **options)

    def forward(self, nodes, edges):
        return self.theory(T=fol.logits(nodes[:, :3], softmax=True), N=nodes, E=edges).truths


@pytest.mark.parametrize(
    ("way", "source", "options"),
    [
        (by_older_onnx, "forall x: exists[sum] y where E(x, y): ~a(y)", {}),
        (by_older_onnx, "(forall x, y in N: x ~<= y) | (forall x in N: x[0] // 0.5 ~= x[row(x) % 4])", {}),
        (by_older_onnx, "forall x, y where E(x, y): exists[exactly(1)] k in T: T(y, k)", {"space": "log"}),
        (by_export, "forall[mean] x in N: x[row(x) % 4] > 0", {}),
    ],
)
def test_other_formulas_get_the_eager_values(way, source, options):
    model = Varied(source, **options).eval()
    exported = way(model, graph(6, 9))
    for inputs in (graph(11, 20), (torch.randn(5, 4), torch.zeros(2, 0).long())):
        torch.testing.assert_close(exported(*inputs), model(*inputs))


@pytest.mark.parametrize(("nodes", "edges"), [(5, 0), (5, 1), (1, 3), (0, 0)])
def test_torchscript_refuses_an_example_that_stands_for_no_other(nodes, edges):
    with pytest.raises(fol.TracingError, match="under two rows"):
        torch.jit.trace(MODELS["enhancer"](), (torch.randn(nodes, 4), torch.zeros(2, edges).long()))


def test_an_exported_program_still_checks_its_edges():
    exported = by_export(MODELS["enhancer"](), graph(6, 9))
    with pytest.raises(RuntimeError, match="relation `E`: expected rows of its domains"):
        exported(torch.randn(4, 4), torch.tensor([[0, 1, 2], [1, 2, -1]]))


class Constrained(nn.Module):
    def __init__(self):
        super().__init__()
        self.rules = fol.Constraint(HEAD + "forall x: a(x) -> b(x)")

    def forward(self, nodes, _):
        return self.rules(T=nodes[:, :3]).log_holds


@pytest.mark.parametrize("way", [by_export, torch.jit.trace])
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Constrained, "Constraint"),
        (lambda: Asked("forall x, y, z where E(x, y) & E(y, z): a(x) -> a(z)"), "beside the one relation"),
        (lambda: Asked("@sample(3) forall x, y where E(x, y): a(x) -> a(y)"), "sample"),
        (lambda: Asked("forall x: exists[at_least(2)] y where E(x, y): a(y)"), "a count"),
    ],
)
def test_what_has_no_graph_says_why(way, model, cause):
    with pytest.raises(fol.TracingError, match=cause):
        way(model(), graph(6, 9))
