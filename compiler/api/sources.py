"""Reading a source for a Theory or an Enhancer."""

import warnings
from collections.abc import Sequence

from fol.errors import OptionError, SourceWarning, did_you_mean
from fol.syntax import KnowledgeBase, Sets, SourceLike, read
from fol.syntax.knowledge import Axiom


def read_source(source: SourceLike, sets: Sets | None) -> KnowledgeBase:
    knowledge = read(source, sets)
    for warning in knowledge.warnings:
        warnings.warn(str(warning).removeprefix("warning: "), SourceWarning, stacklevel=3)
    return knowledge


def named_axioms(axioms: Sequence[Axiom], names: Sequence[str] | None) -> Sequence[Axiom]:
    """A name is a statement's, or that of one axiom of a `for`."""
    if names is None:
        return axioms
    known, wanted = (
        dict.fromkeys(name for axiom in axioms for name in (axiom.statement.name, axiom.name)),
        set(names),
    )
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known) or f"the names are {', '.join(list(known)[:20])}"
            raise OptionError(f"axioms: there is no axiom `{name}`; {hint}")
    return [axiom for axiom in axioms if axiom.name in wanted or axiom.statement.name in wanted]
