"""A compiled knowledge base, as a torch module."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial, reduce
from typing import Any

from torch import Tensor, nn

from fol.compiler import build, pipeline
from fol.compiler.bindings import classify
from fol.compiler.explain import code, explain
from fol.compiler.formulas import Formulas
from fol.compiler.groundings import Groundings
from fol.compiler.inputs import Inputs, Setting
from fol.compiler.options import Options, Semantics, read_options
from fol.compiler.pipeline import Program
from fol.compiler.programs import Programs, check_names
from fol.compiler.queries import compile_query
from fol.compiler.result import Directory, Result
from fol.compiler.satisfaction import lower_theory
from fol.compiler.sharding import check_sharding
from fol.compiler.sources import SourceLike, read_source
from fol.compiler.usage import Usage
from fol.compiler.violations import ViolationFinder, Violations
from fol.errors import BindingError, Error, OptionError, Source, Span, did_you_mean
from fol.runtime.ranks import has_process_group
from fol.syntax import KnowledgeBase
from fol.syntax.knowledge import Symbol
from fol.syntax.limits import deep_recursion

Bindings = Mapping[str, Any]


def compile(source: SourceLike, groundings: Bindings | None = None, **options: Any) -> "Theory":
    """Compiles a knowledge base, source text or a `Path`. `groundings` binds symbols for every call."""
    return Theory(read_source(source), groundings or {}, read_options(options))


class Theory(nn.Module):
    """Call it with the remaining bindings, as a dict or by keyword, to get a `fol.Result`."""

    def __init__(self, knowledge: KnowledgeBase, groundings: Bindings, options: Options) -> None:
        super().__init__()
        self.knowledge, self.options, self.validate = knowledge, options, options.validate
        self._compiled = _Compiled(knowledge, options)
        check_names(groundings, self._compiled.symbols)
        for name, value in groundings.items():
            classify(value, self._compiled.symbols[name])
        self.groundings = Groundings(groundings)

    def forward(self, bindings: Bindings | None = None, /, **more: Any) -> Result:
        compiled = self._compiled
        truths, sat, loss, exponent, *logs = compiled.programs.run(
            self._bind(bindings, more, compiled.symbols), *self._flags()
        )
        return Result(truths, sat, loss, tuple(logs), compiled.directory, exponent)

    def query(self, text: str, bindings: Bindings | None = None, /, **more: Any) -> Tensor:
        """The truth of a formula. With a head, as in `x, y: ride(y, x)`, it has an axis for each variable."""
        programs = self._compiled.query(text)
        truths: Tensor = programs.run(self._bind(bindings, more, programs.usage.symbols), self.validate)[0]
        return truths

    def violations(self, bindings: Bindings | None = None, /, k: int = 5, **more: Any) -> Violations:
        """For each axiom its `k` least true instances, with their individuals and the truth of each atom."""
        if isinstance(k, bool) or not isinstance(k, int) or k < 1:
            raise OptionError(f"k must be a whole number, at least 1; got {k!r}")
        return self._compiled.finder(k).find(
            self._bind(bindings, more, self._compiled.symbols), self.validate
        )

    def explain(self, bindings: Bindings | None = None, /, **more: Any) -> str:
        """The plan for these bindings. Only guards are evaluated, to learn how many instances pass them."""
        program, values = self._program(bindings, more)
        return explain(program, values, self._compiled.batches, self.knowledge.axioms)

    def code(self, bindings: Bindings | None = None, /, **more: Any) -> str:
        """The generated graph and its kernels, as Python."""
        return code(self._program(bindings, more)[0])

    def extra_repr(self) -> str:
        return f"{len(self.knowledge.axioms)} axioms, logic={self.options.logic}"

    def _bind(self, bindings: Bindings | None, more: Bindings, symbols: Mapping[str, Symbol]) -> Bindings:
        if bindings is not None:
            if not isinstance(bindings, Mapping):
                raise BindingError(
                    "symbols are bound by name, as in theory(Thing=data) or theory({'Thing': data})"
                )
            more = {**bindings, **more}
        check_names(more, symbols)
        return {**self.groundings.current(), **more}

    def _flags(self) -> tuple[bool, bool, bool]:
        compiled = self._compiled
        return (
            self.validate,
            self.training and compiled.samples,
            bool(compiled.semantics.sharded) and has_process_group(),
        )

    def _program(self, bindings: Bindings | None, more: Bindings) -> tuple[Program, list[Any]]:
        programs = self._compiled.programs
        kinds, values, device = programs.read(self._bind(bindings, more, self._compiled.symbols))
        return programs.find(Setting(kinds, device, *self._flags())), values


class _Compiled:
    """All that follows from the knowledge base and the options. A copy or a pickle works it out again."""

    def __init__(self, knowledge: KnowledgeBase, options: Options) -> None:
        self.knowledge, self.options = knowledge, options
        self.semantics = semantics = Semantics(options)
        self.symbols = _with_exponents(knowledge, semantics)
        _check_sharded(semantics, self.symbols)
        with deep_recursion():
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
        self.directory = Directory(knowledge.axioms, semantics.sat)
        self.query = lru_cache(256)(partial(compile_query, knowledge, self.symbols, semantics))
        self.finder = lru_cache(4)(partial(ViolationFinder, knowledge, self.symbols, semantics))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Compiled, (self.knowledge, self.options)

    def _compile(self, inputs: Inputs) -> Program:
        if not self.knowledge.axioms:
            raise Error("this theory has no axioms, so it can only answer queries")
        if inputs.setting.distributed:
            callables = [name for name in inputs.usage.names if inputs.kind(name) == "callable"]
            check_sharding(self.batches, self.semantics.sharded, callables)
        formulas = Formulas(inputs, self.semantics)
        truths, sat, loss, *logs = lower_theory(self.knowledge.axioms, self.batches, formulas)
        return pipeline.finish(
            [truths, sat, loss, inputs.scalar(self.semantics.sat.p), *logs], formulas.atoms, self.semantics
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
