"""Describing a plan, and showing its code."""

import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import torch

from fol.compiler import build
from fol.compiler.compiled import Compiled
from fol.compiler.emit import Function
from fol.compiler.ir import Literal, Node, Op, eager
from fol.compiler.options import read_options
from fol.compiler.passes.batch_axioms import Batch
from fol.compiler.pipeline import Program
from fol.compiler.tables import format_table
from fol.errors import BindingError
from fol.runtime import calls
from fol.runtime.markers import tuples
from fol.runtime.quantifiers import Quantifier, plain_number
from fol.syntax import KnowledgeBase


class _NeedsData(Exception):
    pass


def code(program: Program) -> str:
    functions = list(program.function.family())
    names = {
        function: f"{function.name}_{at}" if at else function.name for at, function in enumerate(functions)
    }
    texts = []
    for function in functions:
        legend = "".join(f"# self.{attribute} runs {names[inner]}\n" for attribute, inner in function.inner)
        text = function.module.code.strip().replace("def forward(", f"def {names[function]}(", 1)
        # fx frees each value after its last use, which only clutters the text.
        texts.append(legend + re.sub(r";  (\w+ = )+None$", "", text, flags=re.MULTILINE))
    return "\n\n\n".join(texts) + "\n"


def explain(program: Program, values: Sequence[Any], batches: Sequence[Batch], guess: bool = False) -> str:
    """With `guess`, sizes that the values cannot give are left open."""
    called = [node for node in eager(program.results) if isinstance(node, Op) and node.function is calls.call]
    wanted = [*(node.inputs[3] for node in called), *(build.pack(run.inputs[1:4]) for run in program.runs)]
    measured = iter(_measure(program, wanted, values, guess))
    groundings: dict[str, list[int | None]] = {}
    for node in called:
        shape = next(measured)
        groundings.setdefault(str(_literal(node.inputs[1])), []).append(
            None if shape is None else prod(shape)
        )
    rows, work, peak, tuples_listed = [], 0, 0, 0
    for run in program.runs:
        quantifier: Quantifier = _literal(run.inputs[0])
        if (found := next(measured)) is None:
            rows.append((*quantifier.title, "depends on the data", "", "", ""))
            continue
        sizes, _, p = found
        plan = quantifier.plan(sizes, plain_number(p))
        strategy = str(plan.shortcut or "direct")
        if plan.tile is not None:
            tiles = f"tiles of {_product(plan.tile)}"
            strategy = tiles if plan.shortcut is None else f"{strategy}, in {tiles}"
        strategy = ("join, " if quantifier.lists else "") + strategy
        rows.append(
            (*quantifier.title, f"{_product(sizes)}", strategy, f"{plan.visits:,}", _bytes(4 * plan.elements))
        )
        tuples_listed += sum(sizes[axis] for axis in quantifier.lists)
        work, peak = work + plan.visits, max(peak, 4 * plan.elements)
    counts = [
        (name, str(len(found)), "depends on the data" if None in found else f"{sum(filter(None, found)):,}")
        for name, found in groundings.items()
    ]
    sections = [
        f"Axioms: {sum(len(batch.places) for batch in batches):,}. Groups of one shape: {len(batches):,}.",
        format_table(("grounding", "calls", "rows"), counts) if counts else "No grounding is called.",
        format_table(("axioms", "aggregation", "instances", "strategy", "work", "memory"), rows),
        f"Work: {work:,} elements.\n"
        f"Peak memory: about {_bytes(peak)} in float32, besides the groundings'.\n"
        f"Lists: {tuples_listed:,} tuples, taking another {_bytes(8 * tuples_listed)} for each variable.",
    ]
    return "\n\n".join(sections)


def explain_sizes(knowledge: KnowledgeBase, sizes: Mapping[str, int], **options: Any) -> str:
    """The plan without data: groundings are taken to be callables, and relations to be random."""

    def unknown(*_: object) -> None:
        raise _NeedsData

    compiled = Compiled(knowledge, read_options(options))
    usage, generator = compiled.programs.usage, torch.Generator().manual_seed(0)

    def size_of(domain: str) -> int:
        symbol = usage.symbols[domain]
        if domain not in sizes and symbol.size is None:
            raise BindingError(
                f"the size of `{domain}` is not given", symbol.span, f"add --size {domain}=1000"
            )
        return sizes.get(domain, symbol.size or 0)

    bindings: dict[str, Any] = {}
    for name in usage.names:
        symbol = usage.symbols[name]
        if symbol.role == "domain" and name not in usage.required and name not in sizes:
            continue
        if symbol.role == "domain":
            rows = torch.empty(size_of(name), 0)
            bindings[name] = (rows,) * usage.columns[name] if name in usage.columns else rows
        elif symbol.role == "relation" and name in sizes:
            bounds = {
                position: size_of(domain)
                for position, domain in usage.domains[name]
                if domain in usage.required or domain in sizes
            }
            columns = [
                torch.randint(max(bounds.get(at, sizes[name]), 1), (sizes[name],), generator=generator)
                for at in range(len(symbol.signature))
            ]
            bindings[name] = tuples(torch.stack(columns))
        elif symbol.tuples is None:
            bindings[name] = 2.0 if symbol.role in ("constant", "weight", "exponent") else unknown
    program, values = compiled.program(bindings, (False, True))
    return explain(program, values, compiled.batches, guess=True)


def _measure(program: Program, nodes: Sequence[Node], values: Sequence[Any], guess: bool) -> Sequence[Any]:
    function = Function("sizes", program.function.parameters, nodes, program.function.device)
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            return list(function(*values))
    except (_NeedsData, BindingError):
        if not guess:
            raise
        return [None] if len(nodes) == 1 else [_measure(program, [node], values, guess)[0] for node in nodes]


def _literal(node: Node) -> Any:
    return node.value if isinstance(node, Literal) else None


def _product(sizes: Sequence[int]) -> str:
    return " x ".join(f"{size:,}" for size in sizes)


def _bytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e5 else f"{count / 1e3:.1f} kB"
