"""Native loops against torch, at sizes that fill vectors, blocks and threads; and what surrounds them."""

import ctypes
import multiprocessing
import platform
import random
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import fol
from fol.compiler.backend import coverage
from fol.compiler.ir.nodes import Parameter
from fol.runtime.loops.machine import Machine, host_machine
from fol.runtime.loops.routines import SizedRoutine
from fol.runtime.loops.stages import fixed_size
from tests.properties.harness import IN_TORCH

DECLARED = "relation E(Thing, Thing)\nfamily C(Thing) = {a, b, c, d, e}\n"
RULES = [
    "forall x, y, z: (R(x, y) & S(z, y)) | P(z) -> R(z, x)",
    "for k in C, j in C: forall x: k(x) -> j(x) | P(x)",
    "for k in C: forall x, y where E(x, y): k(x) & R(y, x) -> k(y)",
    "forall x: exists y where E(x, y): P(y) <-> a(x)",
    "forall x, y where x != y & x.t - 3 < y.t: (x.v ~= y.v) -> exists z: R(x, z) & S(y, z)",
    "forall x: at_most_one(C(x)) & (R(x, x) xor P(x))",
]
OPTIONS = [
    {},
    {"logic": "lukasiewicz", "forall": "pmean_error(3)", "exists": "pmean(0.3)"},
    {"logic": "godel", "forall": "hmean", "exists": "max"},
    {"logic": "yager(2)", "forall": "gmean", "exists": "prob_sum"},
    {"logic": "yager(1.5)", "implies": "goguen", "forall": "pmean(-2.5)", "exists": "mean"},
    {"space": "log", "forall": "pmean_error(p)", "exists": "pmean(p)"},
    {"space": "log", "logic": "godel", "forall": "gmean", "exists": "sum", "sat": "prod"},
]


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def bindings_for(theory, n, dtype=torch.float32):
    generator = torch.Generator().manual_seed(n)

    def draw(*shape):
        return torch.randn(shape, generator=generator).to(dtype).requires_grad_()

    bindings = {
        "Thing": {"v": draw(n, 3), "t": torch.arange(n) // 3},
        "E": torch.randint(n, (2, 40 * n), generator=generator),
        "C": fol.logits(draw(n, 5), softmax=True),
        **{name: fol.logits(draw(*shape)) for name, shape in {"R": (n, n), "S": (n, n), "P": (n,)}.items()},
    }
    used = {name: value for name, value in bindings.items() if name in theory.knowledge.symbols}
    return used | (
        {"p": torch.tensor(1.7, dtype=dtype, requires_grad=True)} if "p" in theory.options.forall[-3:] else {}
    )


def outcome(theory, n, dtype=torch.float32):
    bindings = bindings_for(theory, n, dtype)
    learned = [
        value.get("v") if isinstance(value, dict) else getattr(value, "grounding", value)
        for value in bindings.values()
    ]
    learned = [tensor for tensor in learned if tensor.requires_grad]
    result = theory(bindings)
    slopes = torch.autograd.grad(result.loss + result.truths.sum(), learned, materialize_grads=True)
    return [result.truths.detach(), *slopes]


def assert_near(found, expected, tolerance):
    for actual, wanted in zip(found, expected, strict=True):
        assert (actual - wanted).norm() <= tolerance * wanted.norm() + 1e-3 * tolerance


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("options", OPTIONS)
def test_loops_give_what_torch_gives(rule, options, threads):
    threads(2)
    theory, plain = (
        fol.compile(DECLARED + rule, optimize=each, **options)
        for each in (IN_TORCH - {"contract"} | {"fuse"}, IN_TORCH)
    )
    assert "loops" in theory.explain(bindings_for(theory, 101))
    for n, dtype, tolerance in [(101, torch.float32, 2e-3), (19, torch.float64, 1e-10)]:
        before = Ran.count
        assert_near(outcome(theory, n, dtype), outcome(plain, n, torch.float64), tolerance)
        assert Ran.count > before


class Ran:
    count = 0


@pytest.fixture(autouse=True)
def counted(monkeypatch):
    def forward(self, tensors, forward=SizedRoutine.forward):
        results = forward(self, tensors)
        Ran.count += 1
        return results

    monkeypatch.setattr(SizedRoutine, "forward", forward)


@pytest.mark.skipif("x86" not in platform.machine(), reason="these are x86 processors")
@pytest.mark.parametrize("processor", ["x86-64", "haswell"])
def test_older_processors(processor, monkeypatch):
    older = Machine(processor)
    monkeypatch.setattr("fol.compiler.pipeline.host_machine", lambda: older)
    source = DECLARED + "\n".join(RULES[2:5])
    assert_near(outcome(fol.compile(source), 37), outcome(fol.compile(source, optimize=IN_TORCH), 37), 1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_exponentials_and_logarithms_keep_their_relative_accuracy(dtype):
    logits = torch.cat(
        [torch.linspace(-80, 80, 2001), torch.logspace(-30, 0, 99), torch.tensor([torch.inf, -torch.inf])]
    ).to(dtype)
    found = fol.compile("").query(["x: P(x)", "x: ~P(x)"], P=fol.logits(logits))
    tolerance = 4 * torch.finfo(dtype).eps
    torch.testing.assert_close(found, [logits.sigmoid(), (-logits).sigmoid()], rtol=tolerance, atol=0)
    theory = fol.compile("family C(_) = 2100\nfor k in C: forall x: k(x)", space="log", forall="gmean")
    torch.testing.assert_close(
        theory(C=fol.logits(logits[None, :2100])).truths, logits[:2100].sigmoid(), rtol=80 * tolerance, atol=0
    )


@pytest.mark.parametrize("count", [1, 2, 3])
def test_threads_give_the_same_bits_every_time(count, threads):
    threads(count)
    runs = [outcome(fol.compile(DECLARED + "\n".join(RULES[:3]), logic="lukasiewicz"), 120) for _ in range(3)]
    assert all(torch.equal(a, b) for run in runs[1:] for a, b in zip(run, runs[0], strict=True))


def test_earlier_calls_do_not_change_the_bits():
    fresh, used = (fol.compile(DECLARED + RULES[0]) for _ in range(2))
    for n in (70, 128, 3):
        outcome(used, n)
    assert all(map(torch.equal, outcome(used, 100), outcome(fresh, 100)))


def test_one_theory_serves_several_python_threads():
    theory = fol.compile(DECLARED + RULES[0])
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda n: outcome(theory, n), [40, 41] * 6))
    assert all(all(map(torch.equal, each, outcome(theory, 40 + at % 2))) for at, each in enumerate(found))


