"""Going through all the pieces that a node is computed in."""

from ...runtime.execute.reductions import Origin
from .build import pack
from .nodes import Node, Pieces, Window
from .traversal import walk


def in_every_piece(node: Node, origin: Origin) -> Node:
    """An iterable with a 1-tuple of the node's value for each piece."""
    windows = free_windows(node)
    return Pieces((), windows, (node,), True, origin) if windows else pack([pack([node])])


def free_windows(node: Node) -> tuple[Window, ...]:
    free: dict[Node, frozenset[Window]] = {}
    for step in walk([node]):
        found = (
            frozenset([step])
            if isinstance(step, Window)
            else frozenset().union(*map(free.__getitem__, step.inputs))
        )
        free[step] = found - set(step.windows) if isinstance(step, Pieces) else found
    return tuple(sorted(free[node], key=lambda window: window.name))
