"""Rules for existing solvers: HiGHS for the likeliest world, and Glucose for any world or a conflict."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate
from time import monotonic
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from .effort import TooHard
from .propositions import HEADS, Literal, Propositions, Threshold


class Solution(NamedTuple):
    atoms: NDArray[numpy.bool_]
    is_proven_best: bool


class Solver:
    """The rules as clauses. Column c is variable c + 1, and the parts of formulas follow the columns."""

    def __init__(
        self, propositions: Propositions, axioms: Mapping[int, Sequence[int]], conflicts: int
    ) -> None:
        self._propositions, self._conflicts = propositions, conflicts
        self._count = propositions.columns
        self._names: dict[int, int] = {}
        self._definitions: list[list[int]] = []
        self._thresholds: list[tuple[int, int, list[int]]] = []  # a name, how many it needs, and of which
        self._axioms = {
            axiom: [self._clause(part) for formula in formulas for part in propositions.conjuncts(formula)]
            for axiom, formulas in axioms.items()
        }
        self._choices = [
            list(range(column + 1, column + members + 1))
            for column, members in propositions.variables
            if members
        ]

    def _clause(self, formula: int) -> list[int]:
        """Literals of which one can be true only if the formula is."""
        node = self._propositions.nodes[formula]
        if isinstance(node, Literal):
            variable = self._propositions.variables[node.variable]
            first, others = variable.column + 1, node.values ^ variable.values
            if variable.members is None:
                return [first if node.values == HEADS else -first]
            if others.bit_count() == 1:
                return [-(first + others.bit_length() - 1)]
            return [at for at, bit in enumerate(f"{node.values:b}"[::-1], first) if bit == "1"]
        if isinstance(node, Threshold):
            if formula not in self._names:
                literals = list(map(self._literal, node.operands))
                self._names[formula] = self._count = self._count + 1
                self._thresholds.append((self._count, node.least, literals))
            return [self._names[formula]]
        if not node.conjunctive:
            return list(
                dict.fromkeys(literal for operand in node.operands for literal in self._clause(operand))
            )
        if formula not in self._names:
            self._names[formula] = self._count = name = self._count + 1
            self._definitions += [[-name, *self._clause(operand)] for operand in node.operands]
        return [self._names[formula]]

    def _literal(self, formula: int) -> int:
        if len(clause := self._clause(formula)) == 1:
            return clause[0]
        self._count += 1
        self._definitions.append([-self._count, *clause])
        return self._count

    def best(self, scores: NDArray[numpy.float64], gates: Sequence[bool], seconds: float) -> Solution | None:
        """The world with the greatest sum of its true atoms' scores; None if there is no world."""
        from scipy.optimize import Bounds, milp  # here, as importing it takes half a second

        atoms, low, high = len(scores), numpy.zeros(self._count), numpy.ones(self._count)
        low[atoms : atoms + len(gates)] = high[atoms : atoms + len(gates)] = gates
        result = milp(
            numpy.concatenate([-scores, numpy.zeros(self._count - atoms)]),
            integrality=1,
            bounds=Bounds(low, high),
            constraints=self._inequalities,
            options={"time_limit": seconds, "mip_rel_gap": 0},
        )
        found = [] if result.x is None else [result.x[:atoms] > 0.5]
        if result.status == 0:
            return Solution(found[0], True)
        if (greedy := self._greedy(scores, gates, monotonic() + seconds)) is None:
            return None
        return Solution(max([*found, greedy], key=lambda world: scores @ world), False)

    def conflict(self, gates: Sequence[bool]) -> list[int] | None:
        """Some axioms that no world obeys together; None if a world obeys all."""
        with self._sat(gates) as (solver, switches):
            if self._solve(solver, list(switches)):
                return None
            core = sorted(solver.get_core() or ())
            for switch in core[:64]:
                solver.conf_budget(self._conflicts // 64)
                rest = [other for other in core if other != switch]
                core = rest if solver.solve_limited(rest) is False else core
            return sorted(switches[switch] for switch in core)

    def _greedy(
        self, scores: NDArray[numpy.float64], gates: Sequence[bool], deadline: float
    ) -> NDArray[numpy.bool_] | None:
        """Asks for each variable's best value, and in each conflict gives up the wish that gains least."""
        gains = {(at + 1) * (1 if score > 0 else -1): abs(score) for at, score in enumerate(scores.tolist())}
        for members in self._choices:
            own = scores[members[0] - 1 : members[-1]]
            for member, lead in zip(members, (own - own.mean()).tolist(), strict=True):
                gains.pop(member, None), gains.pop(-member, None)
                gains[member if lead > 0 else -member] = abs(lead)
        wishes = sorted(gains, key=gains.__getitem__, reverse=True)
        with self._sat(gates) as (solver, switches):
            solver.append_formula([[switch] for switch in switches])
            solver.set_phases(wishes)
            if not self._solve(solver, []):
                return None
            model = solver.get_model()
            while monotonic() < deadline:
                solver.conf_budget(self._conflicts // 64)
                if is_met := solver.solve_limited(wishes):
                    model = solver.get_model()
                    break
                wishes.remove(wishes[-1] if is_met is None else min(solver.get_core(), key=gains.__getitem__))
        return numpy.array(model[: len(scores)]) > 0

    def _solve(self, solver: Any, assumptions: list[int]) -> bool:
        solver.conf_budget(self._conflicts)
        if (is_met := solver.solve_limited(assumptions)) is None:
            raise TooHard
        return bool(is_met)

    @contextmanager
    def _sat(self, gates: Sequence[bool]) -> Iterator[tuple[Any, dict[int, int]]]:
        """A solver for one row, and the variable that switches on each axiom."""
        from pysat.solvers import Glucose4

        switches, clauses = self._clauses
        first = self._propositions.columns - len(gates) + 1
        with Glucose4(bootstrap_with=clauses) as solver:
            solver.append_formula([[at if is_open else -at] for at, is_open in enumerate(gates, first)])
            yield solver, switches

    @cached_property
    def _clauses(self) -> tuple[dict[int, int], list[list[int]]]:
        switches = dict(enumerate(self._axioms, self._count + 1))
        clauses = [[-switch, *clause] for switch, axiom in switches.items() for clause in self._axioms[axiom]]
        top = self._count + len(switches)
        for members in self._choices:
            # Each member has a variable that says "this one or an earlier one is true".
            marks = range(top + 1, (top := top + len(members)) + 1)
            clauses += [members, *([-member, mark] for member, mark in zip(members, marks, strict=True))]
            for member, mark in zip(members[1:], marks, strict=False):
                clauses += [[-mark, mark + 1], [-mark, -member]]
        for name, least, literals in self._thresholds:
            from pysat.card import CardEnc

            counter = CardEnc.atleast(literals, least, top)
            clauses, top = clauses + [[-name, *clause] for clause in counter.clauses], max(top, counter.nv)
        return switches, [*clauses, *self._definitions, [top + 1]]

    @cached_property
    def _inequalities(self) -> Any:
        from scipy.optimize import LinearConstraint
        from scipy.sparse import csr_array

        clauses = [*(clause for own in self._axioms.values() for clause in own), *self._definitions]
        exclusive = _cliques([clause for clause in clauses if len(clause) == 2])
        clauses = [clause for clause in clauses if len(clause) != 2]
        counted = [[*own, *[-name] * least] for name, least, own in self._thresholds]
        rows = [*clauses, *exclusive, *counted, *self._choices]
        needed = [1] * len(clauses) + [len(row) - 1 for row in exclusive]
        needed += [least for _, least, _ in self._thresholds] + [1] * len(self._choices)
        literals = numpy.array([literal for row in rows for literal in row], numpy.int32)
        starts = numpy.array([0, *accumulate(map(len, rows))], numpy.int32)
        matrix = csr_array((numpy.sign(literals), abs(literals) - 1, starts), (len(rows), self._count), float)
        matrix.sum_duplicates()
        lowest = [
            count - sum(literal < 0 for literal in row) for count, row in zip(needed, rows, strict=True)
        ]
        return LinearConstraint(
            matrix, lowest, [numpy.inf] * (len(rows) - len(self._choices)) + [1] * len(self._choices)
        )


def _cliques(pairs: Sequence[Sequence[int]]) -> list[list[int]]:
    """Clauses of two literals, as groups of which at most one is false. Those give far better bounds."""
    partners, covered, groups = defaultdict(set), defaultdict[int, set[int]](set), []
    for a, b in pairs:
        partners[a].add(b)
        partners[b].add(a)
    for a, b in pairs:
        if b not in covered[a]:
            group, others = [a, b], partners[a] & partners[b]
            while others:
                group.append(min(others - covered[a] or others))
                others &= partners[group[-1]]
            for literal in group:
                covered[literal].update(group)
            groups.append(group)
    return groups
