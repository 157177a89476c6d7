"""Finding each axiom's least true instances."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from fol.compiler import build, pipeline
from fol.compiler.build import item, op, pack, take
from fol.compiler.formulas import Formulas
from fol.compiler.inputs import Inputs
from fol.compiler.ir import Indexes, Lazy, Map, Node, Take, walk
from fol.compiler.options import Semantics
from fol.compiler.passes.batch_axioms import Batch, batch_axioms
from fol.compiler.programs import Programs
from fol.compiler.scope import conjunction
from fol.compiler.tables import Tabular
from fol.compiler.templates import Choice, parts
from fol.compiler.usage import Usage
from fol.runtime.aggregators import Least
from fol.syntax import KnowledgeBase, core, show
from fol.syntax.core import Formula, Quantifier, Variable
from fol.syntax.knowledge import Symbol
from fol.syntax.limits import retry_if_deep


@dataclass(frozen=True)
class Instance:
    truth: float
    individuals: dict[str, int | str]  # for each variable a row, or a name if it has one
    atoms: dict[str, float]  # an inner quantifier counts as one atom


class Violations(Tabular, dict[str, list[Instance]]):
    """For each axiom's name its least true instances, the worst first."""

    def table(self) -> tuple[Sequence[str], Iterable[Sequence[str]]]:
        ranked = sorted(
            ((name, instance) for name, found in self.items() for instance in found),
            key=lambda entry: entry[1].truth,
        )
        return ("axiom", "truth", "instance", "atoms"), [
            (
                name,
                f"{instance.truth:.4f}",
                ", ".join(
                    f"{variable}={individual}" for variable, individual in instance.individuals.items()
                ),
                "  ".join(f"{atom}={truth:.3f}" for atom, truth in instance.atoms.items()),
            )
            for name, instance in ranked
        ]


class ViolationFinder:
    @retry_if_deep
    def __init__(
        self, knowledge: KnowledgeBase, symbols: Mapping[str, Symbol], semantics: Semantics, k: int
    ) -> None:
        self._axioms, self._symbols, self._semantics, self._k = knowledge.axioms, symbols, semantics, k
        self._batches = batch_axioms(knowledge.axioms, symbols, enabled=True, vary_guards=False)
        usage = Usage([batch.formula for batch in self._batches], symbols, semantics.exponents)
        self._programs = Programs(usage, semantics, self._compile)

    def find(self, bindings: Mapping[str, Any], validate: bool) -> Violations:
        with torch.no_grad():
            results = self._programs.run(bindings, (validate,))
        found = Violations((axiom.name, []) for axiom in self._axioms)
        for batch, result in zip(self._batches, results, strict=True):
            columns = [column.reshape(len(batch.places), column.shape[-1]).tolist() for column in result]
            for place, *own in zip(batch.places, *columns, strict=True):
                axiom = self._axioms[place]
                found[axiom.name] = self._instances(axiom.formula, zip(*own, strict=True))
        return found

    def _instances(self, formula: Formula, rows: Iterable[Sequence[Any]]) -> list[Instance]:
        quantifiers, body = _peel(formula)
        variables = [variable for quantifier in quantifiers for variable in quantifier.variables]
        atoms = [show(atom, self._symbols) for atom in _atoms(body)]
        return [
            Instance(
                truth,
                {
                    variable.name: self._individual(variable, row)
                    for variable, row in zip(variables, rest, strict=False)
                },
                dict(zip(atoms, rest[len(variables) :], strict=True)),
            )
            for truth, *rest in rows
            if not truth > 1  # such are the instances that a guard excludes
        ]

    def _individual(self, variable: Variable, row: int) -> int | str:
        members = self._symbols[variable.domain].members
        return members[row] if members else row

    def _compile(self, inputs: Inputs) -> pipeline.Program:
        formulas = Formulas(inputs, self._semantics)
        results = [self._lower(batch, formulas) for batch in self._batches]
        return pipeline.finish(
            pipeline.resolve(results, formulas.atoms, self._semantics), inputs, self._semantics
        )

    def _lower(self, batch: Batch, formulas: Formulas) -> Node:
        """Truths, each variable's rows and each atom's truths, with a last axis over the instances."""
        scope = outermost = formulas.terms.batch_scope(batch)
        quantifiers, body = _peel(batch.formula)
        for quantifier in quantifiers:
            scope = formulas.quantifiers.enter(quantifier, scope)
        over = build.ordered(axis for axis in scope.axes if axis not in outermost.axes)
        truths = formulas.truths(body, scope)
        pointers: Indexes = {}
        if over:
            mask = conjunction([mask.node for mask in scope.masks])
            least = scope.reduce(truths, over, Least(False), self._k, weights=mask)
            _, last = scope.with_axis(op(torch.Tensor.size, item(least, 0), -1))
            truths, *indexes = (item(least, at, (*least.axes, last)) for at in range(len(over) + 1))
            pointers = dict(zip(over, indexes, strict=True))
        else:
            _, last = scope.with_axis(build.node_of(1))
        rows = [
            scope.indexes[variable.name] for quantifier in quantifiers for variable in quantifier.variables
        ]
        details = [*rows, *(formulas.truths(atom, scope) for atom in _atoms(body))]
        return pack(
            build.expanded(node, (*outermost.axes, last)) for node in (truths, *_at(details, pointers))
        )


def _peel(formula: Formula) -> tuple[list[Quantifier], Formula]:
    quantifiers = []
    while isinstance(formula, Quantifier) and formula.kind == "forall":
        quantifiers.append(formula)
        formula = formula.body
    return quantifiers, formula


def _atoms(formula: Formula) -> Iterator[Formula]:
    if isinstance(formula, Choice):
        yield replace(formula, values=tuple(option._replace(negated=False) for option in formula.values))
    elif isinstance(formula, core.Atom | core.Comparison | core.Similar | Quantifier):
        yield formula
    else:
        for part in parts(formula):
            yield from _atoms(part) if isinstance(part, Formula) else ()


def _at(nodes: Sequence[Node], pointers: Indexes) -> list[Node]:
    """The nodes at a few instances, without computing them at all the others."""

    def is_open(node: Node) -> bool:
        varies = any(axis in pointers for axis in node.axes)
        return (
            varies
            and isinstance(node, Map | Take)
            and not any(isinstance(part, Lazy) for part in node.inputs)
        )

    done: dict[Node, Node] = {}
    for node in walk(nodes, is_open):
        if isinstance(node, Map) and is_open(node):
            done[node] = build.pointwise(
                node.function, *[done[part] for part in node.inputs], terms=node.terms
            )
        elif isinstance(node, Take) and is_open(node):
            source, *indexes = node.inputs
            done[node] = take(
                source,
                {**pointers, **{axis: done[index] for axis, index in zip(node.taken, indexes, strict=True)}},
            )
        else:
            done[node] = take(node, pointers)
    return [done[node] for node in nodes]
