"""The settings of an optimizer and its scheduler, which loading their state would overwrite."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from inspect import signature
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from fol.training.randomness import preserved_randomness

Settings = dict[str, Any]  # a plain value by its title, such as "the optimizer's `betas[0]`"

# `lr` is among a run's facts, and the rest is bookkeeping.
_NOT_SETTINGS = {"params", "lr", "_last_lr", "_step_count", "_get_lr_called_within_step", "_is_initial"}
# These follow the losses, so stepping a copy of the scheduler need not move them.
_PLATEAU_COUNTERS = {"best", "num_bad_epochs", "cooldown_counter"}


def initial_settings(model: nn.Module, optimizer: Optimizer, scheduler: LRScheduler | None) -> Settings:
    """Before the first step, a state holds only settings and what follows from them."""
    settings = _present(optimizer, scheduler)
    # The optimizer's state is stored by position.
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    order = [{"tensors": [names.get(id(p)) for p in group["params"]]} for group in optimizer.param_groups]
    classes = {f"the scheduler's `{path[:-1]}`": type(s).__name__ for path, s in _nested(scheduler) if path}
    return settings | _titled(order, None) | classes


def changed_settings(
    content: Mapping[str, Any], initial: Settings, optimizer: Optimizer, scheduler: LRScheduler | None
) -> list[str]:
    """A line for each setting that differs from a checkpoint's."""
    if (saved := content["identity"].get("settings")) is not None:
        # What only one side has comes with another version of torch, or with a difference that is listed.
        pairs = {title: (saved[title], initial[title]) for title in saved if title in initial}
    else:
        pairs = _unmoved(content, optimizer, scheduler)
    return [
        f"{title} is {was} in the checkpoint and {now} in this run"
        for title, (was, now) in (pairs | _function_rates(content["scheduler"], scheduler)).items()
        if not _same(was, now)
    ]


def _unmoved(
    content: Mapping[str, Any], optimizer: Optimizer, scheduler: LRScheduler | None
) -> dict[str, tuple[Any, Any]]:
    """fol 0.1.0 stored only the last state. In that, the settings are what stepping does not move."""
    saved = _titled(content["optimizer"]["param_groups"], content["scheduler"])
    start, end = _present(optimizer, scheduler), _stepped(optimizer, scheduler, content["history"]["step"])
    moving = set(_PLATEAU_COUNTERS)
    if not type(optimizer).__module__.startswith("torch."):  # Others may keep counters in their groups.
        arguments = {name for kind in type(optimizer).__mro__[:-1] for name in signature(kind).parameters}
        moving |= {key for group in content["optimizer"]["param_groups"] for key in group} - arguments
    pairs = {}
    for title in saved | start:
        name = re.findall(r"[`.](\w+)", title)[-1]
        # The classes of nested schedulers were not stored, and show only in the names of their settings.
        is_nested = "_schedulers[" in title and not name.startswith("_")
        is_comparable = is_nested or (title in saved and title in start)
        if is_comparable and name not in moving and _same(start.get(title), end.get(title)):
            pairs[title] = saved.get(title, "absent"), start.get(title, "absent")
    return pairs


def _stepped(optimizer: Optimizer, scheduler: LRScheduler | None, steps: int) -> Settings:
    """What a copy of the scheduler makes of the settings in so many steps."""
    if scheduler is not None:
        uncopied = {id(each): each for group in optimizer.param_groups for each in group["params"]}
        optimizer, scheduler = deepcopy((optimizer, scheduler), uncopied)
        # A schedule that is too short ends in an error, and its length is then reported as a difference.
        with preserved_randomness(), warnings.catch_warnings(action="ignore"), suppress(Exception):
            for _ in range(steps):
                if isinstance(scheduler, ReduceLROnPlateau):
                    scheduler.step(0.0)
                else:
                    scheduler.step()
    return _present(optimizer, scheduler)


def _function_rates(state: Any, scheduler: LRScheduler | None) -> dict[str, tuple[Any, Any]]:
    """A function is not stored, but must give the rate that the checkpoint's gave last."""
    saved, pairs = _titled([], state, skipped=set()), {}
    for path, part in _nested(scheduler):
        step = saved.get(f"the scheduler's `{path}last_epoch`", 0)
        for group, function in enumerate(part.lr_lambdas if type(part) is LambdaLR and step > 0 else []):
            base, was = (saved.get(f"the scheduler's `{path}{k}[{group}]`") for k in ("base_lrs", "_last_lr"))
            # An object's attributes are stored, and compared like other settings.
            if base is not None and was is not None and not getattr(function, "__dict__", None):
                with preserved_randomness():
                    now = base * float(function(step))
                if not math.isclose(was, now, rel_tol=1e-6):
                    pairs[f"the rate from the scheduler's `{path}lr_lambdas[{group}]` at {step}"] = was, now
    return pairs


def _nested(scheduler: LRScheduler | None, path: str = "") -> Iterator[tuple[str, LRScheduler]]:
    if scheduler is not None:
        yield path, scheduler
        for place, part in enumerate(getattr(scheduler, "_schedulers", ())):
            yield from _nested(part, f"{path}_schedulers[{place}].")


def _present(optimizer: Optimizer, scheduler: LRScheduler | None) -> Settings:
    return _titled(optimizer.param_groups, scheduler.state_dict() if scheduler else None)


def _titled(groups: list[dict[str, Any]], schedule: Any, skipped: set[str] = _NOT_SETTINGS) -> Settings:
    settings: Settings = {}
    for place, group in enumerate(groups):
        where = f" in group {place}" if place else ""
        settings |= {f"the optimizer's `{path}`{where}": value for path, value in _leaves(group, "", skipped)}
    leaves = _leaves(schedule or {}, "", skipped)
    return settings | {f"the scheduler's `{path}`": value for path, value in leaves}


def _leaves(value: Any, path: str, skipped: set[str]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Counter):
        yield path, np.sort(list(value.elements())).tolist()
    elif isinstance(value, set) or (isinstance(value, Mapping) and not all(type(k) is str for k in value)):
        yield path, ", ".join(sorted(map(repr, value if isinstance(value, set) else value.items())))
    elif isinstance(value, Mapping):
        for key, part in value.items():
            if key not in skipped:
                yield from _leaves(part, f"{path}.{key}" if path else key, skipped)
    elif isinstance(value, list | tuple):
        yield f"{path}.length", len(value)
        for place, part in enumerate(value):
            yield from _leaves(part, f"{path}[{place}]", skipped)
    else:
        yield path, value if isinstance(value, int | float | str | None) else type(value).__name__


def _same(a: Any, b: Any) -> bool:
    return bool(a == b or (a != a and b != b))
