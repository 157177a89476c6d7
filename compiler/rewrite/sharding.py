"""Which axioms make sense when each rank holds a part of some domains."""

from collections.abc import Collection, Sequence

from fol.errors import Diagnostic, SourceError
from fol.syntax.core import Atom, Expression, Quantifier, Variable, children

from .batch_axioms import Batch
from .flatten_connectives import conjuncts


def check_sharding(batches: Sequence[Batch], sharded: Collection[str], callables: Collection[str]) -> None:
    """A relation's tuples are rows of one rank, so variables that they link are on one rank."""

    def stray(node: Expression, local: frozenset[str], outermost: bool) -> str | None:
        if isinstance(node, Quantifier):
            names = [variable.name for variable in node.variables if variable.domain in sharded]
            local |= set(names[:1] if outermost else ())
            links = [
                {
                    argument.name
                    for argument in atom.arguments
                    if isinstance(argument, Variable) and argument.domain in sharded
                }
                for atom in (conjuncts(node.guard) if node.guard else ())
                if isinstance(atom, Atom) and atom.symbol not in callables
            ]
            for _ in names:
                local = local.union(*[link for link in links if link & local])
            if strays := [name for name in names if name not in local]:
                return strays[0]
            outermost = False
        return next(filter(None, (stray(part, local, outermost) for part in children(node))), None)

    help = "quantify over a sharded domain once, outermost, and reach other rows through a relation"
    problems = [
        Diagnostic(
            f"`{name}` would need the rows of every rank at once, as its domain is sharded",
            batch.statement.span,
            help,
        )
        for batch in batches
        if (name := stray(batch.formula, frozenset(), True))
    ]
    if problems:
        raise SourceError(problems)
