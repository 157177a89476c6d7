"""Compiling a query."""

from collections.abc import Mapping
from functools import reduce

from fol.compiler import build, pipeline
from fol.compiler.formulas import Formulas
from fol.compiler.inputs import Inputs
from fol.compiler.ir import Node
from fol.compiler.options import Semantics
from fol.compiler.programs import Programs
from fol.compiler.scope import Scope
from fol.compiler.usage import Usage
from fol.errors import Diagnostic, SourceError
from fol.syntax import KnowledgeBase, parse_query
from fol.syntax.knowledge import Symbol
from fol.syntax.limits import retry_if_deep


@retry_if_deep
def compile_query(
    knowledge: KnowledgeBase, known: Mapping[str, Symbol], semantics: Semantics, texts: tuple[str, ...]
) -> Programs:
    queries = [parse_query(knowledge, text) for text in texts]
    symbols = dict(known)
    for name, symbol in [entry for query in queries for entry in query.symbols.items()]:
        first = symbols.setdefault(name, symbol)
        if (first.role, first.signature) != (symbol.role, symbol.signature):
            raise SourceError([Diagnostic(f"`{name}` means something else in another query", symbol.span)])
    simplified = [pipeline.simplify(query.formula, symbols, semantics) for query in queries]

    def lower(formulas: Formulas) -> list[Node]:
        scopes = [reduce(formulas.terms.bind, query.head, Scope(query.span)) for query in queries]
        pairs = zip(simplified, scopes, strict=True)
        return [build.expanded(formulas.truths(formula, scope), scope.axes) for formula, scope in pairs]

    def compile(inputs: Inputs) -> pipeline.Program:
        formulas = Formulas(inputs, semantics)
        answers = formulas.results(lower)
        return pipeline.finish(pipeline.resolve(answers, formulas.atoms, semantics), inputs, semantics)

    heads = [variable for query in queries for variable in query.head]
    return Programs(Usage([*heads, *simplified], symbols, semantics.exponents), semantics, compile)
