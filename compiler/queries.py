"""Compiling a query."""

from collections.abc import Mapping
from functools import reduce

from fol.compiler import build, pipeline
from fol.compiler.formulas import Formulas
from fol.compiler.inputs import Inputs
from fol.compiler.options import Semantics
from fol.compiler.programs import Programs
from fol.compiler.scope import Scope
from fol.compiler.usage import Usage
from fol.runtime import indexing
from fol.syntax import KnowledgeBase, parse_query
from fol.syntax.knowledge import Symbol
from fol.syntax.limits import deep_recursion


def compile_query(
    knowledge: KnowledgeBase, known: Mapping[str, Symbol], semantics: Semantics, text: str
) -> Programs:
    query = parse_query(knowledge, text)
    symbols = {**known, **query.symbols}
    with deep_recursion():
        formula = pipeline.simplify(query.formula, symbols, semantics)

    def compile(inputs: Inputs) -> pipeline.Program:
        formulas = Formulas(inputs, semantics)
        scope = reduce(formulas.terms.bind, query.head, Scope(query.span))
        truths = formulas.truths(formula, scope)
        # A copy, as an atom alone would be a view of the user's table.
        truths = build.op(indexing.owned, build.expanded(truths, scope.axes))
        return pipeline.finish(pipeline.resolve([truths], formulas.atoms, semantics), inputs, semantics)

    return Programs(Usage([*query.head, formula], symbols, semantics.exponents), semantics, compile)
