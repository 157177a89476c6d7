"""Showing a program: its plan, its code, and the stages that made it."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, cast

import torch

from fol.errors import BindingError
from fol.syntax import show

from ...runtime.execute.reductions import Work
from ..backend.emit import Graph
from ..ir.build import pack
from ..ir.nodes import Call, Input, Node, Pack
from ..ir.printer import print_ir
from ..ir.traversal import eager
from ..pipeline import Program, stages
from ..rewrite.batch_axioms import Batch
from ..setting import Setting
from .driver import Driver
from .tables import format_table


class NeedsData(Exception):
    """Raised by a stand-in for a grounding."""


def code(program: Program) -> str:
    graphs = list(program.graph.family())
    names = {graph: f"{graph.name}_{at}" if at else graph.name for at, graph in enumerate(graphs)}
    texts = []
    for graph in graphs:
        legend = [
            f"# in{at} is {node.name!a}"
            for at, node in enumerate(graph.parameters)
            if isinstance(node, Input)
        ]
        legend += [f"# {holder} runs {names[inner]}" for holder, inner in graph.inner.items()]
        body = "\n    ".join(line.partition("; del ")[0] for line in graph.lines)
        texts.append("\n".join([*legend, body.replace(graph.name, names[graph], 1)]))
    return "\n\n\n".join(texts) + "\n"


def show_stages(driver: Driver, setting: Setting) -> dict[str, str]:
    """What each stage gives, for contributors."""
    texts = {}
    for name, content, _ in stages(driver.task, driver.inputs(setting)):
        formulas = [
            show(batch.formula, driver.task.usage.symbols) for batch in content if isinstance(batch, Batch)
        ]
        texts[name] = "\n".join(formulas) or print_ir(cast(Sequence[Node], content))
    return texts


def explain(driver: Driver, setting: Setting, arguments: Sequence[Any], guess: bool = False) -> str:
    """With `guess`, sizes that the arguments cannot give are left open."""
    program, batches = driver.find(setting), driver.task.batches
    measure = partial(_measure, program, arguments, guess)
    called = [node for node in eager(program.results) if isinstance(node, Call)]
    shapes = [pack(cast(Pack, batch).items[0] for batch in call.batches) for call in called]
    measured = measure([*shapes, *program.work])
    groundings: dict[str, list[int | None]] = {}
    for call, found in zip(called, measured, strict=False):
        groundings.setdefault(str(call.subject), []).append(found and sum(map(prod, found)))
    counts = [
        (name, str(len(found)), "depends on the data" if None in found else f"{sum(filter(None, found)):,}")
        for name, found in groundings.items()
    ]
    rows, always = [], []
    for node, found in zip(program.work, measured[len(called) :], strict=True):
        reduction, _, _, on_demand = cast(
            Any, (getattr(part, "value", part) for part in cast(Pack, node).items)
        )
        title = (reduction.origin.axioms, reduction.origin.title + ", if nearly false" * on_demand)
        if found is None:
            rows.append((*title, "depends on the data", "", "", ""))
            continue
        work = Work(*found)
        always += [] if on_demand else [work]
        strategy = "join, " * bool(reduction.lists) + str(work.plan)
        sizes = " x ".join(f"{size:,}" for size in work.sizes)
        rows.append((*title, sizes, strategy, f"{work.plan.visits:,}", _bytes(4 * work.plan.elements)))
    peak = max((work.plan.elements for work in always), default=0)
    listed = sum(work.sizes[axis] for work in always for axis in work.reduction.lists)
    sections = [
        f"Axioms: {sum(len(batch.places) for batch in batches):,}. Groups of one shape: {len(batches):,}.",
        format_table(("grounding", "calls", "rows"), counts) if counts else "No grounding is called.",
        format_table(("axioms", "aggregation", "instances", "strategy", "work", "memory"), rows),
        f"Work: {sum(work.plan.visits for work in always):,} elements.\n"
        f"Peak memory: about {_bytes(4 * peak)} in float32, besides the groundings'.\n"
        f"Lists: {listed:,} tuples, taking another {_bytes(8 * listed)} for each variable.",
    ]
    return "\n\n".join(sections)


def _measure(program: Program, arguments: Sequence[Any], guess: bool, nodes: Sequence[Node]) -> list[Any]:
    try:
        with torch.random.fork_rng(devices=[]):
            return list(Graph("sizes", program.graph.parameters, nodes, program.graph.device)(*arguments))
    except (NeedsData, BindingError):
        if not guess:
            raise
        return (
            [None] if len(nodes) == 1 else [_measure(program, arguments, guess, [node])[0] for node in nodes]
        )


def _bytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e5 else f"{count / 1e3:.1f} kB"
