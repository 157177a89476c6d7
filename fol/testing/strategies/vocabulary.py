"""The symbols that generated formulas speak of, and the data behind them."""

import re
from typing import Any

import torch
from hypothesis import strategies as st

from fol.testing.strategies.bindings import SEEDS, SIZES, uniform, vectors
from fol.testing.strategies.groundings import Wave

# A sort is a domain or a family; "_" is any vector.
PREDICATES = {
    "R": ("A", "A"),
    "P": ("A",),
    "Q": ("A",),
    "S": ("A", "A"),
    "U": ("B",),
    "W": ("A", "B"),
    "X": ("A", "B", "A"),
    "O": ("A", "B"),
    "Now": ("Step",),
    "Seen": ("Sample",),
    "Likes": ("Person", "A"),
    "Happy": ("Person",),
    "V": ("_",),
    "Near": ("_", "_"),
    "Rain": (),
}
FAMILIES = {"C": ("A",), "F": ("A", "A"), "G": ("A", "A"), "Tag": ("Step",), "D": ("_",)}
RELATIONS = {
    "E": ("A", "A"),
    "H": ("A", "A"),
    "L": ("A", "B"),
    "M": ("A",),
    "Y": ("A", "B", "A"),
    "K": ("A", "C"),
    "J": ("A", "A", "G"),
    "Next": ("Step", "Step"),
    "Knows": ("Person", "Person"),
    "Owns": ("Person", "A"),
    "Big": ("_",),
}
ON = {"F": "E", "O": "L"}
NAMES = {
    "C": ["c0", "c1", "c2"],
    "F": ["f0", "f1"],
    "G": ["g0", "g1", "g2"],
    "Tag": ["t0", "t1"],
    "Person": ["anna", "bob", "carl"],
}


def _declarations() -> dict[str, str]:
    def listed(name: str) -> str:
        return "{" + ", ".join(NAMES[name]) + "}" if name in NAMES else "3"

    lines = {name: f"domain {name}" for name in ("A", "B", "Step", "Sample", "Paired")}
    for keyword, symbols in (("relation", RELATIONS), ("pred", PREDICATES), ("family", FAMILIES)):
        for name, sorts in symbols.items():
            lines[name] = f"{keyword} {name}" + f"({', '.join(sorts)})" * bool(sorts)
            lines[name] += f" on {ON[name]}" if name in ON else ""
            lines[name] += f" = {listed(name)}" * (keyword == "family")
    lines["Knows"] += " = {(anna, bob), (bob, bob), (carl, anna)}"
    return lines | {
        "Person": f"domain Person = {listed('Person')}",
        "Some": "set Some = {c2, c0}",
        "Two": "set Two = {carl, anna}",
        "f": "func f(_)",
        "h": "func h(A, B)",
        "grade": "func grade(A)",
        "centre": "const centre",
        "limit": "const limit",
        "Linked": "def Linked(from) := exists to where E(from, to): R(from, to)",
    }


_DECLARATIONS = _declarations()
_OWNERS = {member: owner for owner, members in NAMES.items() for member in members}


def declare(text: str) -> str:
    """The declarations that a text needs, and no others."""
    needed: set[str] = set()
    words = re.findall(r"\w+", text)
    while words:
        word = words.pop()
        name = _OWNERS.get(word, word)
        if name in _DECLARATIONS and name not in needed:
            needed.add(name)
            words += re.findall(r"\w+", _DECLARATIONS[name])
    return "".join(f"{line}\n" for name, line in _DECLARATIONS.items() if name in needed)


@st.composite
def data(draw: st.DrawFn) -> dict[str, Any]:
    """Bindings for the symbols of the vocabulary that are not plain vectors."""
    seed = draw(SEEDS)
    steps, pairs, things = draw(SIZES), draw(SIZES), draw(SIZES)
    samples = draw(SIZES) if steps else 0

    def integers(offset: int, count: int, below: int) -> torch.Tensor:
        return (uniform(seed + offset, count) * below).long()

    padded = integers(1, samples, 5).clamp(min=1) - 2  # a label, or -1
    raw = vectors(seed + 2, samples).detach().masked_fill(padded[:, None] < 0, torch.nan)
    return {
        "A": vectors(seed, things),
        "Step": draw(st.sampled_from([steps, torch.arange(steps)])),
        "Sample": {
            "v": vectors(seed + 3, samples),
            "label": integers(4, samples, 3),
            "step": integers(5, samples, steps),
            "pad": padded,
            "raw": raw,
        },
        "Paired": (vectors(seed + 6, pairs), integers(7, pairs, 3)),
        "grade": draw(st.sampled_from([integers(8, things, 3), Wave(seed, "label")])),
        "Seen": uniform(seed + 9, samples).requires_grad_(),  # a callable would meet the NaN in `raw`
        "limit": draw(st.sampled_from([1, 0.25, torch.tensor(2)])),
    }
