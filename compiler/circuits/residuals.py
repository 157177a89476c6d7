"""What is left of formulas once the first variables are decided.

A chain is a linked list, sorted by each operand's first variable. So deciding a variable touches only the
operands that have it, however long the chain.

Gates are never decided for a whole row. A condition on gates alone is tested where it arises, and again if it
arises again, so crisp data links no two formulas.
"""

from collections.abc import Iterable, Iterator, Sequence
from heapq import heapify, heappop, heappush
from itertools import pairwise, product
from typing import NamedTuple

from .effort import Effort
from .propositions import FALSE, TRUE, Literal, Propositions, Threshold

# COUNTED is a cell of the list that a threshold counts. A threshold of k has the kind COUNTED + k.
LITERAL, OR, AND, COUNTED = range(4)


class Residual(NamedTuple):
    """A literal has a variable and its values; a chain has its first operand and the rest.

    A threshold has its list and the length of that.
    """

    kind: int
    first: int
    second: int


# Some values of the variable, a condition on gates, and the operands that are left in that case.
Case = tuple[int, int, tuple[int, ...]]


class Residuals:
    def __init__(self, propositions: Propositions, order: Sequence[int], effort: Effort) -> None:
        self._propositions, self._effort = propositions, effort
        self._places = {variable: at for at, variable in enumerate(order)}
        self.never = len(order)  # the place of every gate
        self.nodes = [Residual(-1, 0, 0)] * 2
        self.tops = [self.never] * 2  # the place of each one's first variable
        self.literals, self.chains = ([set[int]() for _ in range(self.never + 1)] for _ in range(2))  # by top
        self._keys = [(0, 0, 0)] * 2
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._read = {FALSE: FALSE, TRUE: TRUE}
        self._negations = {FALSE: TRUE, TRUE: FALSE}
        self._cases: dict[int, list[tuple[int, int, int]]] = {}
        self._values = 0

    def read(self, formula: int) -> int:
        if formula not in self._read:
            node = self._propositions.nodes[formula]
            if isinstance(node, Literal):
                self._read[formula] = self.literal(*node)
            elif isinstance(node, Threshold):
                self._read[formula] = self._at_least(
                    node.least, list(map(self.read, node.operands)), FALSE, 0
                )
            else:
                self._read[formula] = self.chain(
                    AND if node.conjunctive else OR, map(self.read, node.operands)
                )
        return self._read[formula]

    def literal(self, variable: int, values: int) -> int:
        if not values or values == self._propositions.variables[variable].values:
            return TRUE if values else FALSE
        return self._number(LITERAL, variable, values)

    def _number(self, kind: int, first: int, second: int) -> int:
        number = self._numbers.setdefault((kind, first, second), len(self.nodes))
        if number == len(self.nodes):
            top = self.tops[first] if kind else self._places.get(first, self.never)
            self.nodes.append(Residual(kind, first, second))
            self.tops.append(top)
            # The literals of one variable sort side by side.
            self._keys.append((top, -number if kind else first, number))
            (self.chains if kind else self.literals)[top].add(number)
        return number

    def chain(self, kind: int, operands: Iterable[int]) -> int:
        """Merges the lists until one is left, which becomes the tail as it is."""
        nodes, keys, neutral = self.nodes, self._keys, TRUE if kind == AND else FALSE
        distinct = set(operands) - {neutral}
        if 1 - neutral in distinct or len(distinct) < 2:
            return min(distinct, default=neutral)
        queue = [(keys[nodes[each].first if nodes[each].kind == kind else each], each) for each in distinct]
        heapify(queue)
        taken: list[int] = []
        while len(queue) > 1 or (queue and taken and queue[0][0][:2] == keys[taken[-1]][:2]):
            (_, mark, operand), whole = heappop(queue)
            if queue and queue[0][1] == whole:
                continue
            if operand != whole:
                rest = nodes[whole].second
                heappush(queue, (keys[nodes[rest].first if nodes[rest].kind == kind else rest], rest))
            if taken and keys[taken[-1]][1] == mark and (last := taken.pop()) != operand:
                a, b = nodes[last].second, nodes[operand].second
                operand = self.literal(mark, a & b if kind == AND else a | b)
                if operand <= TRUE:
                    return operand
            taken.append(operand)
        self._effort.spend(len(taken))
        result = queue[0][1] if queue else taken.pop()
        for operand in reversed(taken):
            result = self._number(kind, operand, result)
        return result

    def _at_least(self, least: int, operands: Sequence[int], cell: int, length: int) -> int:
        """Of some operands and those of a list, which stays as it is from where none of them belongs."""
        least, rest = least - operands.count(TRUE), [each for each in operands if each > TRUE]
        length, last = length + len(rest), max(map(self._keys.__getitem__, rest), default=None)
        if not 0 < least <= length:
            return TRUE if least <= 0 else FALSE
        while cell and last and self._keys[self.nodes[cell].first] < last:
            _, first, cell = self.nodes[cell]
            rest.append(first)
        self._effort.spend(1 + len(rest))
        for operand in sorted(rest, key=self._keys.__getitem__, reverse=True):
            cell = self._number(COUNTED, operand, cell)
        if self.tops[cell] < self.never:
            return self._number(COUNTED + least, cell, length)
        # A condition on gates is made of chains alone.
        enough = [TRUE] + [FALSE] * least
        for gate in list(self.operands(COUNTED, cell))[:-1]:
            enough[1:] = [
                self.chain(OR, (more, self.chain(AND, (gate, fewer)))) for fewer, more in pairwise(enough)
            ]
        return enough[-1]

    def operands(self, kind: int, formula: int) -> Iterator[int]:
        while (node := self.nodes[formula]).kind == kind:
            yield node.first
            formula = node.second
        yield formula

    def negation(self, condition: int) -> int:
        if condition not in self._negations:
            kind, first, second = self.nodes[condition]
            self._negations[condition] = (
                self.chain(AND + OR - kind, [self.negation(each) for each in self.operands(kind, condition)])
                if kind
                else self.literal(first, second ^ 3)
            )
        return self._negations[condition]

    def turn_to(self, variable: int) -> list[Case]:
        """Makes it the variable that cases are about, and gives the one case that says nothing."""
        self._values = self._propositions.variables[variable].values
        self._cases.clear()
        return [(self._values, TRUE, ())]

    def refined(
        self, kind: int, cases: list[Case], operands: Iterable[int], decided: list[Case]
    ) -> list[Case]:
        """The cases, split by more operands of a chain. Those that settle the chain go to `decided`."""
        neutral = TRUE if kind == AND else FALSE
        for operand in operands:
            outcomes, split = self._outcomes(operand), list[Case]()
            idle = sum(values for values, gate, left in outcomes if left == neutral and gate == TRUE)
            for case in cases:
                if case[0] & idle == case[0]:
                    split.append(case)
                    continue
                for values, gate, left in outcomes:
                    if not (values := values & case[0]):
                        continue
                    if case[1] != TRUE and (gate := self.chain(AND, (case[1], gate))) == FALSE:
                        continue
                    rest = case[2] if left <= TRUE else (*case[2], left)
                    (decided if left == 1 - neutral else split).append((values, gate, rest))
            self._effort.spend(1 + len(split) / 8)
            cases = split
        return cases

    def _outcomes(self, formula: int) -> list[tuple[int, int, int]]:
        """Values, a condition on gates, and what is then left. They exclude each other."""
        if formula in self._cases:
            return self._cases[formula]
        kind, _, own = self.nodes[formula]
        if kind == LITERAL:
            return [(own, TRUE, TRUE), (own ^ self._values, TRUE, FALSE)]
        gates: dict[tuple[int, int], list[int]] = {}
        for values, gate, left in self._of_threshold(formula) if kind > COUNTED else self._of_chain(formula):
            if left > TRUE and self.tops[left] == self.never:
                gates.setdefault((values, TRUE), []).append(self.chain(AND, (gate, left)))
                gate, left = self.chain(AND, (gate, self.negation(left))), FALSE
            gates.setdefault((values, left), []).append(gate)
        merged: dict[tuple[int, int], int] = {}
        for (values, left), either in gates.items():
            if (gate := self.chain(OR, either)) != FALSE:
                merged[gate, left] = merged.get((gate, left), 0) | values
        self._cases[formula] = [(values, gate, left) for (gate, left), values in merged.items()]
        return self._cases[formula]

    def _of_chain(self, formula: int) -> Iterator[tuple[int, int, int]]:
        kind, top, rest, operands, decided = (
            self.nodes[formula].kind,
            self.tops[formula],
            formula,
            [],
            list[Case](),
        )
        while self.tops[rest] == top:
            node = self.nodes[rest]
            operands.append(node.first if node.kind == kind else rest)
            rest = node.second if node.kind == kind else TRUE if kind == AND else FALSE
        cases = self.refined(kind, [(self._values, TRUE, (rest,))], operands, decided)
        yield from ((values, gate, FALSE if kind == AND else TRUE) for values, gate, _ in decided)
        yield from ((values, gate, self.chain(kind, parts)) for values, gate, parts in cases)

    def _of_threshold(self, formula: int) -> Iterator[tuple[int, int, int]]:
        kind, cell, length = self.nodes[formula]
        cases: dict[tuple[tuple[int, ...], int], int] = {
            ((), TRUE): self._values
        }  # by what is left, and gate
        while self.tops[cell] == self.tops[formula]:
            (_, operand, cell), length, earlier = self.nodes[cell], length - 1, cases
            cases = {}
            for ((parts, known), open_values), (values, gate, left) in product(
                earlier.items(), self._outcomes(operand)
            ):
                if open_values & values and (gate := self.chain(AND, (known, gate))) != FALSE:
                    key = (tuple(sorted((*parts, left))) if left else parts, gate)
                    cases[key] = cases.get(key, 0) | open_values & values
            self._effort.spend(len(cases))
        for (parts, gate), values in cases.items():
            yield values, gate, self._at_least(kind - COUNTED, parts, cell, length)
