"""The stages in order, and nothing else. docs/compiler.md follows one axiom through them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

from fol.syntax.core import Formula
from fol.syntax.knowledge import Symbol

from ..runtime.execute.pieces import Piecewise
from ..runtime.loops.machine import host_machine
from ..runtime.tensors.devices import CPU
from .backend.emit import Graph
from .backend.in_torch import in_torch, list_work, stages_in_torch
from .backend.regions import Region
from .ir import nodes
from .ir import operations as ops
from .ir.build import op, pack
from .ir.nodes import Node, Op, Pack
from .ir.traversal import walk
from .lower.inputs import Inputs
from .options import Semantics
from .passes.cut_pieces import Piece, cut_pieces
from .passes.cut_region import cut_region
from .passes.eliminate_variables import eliminate_variables
from .passes.keep_indexes import runs_own_operator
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
    has_budget: bool = True  # a Constraint has max_size instead

    @property
    def is_bounded(self) -> bool:
        return self.has_budget and "tile" in self.semantics.passes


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
    semantics = task.semantics.without_tiles() if inputs.mode.whole else task.semantics
    passes, batches = semantics.passes, task.batches
    yield Snapshot("source", batches)
    if "join" in passes:
        spared = partial(is_spared, semantics.sharded, inputs.mode, task.lists_instances)
        yield Snapshot("hoist", batches := hoist_relations(batches, semantics, inputs.is_sparse, spared))
    if "contract" in passes:
        yield Snapshot("orient", batches := orient_means(batches, semantics))
    yield Snapshot("lower", roots := task.lower(batches, inputs, semantics), (nodes.Pending,))
    # Each result of this graph is computed before the next, so the checks go first.
    roots = [pack(dict.fromkeys(inputs.first) if task.is_bounded else ()), *roots]
    roots = share_calls(roots, semantics.limits, "share" in passes, inputs.mode)
    yield Snapshot("share", roots[1:], (nodes.Site, nodes.Output))
    if "share" in passes:
        yield Snapshot("merge", (roots := merge_calls(roots))[1:])
    if "contract" in passes:
        yield Snapshot("eliminate", (roots := eliminate_variables(roots))[1:])
    if inputs.mode.in_pieces:
        roots = cut_pieces(roots, partial(_piecewise, semantics, inputs))
        yield Snapshot("pieces", roots[1:], (nodes.Pieces, nodes.Window))
    yield from _backend(roots[1:], roots[0], semantics, inputs)


def _backend(
    roots: Sequence[Node], first: Node, semantics: Semantics, inputs: Inputs, truths: Collection[Node] = ()
) -> Iterator[Snapshot]:
    check, reductions, on_demand = list_work(roots, semantics, inputs.device)
    if inputs.mode.whole:  # a check on the sizes would tie the graph to them
        check = op(ops.CHECK_WORK, semantics.limits, pack(()))
    elif first.inputs:
        limits, work = cast(Op, check).operands
        check = op(ops.CHECK_WORK, op(ops.THEN, *in_torch([first], semantics, inputs.device), limits), work)
    may_fuse = "fuse" in semantics.passes and inputs.device == CPU and not inputs.mode.traced
    if may_fuse and (machine := host_machine()):
        roots = cut_region(roots, lambda cut: Region(cut, reductions, on_demand, semantics, machine), truths)
        yield Snapshot("cut", roots)
    *earlier, (name, results, removes) = stages_in_torch(roots, semantics, inputs.device)
    yield from (Snapshot(*stage) for stage in earlier)
    yield Snapshot(name, [check, *results], removes)


def _piecewise(semantics: Semantics, inputs: Inputs, piece: Piece) -> Piecewise:
    node, has_parameters = piece.node, any(map(runs_own_operator, walk(piece.results)))
    own = semantics.of_a_piece(may_fuse=not has_parameters)
    *_, last = _backend(piece.results, pack(()), own, inputs, piece.truths)
    graph = Graph("piece", piece.parameters, cast(Sequence[Node], last.content), inputs.device, asks=True)
    names = tuple(cast(nodes.Window, window).name for window in node.windows)
    return Piecewise(graph, names, node.may_split, has_parameters, semantics.limits, node.origin)


def compile_task(task: Task, inputs: Inputs) -> Program:
    *_, last = stages(task, inputs)
    results = cast(Sequence[Node], last.content)
    _limits, work = cast(Op, results[0]).operands
    parameters, asks = [*inputs.parameters.values(), *task.parameters], not inputs.mode.traced
    return Program(
        Graph("theory", parameters, results, inputs.device, (), asks), cast(Pack, work).items, results
    )
