"""Changes to a problem that must not change its answer."""

import re
from dataclasses import replace

import torch
from hypothesis import assume, given
from hypothesis import strategies as st

import fol
from fol import testing
from fol.testing import assert_agrees, problems
from fol.testing.reference.usage import signatures
from fol.testing.strategies.problems import parse_quietly
from tests.properties.harness import examples, reference_of, run


def assert_same_truths(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=1e-8 if a.dtype == torch.float64 else 1e-5)


@examples(40)
@given(testing.knowledge_bases())
def test_a_printed_knowledge_base_parses_to_itself(source):
    knowledge = parse_quietly(source)
    again = parse_quietly(str(knowledge))
    assert [(a.name, a.formula) for a in again.axioms] == [(a.name, a.formula) for a in knowledge.axioms]
    assert str(again) == str(knowledge)


@examples(40)
@given(testing.formulas())
def test_a_printed_formula_parses_to_itself(text):
    tree = fol.parse_formula(text)
    assert fol.parse_formula(str(tree)) == tree


@examples(20)
@given(problems(), st.permutations("xyzu"))
def test_renaming_variables_and_symbols(problem, variables):
    awkward = {"P": "train", "R": "a.b", "E": "next to", "A": "forall", "C": "_modules", "f": "é"}
    names = dict(zip("xyzu", variables, strict=True)) | {old: f"`{new}`" for old, new in awkward.items()}
    renamed = replace(
        problem,
        source=re.sub(r"\w+", lambda word: names.get(word[0], word[0]), problem.source),
        bindings={awkward.get(name, name): value for name, value in problem.bindings.items()},
    )
    result = run(renamed)
    assert_agrees(result, replace(reference_of(problem), names=tuple(result.names)), problem.bindings)


@examples(20)
@given(problems(), st.data())
def test_the_order_of_axioms(problem, data):
    assume(reference_of(problem).stable)
    shuffled = data.draw(st.permutations(problem.source.splitlines()))
    before, after = run(problem), run(replace(problem, source="\n".join(shuffled)))
    assert_same_truths(after.sat, before.sat)
    assert_same_truths(after.truths.sort().values, before.truths.sort().values)


def reorder(problem, order):
    """The same world, with the individuals of `A` in another order."""
    bindings, knowledge = dict(problem.bindings), problem.knowledge
    domains = signatures(knowledge.symbols, [axiom.formula for axiom in knowledge.axioms])
    for name, value in problem.bindings.items():
        symbol = problem.knowledge.symbols[name]
        axes = [0] if name == "A" else [axis for axis, domain in enumerate(domains[name]) if domain == "A"]
        table = getattr(value, "grounding", value)
        if not axes or callable(table):
            continue
        if symbol.role == "relation" and getattr(value, "dtype", None) != torch.bool:
            rows = (
                value
                if isinstance(value, list)
                else (value if torch.is_tensor(value) else value.index).T.tolist()
            )
            bindings[name] = [
                tuple(order.index(i) if a in axes else i for a, i in enumerate(r)) for r in rows
            ]
        elif not symbol.on:
            for axis in axes:
                table = table.index_select(axis, torch.tensor(order, dtype=torch.int64))
            bindings[name] = fol.logits(table, value.softmax) if hasattr(value, "grounding") else table
    return replace(problem, bindings=bindings)


@examples(20)
@given(problems(testing.knowledge_bases().filter(lambda s: "domain A" in s and "row(" not in s)), st.data())
def test_the_order_of_rows(problem, data):
    bindings = dict(problem.bindings)
    for symbol in problem.knowledge.symbols.values():
        # Listing a carrier's tuples keeps them aligned with the rows of the tables `on` it.
        if getattr(bindings.get(symbol.on), "dtype", None) == torch.bool:
            bindings[symbol.on] = [tuple(row) for row in bindings[symbol.on].nonzero().tolist()]
    order = data.draw(st.permutations(range(len(bindings["A"]))))
    reordered = reorder(replace(problem, bindings=bindings), order)
    assert_agrees(run(reordered), reference_of(problem), problem.bindings)


def can_be_crisp(source):
    """`~=`, a quantifier's own mean and the symbols that are not drawn as tables give other truths."""
    return not re.search(r"~=|(forall|exists)\[|\b(V|Near|D|Seen)\(", source)


@examples(25)
@given(
    problems(
        testing.knowledge_bases().filter(can_be_crisp),
        testing.options(),
        forms=("table",),
        truths=st.sampled_from([0.0, 1.0]),
    )
)
def test_every_logic_is_classical_on_crisp_inputs(problem):
    crisp = {"forall": "min", "exists": "max", "sat": "min"}
    classical = testing.evaluate(problem.knowledge, problem.bindings, logic="godel", **crisp)
    assume(classical.stable)
    result = run(replace(problem, options=problem.options | crisp))
    assert set(classical.truths.tolist()) <= {0, 1}
    assert result.truths.tolist() == classical.truths.tolist()
