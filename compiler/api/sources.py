"""Reading a source for a Theory or an Enhancer."""

import warnings

from fol.errors import SourceWarning
from fol.syntax import KnowledgeBase, Sets, SourceLike, read


def read_source(source: SourceLike, sets: Sets | None) -> KnowledgeBase:
    knowledge = read(source, sets)
    for warning in knowledge.warnings:
        warnings.warn(str(warning).removeprefix("warning: "), SourceWarning, stacklevel=3)
    return knowledge