@pytest.mark.parametrize("make", [fixed_size, lambda at: Parameter((), at)])
def test_threads_that_compile_at_once_agree_on_every_expression(make):
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            first, *others = pool.map(lambda _: [make(at) for at in range(30_000)], range(4))
    finally:
        sys.setswitchinterval(before)
    assert all(each == first for each in others)


def test_a_forked_process_runs_loops_after_its_parent_has_used_threads(threads):
    threads(2)
    theory, table = (
        fol.compile("forall x, y, z: R(x, y) & R(y, z) -> R(x, z)", logic="godel"),
        torch.rand(150, 150),
    )
    expected = theory(R=table).sat.item()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(theory(R=table).sat.item() != expected)
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_graph_can_be_differentiated_twice_and_in_a_batch():
    p = torch.rand(5, requires_grad=True)
    truths = fol.compile("forall x: P(x)\nexists x, y: P(x) & ~P(y)")(P=p).truths
    rows = [torch.autograd.grad(truth, p, retain_graph=True)[0] for truth in truths]
    torch.testing.assert_close(
        torch.autograd.grad(truths, p, torch.eye(2), is_grads_batched=True)[0], torch.stack(rows)
    )


@pytest.mark.parametrize("index", [-1, 3, 2**40])
@pytest.mark.parametrize("rows", [1, 100])
def test_no_index_is_used_unchecked(index, rows):
    theory = fol.compile("forall s: P(s.at)", validate=False)
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        theory(Thing={"at": torch.tensor([0] * (rows - 1) + [index])}, P=torch.rand(3))


def test_padding_that_holds_nan_stays_in_loops():
    p = torch.tensor([0.5, torch.nan], requires_grad=True)
    before = Ran.count
    fol.compile("forall x where Real(x): P(x)")(P=p, Real=torch.tensor([True, False])).sat.backward()
    assert (p.grad.tolist(), Ran.count) == ([1, 0], before + 1)


