"""Telling whether a checkpoint belongs to a run: its rules, its options and the shapes of its tensors."""

from difflib import unified_diff
from typing import Any

from torch import Tensor, nn

from fol.syntax import KnowledgeBase
from fol.training.groundings import plain_data
from fol.training.weights import UNSHAPED, layout

_MEANING = ("logic", "implies", "forall", "exists", "sat", "space")
_MOST_LINES = 12


def identify(model: nn.Module, given: dict[str, Any]) -> dict[str, Any]:
    """All that must be the same for a checkpoint to continue a run."""
    facts = {name: str(value) for name, value in given.items()}
    rules, implied = {}, set()
    for place, module in model.named_modules():
        if isinstance(knowledge := getattr(module, "knowledge", None), KnowledgeBase):
            owner = f" of `{place}`" if place else ""
            rules[f"the rules{owner}"] = str(knowledge)
            # An Enhancer's digests follow from its rules, and version 0.1.0 stored none.
            implied.add(f"{place}.clauses".removeprefix("."))
            for option in _MEANING:
                if (value := getattr(getattr(module, "options", None), option, None)) is not None:
                    facts[option + owner] = getattr(value, "name", getattr(value, "__name__", None)) or (
                        value if isinstance(value, str) else type(value).__name__
                    )
    for name, entry in model.state_dict().items():
        if isinstance(entry, Tensor) and name not in implied:
            facts[f"`{name}`"] = layout(entry)
    return {"facts": facts, "rules": rules, "bound": plain_data(model)}


def differences(saved: dict[str, Any], current: dict[str, Any]) -> list[str]:
    lines = []
    for title in saved["rules"] | current["rules"]:
        old, new = (identity["rules"].get(title, "").splitlines() for identity in (saved, current))
        if changes := [line for line in list(unified_diff(old, new, n=0))[2:] if not line.startswith("@@")]:
            lines.append(f"{title} differ (- the checkpoint's, + this run's):")
            lines += _shortened([f"  {line[0]} {line[1:]}" for line in changes])
    lines += [
        f"what is bound to {symbol} has other values in the checkpoint"
        for symbol, digest in saved.get("bound", {}).items()
        if current["bound"].get(symbol) != digest
    ]
    facts = [
        f"{name} is {was} in the checkpoint and {now} in this run"
        for name in saved["facts"] | current["facts"]
        if (was := saved["facts"].get(name, "absent")) != (now := current["facts"].get(name, "absent"))
        # A lazy module has no shape until it is called.
        and (now != UNSHAPED or was == "absent")
    ]
    return lines + _shortened(facts)


def _shortened(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_LINES
    return lines[:_MOST_LINES] + [f"  and {rest} more"] * (rest > 0)
