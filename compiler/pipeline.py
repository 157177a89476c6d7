"""The pipeline, in order.

1. `prepare`, once: flatten, roll, batch.
2. Lowering, with join, for each combination of binding kinds.
3. `resolve`: share, place.
4. `finish`: tile (with contract and fuse), merge, keep. Each function is then emitted on first use.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fol.compiler.atoms import Atoms
from fol.compiler.build import op, pack
from fol.compiler.emit import Function
from fol.compiler.inputs import Inputs
from fol.compiler.ir import Node, rewrite
from fol.compiler.options import PASSES as PASSES
from fol.compiler.options import Semantics
from fol.compiler.passes.batch_axioms import Batch, batch_axioms
from fol.compiler.passes.cut_kernels import cut_kernels
from fol.compiler.passes.flatten_connectives import flatten_connectives
from fol.compiler.passes.keep_indexes import keep_indexes
from fol.compiler.passes.merge_calls import merge_calls
from fol.compiler.passes.place_takes import place_takes
from fol.compiler.passes.roll_chains import roll_chains
from fol.compiler.passes.share_calls import share_calls
from fol.runtime import quantifiers
from fol.syntax.core import Formula
from fol.syntax.knowledge import Axiom, Symbol


def simplify(formula: Formula, symbols: Mapping[str, Symbol], semantics: Semantics) -> Formula:
    if "flatten" in semantics.passes:
        formula = flatten_connectives(formula, semantics)
    if "roll" in semantics.passes and semantics.chain_rules:
        formula = roll_chains(formula, symbols)
    return formula


def prepare(
    axioms: Sequence[Axiom], symbols: Mapping[str, Symbol], semantics: Semantics, may_be_nan: bool = False
) -> list[Batch]:
    simplified = [
        Axiom(axiom.name, simplify(axiom.formula, symbols, semantics), axiom.statement) for axiom in axioms
    ]
    return batch_axioms(simplified, symbols, "batch" in semantics.passes, may_be_nan=may_be_nan)


@dataclass(frozen=True)
class Program:
    function: Function  # of the bindings; its first result is that of the check on the work
    runs: list[Node]  # the quantifiers, for `explain`
    results: list[Node]  # before indexes are kept, likewise


def resolve(results: Sequence[Node], atoms: Atoms, semantics: Semantics) -> list[Node]:
    results = rewrite(results, done=atoms.pending())
    results = share_calls(results, semantics.limits, "share" in semantics.passes)
    return place_takes(results)


def finish(
    results: Sequence[Node], inputs: Inputs, semantics: Semantics, more_parameters: Sequence[Node] = ()
) -> Program:
    results, runs = cut_kernels(results, semantics, inputs.device)
    jobs = pack(pack([run.inputs[0], run.inputs[1], run.inputs[3]]) for run in runs)
    check = op(quantifiers.check_work, semantics.limits, jobs)
    roots = keep_indexes(
        [check, *(merge_calls(results) if "share" in semantics.passes else results)], inputs.device, {}
    )
    return Program(
        Function("theory", [*inputs.parameters.values(), *more_parameters], roots, inputs.device),
        runs,
        results,
    )
