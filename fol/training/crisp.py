"""Telling the user of axioms that reach a network only where no gradient flows."""

import inspect
import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from torch import Tensor, nn

from fol import Theory
from fol.errors import Diagnostic, SourceWarning
from fol.syntax import core
from fol.syntax.knowledge import Axiom, Statement
from fol.training.errors import TrainingError, listing
from fol.training.groundings import held_by, theories_in

_HELP = (
    "to train it, compare with `~=`, `~<=` or `~>=`; "
    "if it should not learn here, write `detach(...)` around it, or freeze it"
)
_MOST_FINDINGS = 5


@dataclass
class _Uses:
    """An axiom's symbols, by whether a gradient can flow to them. Those under `detach` are in neither."""

    smooth: set[str]
    crisp: set[str]


def check_learning(model: nn.Module, trained: Collection[Tensor], reached: Collection[Tensor]) -> None:
    """An error if nothing can train, and a warning if an axiom or a network is left out.

    `reached` has the parameters that got a gradient in one step. The formulas alone would miss what a
    user's loss or a shared layer trains, and the gradients alone would blame an empty batch.
    """
    trained_ids, reached_ids = set(map(id, trained)), set(map(id, reached))
    surveys = [_Survey(theory, trained_ids) for theory in theories_in(model)]
    learning = reached_ids.union(*(survey.smooth_parameters() for survey in surveys))
    findings = [finding for survey in surveys for finding in survey.findings(learning)]
    if not learning and not findings and all(survey.is_idle() for survey in surveys):
        findings = [finding for survey in surveys for finding in survey.suspects()]
    texts = [str(finding).removeprefix("error: ") for finding in findings[:_MOST_FINDINGS]]
    if rest := len(findings) - len(texts):
        texts.append(f"and {rest} more such axioms")
    if texts and not learning:
        raise TrainingError("nothing can be trained: " + "\n".join(texts))
    if texts:
        warnings.warn("\n".join(texts), SourceWarning, stacklevel=2)


class _Survey:
    def __init__(self, theory: Theory, trained: set[int]) -> None:
        self._symbols, self._held = theory.knowledge.symbols, held_by(theory)
        self._parameters: dict[str, set[int]] = {}
        # A lambda, or a binding given in the call, is not held, and may hide a network.
        self._fixed: set[str] = set()
        for symbol, parts in self._held.items():
            tensors = [
                t for part in parts for t in ([part] if isinstance(part, Tensor) else part.parameters())
            ]
            self._parameters[symbol] = set(map(id, tensors)) & trained
            if not any(tensor.requires_grad for tensor in tensors):
                self._fixed.add(symbol)
        self._hidden = {
            symbol: {id(each) for module in _named_in(grounding) for each in module.parameters()} & trained
            for symbol, grounding in theory.groundings.current().items()
        }
        axioms = [axiom for axiom in theory.knowledge.axioms if axiom.statement.weight != 0]
        self._axioms = [(axiom.statement, self._uses(axiom)) for axiom in axioms]

    def smooth_parameters(self) -> set[int]:
        symbols = {symbol for _, uses in self._axioms for symbol in uses.smooth}
        return {each for symbol in symbols for each in self._parameters.get(symbol, ())}

    def is_idle(self) -> bool:
        return all(uses.smooth <= self._fixed for _, uses in self._axioms)

    def findings(self, learning: set[int]) -> list[Diagnostic]:
        found: dict[Statement, set[str]] = {}
        for statement, uses in self._axioms:
            for symbol in uses.crisp:
                parameters = self._parameters.get(symbol, self._hidden.get(symbol))
                if parameters and (uses.smooth <= self._fixed or not parameters & learning):
                    found.setdefault(statement, set()).add(symbol)
        return [_finding(statement, symbols) for statement, symbols in found.items()]

    def suspects(self) -> list[Diagnostic]:
        """The crisp uses of functions that the theory does not hold."""
        found: dict[Statement, set[str]] = {}
        for statement, uses in self._axioms:
            for symbol in uses.crisp - self._fixed:
                if self._symbols[symbol].role == "function":
                    found.setdefault(statement, set()).add(symbol)
        return [_finding(statement, symbols) for statement, symbols in found.items()]

    def _uses(self, axiom: Axiom) -> _Uses:
        uses, seen = _Uses(set(), set()), set()
        stack: list[tuple[core.Expression, bool]] = [(axiom.formula, False)]
        while stack:
            node, is_crisp = stack.pop()
            if (id(node), is_crisp) in seen or isinstance(node, core.Detach | core.DetachTerm | core.Row):
                continue
            seen.add((id(node), is_crisp))
            if isinstance(node, core.Quantifier):
                stack += [(node.body, is_crisp), *([(node.guard, True)] if node.guard else [])]
                continue
            symbol, parts = _symbol_of(node), core.children(node)
            is_relation = isinstance(node, core.Atom) and self._symbols[node.symbol].role == "relation"
            is_crisp = is_crisp or is_relation or isinstance(node, core.Comparison)
            if symbol is not None:
                (uses.crisp if is_crisp else uses.smooth).add(symbol)
                if is_crisp and not any(isinstance(each, nn.Module) for each in self._held.get(symbol, ())):
                    # A table reads an individual's row, and not its value.
                    parts = [part for part in parts if not isinstance(part, core.Variable | core.Individual)]
            stack += [(part, is_crisp) for part in parts]
        return uses


def _named_in(grounding: object) -> list[nn.Module]:
    """The modules that a plain function names."""
    if not inspect.isfunction(grounding):
        return []
    with suppress(ValueError):  # a name that is not assigned yet
        names = inspect.getclosurevars(grounding)
        return [
            each
            for each in (*names.nonlocals.values(), *names.globals.values())
            if isinstance(each, nn.Module)
        ]
    return []


def _symbol_of(node: core.Expression) -> str | None:
    match node:
        case core.Atom(symbol=name) | core.Apply(function=name) | core.Constant(name=name):
            return name
        case core.Variable(domain=name) | core.Individual(domain=name):
            return name
        case core.Similar(operator="~="):
            return "~="
    return None


def _finding(statement: Statement, symbols: set[str]) -> Diagnostic:
    message = (
        f"axiom `{statement.name}` cannot train {listing(sorted(symbols))}: "
        "a crisp comparison, relation or guard has no gradient"
    )
    return Diagnostic(message, statement.span, _HELP)
