"""Strategies for formulas and knowledge bases, as text, so that a failure reads like a `.fol` file."""

import re
from collections.abc import Callable

from hypothesis import strategies as st

from fol.testing.terms import Scope, TermWriter
from fol.testing.vocabulary import declare

AGGREGATORS = (
    *("mean", "pmean_error(2)", "pmean(2)", "min", "max", "prod", "prob_sum", "sum", "gmean", "hmean"),
    *("pmean(3)", "pmean(0.5)", "pmean(-4)", "pmean(12)"),
    *("pmean_error(1)", "pmean_error(4)", "pmean_error(1.5)", "pmean_error(0)", "pmean_error(-1)"),
)

_SORTS = ("A",) * 9 + ("B", "B", "Sample", "Sample", "Step", "Step", "C", "G", "Paired", "Person")
_RARE_SORTS = ("Some", "Two", "D")  # two sets, and a family that is never a table
_MOST_VARIABLES = 4  # in scope at once: the reference visits every combination

# A `for` clause, the terms that it brings, and its names for symbols.
_TEMPLATES = (
    ("for k in C:", Scope((("k", "C"),))),
    ("for k in Some, r in G:", Scope((("k", "C"), ("r", "G")))),
    ("for k, m in C where k < m:", Scope((("k", "C"), ("m", "C")))),
    ("for (k, r) in {(c0, g1), (c2, g1), (c1, g0)}:", Scope((("k", "C"), ("r", "G")))),
    ("for r in F:", Scope((("r", "F"),))),
    ("for i in Two:", Scope((("i", "Person"),))),
    ("for q in {P, Q, c1}:", Scope(symbols=(("q", "P"),))),
    ("for q in {R, S, g0}, e in {E, H}:", Scope(symbols=(("q", "R"), ("e", "E")))),
)

# Permutations of names, which turn an axiom into another of the same shape.
_SIBLINGS = {"c0": "c1", "c1": "c2", "c2": "c0", "g0": "g2", "g2": "g0", "f0": "f1", "f1": "f0"}
_SIBLINGS |= {"t0": "t1", "t1": "t0", "anna": "bob", "bob": "anna"}
_SYMBOL_SIBLINGS = {"P": "Q", "Q": "P", "R": "S", "S": "R", "E": "H", "H": "E"}

_LINKS = (
    *("E({}, {})", "H({}, {})") * 4,
    *("~E({}, {})", "{} != {}", "row({}) < row({})", "{} = {}", "grade({}) = grade({})"),
    *("J({}, {}, g1)", "(E({0}, {1}) | H({1}, {0}))", "E({0}, {0})", "M({1})"),
)


@st.composite
def formulas(draw: st.DrawFn, depth: int = 3) -> str:
    """A closed formula. `declare(formula)` gives the declarations of its symbols."""
    return _Writer(draw).closed(Scope(), depth)


@st.composite
def queries(draw: st.DrawFn, depth: int = 2) -> str:
    """A formula with a head of free variables, as `Theory.query` takes it."""
    writer = _Writer(draw)
    head, scope = writer.binders(Scope(), writer.choose([1, 2, 2, 3]))
    return f"{head}: {writer.formula(scope, depth)}"


@st.composite
def knowledge_bases(draw: st.DrawFn, depth: int = 3, statements: int = 3) -> str:
    """A whole source: declarations, `for` statements, weights, and runs of axioms of one shape."""
    writer = _Writer(draw)
    return _assemble(writer, statements, lambda scope: writer.closed(scope, depth), ["2", "0.5", "heavy"])


@st.composite
def rule_bases(draw: st.DrawFn, statements: int = 3) -> str:
    """A source of clauses over tables, which `fol.Enhancer` takes. Most can be contracted or joined."""
    writer = _Writer(draw)
    return _assemble(writer, statements, writer.rule, ["2", "0.5"])


def _assemble(writer: "_Writer", statements: int, write: Callable[[Scope], str], weights: list[str]) -> str:
    lines: list[str] = []
    for number in range(1 + writer.choose(range(statements))):
        template, scope = writer.choose(_TEMPLATES) if writer.one_in(3) else ("", Scope())
        formula = write(scope)
        # The first weight is never 0, for not all of them may be.
        marks = ["", "", "", *(f"@weight({weight})" for weight in weights + ["0"] * bool(number))]
        each = "@each" if template and writer.one_in(3) else ""
        for _ in range(writer.choose([1, 1, 1, 2, 3])):
            lines.append(" ".join(filter(None, [writer.choose(marks), each, template, formula])))
            siblings = _SIBLINGS | (_SYMBOL_SIBLINGS if writer.one_in(2) else {})
            formula = _rename(formula, siblings)
    text = "".join(f"{line}\n" for line in lines)
    return declare(text) + text


def _rename(text: str, names: dict[str, str]) -> str:
    return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)


