"""The order in which variables are decided. It decides a circuit's size, and follows from who meets whom."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from heapq import heapify, heappop, heappush
from itertools import pairwise
from typing import NamedTuple

from .effort import Effort
from .propositions import Literal, Propositions

# A formula over more variables links them through its parts, and not each with each.
WIDEST_CLIQUE = 6

Links = dict[int, set[int]]


class Tree(NamedTuple):
    """The variables of a formula lie on one path from the root, so branches are independent."""

    order: list[int]  # each before its descendants, which follow it directly
    children: list[list[int]]  # by place in that order. The last entry has the roots.


class Orders:
    def __init__(self, propositions: Propositions, formulas: Sequence[int], effort: Effort) -> None:
        self._propositions, self._links = propositions, defaultdict[int, set[int]](set)
        self._scopes = [self._scope(formula) for formula in formulas]
        for formula in formulas:
            self._link(formula, (), effort)
        # Chains and trees need no second opinion.
        self._is_settled = False

    def candidates(self) -> Iterator[Callable[[Effort], Tree]]:
        yield lambda effort: self._tree(self._fewest_neighbours_last(effort))
        if not self._is_settled:
            yield lambda _: self._tree(_most_linked_first(self._links))
            yield lambda _: self._tree(_in_waves(self._links))

    def _scope(self, formula: int) -> list[int]:
        return [each for each in self._propositions.scope(formula) if each < self._propositions.first_gate]

    def _link(self, formula: int, whole: tuple[int, ...], effort: Effort) -> None:
        """A wide formula is a vertex too, with the negative of its number."""
        node, group = self._propositions.nodes[formula], self._scope(formula)
        if len(group) > WIDEST_CLIQUE and not isinstance(node, Literal):
            group = [-formula]
            for operand in () if -formula in self._links else sorted(node.operands):
                self._link(operand, (-formula,), effort)
        effort.spend(len(group))
        for vertex in (*group, *whole):
            self._links[vertex].update(other for other in (*group, *whole) if other != vertex)

    def _tree(self, vertices: Sequence[int]) -> Tree:
        unused = [each for each in range(self._propositions.first_gate) if each not in self._links]
        return _tree_of([*(each for each in vertices if each >= 0), *unused], self._scopes)

    def _fewest_neighbours_last(self, effort: Effort) -> list[int]:
        """Elimination by least degree, which finds the places where the rules fall apart."""
        links = {vertex: set(others) for vertex, others in self._links.items()}
        queue, removed, clique, widest = (
            [(len(others), vertex) for vertex, others in links.items()],
            [],
            set[int](),
            0,
        )
        heapify(queue)
        while queue:
            degree, vertex = heappop(queue)
            if vertex not in links or degree != len(links[vertex]):
                continue
            is_linked = vertex in clique and degree == len(clique) - 1
            clique, widest = links.pop(vertex), max(widest, degree)
            effort.spend(degree / 8 if is_linked else degree * (8 + degree) / 64)
            removed.append(vertex)
            for other in clique:
                links[other].update(() if is_linked else clique)
                links[other] -= {vertex, other}
                heappush(queue, (len(links[other]), other))
        self._is_settled = widest <= 1
        edges = [
            (vertex, other) for vertex, others in self._links.items() for other in others if vertex < other
        ]
        return _tree_of(removed[::-1], edges).order


def _most_linked_first(links: Links) -> list[int]:
    """Next comes the vertex with the most neighbours placed, so that rules rule things out early."""
    placed, counts = dict[int, None](), dict.fromkeys(links, 0)
    queue = sorted((0, -len(others), vertex) for vertex, others in links.items())
    while queue:
        *_, vertex = heappop(queue)
        if vertex not in placed:
            placed[vertex] = None
            for other in links[vertex]:
                counts[other] -= 1
                heappush(queue, (counts[other], -len(links[other]), other))
    return list(placed)


def _in_waves(links: Links) -> list[int]:
    """Breadth first from a far end, which sweeps over a grid."""

    def waves(start: int) -> list[int]:
        found, seen = [start], {start}
        for vertex in found:
            found += sorted(links[vertex] - seen, key=lambda other: (len(links[other]), other))
            seen |= links[vertex]
        return found

    placed: dict[int, None] = {}
    for vertex in sorted(links):
        if vertex not in placed:
            placed |= dict.fromkeys(waves(waves(vertex)[-1]))
    return list(placed)


def _tree_of(vertices: Sequence[int], scopes: Iterable[Collection[int]]) -> Tree:
    """The tree with the most branches in which each scope's vertices keep their order."""
    count, place_of = len(vertices), {vertex: at for at, vertex in enumerate(vertices)}
    later = [list[int]() for _ in vertices]
    for scope in scopes:
        for first, second in pairwise(sorted(map(place_of.__getitem__, scope))):
            later[first].append(second)
    tops, sizes, children = list(range(count)), [1] * count, [list[int]() for _ in range(count + 1)]
    for place in reversed(range(count)):
        for other in later[place]:
            while tops[other] != other:
                tops[other] = tops[tops[other]]
                other = tops[other]
            if other != place:
                tops[other] = place
                sizes[place] += sizes[other]
                children[place].append(other)
    children[count] = [place for place in range(count) if tops[place] == place]
    # Small branches go first. If a wide formula lines them up, few then wait at any one time.
    order, stack = [], [count]
    while stack:
        order.append(place := stack.pop())
        children[place].sort(key=lambda child: (sizes[child], child))
        stack += reversed(children[place])
    rank = {place: at for at, place in enumerate(order[1:])}
    return Tree(
        [vertices[place] for place in order[1:]],
        [[rank[child] for child in children[place]] for place in (*order[1:], count)],
    )
