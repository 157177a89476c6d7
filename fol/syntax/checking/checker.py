"""From statements to a knowledge base, and from a query's tree to a query."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fol.errors import Diagnostic, SourceError, Span
from fol.syntax import core, tree
from fol.syntax.checking.aggregators import parameter_value
from fol.syntax.checking.atoms import MISTAKE
from fol.syntax.checking.declare import declare
from fol.syntax.checking.formulas import FormulaChecker
from fol.syntax.checking.loops import Combinations, Loops, label_of, too_many_axioms
from fol.syntax.checking.measure import LEAF, Known, Measurer
from fol.syntax.checking.sets import SetEvaluator
from fol.syntax.checking.symbols import Symbols
from fol.syntax.checking.variables import Binding, Frame, Variables
from fol.syntax.knowledge import Axiom, KnowledgeBase, Namespace, Query, Statement
from fol.syntax.limits import MAX_AXIOMS, MAX_NODES, retry_if_deep, too_large
from fol.syntax.report import Report

_ONE_AXIOM = Combinations([], [()])


@retry_if_deep
def check(
    statements: Sequence[tree.Assertion | tree.Declaration], names: frozenset[str], report: Report
) -> KnowledgeBase:
    """`names` are all that the sources hold. The result is sound only if the report has no errors."""
    namespace = declare((node for node in statements if isinstance(node, tree.Declaration)), report)
    namespace.written = names
    checker = _Checker(namespace, report)
    axioms = checker.axioms([node for node in statements if isinstance(node, tree.Assertion)])
    checker.unused_definitions()
    return KnowledgeBase(namespace.symbols, axioms, report.warnings, tuple(statements), namespace)


@retry_if_deep
def check_query(
    knowledge: KnowledgeBase, node: tree.Question, names: frozenset[str], report: Report
) -> Query:
    shared = knowledge.namespace
    assert shared, "the knowledge base does not come from fol.parse or fol.load"
    namespace = replace(
        shared,
        symbols=dict(shared.symbols),
        used=set(shared.used),
        faulty=set(),
        written=shared.written | names,
    )
    return _Checker(namespace, report).query(node)


def require_positive_weight(knowledge: KnowledgeBase) -> None:
    """For whatever computes `sat`. It is no part of `check`, since an enhancer's weights may all be 0."""
    if knowledge.axioms and all(axiom.statement.weight == 0 for axiom in knowledge.axioms):
        nodes = [node for node in knowledge.statements if isinstance(node, tree.Assertion)]
        span = next(a.span for node in nodes for a in node.annotations if a.name == "@weight")
        raise SourceError(
            [Diagnostic("every axiom has weight 0", span, "give at least one a positive weight")]
        )


