"""Evaluating set expressions."""

from collections.abc import Mapping

from fol.errors import Span
from fol.syntax import tree
from fol.syntax.knowledge import Element, Namespace
from fol.syntax.limits import MAX_NESTING, MAX_NODES, too_deep, too_large
from fol.syntax.report import Report


def element_of(pattern: tree.Pattern) -> Element:
    return pattern.text if isinstance(pattern, tree.Name) else tuple(name.text for name in pattern.names)


def parts(element: Element) -> tuple[str, ...]:
    return (element,) if isinstance(element, str) else element


def written(element: Element) -> str:
    return element if isinstance(element, str) else f"({', '.join(element)})"


def span_of(name: str, node: tree.Phrase) -> Span:
    """The place of a name in a set expression, or the whole if it comes from elsewhere."""
    if isinstance(node, tree.Listing) and len(node.elements) <= 1000:
        for element in node.elements:
            for part in tree.names_in(element):
                if part.text == name:
                    return part.span
    return node.span


class SetEvaluator:
    """Gives the elements of a set in order, or None once a mistake in it is reported."""

    def __init__(self, namespace: Namespace, report: Report, pending: Mapping[str, tree.Phrase] = {}) -> None:
        self.namespace = namespace
        self.report = report
        self._pending = pending  # declared sets, families and domains, which may come in any order
        self._done: dict[str, tuple[Element, ...] | None] = {}
        self._active: list[str] = []
        self._depth = 0
        self._elements_left = MAX_NODES

    def evaluate(self, node: tree.Phrase) -> tuple[Element, ...] | None:
        self._depth += 1
        if self._depth > MAX_NESTING + 1:
            raise too_deep(node.span, "this set")
        if isinstance(node, tree.Name):
            elements = self.named(node.text, node.span)
        elif isinstance(node, tree.Listing):
            elements = self._listed(node)
        else:
            assert isinstance(node, tree.Binary)
            elements = self._combined(node)
        self._depth -= 1
        return elements

    def named(self, name: str, span: Span) -> tuple[Element, ...] | None:
        namespace = self.namespace
        if name in self._active:
            cycle = " needs ".join(f"`{step}`" for step in [*self._active[self._active.index(name) :], name])
            self.report.error(f"`{name}` is defined by itself", span, cycle)
            return None
        if name in self._pending:
            if name not in self._done:
                self._active.append(name)
                self._done[name] = self.evaluate(self._pending[name])
                self._active.pop()
            return self._done[name]
        if name in namespace.faulty:
            return None
        if name in namespace.sets:
            return namespace.sets[name]
        symbol = namespace.symbols.get(name)
        if symbol and (symbol.members or symbol.size == 0):
            return symbol.members
        if symbol and symbol.role in ("domain", "family"):
            advice = f"range over it with a quantifier: `forall x in {name}: ...`"
            self.report.error(f"the members of `{name}` have no names, so it is not a set", span, advice)
        elif name in namespace.declared:
            self.report.error(f"`{name}` is not a set", span, f"the set of it alone is `{{{name}}}`")
        else:
            known = [
                *self._pending,
                *namespace.sets,
                *(s.name for s in namespace.symbols.values() if s.members),
            ]
            advice = (
                self.report.suggest(name, known) or "declare it with `set`, or pass it in `sets=` (--sets)"
            )
            self.report.error(f"unknown set `{name}`", span, advice)
        return None

    def _listed(self, node: tree.Listing) -> tuple[Element, ...] | None:
        elements: dict[Element, None] = {}
        for pattern in node.elements:
            element = element_of(pattern)
            # Dropping a repeated name would shift the position of every name after it.
            if element in elements and isinstance(element, str):
                self.report.error(f"`{element}` is listed twice", pattern.span)
            if elements and not self._alike(next(iter(elements)), element, pattern.span):
                return None
            elements[element] = None
        return tuple(elements)

    def _combined(self, node: tree.Binary) -> tuple[Element, ...] | None:
        left, right = self.evaluate(node.left), self.evaluate(node.right)
        if (
            left is None
            or right is None
            or (left and right and not self._alike(left[0], right[0], node.span))
        ):
            return None
        self._elements_left -= len(left) + len(right)
        if self._elements_left < 0:
            raise too_large(node.span)
        if node.operator == "+":
            return tuple(dict.fromkeys(left + right))
        kept = dict.fromkeys(left)
        if isinstance(node.right, tree.Listing):
            for pattern in node.right.elements:
                if (element := element_of(pattern)) not in kept:
                    names = [written(other) for other in left[:1000]]
                    message = f"`{written(element)}` is not in the set that it is taken from"
                    self.report.warn(message, pattern.span, self.report.suggest(written(element), names))
        for element in right:
            kept.pop(element, None)
        return tuple(kept)

    def _alike(self, first: Element, other: Element, span: Span) -> bool:
        if len(parts(first)) != len(parts(other)):
            message = f"`{written(first)}` and `{written(other)}` cannot be in one set"
            self.report.error(message, span, "a set holds names, or tuples of one length")
            return False
        return True
