"""How large a formula will be once it is expanded, found without expanding it.

A few lines of `def`s can stand for more nodes than fit in memory, so the limits are tested here first. This
walk also finds the `def`s and sets that refer to themselves.
"""

from collections.abc import Mapping
from typing import NamedTuple

from fol.errors import Span
from fol.syntax import tree
from fol.syntax.knowledge import Namespace
from fol.syntax.limits import MAX_NESTING, MAX_NODES, MAX_PAIRED, too_deep, too_large
from fol.syntax.names import BUILT_IN, COUNTING
from fol.syntax.report import Report


class Extent(NamedTuple):
    nodes: int
    depth: int
    expansions: int = 0  # the longest chain of `def`s and sets inside one another
    plain: bool = False  # a name or a number


LEAF = Extent(1, 0, plain=True)

# Plain arguments and bound names are part of their atom or quantifier, unless there are very many.
_NAMES_PER_NODE = 16

# The argument of each parameter, and the name that each name of a `for` stands for.
Known = Mapping[str, Extent | str]


def _above(parts: list[Extent], nodes: int = 1, levels: int = 1) -> Extent:
    depth = expansions = 0
    for part in parts:
        nodes += part.nodes
        if part.depth > depth:
            depth = part.depth
        if part.expansions > expansions:
            expansions = part.expansions
    return Extent(nodes, depth + levels, expansions)


def _atom(arguments: list[Extent]) -> Extent:
    nested = [argument for argument in arguments if not argument.plain]
    return _above(nested, nodes=1 + len(arguments) // _NAMES_PER_NODE, levels=1 if nested else 0)


class Measurer:
    def __init__(self, namespace: Namespace, report: Report) -> None:
        self.namespace = namespace
        self.report = report
        self.expanding = {
            *namespace.definitions,
            *namespace.sets,
            *filter(namespace.is_family, namespace.symbols),
        }
        self._measured: dict[tuple[str, tuple[Extent, ...]], Extent] = {}
        self._active: list[str] = []
        self._level = 0
        self._statement: Span

    def nodes(self, formula: tree.Phrase, known: Known) -> int:
        """The number of nodes, if the formula is within the limits."""
        self._statement = formula.span
        return self._checked(self._measure(formula, known)).nodes

    def _checked(self, extent: Extent) -> Extent:
        if max(extent.depth, extent.expansions) > MAX_NESTING:
            raise too_deep(self._statement, "once expanded, this")
        if extent.nodes > MAX_NODES:
            raise too_large(self._statement)
        return extent

    def _measure(self, node: tree.Phrase, known: Known) -> Extent:
        if isinstance(node, tree.Name):
            meaning = known.get(node.text, node.text)
            if not isinstance(meaning, str):
                return meaning
            return self._apply(meaning, [], node.span) if meaning in self.expanding else LEAF
        if isinstance(node, tree.Numeral | tree.Boolean):
            return LEAF
        if isinstance(node, tree.Call) and self.namespace.count_of(node) is not None:
            return self._count(node, known)
        if isinstance(node, tree.Call) and node.name.text not in BUILT_IN:
            return self._apply(self._callee(node, known), self._inside(node.arguments, known), node.span)
        if isinstance(node, tree.Call) and node.name.text in COUNTING:
            return self._count(node, known)
        if isinstance(node, tree.Quantification):
            bound = tree.bound_names(node.binders)
            listed = sum(len(b.range.elements) for b in node.binders if isinstance(b.range, tree.Listing))
            parts = self._inside(tree.children(node), {**known, **{name.text: LEAF for name in bound}})
            return _above(parts, nodes=1 + (len(bound) + listed) // _NAMES_PER_NODE)
        return _above(self._inside(tree.children(node), known))

    def _inside(self, nodes: tuple[tree.Phrase, ...], known: Known) -> list[Extent]:
        self._level += 1
        if self._level > MAX_NESTING + 1:
            raise too_deep(self._statement, "once expanded, this")
        extents = [self._measure(node, known) for node in nodes]
        self._level -= 1
        return extents

    def _callee(self, node: tree.Call | tree.Name, known: Known) -> str | None:
        name = node.name.text if isinstance(node, tree.Call) else node.text
        meaning = known.get(name, name)
        return meaning if isinstance(meaning, str) else None

    def _apply(self, name: str | None, arguments: list[Extent], span: Span) -> Extent:
        namespace = self.namespace
        if (
            name is None
            or name in namespace.faulty
            or not (name in namespace.definitions or name in namespace.sets)
        ):
            return _atom(arguments)
        if name in self._active:
            cycle = " uses ".join(f"`{step}`" for step in [*self._active[self._active.index(name) :], name])
            self.report.error(f"`{name}` is defined by itself", span, f"{cycle}; there is no recursion")
            namespace.faulty.add(name)
            return LEAF
        key = name, tuple(arguments)
        if key not in self._measured:
            self._active.append(name)
            self._checked(Extent(0, 0, len(self._active)))
            inner = self._expand(name, arguments, span)
            self._active.pop()
            # The call and its arguments are work even if the body drops them.
            nodes = max(inner.nodes + 1, _atom(arguments).nodes)
            self._measured[key] = self._checked(Extent(nodes, inner.depth, inner.expansions + 1))
        return self._measured[key]

    def _expand(self, name: str, arguments: list[Extent], span: Span) -> Extent:
        if name in self.namespace.sets:
            members = [member for member in self.namespace.sets[name] if isinstance(member, str)]
            return _above([self._apply(member, arguments, span) for member in members])
        definition = self.namespace.definitions[name]
        assert definition.value
        parameters = [parameter.text for parameter in definition.parameters]
        known = dict.fromkeys(parameters, LEAF) | dict(zip(parameters, arguments, strict=False))
        return self._measure(definition.value, known)

    def _count(self, node: tree.Call, known: Known) -> Extent:
        """Each of n operands, if they are few, stands in n - 1 pairs, and once more under `exactly_one`."""
        operands, extents = 0, self._inside(node.arguments, known)
        for position, argument in enumerate(node.arguments):
            spread = 1
            if isinstance(argument, tree.Call | tree.Name) and (name := self._callee(argument, known)):
                given = len(tree.children(argument))
                if name in self.namespace.sets:
                    spread = len(self.namespace.sets[name])
                elif self.namespace.is_family(name) and given == len(self.namespace.symbols[name].signature):
                    spread = self.namespace.symbols[name].size or 1
                    extents[position] = extents[position]._replace(nodes=extents[position].nodes * spread)
            operands += spread
        whole = _above(extents)
        if operands > MAX_PAIRED or node.name.text not in COUNTING:
            return whole._replace(nodes=whole.nodes * (1 + node.name.text.startswith("exactly")))
        copies = max(1, operands - (node.name.text == "at_most_one"))
        return whole._replace(nodes=whole.nodes * copies + operands * (operands - 1))