class _Checker:
    def __init__(self, namespace: Namespace, report: Report) -> None:
        self.namespace = namespace
        self.report = report
        self.symbols = Symbols(namespace, report)
        self.symbols.in_axiom = True
        sets = SetEvaluator(namespace, report)
        self.variables = Variables(self.symbols, sets)
        self.formulas = FormulaChecker(self.variables)
        self.loops = Loops(sets)
        self.measurer = Measurer(namespace, report)
        self._names: dict[str, Span] = {}
        self._nodes_left = MAX_NODES

    def axioms(self, nodes: list[tree.Assertion]) -> tuple[Axiom, ...]:
        axioms: list[Axiom] = []
        for number, (node, combinations) in enumerate(zip(nodes, self._within_limits(nodes), strict=True), 1):
            statement = self._statement(node, node.name.text if node.name else f"#{number}")
            if self._claim(statement.name, (node.name or node).span) or not node.loop:
                axioms += self._expand(node, statement, combinations)
        return tuple(axioms)

    def unused_definitions(self) -> None:
        self.symbols.in_axiom = False
        for name, definition in self.namespace.definitions.items():
            if name not in self.formulas.expanded:
                self._spend(definition.name, {}, 1)
                unknown = tuple(core.Variable("", "") for _ in definition.parameters)
                self.formulas.body_of(definition, unknown)

    def query(self, node: tree.Question) -> Query:
        self.measurer.nodes(node.formula, {name.text: LEAF for name in tree.bound_names(node.head)})

        def attempt() -> Query:
            self.variables.frame = frame = Frame({})
            opened = self.variables.open(node.head)
            formula = self.formulas.in_frame(frame, node.formula)
            self.variables.close(opened)
            return Query(opened.variables, formula, self.namespace.symbols, node.span)

        return self.variables.settle(attempt)

    def _within_limits(self, nodes: list[tree.Assertion]) -> list[Combinations]:
        """The combinations of each statement. Nothing is expanded until all are known to fit."""
        planned = []
        axioms_left = MAX_AXIOMS
        for node in nodes:
            combinations = self.loops.combinations(node.loop, axioms_left) if node.loop else _ONE_AXIOM
            if node.loop and combinations and not combinations.positions:
                self.report.warn("this `for` makes no axioms", node.loop.span)
            planned.append(combinations or Combinations([], []))
            axioms_left -= len(planned[-1].positions)
            if axioms_left < 0:
                raise too_many_axioms(node.span)
            for known, repeats in self._shapes(planned[-1]):
                self._spend(node.formula, known, repeats)
        return planned

    def _spend(self, formula: tree.Phrase, known: Known, repeats: int) -> None:
        self._nodes_left -= repeats * self.measurer.nodes(formula, known)
        if self._nodes_left < 0:
            raise too_large(formula.span)

    def _shapes(self, combinations: Combinations) -> list[tuple[Known, int]]:
        """Axioms of one statement differ in size only where a name stands for something that expands."""
        expanding, names = self.measurer.expanding, [name.text for name in combinations.names]
        if not any(value in expanding for r in combinations.ranges for row in r.rows for value in row):
            return [(dict.fromkeys(names, LEAF), len(combinations.positions))]
        shapes = Counter(
            tuple(
                [label_of(value) if value in expanding else LEAF for value in combinations.values(positions)]
            )
            for positions in combinations.positions
        )
        return [(dict(zip(names, shape, strict=True)), repeats) for shape, repeats in shapes.items()]

    def _expand(self, node: tree.Assertion, statement: Statement, combinations: Combinations) -> list[Axiom]:
        axioms = []
        bindings = {name.text: Binding(name, "") for name in combinations.names}
        in_order = [bindings[name.text] for name in combinations.names]

        def attempt() -> core.Formula:
            return self.formulas.in_frame(Frame(bindings), node.formula)

        for positions in combinations.positions:
            name, values = statement.name, combinations.values(positions)
            if node.loop:
                for binding, value in zip(in_order, values, strict=True):
                    binding.meaning = value
                name = f"{name}[{','.join(map(label_of, values))}]"
                self._claim(name, node.loop.span)
            formula = self.variables.settle(attempt)
            if statement.sample and not isinstance(formula, core.Quantifier) and formula is not MISTAKE:
                advice = "it samples the combinations of a quantifier that spans the whole axiom"
                self.report.error("`@sample` needs an outermost quantifier", node.span, advice)
            elif statement.sample and getattr(formula, "counts", None):
                self.report.error("a sample cannot estimate a count", node.span, "remove `@sample`")
            plain = tuple(each if isinstance(each, str) else each.row for each in values)
            axioms.append(Axiom(name, formula, statement, plain))
        if axioms and node.loop:
            compared = tree.free_names(node.loop.condition) if node.loop.condition else set()
            for name, binding in bindings.items():
                if not (binding.used or name in compared or name.startswith("_")):
                    advice = "remove it, or start it with `_`"
                    self.report.warn(f"the name `{name}` is never used", binding.name.span, advice)
        return axioms

    def _claim(self, name: str, span: Span) -> bool:
        if name in self._names:
            self.report.error(f"two axioms are called `{name}`", span, f"the first is at {self._names[name]}")
            return False
        self._names[name] = span
        return True

    def _statement(self, node: tree.Assertion, name: str) -> Statement:
        given: dict[str, tree.Setting] = {}
        for annotation in node.annotations:
            if annotation.name in given:
                self.report.error(f"this axiom has `{annotation.name}` twice", annotation.span)
            given[annotation.name] = annotation
        if "@each" in given and not node.loop:
            self.report.warn("`@each` has no effect without `for`", given["@each"].span)
        weight = self._weight(given["@weight"]) if "@weight" in given else None
        sample = self._sample(given["@sample"]) if "@sample" in given else None
        return Statement(name, node.span, weight, "@each" in given, sample, "@fixed" in given)

    def _weight(self, annotation: tree.Setting) -> float | str:
        assert annotation.parameter
        weight, span = parameter_value(annotation.parameter), annotation.parameter.span
        if isinstance(weight, str):
            self.symbols.use(weight, "weight", 0, span)
        elif weight < 0:
            self.report.error(
                "a weight cannot be negative", span, "to push against a formula, negate it with `~`"
            )
        return weight

    def _sample(self, annotation: tree.Setting) -> int | None:
        size = annotation.parameter
        if isinstance(size, tree.Numeral) and isinstance(size.value, int) and size.value > 0:
            return size.value
        self.report.error("the size of a sample is a whole number, at least 1", (size or annotation).span)
        return None
