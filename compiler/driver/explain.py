"""Showing a program: its plan, its code, and the stages that made it."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, cast

import torch

from fol.errors import BindingError
from fol.syntax import show

from ...runtime.data.modules import trial
from ...runtime.execute.reductions import Work
from ..backend.emit import Graph
from ..backend.regions import Region
from ..ir.build import pack
from ..ir.nodes import Call, Input, Node, Pack, Static
from ..ir.printer import print_ir
from ..ir.traversal import eager, walk
from ..pipeline import Program, stages
from ..rewrite.batch_axioms import Batch
from ..setting import Setting
from .driver import Driver
from .tables import format_table


class NeedsData(Exception):
    """Raised by a stand-in for a grounding."""


def regions_of(program: Program) -> list[Region]:
    return [
        node.value
        for node in walk(program.results)
        if isinstance(node, Static) and isinstance(node.value, Region)
    ]


def code(program: Program) -> str:
    tops = [program.graph, *(region.whole for region in regions_of(program))]
    graphs = [graph for top in tops for graph in top.family()]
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
    works = {found[0]: Work(*found) for found in measured[len(called) :] if found is not None}
    in_loops = {reduction for region in regions_of(program) for reduction in region.in_loops(works)}
    rows, always = [], []
    for node in program.work:
        reduction, _, _, on_demand = cast(
            Any, (getattr(part, "value", part) for part in cast(Pack, node).items)
        )
        title = (reduction.origin.axioms, reduction.origin.title + ", if nearly false" * on_demand)
        if (work := works.get(reduction)) is None:
            rows.append((*title, "depends on the data", "", "", ""))
            continue
        plan = reduction.plan_in_loops(work.sizes) if reduction in in_loops else work.plan
        always += [] if on_demand else [(plan, sum(work.sizes[axis] for axis in reduction.lists))]
        strategy, sizes = (
            "join, " * bool(reduction.lists) + str(plan),
            " x ".join(f"{n:,}" for n in work.sizes),
        )
        rows.append((*title, sizes, strategy, f"{plan.visits:,}", _bytes(4 * plan.elements)))
    peak, listed = max((plan.elements for plan, _ in always), default=0), sum(count for _, count in always)
    sections = [
        f"Axioms: {sum(len(batch.places) for batch in batches):,}. Groups of one shape: {len(batches):,}.",
        format_table(("grounding", "calls", "rows"), counts) if counts else "No grounding is called.",
        format_table(("axioms", "aggregation", "instances", "strategy", "work", "memory"), rows),
        f"Work: {sum(plan.visits for plan, _ in always):,} elements.\n"
        f"Peak memory: about {_bytes(4 * peak)} in float32, besides the groundings'.\n"
        f"Lists: {listed:,} tuples, taking another {_bytes(8 * listed)} for each variable.",
    ]
    return "\n\n".join(sections)


def _measure(program: Program, arguments: Sequence[Any], guess: bool, nodes: Sequence[Node]) -> list[Any]:
    try:
        with torch.random.fork_rng(devices=[]), trial():
            return list(Graph("sizes", program.graph.parameters, nodes, program.graph.device)(*arguments))
    except (NeedsData, BindingError):
        if not guess:
            raise
        return (
            [None] if len(nodes) == 1 else [_measure(program, arguments, guess, [node])[0] for node in nodes]
        )


def _bytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e5 else f"{count / 1e3:.1f} kB"
