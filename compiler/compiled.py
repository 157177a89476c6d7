"""A knowledge base and options, prepared for compiling."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

from fol.compiler import pipeline
from fol.compiler.formulas import Formulas
from fol.compiler.inputs import Inputs, Setting
from fol.compiler.options import Options, Semantics
from fol.compiler.passes.batch_axioms import may_be_left_out
from fol.compiler.pipeline import Program
from fol.compiler.programs import Programs
from fol.compiler.queries import compile_query
from fol.compiler.result import Directory
from fol.compiler.satisfaction import lower_theory
from fol.compiler.sharding import check_sharding
from fol.compiler.usage import Usage
from fol.compiler.violations import ViolationFinder
from fol.errors import Error, OptionError, Source, Span, did_you_mean
from fol.syntax import KnowledgeBase
from fol.syntax.knowledge import Symbol
from fol.syntax.limits import retry_if_deep


class Compiled:
    """All that follows from the knowledge base and the options. A copy or a pickle works it out again."""

    @retry_if_deep
    def __init__(self, knowledge: KnowledgeBase, options: Options) -> None:
        self.knowledge, self.options = knowledge, options
        self.semantics = semantics = Semantics(options)
        self.symbols = _with_exponents(knowledge, semantics)
        _check_sharded(semantics, self.symbols)
        self.batches = pipeline.prepare(knowledge.axioms, self.symbols, semantics)
        statements = dict.fromkeys(axiom.statement for axiom in knowledge.axioms)
        self.samples = any(statement.sample for statement in statements)
        scalars = [*(statement.weight for statement in statements), *semantics.exponents]
        usage = Usage(
            [batch.formula for batch in self.batches],
            self.symbols,
            [name for name in scalars if isinstance(name, str)],
        )
        self.programs = Programs(usage, semantics, self._compile)
        self.directory = Directory(knowledge.axioms, semantics)
        self.query = lru_cache(256)(partial(compile_query, knowledge, self.symbols, semantics))
        self.finder = lru_cache(4)(partial(ViolationFinder, knowledge, self.symbols, semantics))

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.knowledge, self.options)

    def program(self, bindings: Mapping[str, Any], flags: tuple[bool, ...]) -> tuple[Program, list[Any]]:
        kinds, values, device = self.programs.read(bindings)
        return self.programs.find(Setting(kinds, device, *flags)), values

    def _compile(self, inputs: Inputs) -> Program:
        if not self.knowledge.axioms:
            raise Error("this theory has no axioms, so it can only answer queries")
        if inputs.setting.distributed:
            callables = [name for name in inputs.usage.names if inputs.kind(name) == "callable"]
            check_sharding(self.batches, self.semantics.sharded, callables)
        formulas = Formulas(inputs, self.semantics)
        axioms, batches = self.knowledge.axioms, self.batches
        if not inputs.setting.validate and any(may_be_left_out(axiom.statement) for axiom in axioms):
            batches = pipeline.prepare(axioms, self.symbols, self.semantics, may_be_nan=True)
        truths, sat, loss, *logs = formulas.results(partial(lower_theory, axioms, batches))
        results = [truths, sat, loss, inputs.scalar(self.semantics.sat.p), *logs]
        return pipeline.finish(
            pipeline.resolve(results, formulas.atoms, self.semantics), inputs, self.semantics
        )


def _with_exponents(knowledge: KnowledgeBase, semantics: Semantics) -> dict[str, Symbol]:
    """An option such as forall="pmean(p)" introduces a symbol, as it would in the source."""
    symbols = dict(knowledge.symbols)
    for name in semantics.exponents:
        symbols.setdefault(
            name, Symbol(name, "exponent", Span(Source("<options>", f"pmean({name})\n"), 6, 6 + len(name)))
        )
        if symbols[name].role != "exponent":
            raise OptionError(
                f"`{name}` is a {symbols[name].role}, and cannot be an aggregator's exponent too"
            )
    return symbols


def _check_sharded(semantics: Semantics, symbols: Mapping[str, Symbol]) -> None:
    domains = [name for name, symbol in symbols.items() if symbol.role == "domain" and symbol.size is None]
    for name in sorted(semantics.sharded - set(domains)):
        near = did_you_mean(name, domains)
        raise OptionError(
            f"sharded: `{name}` is not among the domains without named individuals ({', '.join(domains)})"
            + (f"; {near}" if near else "")
        )