@pytest.mark.parametrize(
    "rule",
    [
        "forall x, y, z: (P(x) | P(y)) & Q(z)",
        "forall x, y where x.t * y.t < 0.3: P(x) -> P(y)",
        "forall x, y where x.t / y.t < 0.3: P(x) -> P(y)",
        "forall x, y: x.v = y.v | P(x) & ~P(y)",
    ],
)
def test_loops_keep_to_the_memory_budget(rule, monkeypatch):
    def forward(self, tensors, forward=SizedRoutine.forward):
        results, arena = forward(self, tensors)
        held.append(arena.size + sum(tensor.nbytes for tensor in tensors))
        return results, arena

    def outcome(**options):
        theory = fol.compile(source, logic="yager(3)", memory_budget=1 << 18, **options)
        sat = theory(
            {name: value for name, value in bindings.items() if name in theory.knowledge.symbols}
        ).sat
        return sat, torch.autograd.grad(sat, bindings["P"])

    source, held = "domain Thing\ndomain Few\npred P(Thing)\n" + "pred Q(Few)\n" * ("Q" in rule) + rule, []
    bindings = {"P": torch.rand(700, requires_grad=True), "Q": torch.rand(3)}
    bindings["Thing"] = {"t": torch.rand(700), "v": torch.randint(2, (700, 2))}
    monkeypatch.setattr(SizedRoutine, "forward", forward)
    torch.testing.assert_close(outcome(), outcome(optimize=IN_TORCH))
    assert max(held, default=0) < 1 << 18


def test_a_small_theory_is_one_autograd_node():
    z = torch.randn(8, 5, requires_grad=True)
    loss = fol.compile(DECLARED + "forall x: a(x) -> b(x)\nexists x: c(x)")(
        C=fol.logits(z, softmax=True)
    ).loss
    assert [step.variable is z for step, _ in loss.grad_fn.next_functions if step] == [True]


@contextmanager
def kernels(monkeypatch):
    texts, address = set(), Machine.address
    with monkeypatch.context() as patch:
        patch.setattr(Machine, "address", lambda self, text: texts.add(text) or address(self, text))
        yield texts


def kernels_for(source, monkeypatch, **bindings):
    with kernels(monkeypatch) as texts:
        fol.compile(source)(**bindings).loss.backward()
    return texts


def formula(generator, atoms, depth):
    if depth == 0:
        return generator.choice(["", "~"]) + generator.choice(atoms)
    left, right = (formula(generator, atoms, each) for each in (depth - 1, generator.randrange(depth)))
    return f"({left} {generator.choice(['&', '|', '<->'])} {right})"


def one_shape_wired_in_many_ways(generator, tables):
    atoms = [f"R({a}, {b})" for a in "xyz" for b in "xyz"]
    bodies = [" & ".join(generator.sample(atoms, 3)) for _ in range(150)]
    source = "".join(f"forall x, y, z: {body} & R(x, y) -> R(y, z)\n" for body in bodies)
    return fol.compile(source, logic="godel")(R=tables["R"]).truths


def axioms_without_quantifiers(generator, tables):
    source = "\n".join(formula(generator, [f"P({at})" for at in range(4)], 3) for _ in range(150))
    return fol.compile(source)(P=tables["P"]).truths


def queries(generator, tables):
    texts = ["x: P(x) & " + formula(generator, ["P(x)", "R(x, x)"], 3) for _ in range(150)]
    return torch.stack(fol.compile("").query(texts, tables))


def clauses_of_a_layer(generator, tables):
    bodies = [" | ".join(f"C(x, {at})" for at in generator.sample(range(32), n)) for n in range(2, 33)]
    source = "family C(_) = 32\n" + "".join(f"forall x: {body}\n" for body in bodies)
    return fol.Enhancer(source)(C=tables["R"].view(1, 16).repeat(1, 2) * tables["P"][:, None])["C"]


@pytest.mark.parametrize(
    "run", [one_shape_wired_in_many_ways, axioms_without_quantifiers, queries, clauses_of_a_layer]
)
def test_nothing_compiles_without_a_limit(run, monkeypatch):
    def outcome():
        results = run(random.Random(0), tables)
        return results, torch.autograd.grad(
            results.square().sum(), [*tables.values()], materialize_grads=True
        )

    monkeypatch.setattr(coverage, "MOST_BODIES", 4)
    monkeypatch.setattr(coverage, "MOST_OPERATIONS", 150)
    tables = {
        name: torch.rand(shape, dtype=torch.float64, requires_grad=True)
        for name, shape in (("R", (4, 4)), ("P", (4,)))
    }
    with kernels(monkeypatch) as texts:
        found = outcome()
    assert len(texts) < 60
    monkeypatch.setattr("fol.compiler.pipeline.host_machine", lambda: None)
    torch.testing.assert_close(found, outcome())


