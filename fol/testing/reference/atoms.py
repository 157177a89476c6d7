"""The values of terms and the truths of atoms, once every variable stands for one individual."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from fol.errors import BindingError
from fol.syntax import core
from fol.testing.reference.watch import ONE, ZERO, Watch, crisp
from fol.testing.reference.world import Value, World, call_on_one_row, leaves, map_leaves, pick, unmarked

Assignment = Mapping[str, core.Individual]
Node = TypeVar("Node", bound=core.Expression)

_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def substitute(node: Node, assignment: Assignment) -> Node:
    """A term or an atom with individuals in the place of its free variables."""
    if isinstance(node, core.Variable):
        return cast(Node, assignment.get(node.name, node))
    return core.map_children(node, lambda child: substitute(child, assignment))


class AtomEvaluator:
    """Each grounding sees each tuple once, so a random one (dropout) gives one answer for it."""

    def __init__(self, world: World, watch: Watch, truth_of: Callable[[core.Formula], Tensor]) -> None:
        """`truth_of` evaluates a closed formula."""
        self._world, self._watch, self._truth_of = world, watch, truth_of
        self.value = cache(self._value)
        self.truth = cache(self._truth)
        self._output = cache(self._ground)

    def is_crisp(self, formula: core.Formula) -> bool:
        if isinstance(formula, core.Atom):
            return self._world.symbols[formula.symbol].role == "relation"
        return isinstance(formula, core.Comparison | core.Truth)

    def locate(self, atom: core.Atom) -> tuple[int, ...] | None:
        """Where a fuzzy atom lies in its symbol's table; None outside the relation that it is `on`."""
        arguments, label = self._split(atom)
        if not self._is_given(atom.symbol, arguments):
            return None
        return self._entry(atom.symbol, arguments) + self._indices(label)

    def _truth(self, formula: core.Formula) -> Tensor:
        match formula:
            case core.Truth(value):
                return crisp(value)
            case core.Comparison(sign, left, right):
                if any(isinstance(part, core.Degree) for part in core.descendants(formula)):
                    self._watch.jump(
                        (_components(self.value(left)) - _components(self.value(right))).abs().min()
                    )
                return crisp(self._compare(sign, self.value(left), self.value(right)))
            case core.Similar(left, right, sign):
                return self._similar(sign, self.value(left), self.value(right))
            case core.Atom(name, arguments) if self.is_crisp(formula):
                return crisp(self._holds(name, arguments))
            case core.Atom(name):
                arguments, label = self._split(formula)
                if not self._is_given(name, arguments):
                    return ZERO
                truths = _as_truths(self._world[name], self._output(name, arguments))
                return _checked(name, pick(truths, self._indices(label), f"`{name}`"))
        raise TypeError(f"not an atom: {formula}")

    def _value(self, term: core.Term) -> Value:
        match term:
            case core.Individual(domain, row):
                return self._world.individual(domain, row)
            case core.Number(value):
                return value
            case core.Constant(name):
                given = self._world[name]
                return given if isinstance(given, int | float) else map_leaves(torch.as_tensor, given)
            case core.Row(core.Individual(row=row)):
                return torch.tensor(row)
            case core.Apply(name, arguments):
                return self._output(name, arguments)
            case core.Field(record, key):
                return self.value(record)[key]
            case core.Index(vector, position):
                items = self.value(vector)
                if isinstance(items, tuple):
                    return items[self._index(position)]
                return pick(items, [self._index(position)], "a vector")
            case core.Arithmetic(sign, left, right):
                return self._calculate(sign, self.value(left), self.value(right))
            case core.Degree(formula):
                return self._truth_of(formula)
            case core.DetachTerm(operand):
                return map_leaves(lambda v: v.detach() if isinstance(v, Tensor) else v, self.value(operand))
        raise TypeError(f"not a closed term: {term}")

    def _ground(self, name: str, arguments: tuple[core.Term, ...]) -> Value:
        grounding = unmarked(self._world[name])
        if callable(grounding):
            return call_on_one_row(grounding, [self.value(argument) for argument in arguments])
        return pick(grounding, self._entry(name, arguments), f"`{name}`")

    def _split(self, atom: core.Atom) -> tuple[tuple[core.Term, ...], tuple[core.Term, ...]]:
        count = len(atom.arguments) - (self._world.symbols[atom.symbol].role == "family")
        return atom.arguments[:count], atom.arguments[count:]

    def _is_given(self, name: str, arguments: tuple[core.Term, ...]) -> bool:
        relation = self._world.symbols[name].on
        return relation is None or self._holds(relation, arguments)

    def _entry(self, name: str, arguments: tuple[core.Term, ...]) -> tuple[int, ...]:
        index, relation = self._indices(arguments), self._world.symbols[name].on
        return index if relation is None else (self._world.tuples(relation).index(index),)

    def _holds(self, relation: str, arguments: tuple[core.Term, ...]) -> bool:
        if callable(self._world.bindings.get(relation)):
            return bool(self._output(relation, arguments))
        return self._world.holds(relation, self._indices(arguments))

    def _indices(self, terms: Sequence[core.Term]) -> tuple[int, ...]:
        return tuple(map(self._index, terms))

    def _index(self, term: core.Term) -> int:
        if isinstance(term, core.DetachTerm):
            return self._index(term.operand)
        if isinstance(term, core.Individual):
            return term.row
        value = torch.as_tensor(self.value(term))
        if value.is_floating_point() or value.numel() != 1:
            raise BindingError(f"an index must be one integer, not {value}")
        return int(value)

    def _calculate(self, sign: str, left: Value, right: Value) -> Value:
        result = _OPERATORS[sign](left, right)
        if sign in ("%", "//") and torch.as_tensor(result).is_floating_point():
            quotient = _components(left / right)
            self._watch_equality(quotient, quotient.round())
        return result

    def _compare(self, sign: str, left: Value, right: Value) -> bool:
        a, b = _components(left), _components(right)
        self._watch_equality(a, b)
        if sign in ("=", "!="):
            return bool((a == b).all()) == (sign == "=")
        return bool(_OPERATORS[sign](a.item(), b.item()))

    def _watch_equality(self, a: Tensor, b: Tensor) -> None:
        for gap in a - b:
            if gap != 0:
                self._watch.jump(gap)

    def _similar(self, sign: str, left: Value, right: Value) -> Tensor:
        if sign == "~=" and (given := self._world.bindings.get("~=")) is not None:
            return _checked("~=", _as_truths(given, call_on_one_row(unmarked(given), [left, right])))
        difference = _components(left) - _components(right)
        if sign != "~=":
            for gap in difference:
                self._watch.kink(gap)
            difference = (difference if sign == "~<=" else -difference).relu()
        if not difference.any():
            return ONE
        distance = difference.square().sum().sqrt()
        self._watch.kink(distance)
        return torch.exp(-distance)


def _components(value: Value) -> Tensor:
    return torch.cat([torch.as_tensor(leaf, dtype=torch.float64).flatten() for leaf in leaves(value)])


def _as_truths(binding: Any, output: Value) -> Tensor:
    values = torch.as_tensor(output, dtype=torch.float64)
    if unmarked(binding) is binding:
        return values
    return values.softmax(-1) if binding.softmax else values.sigmoid()


def _checked(name: str, truth: Tensor) -> Tensor:
    if truth.numel() != 1 or not 0 <= truth.item() <= 1:
        raise BindingError(f"`{name}` must give one truth in [0, 1], not {truth.tolist()}")
    if not truth.requires_grad and truth.item() in (0, 1):
        return crisp(bool(truth))
    return truth.reshape(())
