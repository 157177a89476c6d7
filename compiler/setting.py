"""All that a program depends on, besides the formulas and the options."""

from collections.abc import Hashable
from typing import Literal, NamedTuple

import torch


class Kind(NamedTuple):
    """What sort of thing a symbol is bound to. "data" is tensors, and "bools" a relation's table."""

    form: Literal["unbound", "number", "data", "bools", "tuples", "callable"]
    activation: Literal["sigmoid", "softmax"] | None = None
    dense: bool = False  # a relation that is cheaper as a mask than as a list


UNBOUND = Kind("unbound")

EXPECTED = {
    "domain": "a tensor with a row per individual, a tuple or dict of such, or their number",
    "predicate": "a callable or a table",
    "family": "a callable or a table",
    "relation": "an index tensor, a list of tuples, a bool table or a callable",
    "function": "a callable or a table",
    "constant": "a tensor or a number",
    "weight": "a number, or a tensor with one for each axiom of a `for`",
    "exponent": "a number",
}


class Mode(NamedTuple):
    validate: bool
    sampling: bool = False
    distributed: bool = False
    traced: bool = False  # so it is made of torch operations, and no size depends on a value
    whole: bool = False  # and nothing runs outside the graph, however large
    # A call starts without these two, and takes them up when its data asks for them.
    findings: frozenset[Hashable] = frozenset()  # of probes, about which guards to join and in which order
    in_pieces: bool = False  # something does not fit the memory budget


class Setting(NamedTuple):
    kinds: tuple[Kind, ...]  # one for each name in the Usage
    device: torch.device
    mode: Mode
