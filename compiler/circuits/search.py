"""From ground formulas to a circuit: a decision diagram that branches where the formulas fall apart.

Down the tree of variables, a state is the set of formulas that earlier choices have changed and not yet
settled. Equal states are one node. Back up, each state becomes a sum over its variable's values.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate

import numpy

from ...runtime.circuits.circuit import ONE, ZERO, Circuit, leaf
from .effort import Effort, TooHard
from .ordering import Orders, Tree
from .propositions import FALSE, HEADS, TAILS, TRUE, Propositions, Variable
from .residuals import AND, LITERAL, Residuals

# Once an order has worked, another may take twice as long, or this many steps, to find a smaller circuit.
WORTH_TRYING = 50_000
# A set of more values than this is a sum of halves, which other sets share.
LONGEST_SUM = 16

State = frozenset[int]
Edge = tuple[int, int]
Shares = list[tuple[int, list[int]]]  # formulas, by the child whose branch they belong to
# For a condition on gates and a state of each child, the values that lead there.
Moves = dict[tuple[int, tuple[int, ...]], int]


def smallest_circuit(propositions: Propositions, formulas: Sequence[int], limit: float) -> Circuit | None:
    """None if every order takes more steps than the limit."""
    found = []
    try:
        orders = Orders(propositions, formulas, Effort(limit))
    except TooHard:
        return None
    for tree_by in orders.candidates():
        effort = Effort(limit)
        try:
            found.append(_Search(propositions, tree_by(effort), effort).circuit(formulas))
        except TooHard:
            continue
        limit = min(limit, max(2 * effort.spent, WORTH_TRYING))
    return min(found, key=lambda circuit: len(circuit.edges), default=None)


class _Search:
    def __init__(self, propositions: Propositions, tree: Tree, effort: Effort) -> None:
        self._variables, self._tree, self._effort = propositions.variables, tree, effort
        self._residuals = Residuals(propositions, tree.order, effort)
        self._first_node = leaf(propositions.columns)
        self._nodes: dict[tuple[Edge, ...], int] = {}
        self._conditions = {FALSE: ZERO, TRUE: ONE}
        self._weights: dict[tuple[int, int], int] = {}

    def circuit(self, formulas: Sequence[int]) -> Circuit:
        (order, children), residuals = self._tree, self._residuals
        starting = [list[int]() for _ in children]
        for formula in map(residuals.read, formulas):
            starting[residuals.tops[formula]].append(formula)
        states: dict[int, dict[State, int]] = {root: {frozenset(): 0} for root in children[-1]}
        moves = []
        for place in range(len(order)):
            states |= {child: {} for child in children[place]}
            moves.append(self._decide(place, starting[place], states))
        slots: dict[int, list[int]] = {}
        for place in reversed(range(len(order))):
            below = [slots.pop(child) for child in children[place]]
            slots[place] = [self._state(self._variables[order[place]], each, below) for each in moves.pop()]
        whole = [*map(self._condition, starting[-1]), *(slots[root][0] for root in children[-1])]
        return self._pruned(self._product(whole))

    def _decide(self, place: int, starting: list[int], states: dict[int, dict[State, int]]) -> list[Moves]:
        residuals, children = self._residuals, self._tree.children[place]
        usual = residuals.refined(AND, residuals.turn_to(self._tree.order[place]), starting, [])
        here, below = (
            residuals.literals[place] | residuals.chains[place],
            [states[child] for child in children],
        )
        cases: dict[State, list[tuple[int, int, Shares]]] = {}
        found = []
        for state in states.pop(place):
            touched = state & here
            if touched not in cases:
                split = residuals.refined(AND, usual, sorted(touched), [])
                cases[touched] = [
                    (values, *self._by_child(gate, left, children)) for values, gate, left in split
                ]
            rest: list[State] = [state - touched] if len(children) == 1 else [frozenset()] * len(children)
            if len(children) > 1:
                for child, own in self._by_child(TRUE, state - touched, children)[1]:
                    rest[child] = frozenset(own)
            moves: Moves = {}
            for values, gate, additions in cases[touched]:
                following = rest.copy()
                for child, own in additions:
                    if (joined := self._joined(following[child], own)) is None:
                        break
                    following[child] = joined
                else:
                    key = (
                        gate,
                        tuple(
                            [
                                seen.setdefault(each, len(seen))
                                for seen, each in zip(below, following, strict=True)
                            ]
                        ),
                    )
                    moves[key] = moves.get(key, 0) | values
            self._effort.spend((1 + len(cases[touched])) * (1 + len(children) / 4 + len(state) / 8))
            found.append(moves)
        return found

    def _by_child(self, gate: int, formulas: Iterable[int], children: Sequence[int]) -> tuple[int, Shares]:
        """Their conjuncts. Those on gates alone join the condition."""
        residuals, groups = self._residuals, defaultdict(list)
        for formula in formulas:
            for part in residuals.operands(AND, formula):
                if residuals.tops[part] == residuals.never:
                    gate = residuals.chain(AND, (gate, part))
                else:
                    groups[bisect_right(children, residuals.tops[part]) - 1].append(part)
        return gate, list(groups.items())

    def _joined(self, state: State, formulas: Sequence[int]) -> State | None:
        """With one literal for each variable; None if that leaves it no value."""
        residuals, joined = self._residuals, set(state)
        self._effort.spend(len(formulas))
        for formula in formulas:
            kind, variable, values = residuals.nodes[formula]
            for other in joined & residuals.literals[residuals.tops[formula]] if kind == LITERAL else ():
                joined.remove(other)
                if (formula := residuals.literal(variable, values & residuals.nodes[other].second)) == FALSE:
                    return None
            joined.add(formula)
        return frozenset(joined)

    def _state(self, variable: Variable, moves: Moves, below: Sequence[Sequence[int]]) -> int:
        merged: dict[Edge, int] = {}
        for (gate, states), values in moves.items():
            rest = self._product([slots[state] for slots, state in zip(below, states, strict=True)])
            if rest != ZERO and gate != FALSE:
                merged[gate, rest] = merged.get((gate, rest), 0) | values
        edges = [(self._weight(variable, values), rest, gate) for (gate, rest), values in merged.items()]
        return self._sum(
            [(a, b) if gate == TRUE else (self._sum([(a, b)]), self._condition(gate)) for a, b, gate in edges]
        )

    def _weight(self, variable: Variable, values: int) -> int:
        """The probability that the variable takes one of the values."""
        if variable.members is not None:
            return self._members(variable.column, 0, values)
        sides = [leaf(variable.column, side == HEADS) for side in (TAILS, HEADS) if values & side]
        return self._sum([(side, ONE) for side in sides])

    def _members(self, column: int, lowest: int, values: int) -> int:
        """The sum of a softmax's members, of which bit 0 is number `lowest`."""
        skipped = (values & -values).bit_length() - 1
        lowest, values = lowest + skipped, values >> skipped
        if values == 1:
            return leaf(column + lowest)
        if (key := (column + lowest, values)) not in self._weights:
            parts, rest = [], values
            if values.bit_count() > LONGEST_SUM:
                highest = lowest + values.bit_length() - 1
                level = (lowest ^ highest).bit_length() - 1
                middle = (highest >> level << level) - lowest
                parts, rest = [values & (1 << middle) - 1, values >> middle << middle], 0
            while rest:
                parts.append(rest & -rest)
                rest &= rest - 1
            self._weights[key] = self._sum([(self._members(column, lowest, part), ONE) for part in parts])
        return self._weights[key]

    def _condition(self, condition: int) -> int:
        """A slot that is 1 in the rows where it holds, and else 0."""
        residuals, pending = self._residuals, []
        kind, rest = residuals.nodes[condition].kind, condition
        while rest not in self._conditions:
            pending.append(rest)
            if kind == LITERAL or residuals.nodes[rest].kind != kind:
                break
            rest = residuals.nodes[rest].second
        for each in reversed(pending):
            kind, first, second = residuals.nodes[each]
            if kind == LITERAL:
                slot = leaf(self._variables[first].column, second != TAILS)
            elif kind == AND:
                slot = self._sum([(self._condition(first), self._condition(second))])
            else:
                otherwise = self._condition(residuals.negation(first)), self._condition(second)
                slot = self._sum([(self._condition(first), ONE), otherwise])
            self._conditions[each] = slot
        return self._conditions[condition]

    def _product(self, slots: list[int]) -> int:
        """As a balanced tree, so that torch needs few levels."""
        if ZERO in slots:
            return ZERO
        while len(slots) > 1:
            pairs = zip(slots[::2], [*slots[1::2], ONE], strict=False)
            slots = [self._sum([pair]) for pair in pairs]
        return slots[0] if slots else ONE

    def _sum(self, edges: Sequence[Edge]) -> int:
        if len(edges) == 1 and ONE in edges[0]:
            return edges[0][0] + edges[0][1] - ONE
        self._effort.spend(len(edges) / 2)
        return (
            self._nodes.setdefault(tuple(sorted(edges)), self._first_node + len(self._nodes))
            if edges
            else ZERO
        )

    def _pruned(self, root: int) -> Circuit:
        first, nodes = self._first_node, list(self._nodes)
        if root < first:
            nodes, root = [((root, ONE),)], first
        reached = {root}
        for slot in range(root, first - 1, -1):
            if slot in reached:
                reached.update(*nodes[slot - first])
        kept = sorted(slot for slot in reached if slot >= first)
        renamed = numpy.arange(root + 1, dtype=numpy.int32)
        renamed[kept] = numpy.arange(first, first + len(kept))
        starts = numpy.array([0, *accumulate(len(nodes[slot - first]) for slot in kept)], numpy.int32)
        return Circuit(
            first, starts, renamed[numpy.array([edge for slot in kept for edge in nodes[slot - first]])]
        )
