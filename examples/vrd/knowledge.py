"""The knowledge bases in `rules/`, and the names and tables that they define."""

import re
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

import fol

RULES = Path(__file__).parent / "rules"


@cache
def knowledge_base(name: str) -> fol.KnowledgeBase:
    return fol.load(RULES / f"{name}.fol")


def members(family: str) -> tuple[str, ...]:
    return knowledge_base("kinds").symbols[family].members


@cache
def class_names() -> tuple[str, ...]:
    """The dataset's spellings: `TrafficLight` is "traffic light"."""
    return tuple(re.sub(r"\B(?=[A-Z])", " ", name).lower() for name in members("Class"))


def predicate_names() -> tuple[str, ...]:
    return members("Rel")


def listed(base: str) -> list[tuple[str, list[str]]]:
    """For each axiom of a file of `for` statements, the statement's name and the axiom's `for` names."""
    return [
        (axiom.statement.name, axiom.name.removeprefix(axiom.statement.name)[1:-1].split(","))
        for axiom in knowledge_base(base).axioms
    ]


@cache
def kinds_of_classes() -> Tensor:
    """`[Class, Kind]`: 1 where `kinds.fol` says that the class is of that kind."""
    table = torch.zeros(len(members("Class")), len(members("Kind")))
    for kind, (name,) in listed("kinds"):
        table[members("Class").index(name), members("Kind").index(kind.capitalize())] = 1
    return table
