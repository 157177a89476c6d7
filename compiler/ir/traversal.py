"""Walking and rewriting the IR, without recursion."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from ...runtime.truth.primitives import Primitive
from .nodes import Lazy, Map, Node


def walk(roots: Iterable[Node], enter: Callable[[Node], bool] = lambda _: True) -> Iterator[Node]:
    """Every node once, after its inputs; the inputs of a node are skipped unless `enter` holds for it."""
    seen: set[Node] = set()
    stack = [(node, False) for node in reversed(list(roots))]
    while stack:
        node, finished = stack.pop()
        if finished:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if enter(node):
                stack += [(child, False) for child in reversed(node.inputs)]


def eager(roots: Iterable[Node]) -> Iterator[Node]:
    return walk(roots, lambda node: not isinstance(node, Lazy))


def frontier(roots: Iterable[Node], inside: Callable[[Node], bool]) -> list[Node]:
    """The first nodes that are not inside, seen from the roots."""
    return [node for node in walk(roots, inside) if not inside(node)]


def substitute(
    roots: Sequence[Node],
    rule: Callable[[Node], Node] = lambda node: node,
    done: dict[Node, Node] | None = None,
) -> list[Node]:
    """Applies the rule from the leaves up. `done` holds replacements to start from, and receives the new."""
    done = {} if done is None else done
    for node in walk(roots, lambda node: node not in done):
        if node not in done:
            done[node] = rule(node.map_inputs(done.__getitem__))
    return [done[root] for root in roots]


def chain_of(node: Node, primitive: Primitive, inside: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """The operands of a chain of that primitive."""
    found, stack = [], [node]
    while stack:
        node = stack.pop()
        if isinstance(node, Map) and node.primitive is primitive and inside(node):
            stack += reversed(node.operands)
        else:
            found.append(node)
    return found