class _Writer(TermWriter):
    def closed(self, scope: Scope, depth: int) -> str:
        self.used.clear()
        return self.either(
            lambda: self._quantified(scope, depth),
            lambda: self._quantified(scope, depth),
            lambda: self.rule(scope),
            lambda: self._chain(scope),
            lambda: self._graph(scope, depth),
            lambda: self.formula(scope.add((self.choose(["anna", "bob"]), "Person")), depth),
        )

    def formula(self, scope: Scope, depth: int) -> str:
        if depth == 0:
            return self._literal(scope)

        def part() -> str:
            return f"({self.formula(scope, depth - 1)})"

        def nested() -> str:
            return self._quantified(scope, depth)

        has_room = scope.variables < _MOST_VARIABLES
        return self.either(
            lambda: self._literal(scope),
            lambda: self.choose([" & ", " | "]).join(part() for _ in range(self.choose([2, 2, 3]))),
            lambda: f"{part()} {self.choose(['->', '->', '->', '<->', 'xor'])} {part()}",
            lambda: self.choose(["~{}"] * 3 + ["detach({})", "{} & true", "{} | false"]).format(part()),
            nested if has_room else None,
            (lambda: f"{self._literal(scope)} {self.choose(['->', '&', '|'])} {nested()}")
            if has_room
            else None,
        )

    def rule(self, scope: Scope) -> str:
        """`forall ...: a & b -> c | d`, in which no fuzzy atom stands twice."""
        binders, scope = self.binders(scope, self.choose([1, 2, 2, 3, 3]), ("A",) * 5 + _SORTS)
        guard, scope = self._guard(scope) if self.one_in(3) else ("", scope)
        if not guard and len(scope.of("A")) > 1 and self.one_in(3):
            guard = self._links(scope)
        atoms: dict[str, str] = {}
        for _ in range(self.choose([2, 3, 3, 4, 1])):
            atom = self.fuzzy_atom(scope, computed=False)
            atoms[atom] = self.choose(["", "", "~"]) + atom
        literals = list(atoms.values())
        if self.one_in(5):
            literals.insert(0, f"({self.crisp_atom(scope)})")
        split = self.choose(range(len(literals)))
        premise, conclusion = literals[:split], literals[split:]
        body = self.choose([" | ", " | ", " & "]).join(conclusion)
        if premise:
            arrows = ["->"] * 4 + ["<->", "xor"] * (len(literals) == 2)
            body = f"({' & '.join(premise)}) {self.choose(arrows)} ({body})"
        return f"forall {binders}{guard}: {body}"

    def binders(
        self, scope: Scope, count: int, sorts: tuple[str, ...] = _SORTS + _RARE_SORTS
    ) -> tuple[str, Scope]:
        binders = []
        for _ in range(min(count, _MOST_VARIABLES - scope.variables)):
            sort = self.choose(sorts)
            name, scope = scope.bind(sort)
            binders.append(f"{name} in {sort}")
        return ", ".join(binders), scope

    def _chain(self, scope: Scope) -> str:
        """A quantified conjunction within a rule, as in the composition of relations."""
        outer, scope = self.binders(scope, self.choose([1, 2]), ("A", "A", "B"))
        inner, within = self.binders(scope, self.choose([1, 2]), ("A", "A", "B", "C"))
        body = " & ".join(self._literal(within) for _ in range(self.choose([2, 3])))
        aggregator = self.choose(["", "", "[sum]", "[mean]", "[pmean(3)]"])
        return f"forall {outer}: (exists{aggregator} {inner}: {body}) -> {self._literal(scope)}"

    def _graph(self, scope: Scope, depth: int) -> str:
        """One or two quantifiers over the nodes of a graph, whose guards join several edges."""
        prefix = ""
        for count in self.choose([(2,), (3,), (1, 1), (2, 1), (1, 2), (2, 2)]):
            binders, scope = self.binders(scope, count, ("A",))
            guard = self._links(scope) if scope.variables > 1 else ""
            prefix += f"{self.choose(['forall', 'exists'])} {binders}{guard}: "
            prefix += self.choose(["", "{} -> ", "{} & "]).format(self._literal(scope))
        return prefix + self.formula(scope, min(depth, 1))

    def _links(self, scope: Scope) -> str:
        nodes = scope.of("A")
        pairs = [(a, b) for a in nodes for b in nodes if a != b]
        count = self.choose(range(1, len(nodes) + 1))
        return " where " + " & ".join(self.choose(_LINKS).format(*self.choose(pairs)) for _ in range(count))

    def _quantified(self, scope: Scope, depth: int) -> str:
        kind = self.choose(["forall", "exists"])
        if self.one_in(4):
            kind += f"[{self.choose([*AGGREGATORS, 'pmean(p)', 'pmean_error(p)'])}]"
        binders, scope = self.binders(scope, self.choose([1, 1, 2, 2, 3]))
        guard, scope = self._guard(scope) if self.one_in(2) else ("", scope)
        return f"{kind} {binders}{guard}: {self.formula(scope, depth - 1)}"

    def _guard(self, scope: Scope) -> tuple[str, Scope]:
        """A `where` clause, and the scope with the terms that it makes safe."""
        parts = []
        for _ in range(self.choose([1, 1, 2, 2, 3])):
            steps, samples = scope.of("Step"), scope.of("Sample")
            if steps and self.one_in(3):
                step = self.choose(steps)
                parts.append(f"{step} > 0")
                scope = scope.add((f"({step} - 1)", "Step"))
            elif samples and self.one_in(3):
                sample = self.choose(samples)
                parts.append(f"{sample}.pad >= 0")
                scope = scope.add((f"{sample}.pad", "int"), (f"{sample}.raw", "_"))
            else:
                parts.append(self._condition(scope))
        return f" where {' & '.join(parts)}", scope

    def _condition(self, scope: Scope) -> str:
        shape = self.choose(
            ["{}"] * 8 + ["~({})", "~({})", "({} | {})", "({} | {})", "({} -> {})", "({} xor {})"]
        )
        return shape.format(*(self.crisp_atom(scope) for _ in range(shape.count("{}"))))

    def _literal(self, scope: Scope) -> str:
        atom = self.fuzzy_atom(scope)
        return f"~({atom})" if self.one_in(4) else atom