@pytest.mark.slow
def test_many_shapes_do_not_mean_many_kernels(monkeypatch):
    generator, tables = random.Random(0), {"R": torch.rand(4, 4, requires_grad=True), "P": torch.rand(4)}
    atoms = ["R(x, y)", "R(y, x)", "P(x)", "P(y)"]
    source = "".join(f"forall x, y: R(x, y) -> {formula(generator, atoms, 3)}\n" for _ in range(150))
    assert len(kernels_for(source, monkeypatch, **tables)) < 100
    torch.testing.assert_close(
        *(fol.compile(source, optimize=each)(tables).truths for each in (True, IN_TORCH))
    )


def test_clauses_share_kernels_whatever_their_atoms_signs_and_lengths(monkeypatch):
    def clauses(lengths, seed):
        generator = random.Random(seed)
        literals = (
            generator.sample([f"{sign}C(x, {at})" for sign in ("", "~") for at in range(40)], n)
            for n in lengths * 9
        )
        return "family C(_) = 40\n" + "".join(f"forall x: {' | '.join(each)}\n" for each in literals)

    table = torch.rand(50, 40, requires_grad=True)
    few, many = (
        kernels_for(clauses(lengths, seed), monkeypatch, C=table)
        for seed, lengths in enumerate([[*range(2, 10)], [*range(2, 30)]])
    )
    assert len(many) <= len(few) + 4


def test_names_never_reach_a_kernel(monkeypatch):
    texts = kernels_for(
        "secret: forall hidden: Private(hidden)", monkeypatch, Private=torch.rand(3, requires_grad=True)
    )
    assert texts and not [
        text for text in texts if any(name in text for name in ("secret", "hidden", "Private"))
    ]


FUNCTION = "define i64 @NAME() {\n ret i64 7\n}"


def compilations():
    own = Machine()
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(own.address(FUNCTION))() == 7
    return own.compiled


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(b""),
        lambda path: path.chmod(0o666),
    ],
)
def test_the_cache_spares_the_next_process_unless_it_cannot_be_trusted(spoil, tmp_path, monkeypatch):
    monkeypatch.setenv("FOL_CACHE", str(tmp_path / "new"))
    assert [compilations(), compilations()] == [1, 0]
    spoil(*(tmp_path / "new").iterdir())
    assert [compilations(), compilations()] == [1, 0]


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FOL_CACHE", str(tmp_path / "file" / "cache"))
    assert [compilations(), compilations()] == [1, 1]


def test_fol_check_imports_no_llvm(tmp_path):
    (tmp_path / "rules.fol").write_text("forall x: P(x)")
    run = [sys.executable, "-X", "importtime", "-m", "fol", "check", tmp_path / "rules.fol"]
    imported = subprocess.run(run, capture_output=True, text=True, check=True).stderr
    assert "lark" in imported and "llvmlite" not in imported and host_machine() is not None


@pytest.mark.parametrize("k", [1, 5, 100])
def test_violations_in_loops_are_those_of_torch(k):
    found, expected = (
        fol.compile(DECLARED + "\n".join(RULES[:3]), optimize=each) for each in (True, IN_TORCH)
    )
    found, expected = (
        theory.violations(bindings_for(theory, 45, torch.float64), k=k) for theory in (found, expected)
    )
    for name, instances in expected.items():
        assert [each.individuals for each in found[name]] == [each.individuals for each in instances]
        assert found[name][-1].atoms == pytest.approx(instances[-1].atoms)


@pytest.mark.parametrize("loop", ["", "for k in C: "])
def test_violations_show_an_atom_that_no_variable_reaches(loop):
    source = f"family C(_) = {{a, b}}\n{loop}forall x: {'k' if loop else 'a'}(x) & exists[max] y: P(y)"
    found = fol.compile(source).violations(
        C=torch.tensor([[1, 1], [0.5, 0.5]]), P=torch.tensor([0.25, 0]), k=2
    )
    for instances in found.values():
        assert [(each.truth, *each.atoms.values()) for each in instances] == [
            (0.125, 0.5, 0.25),
            (0.25, 1, 0.25),
        ]


