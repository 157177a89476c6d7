"""A theory's tasks: its truths, its queries and its violations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any
from uuid import uuid4

import numpy
import torch
from torch import Tensor

from fol.errors import Diagnostic, OptionError, Source, SourceError, Span, did_you_mean
from fol.syntax import parse_query
from fol.syntax.core import AggregatorSpec, Quantifier, Variable, leading_foralls
from fol.syntax.knowledge import KnowledgeBase, Query, Statement, Symbol
from fol.syntax.limits import retry_if_deep

from ...runtime.tensors.reading import is_traced, readable
from ..driver.driver import Driver
from ..driver.registry import DRIVERS
from ..lower.queries import lower_queries
from ..lower.satisfaction import lower_theory
from ..options import Options, Semantics
from ..pipeline import Task, simplify
from ..rewrite.batch_axioms import Batch, batch_axioms
from ..rewrite.usage import Usage
from .result import Directory
from .sources import named_axioms
from .violations import ViolationFinder


class Compiled:
    """All that follows from the knowledge base and the options. A copy or a pickle works it out again."""

    @retry_if_deep
    def __init__(self, knowledge: KnowledgeBase, options: Options) -> None:
        self.knowledge, self.options = knowledge, options
        self.semantics = semantics = Semantics(options)
        self.symbols = symbols = _with_exponents(knowledge, semantics)
        _check_sharded(semantics, symbols)
        self._axioms = [
            replace(axiom, formula=simplify(axiom.formula, symbols, semantics)) for axiom in knowledge.axioms
        ]
        statements = dict.fromkeys(axiom.statement for axiom in knowledge.axioms)
        self.samples = any(statement.sample for statement in statements)
        self._weights = list(
            dict.fromkeys(each.weight for each in statements if isinstance(each.weight, str))
        )
        self.driver = self._driver(())
        self._without = lru_cache(16)(self._driver)
        self.directory = Directory(knowledge.axioms, semantics)
        self.queries = lru_cache(256)(partial(_query_driver, knowledge, symbols, semantics))
        self.instances = lru_cache(16)(partial(_instance_driver, knowledge, symbols, semantics))
        self.key, self.traced = uuid4().hex, list[Driver]()
        DRIVERS[self.key] = self
        self.finder = lru_cache(4)(partial(ViolationFinder, knowledge, symbols, semantics))

    def query_driver(self, texts: tuple[str, ...]) -> Driver:
        if not torch.compiler.is_dynamo_compiling():
            return self.queries(texts)
        from ..driver.traced import place_of_query

        place: int = place_of_query(self.key, texts)
        return self.traced[place]

    def driver_for(self, bindings: Mapping[str, Any], validate: bool) -> Driver:
        """Axioms whose named weight is 0 are compiled apart. A learned weight stays, unless NaN may come."""
        if not self._weights or is_traced():
            return self.driver
        zero = tuple(name for name in self._weights if is_zero(bindings.get(name), learned_too=not validate))
        return self._without(zero) if zero else self.driver

    @retry_if_deep
    def _driver(self, named_zero: tuple[str, ...]) -> Driver:
        semantics, zero = self.semantics, set[float | str]((0, *named_zero))
        batches = batch_axioms(self._axioms, self.symbols, "batch" in semantics.passes, zero=zero)
        usage = Usage(
            [batch.formula for batch in batches], self.symbols, [*self._weights, *semantics.exponents]
        )
        return Driver(Task(batches, usage, semantics, partial(lower_theory, self.knowledge.axioms, zero)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.knowledge, self.options)


def is_zero(weight: Any, learned_too: bool) -> bool:
    if isinstance(weight, Tensor):
        return (
            weight.numel() == 1
            and readable(weight)
            and (learned_too or not weight.requires_grad)
            and not weight.item()
        )
    return weight is not None and numpy.size(weight) == 1 and bool(weight == 0)


@retry_if_deep
def _query_driver(
    knowledge: KnowledgeBase, known: Mapping[str, Symbol], semantics: Semantics, texts: tuple[str, ...]
) -> Driver:
    queries = [parse_query(knowledge, text) for text in texts]
    symbols = dict(known)
    for name, symbol in [entry for query in queries for entry in query.symbols.items()]:
        first = symbols.setdefault(name, symbol)
        if (first.role, first.signature) != (symbol.role, symbol.signature):
            raise SourceError([Diagnostic(f"`{name}` means something else in another query", symbol.span)])
    return _answering(queries, symbols, semantics)


@retry_if_deep
def _instance_driver(
    knowledge: KnowledgeBase,
    symbols: Mapping[str, Symbol],
    semantics: Semantics,
    names: tuple[str, ...] | None,
) -> tuple[list[str], Driver]:
    axioms, queries = named_axioms(knowledge.axioms, names), []
    for axiom in axioms:
        quantifiers, body = leading_foralls(axiom.formula)
        for outer in reversed(quantifiers):
            # Over one individual: the body where the guard holds, and 1 elsewhere.
            one = Variable("", outer.variables[0].domain, among=(0,))
            body = (
                Quantifier("forall", (one,), outer.guard, body, AggregatorSpec("min"))
                if outer.guard
                else body
            )
        head = tuple(variable for outer in quantifiers for variable in outer.variables)
        queries.append(Query(head, body, symbols, axiom.statement.span))
    return [axiom.name for axiom in axioms], _answering(queries, symbols, semantics)


def _answering(queries: Sequence[Query], symbols: Mapping[str, Symbol], semantics: Semantics) -> Driver:
    batches = [
        Batch(simplify(query.formula, symbols, semantics), None, [at], Statement("", query.span), "")
        for at, query in enumerate(queries)
    ]
    heads = [query.head for query in queries]
    usage = Usage([*sum(heads, ()), *(batch.formula for batch in batches)], symbols, semantics.exponents)
    return Driver(Task(batches, usage, semantics, partial(lower_queries, heads)))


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
