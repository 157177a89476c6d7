"""Lowering the search for each axiom's least true instances."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fol.syntax.core import Atom, Comparison, Formula, Quantifier, Similar, children, leading_foralls

from ...runtime.truth.aggregators import Least
from ..ir import build
from ..ir import operations as ops
from ..ir.build import item, op, pack
from ..ir.nodes import Indexes, Node, Window
from ..ir.pointing import at_instances
from ..options import Semantics
from ..rewrite.batch_axioms import Batch
from ..rewrite.templates import Choice
from .formulas import Formulas
from .inputs import Inputs
from .nesting import AllTerms
from .scope import conjunction

_FOUND = build.table_axis(0)


def lower_least(count: int, batches: Sequence[Batch], inputs: Inputs, semantics: Semantics) -> list[Node]:
    """The domains' sizes; then each batch's truths, variables' rows and atoms' truths, along a last axis."""
    formulas = Formulas(AllTerms(inputs, semantics), semantics)
    sizes = pack(pack([domain, inputs.size(domain)]) for domain in shown_domains(batches))
    return formulas.atoms.resolved([sizes, *(_lower(batch, formulas, count) for batch in batches)])


def shown_domains(batches: Sequence[Batch]) -> list[str]:
    leading = [each for batch in batches for each in leading_foralls(batch.formula)[0]]
    return list(dict.fromkeys(variable.domain for each in leading for variable in each.variables))


def atoms_in(formula: Formula) -> Iterator[Formula]:
    if isinstance(formula, Choice):
        yield replace(formula, values=tuple(option._replace(negated=False) for option in formula.values))
    elif isinstance(formula, Atom | Comparison | Similar | Quantifier):
        yield formula
    else:
        for part in children(formula):
            yield from atoms_in(part) if isinstance(part, Formula) else ()


def _lower(batch: Batch, formulas: Formulas, count: int) -> Node:
    scope = outermost = formulas.terms.batch_scope(batch)
    quantifiers, body = leading_foralls(batch.formula)
    windows: list[Window] = []
    for quantifier in quantifiers:
        scope = formulas.quantifiers.enter(quantifier, scope)
        windows += scope.windows
    over = build.ordered(axis for axis in scope.axes if axis not in outermost.axes)
    truths = formulas.truths(body, scope)
    pointers: Indexes = {}
    if over:
        mask = conjunction([mask.node for mask in scope.masks])
        least = scope.reduce(truths, over, Least(False), count, weights=mask)
        truths, places = (item(least, at, (*least.axes, _FOUND)) for at in range(2))
        _, last = scope.with_axis(op(ops.LAST_SIZE, places))
        truths = build.renamed(truths, (*least.axes, last))
        indexes = op(ops.UNRAVEL, places, pack(map(build.size_of, over)))
        pointers = {axis: item(indexes, at, truths.axes) for at, axis in enumerate(over)}
    else:
        _, last = scope.with_axis(build.node_of(1))
    rows = [scope.indexes[variable.name] for quantifier in quantifiers for variable in quantifier.variables]
    details = [*rows, *(formulas.truths(atom, scope) for atom in atoms_in(body))]
    columns = (truths, *at_instances(details, pointers))
    found = pack(build.expanded(node, (*outermost.axes, last)) for node in columns)
    if not windows:
        return found
    return op(ops.LEAST_OF_PIECES, replace(scope, windows=tuple(windows)).pieces([found]), count)
