"""The forms in which a source may be given."""

import os
import warnings

from fol.errors import SourceWarning
from fol.syntax import KnowledgeBase, load, parse

SourceLike = KnowledgeBase | str | os.PathLike[str]


def read_source(source: SourceLike) -> KnowledgeBase:
    if isinstance(source, str):
        source = parse(source)
    elif isinstance(source, os.PathLike):
        source = load(source)
    elif not isinstance(source, KnowledgeBase):
        raise TypeError(f"expected source text, a Path or a KnowledgeBase, got {type(source).__name__}")
    for warning in source.warnings:
        warnings.warn(str(warning).removeprefix("warning: "), SourceWarning, stacklevel=3)
    return source
