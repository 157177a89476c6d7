"""Showing a program: its plan, its code, and the stages that made it."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from math import prod
from typing import Any, cast

import torch

from fol.errors import BindingError
from fol.syntax import show

from ...runtime.data.modules import trial
from ...runtime.execute.pieces import Piecewise
from ...runtime.execute.reductions import Work
from ...runtime.tensors.room import Room
from ..backend.emit import Graph
from ..backend.regions import Region
from ..ir.build import pack
from ..ir.nodes import Call, Input, Node, Op, Pack, Static
from ..ir.printer import print_ir
from ..ir.traversal import eager, walk
from ..pipeline import Program, stages
from ..rewrite.batch_axioms import Batch
from ..setting import Setting
from .driver import Driver
from .survey import PieceSurvey, Survey
from .tables import format_table


class NeedsData(Exception):
    """Raised by a stand-in for a grounding."""


def regions_of(results: Sequence[Node]) -> list[Region]:
    """Those in pieces too."""
    values = [node.value for node in walk(results) if isinstance(node, Static)]
    inner = [cast(Graph, each.function).results for each in values if isinstance(each, Piecewise)]
    return [*(each for each in values if isinstance(each, Region)), *chain(*map(regions_of, inner))]


def code(program: Program) -> str:
    tops = [program.graph, *(region.whole for region in regions_of(program.results))]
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
    return driver.attempt(setting, partial(_explain, driver.task.batches, arguments, guess))


def _explain(
    batches: Sequence[Batch], arguments: Sequence[Any], guess: bool, program: Program, room: Room
) -> str:
    called = [node for node in eager(program.results) if isinstance(node, Call)]
    shapes = [pack(cast(Pack, batch).items[0] for batch in call.batches) for call in called]
    first, _ = cast(Op, program.results[0]).operands
    survey = Survey(program.results, [*shapes, *program.work])
    wanted = [first, survey.pieces(), survey.lists(), survey.activations(), *shapes, *program.work]
    _, pieces, _lists, activations, *measured = _measure(program, arguments, guess, wanted)
    groundings: dict[str, list[int | None]] = {}
    for call, found in zip(called, measured, strict=False):
        groundings.setdefault(str(call.subject), []).append(found and sum(map(prod, found)))
    counts = [
        (name, str(len(found)), "depends on the data" if None in found else f"{sum(filter(None, found)):,}")
        for name, found in groundings.items()
    ]
    table = _Table(regions_of(program.results))
    table.add_pieces(pieces or ())
    table.add([Work(*found) for found in measured[len(called) :] if found is not None])
    for node, found in zip(program.work, measured[len(called) :], strict=True):
        if found is None:
            reduction, *_, on_demand = (getattr(part, "value", None) for part in cast(Pack, node).items)
            table.rows.append((*_title(reduction, on_demand), "depends on the data", "", "", ""))
    saved = min(sum(activations or ()), room.size)
    if pieces:  # they read the outputs after their sigmoid or softmax, and add up gradients for those
        saved += 16 * sum(filter(None, chain(*groundings.values())))
    peak = max(room.peak, room.used + saved + table.peak)
    sections = [
        f"Axioms: {sum(len(batch.places) for batch in batches):,}. Groups of one shape: {len(batches):,}.",
        format_table(("grounding", "calls", "rows"), counts) if counts else "No grounding is called.",
        format_table(("axioms", "aggregation", "instances", "strategy", "work", "memory"), table.rows),
        f"Work: {table.visits:,} elements.\n"
        f"Peak memory: about {_bytes(peak)} in float32, besides the inputs and the groundings' outputs.",
    ]
    return "\n\n".join(sections)


class _Table:
    """A row for each aggregation."""

    def __init__(self, regions: Sequence[Region]) -> None:
        self._regions = regions
        self.rows: list[tuple[str, ...]] = []
        self.visits = self.peak = 0

    def add(self, work: Sequence[Work], pieces: int = 0, lists: int = 0) -> None:
        """With `pieces`, the work is that of one of them, whose lists take that many bytes."""
        works = {each.reduction: each for each in work}
        in_loops = {reduction for region in self._regions for reduction in region.in_loops(works)}
        notes = sum(each.noted_bytes for reduction, each in works.items() if reduction in in_loops)
        for reduction, each in works.items():
            plan = reduction.plan_in_loops(each.sizes) if reduction in in_loops else each.plan
            visits, size = plan.visits * max(pieces, 1), 4 * plan.elements + 2 * lists
            if not each.on_demand:
                self.visits, self.peak = self.visits + visits, max(self.peak, size + notes)
            strategy = f"about {pieces:,} such pieces, " * (pieces > 1) + "join, " * bool(reduction.lists)
            sizes = " x ".join(f"{n:,}" for n in each.sizes)
            self.rows.append(
                (*_title(reduction, each.on_demand), sizes, f"{strategy}{plan}", f"{visits:,}", _bytes(size))
            )

    def add_pieces(self, surveys: Sequence[PieceSurvey], outer: int = 1) -> None:
        for each in surveys:
            self.add_pieces(each.inner, outer * each.pieces)
            self.add(each.work, outer * each.pieces, each.peak)


def _title(reduction: Any, on_demand: Any) -> tuple[str, str]:
    return reduction.origin.axioms, reduction.origin.title + ", if nearly false" * on_demand


def _measure(program: Program, arguments: Sequence[Any], guess: bool, nodes: Sequence[Node]) -> list[Any]:
    graph = Graph("sizes", program.graph.parameters, nodes, program.graph.device, asks=True)
    try:
        with torch.random.fork_rng(devices=[]), trial():
            return list(graph(*arguments))
    except (NeedsData, BindingError):
        if not guess:
            raise
        return (
            [None] if len(nodes) == 1 else [_measure(program, arguments, guess, [node])[0] for node in nodes]
        )


def _bytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e5 else f"{count / 1e3:.1f} kB"
