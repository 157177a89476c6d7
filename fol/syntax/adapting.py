"""The same rules for families with other members."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import fields, replace
from typing import Any

from fol.errors import OptionError, did_you_mean
from fol.syntax import tree
from fol.syntax.checking.checker import check
from fol.syntax.knowledge import KnowledgeBase
from fol.syntax.limits import retry_if_deep
from fol.syntax.report import Report

Statement = tree.Assertion | tree.Declaration


@retry_if_deep
def adapt(knowledge: KnowledgeBase, members: Mapping[str, Iterable[str]]) -> KnowledgeBase:
    """`members` has some families' new names. A name that goes leaves its sets, and its rules go too."""
    lists = {family: _checked(knowledge, family, names) for family, names in members.items()}
    if all(knowledge.symbols[family].members == names for family, names in lists.items()):
        return knowledge
    kept = {name for names in lists.values() for name in names}
    gone = {name for family in lists for name in knowledge.symbols[family].members} - kept
    statements: list[Statement] = []
    for node in knowledge.statements:
        if isinstance(node, tree.Declaration) and node.name.text in lists:
            names = tuple(tree.Name(node.span, name) for name in lists[node.name.text])
            statements.append(replace(node, value=tree.Listing(node.span, names)))
        else:
            statements.append(node)
    while True:
        # A `def` that goes may be in sets too.
        statements = [_pruned(node, gone.difference(_bound(node))) for node in statements]
        if not (lost := [node for node in statements if not gone.isdisjoint(_mentioned(node))]):
            break
        gone |= {node.name.text for node in lost if isinstance(node, tree.Declaration)}
        places = set(map(id, lost))
        statements = [node for node in statements if id(node) not in places]
    written = knowledge.namespace.written if knowledge.namespace else frozenset()
    with Report() as report:
        # That a `for` is left with nothing to repeat is no mistake of the source's.
        return replace(check(statements, written | kept, report), warnings=knowledge.warnings)


def _checked(knowledge: KnowledgeBase, family: str, names: Iterable[str]) -> tuple[str, ...]:
    families = [name for name, symbol in knowledge.symbols.items() if symbol.role == "family"]
    if family not in families:
        raise OptionError(f"there is no family `{family}`; {did_you_mean(family, families) or 'declare it'}")
    listed = tuple(names)
    if isinstance(names, str | Set) or not all(
        isinstance(name, str) and name and name.isprintable() for name in listed
    ):
        raise OptionError(f"the members of `{family}` are a list of names, each of text on one line")
    return listed


def _bound(node: Statement) -> list[str]:
    if isinstance(node, tree.Declaration):
        return [name.text for name in node.parameters] if node.keyword == "def" else []
    return [name.text for name in tree.bound_names(node.loop.binders)] if node.loop else []


def _mentioned(node: Statement) -> Iterator[str]:
    own = _bound(node)
    return (
        name for phrase in tree.expressions([node]) for name in tree.free_names(phrase) if name not in own
    )


def _pruned(node: Any, gone: Set[str]) -> Any:
    if isinstance(node, tuple):
        return tuple(_pruned(each, gone) for each in node)
    if isinstance(node, tree.Listing):
        stays = (each for each in node.elements if gone.isdisjoint(name.text for name in tree.names_in(each)))
        return replace(node, elements=tuple(stays))
    if isinstance(node, tree.Quantification):
        gone = gone - {name.text for name in tree.bound_names(node.binders)}
    if isinstance(node, tree.Binary) and node.operator in ("=", "!="):
        absent = [
            side for side in (node.left, node.right) if isinstance(side, tree.Name) and side.text in gone
        ]
        if len(absent) == 1:
            return tree.Boolean(node.span, node.operator == "!=")
    if isinstance(node, tree.Node):
        return replace(
            node, **{each.name: _pruned(getattr(node, each.name), gone) for each in fields(node)[1:]}
        )
    return node