@pytest.mark.parametrize("k", [1, 3, 16])
def test_violations_show_which_tuples_are_in_a_relation(k):
    edges, table = [(0, 3), (2, 1), (3, 3), (1, 0)], torch.linspace(0.9, 0.1, 16).view(4, 4)
    theory = fol.compile("relation E(Thing, Thing)\nrule: forall x, y: E(x, y) xor R(x, y)")
    found = theory.violations(E=edges, R=table, k=k)["rule"]
    assert len(found) == k
    for each in found:
        assert each.atoms["E(x, y)"] == (tuple(each.individuals.values()) in edges)


def test_many_clauses_along_edges_move_as_in_torch(threads):
    threads(2)
    source = (
        DECLARED
        + "for k in C, j in C: forall x, y where E(x, y): k(x) -> j(y)\n"
        + "forall x, y, z: R(x, y) & R(y, z) -> R(x, z)"
    )
    layer, edges = fol.Enhancer(source).double(), torch.randint(60, (2, 3000))
    tables = {
        name: torch.randn(60, size, dtype=torch.float64, requires_grad=True)
        for name, size in (("C", 5), ("R", 60))
    }

    def run(layer):
        moved = layer(tables, E=edges)
        return moved, torch.autograd.grad(
            sum(t.square().sum() for t in moved.values()), [*tables.values(), layer.learned]
        )

    found = run(layer)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fol.compiler.pipeline.host_machine", lambda: None)
        torch.testing.assert_close(found, run(fol.Enhancer(source).double()))


def test_a_kept_join_follows_data_that_changes_in_place():
    groups, p = torch.tensor([0, 0, 1]), torch.tensor([1.0, 1.0, 0.0])
    theory = fol.compile(
        "forall x, y where x.g = y.g: P(x) -> P(y)", {"Thing": {"g": groups}, "P": p}, forall="mean"
    )
    before = theory().sat.item()
    groups.zero_()
    assert [before, theory().sat.item()] == pytest.approx([1, 7 / 9])


def mean_of_both(p, q):
    return fol.compile("forall x: P(x) & Q(x)", forall="mean", sat="mean", validate=False)(P=p, Q=q).sat


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")  # in torch's own code
@pytest.mark.parametrize("learned", [False, True])
def test_a_tangent_is_carried_forward(learned):
    p, q = torch.tensor([0.5, 0.25], requires_grad=learned), torch.tensor([0.5, 1.0])
    with forward_ad.dual_level():
        sat = mean_of_both(forward_ad.make_dual(p, torch.ones(2)), q)
        assert forward_ad.unpack_dual(sat).tangent.item() == pytest.approx(0.75)


def test_tracers_see_every_operation():
    theory, p = fol.compile("", validate=False), torch.tensor([0.5, 0.25])
    assert make_fx(lambda p: theory.query("x: P(x) & P(x)", P=p))(p)(2 * p).tolist() == [1, 0.25]
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert theory.query("x: P(x) & P(x)", P=p).shape == (2,)


def test_a_lazily_negated_table_keeps_its_sign():
    logits = torch.tensor([2j]).conj().imag
    assert fol.compile("forall x: P(x)")(P=fol.logits(logits)).sat.item() == pytest.approx(0.1192029)


def test_logits_from_inference_mode_serve_in_training():
    p = torch.full((2,), 0.5, requires_grad=True)
    with torch.inference_mode():
        frozen = torch.zeros(2)
    mean_of_both(p, fol.logits(frozen)).backward()
    assert p.grad.tolist() == [0.25, 0.25]


@pytest.mark.parametrize("change", [torch.Tensor.half, lambda table: table[:1].clone()])
def test_data_that_is_replaced_before_the_backward_pass_is_not_read(change):
    p = torch.rand(1000, requires_grad=True)
    sat = mean_of_both(p, p)
    p.data = change(p.data)
    with pytest.raises(fol.Error, match="changed its shape, type or device"):
        sat.backward()


def test_a_loss_that_is_kept_does_not_keep_the_tables():
    logits = 2 * torch.rand(5, requires_grad=True)
    sat, table = mean_of_both(fol.logits(logits), torch.rand(5)), weakref.ref(logits)
    del logits
    sat.backward()
    assert table() is None
    with pytest.raises(RuntimeError, match="a second time"):
        sat.backward()
