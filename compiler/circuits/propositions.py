"""Ground formulas in negation normal form, each a number. Equal ones have the same."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import NamedTuple

from ...runtime.circuits.circuit import Form, Layout
from .blueprint import FIRST_COLUMN, Blueprint, Step
from .effort import Effort

FALSE, TRUE = 0, 1
# A coin's values as sets: bit 0 is false, and bit 1 true.
TAILS, HEADS = 1, 2
# A literal has a bit for each member of its softmax. This many take the memory of one step.
BITS_PER_STEP = 2048


class Variable(NamedTuple):
    column: int
    members: int | None = None  # of a softmax; None for a coin or a gate

    @property
    def values(self) -> int:
        return (1 << (self.members or 2)) - 1


class Literal(NamedTuple):
    variable: int
    values: int  # a set, as bits


class Chain(NamedTuple):
    conjunctive: bool
    operands: frozenset[int]


class Threshold(NamedTuple):
    least: int
    operands: tuple[int, ...]  # in order, with repeats


class Propositions:
    """Variables from `first_gate` on are gates."""

    def __init__(self, layout: Layout, gates: int) -> None:
        self.variables: list[Variable] = []
        self._owners: list[int] = []  # each column's variable
        for segment, count in zip(layout.segments, layout.counts, strict=True):
            for _ in range(count):
                self._declare(segment.width if segment.form is Form.SOFTMAX else None)
        self.first_gate = len(self.variables)
        for _ in range(gates):
            self._declare(None)
        self.columns = len(self._owners)
        self.nodes: list[Literal | Chain | Threshold] = [Chain(False, frozenset()), Chain(True, frozenset())]
        self._numbers: dict[Literal | Chain | Threshold, int] = {}
        self._scopes: dict[int, frozenset[int]] = {}

    def copy(self) -> "Propositions":
        twin = copy(self)
        twin.nodes, twin._numbers, twin._scopes = [*self.nodes], {**self._numbers}, {**self._scopes}
        return twin

    def _declare(self, members: int | None) -> None:
        self.variables.append(Variable(len(self._owners), members))
        self._owners += [len(self.variables) - 1] * (members or 1)

    def read(self, blueprint: Blueprint, effort: Effort) -> dict[int, list[int]]:
        """The formulas of each axiom."""
        found: list[list[int]] = []
        for step, count, tensor in zip(blueprint.steps, blueprint.counts, blueprint.numbers, strict=True):
            parts, numbers = [found[at] for at in step.parts], [] if tensor is None else tensor.tolist()
            effort.spend(count * (0.5 + len(parts) / 4 if parts else 0.1))
            if not parts:
                literals = {number: self._signed(number, effort) for number in dict.fromkeys(numbers)}
                found.append(list(map(literals.__getitem__, numbers)))
                continue
            groups: Iterable[Iterable[int]] = zip(*parts, strict=True)
            if step.has_numbers:
                groups = members = [list[int]() for _ in range(count)]
                for owner, formula in zip(numbers, parts[0], strict=True):
                    members[owner].append(formula)
            found.append([self._with_slack(step, group) for group in groups])
        axioms = defaultdict(list)
        for root in blueprint.roots:
            for axiom, formula in zip(root.axioms, found[root.step], strict=True):
                axioms[axiom].append(formula)
        return dict(axioms)

    def _with_slack(self, step: Step, operands: Iterable[int]) -> int:
        if not step.slack:
            return self.chain(step.conjunctive, operands)
        listed = list(operands)
        return self.at_least(len(listed) - step.slack if step.conjunctive else step.slack + 1, listed)

    def at_least(self, least: int, operands: Sequence[int]) -> int:
        least, rest = least - operands.count(TRUE), sorted(each for each in operands if each > TRUE)
        if not 0 < least <= len(rest):
            return TRUE if least <= 0 else FALSE
        if least in (1, len(rest)):
            return self.chain(least > 1, rest)
        return self._number(Threshold(least, tuple(rest)))

    def _signed(self, number: int, effort: Effort) -> int:
        if abs(number) < FIRST_COLUMN:
            return TRUE if number > 0 else FALSE
        variable = self._owners[column := abs(number) - FIRST_COLUMN]
        first, members = self.variables[variable]
        effort.spend((members or 0) // BITS_PER_STEP)
        values = HEADS if members is None else 1 << column - first
        return self.literal(variable, values if number > 0 else values ^ self.variables[variable].values)

    def literal(self, variable: int, values: int) -> int:
        if not values or values == self.variables[variable].values:
            return TRUE if values else FALSE
        return self._number(Literal(variable, values))

    def chain(self, conjunctive: bool, operands: Iterable[int]) -> int:
        nodes, flat = self.nodes, set[int]()
        for operand in operands:
            node = nodes[operand]
            if type(node) is Chain and node.conjunctive == conjunctive:
                flat |= node.operands
            else:
                flat.add(operand)
        literals = [node for operand in flat if type(node := nodes[operand]) is Literal]
        if len(dict(literals)) < len(literals):
            merged: dict[int, int] = {}
            for variable, values in literals:
                other = merged.get(variable, values)
                merged[variable] = values & other if conjunctive else values | other
            flat.difference_update(map(self._numbers.__getitem__, literals))
            flat.update(self.literal(*each) for each in merged.items())
        if int(not conjunctive) in flat:
            return int(not conjunctive)
        if len(flat) < 2:
            return flat.pop() if flat else int(conjunctive)
        return self._number(Chain(conjunctive, frozenset(flat)))

    def _number(self, node: Literal | Chain | Threshold) -> int:
        number = self._numbers.setdefault(node, len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(node)
        return number

    def conjuncts(self, formula: int) -> Iterable[int]:
        node = self.nodes[formula]
        return node.operands if type(node) is Chain and node.conjunctive else (formula,)

    def scope(self, formula: int) -> frozenset[int]:
        """Its variables, gates too."""
        if formula not in self._scopes:
            node = self.nodes[formula]
            self._scopes[formula] = (
                frozenset([node.variable])
                if isinstance(node, Literal)
                else frozenset().union(*map(self.scope, node.operands))
            )
        return self._scopes[formula]

    def simplified(self, formulas: Iterable[int], gates: Sequence[bool] | None, effort: Effort) -> list[int]:
        """The same conjunction, with the gates put in if they are given, and then all that literals force."""
        known = {self.first_gate + at: HEADS if is_open else TAILS for at, is_open in enumerate(gates or ())}
        pending, kept, readers = set(formulas), set[int](), defaultdict[int, set[int]](set)
        while pending:
            done, narrowed = dict[int, int](), dict[int, int]()
            for formula in {
                part for each in pending for part in self.conjuncts(self._given(each, known, done))
            }:
                node = self.nodes[formula]
                if isinstance(node, Literal) and node.variable < self.first_gate:
                    narrowed[node.variable] = node.values & narrowed.get(node.variable, node.values)
                    continue
                kept.add(formula)
                for variable in self.scope(formula):
                    readers[variable].add(formula)
            effort.spend(len(done) / 2)
            if FALSE in kept or not all(narrowed.values()):
                return [FALSE]
            known |= narrowed
            pending = kept.intersection(
                formula for variable in narrowed for formula in readers.pop(variable, ())
            )
            kept -= pending
        return sorted([*kept, *(self.literal(*each) for each in known.items() if each[0] < self.first_gate)])

    def _given(self, formula: int, known: Mapping[int, int], done: dict[int, int]) -> int:
        if formula not in done:
            node = self.nodes[formula]
            if known.keys().isdisjoint(self.scope(formula)):
                done[formula] = formula
            elif isinstance(node, Literal):
                values = node.values & known[node.variable]
                done[formula] = (
                    TRUE if values == known[node.variable] else self.literal(node.variable, values)
                )
            else:
                parts = [self._given(operand, known, done) for operand in node.operands]
                is_chain = isinstance(node, Chain)
                done[formula] = (
                    self.chain(bool(node[0]), parts) if is_chain else self.at_least(node[0], parts)
                )
        return done[formula]
