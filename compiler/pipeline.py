"""The stages in order, and nothing else. docs/compiler.md follows one axiom through them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

from fol.syntax.core import Formula
from fol.syntax.knowledge import Symbol

from ..runtime.loops.machine import host_machine
from ..runtime.tensors.devices import CPU
from .backend.emit import Graph
from .backend.in_torch import list_work, stages_in_torch
from .backend.regions import Region
from .ir import nodes
from .ir.nodes import Node, Op, Pack
from .lower.inputs import Inputs
from .options import Semantics
from .passes.cut_region import cut_region
from .passes.eliminate_variables import eliminate_variables
from .passes.merge_calls import merge_calls
from .passes.share_calls import share_calls
from .rewrite.batch_axioms import Batch
from .rewrite.flatten_connectives import flatten_connectives
from .rewrite.hoist_relations import hoist_relations, is_spared
from .rewrite.orient_means import orient_means
from .rewrite.roll_chains import roll_chains
from .rewrite.usage import Usage


class Task(NamedTuple):
    """What to compile: a theory, some queries, violations or an Enhancer."""

    batches: Sequence[Batch]
    usage: Usage
    semantics: Semantics
    lower: Callable[[Sequence[Batch], Inputs, Semantics], list[Node]]
    parameters: tuple[Node, ...] = ()  # the arguments that are not symbols
    lists_instances: bool = False  # so the leading `forall`s must keep every one


class Snapshot(NamedTuple):
    name: str
    content: Sequence[Batch] | Sequence[Node]
    removes: tuple[type[Node], ...] = ()


class Program(NamedTuple):
    graph: Graph  # of the bindings and the parameters; its first result is that of the check on the work
    work: Sequence[Node]  # a Pack of the fields of a Work, for each aggregation
    results: Sequence[Node]  # before indexes are kept


def simplify(formula: Formula, symbols: Mapping[str, Symbol], semantics: Semantics) -> Formula:
    """The rewrites that need no bindings, and so run once."""
    if "flatten" in semantics.passes:
        formula = flatten_connectives(formula, semantics)
    if "roll" in semantics.passes and semantics.chains:
        formula = roll_chains(formula, symbols)
    return formula


def stages(task: Task, inputs: Inputs) -> Iterator[Snapshot]:
    semantics, passes, batches = task.semantics, task.semantics.passes, task.batches
    yield Snapshot("source", batches)
    if "join" in passes:
        spared = partial(is_spared, semantics.sharded, inputs.mode, task.lists_instances)
        yield Snapshot("hoist", batches := hoist_relations(batches, semantics, inputs.is_sparse, spared))
    if "contract" in passes:
        yield Snapshot("orient", batches := orient_means(batches, semantics))
    yield Snapshot("lower", roots := task.lower(batches, inputs, semantics), (nodes.Pending,))
    roots = share_calls(roots, semantics.limits, "share" in passes)
    yield Snapshot("share", roots, (nodes.Site, nodes.Output))
    if "share" in passes:
        yield Snapshot("merge", roots := merge_calls(roots))
    if "contract" in passes:
        yield Snapshot("eliminate", roots := eliminate_variables(roots))
    check, reductions, on_demand = list_work(roots, semantics, inputs.device)
    if "fuse" in passes and inputs.device == CPU and not inputs.mode.traced and (machine := host_machine()):
        yield Snapshot(
            "cut",
            roots := cut_region(roots, lambda cut: Region(cut, reductions, on_demand, semantics, machine)),
        )
    *earlier, (name, results, removes) = stages_in_torch(roots, semantics, inputs.device)
    yield from (Snapshot(*stage) for stage in earlier)
    yield Snapshot(name, [check, *results], removes)


def compile_task(task: Task, inputs: Inputs) -> Program:
    *_, last = stages(task, inputs)
    results = cast(Sequence[Node], last.content)
    _limits, work = cast(Op, results[0]).operands
    graph = Graph("theory", [*inputs.parameters.values(), *task.parameters], results, inputs.device, kept=())
    return Program(graph, cast(Pack, work).items, results)
