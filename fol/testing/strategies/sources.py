"""Strategies for formulas and knowledge bases, as text, so that a failure reads like a `.fol` file."""

import re
from collections.abc import Callable
from dataclasses import replace

from hypothesis import strategies as st

from fol.testing.strategies.terms import FUZZY, TermPool, TermWriter
from fol.testing.strategies.vocabulary import declare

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
    ("for k in C:", TermPool((("k", "C"),))),
    ("for k in Some, r in G:", TermPool((("k", "C"), ("r", "G")))),
    ("for k, m in C where k < m:", TermPool((("k", "C"), ("m", "C")))),
    ("for (k, r) in {(c0, g1), (c2, g1), (c1, g0)}:", TermPool((("k", "C"), ("r", "G")))),
    ("for r in F:", TermPool((("r", "F"),))),
    ("for i in Two:", TermPool((("i", "Person"),))),
    ("for q in {P, Q, c1}:", TermPool(symbols=(("q", "P"),))),
    ("for q in {R, S, g0}, e in {E, H}:", TermPool(symbols=(("q", "R"), ("e", "E")))),
)

# Permutations of names, which turn an axiom into another of the same shape.
_SIBLINGS = {"c0": "c1", "c1": "c2", "c2": "c0", "g0": "g2", "g2": "g0", "f0": "f1", "f1": "f0"}
_SIBLINGS |= {"t0": "t1", "t1": "t0", "anna": "bob", "bob": "anna"}
_SYMBOL_SIBLINGS = {"P": "Q", "Q": "P", "R": "S", "S": "R", "E": "H", "H": "E"}

_LINKS = (
    *("E({}, {})", "H({}, {})") * 4,
    *("~E({}, {})", "{} != {}", "row({}) < row({})", "{} = {}", "grade({}) = grade({})"),
    *("J({}, {}, g1)", "(E({0}, {1}) | H({1}, {0}))", "E({0}, {0})", "M({1})"),
    *("row({0}) < row({1}) + 2 & row({1}) <= row({0}) + 1", "grade({0}) - 2 * grade({1}) > 0"),
    *("row({0}) - row({1}) = 1", "(E({0}, {1}) | {0} = {1})", "(E({0}, {1}) & H({1}, {0}) | H({0}, {1}))"),
)


@st.composite
def formulas(draw: st.DrawFn, depth: int = 3) -> str:
    """A closed formula. `declare(formula)` gives the declarations of its symbols."""
    return _Writer(draw).closed(TermPool(), depth)


@st.composite
def queries(draw: st.DrawFn, depth: int = 2) -> str:
    """A formula with a head of free variables, as `Theory.query` takes it."""
    writer = _Writer(draw)
    head, pool = writer.binders(TermPool(), writer.choose([1, 2, 2, 3]))
    return f"{head}: {writer.formula(pool, depth)}"


@st.composite
def knowledge_bases(draw: st.DrawFn, depth: int = 3, statements: int = 3) -> str:
    """A whole source: declarations, `for` statements, weights, and runs of axioms of one shape."""
    writer = _Writer(draw)
    return _assemble(writer, statements, lambda pool: writer.closed(pool, depth), ["2", "0.5", "heavy"])


@st.composite
def rule_bases(draw: st.DrawFn, statements: int = 3) -> str:
    """A source of clauses over tables, which `fol.Enhancer` takes. Most can be contracted or joined."""
    writer = _Writer(draw)
    writer.has_degrees = False
    return _assemble(writer, statements, writer.rule, ["2", "0.5"])


@st.composite
def hard_rules(draw: st.DrawFn, depth: int = 2, statements: int = 2, by_rows: bool = False) -> str:
    """A source that `fol.Constraint` takes. With `by_rows`, each axiom speaks of one `x in A`."""
    writer = _TableWriter(draw, by_rows)
    return _assemble(writer, statements, lambda pool: writer.closed(pool, depth), ["2", "heavy"])


def _assemble(
    writer: "_Writer", statements: int, write: Callable[[TermPool], str], weights: list[str]
) -> str:
    lines: list[str] = []
    for number in range(1 + writer.choose(range(statements))):
        template, pool = writer.choose(_TEMPLATES) if writer.one_in(3) else ("", TermPool())
        formula = write(pool)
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
    has_degrees = True  # truths may stand as numbers

    def closed(self, pool: TermPool, depth: int) -> str:
        self.used.clear()
        return self.either(
            lambda: self._quantified(pool, depth),
            lambda: self._quantified(pool, depth),
            lambda: self.rule(pool),
            lambda: self._chain(pool),
            lambda: self._graph(pool, depth),
            lambda: self.formula(pool.add((self.choose(["anna", "bob"]), "Person")), depth),
        )

    def formula(self, pool: TermPool, depth: int) -> str:
        if depth == 0:
            return self._literal(pool)

        def part() -> str:
            return f"({self.formula(pool, depth - 1)})"

        def nested() -> str:
            return self._quantified(pool, depth)

        has_room = pool.variables < _MOST_VARIABLES
        return self.either(
            lambda: self._literal(pool),
            lambda: self.choose([" & ", " | "]).join(part() for _ in range(self.choose([2, 2, 3]))),
            lambda: f"{part()} {self.choose(['->', '->', '->', '<->', 'xor'])} {part()}",
            lambda: self.choose(["~{}"] * 3 + ["detach({})", "{} & true", "{} | false"]).format(part()),
            nested if has_room else None,
            lambda: self._counted(pool, part),
            (lambda: f"{self._literal(pool)} {self.choose(['->', '&', '|'])} {nested()}")
            if has_room
            else None,
        )

    def rule(self, pool: TermPool) -> str:
        """`forall ...: a & b -> c | d`, in which no fuzzy atom stands twice."""
        binders, pool = self.binders(pool, self.choose([1, 2, 2, 3, 3]), ("A",) * 5 + _SORTS)
        guard, pool = self._guard(pool) if self.one_in(3) else ("", pool)
        if not guard and len(pool.of("A")) > 1 and self.one_in(3):
            guard = self._links(pool)
        atoms: dict[str, str] = {}
        for _ in range(self.choose([2, 3, 3, 4, 1])):
            atom = self.fuzzy_atom(pool, computed=False)
            atoms[atom] = self.choose(["", "", "~"]) + atom
        literals = list(atoms.values())
        if self.one_in(5):
            literals.insert(0, f"({self.crisp_atom(pool)})")
        split = self.choose(range(len(literals)))
        premise, conclusion = literals[:split], literals[split:]
        body = self.choose([" | ", " | ", " & "]).join(conclusion)
        if premise:
            arrows = ["->"] * 4 + ["<->", "xor"] * (len(literals) == 2)
            body = f"({' & '.join(premise)}) {self.choose(arrows)} ({body})"
        return f"forall {binders}{guard}: {body}"

    def binders(
        self, pool: TermPool, count: int, sorts: tuple[str, ...] = _SORTS + _RARE_SORTS
    ) -> tuple[str, TermPool]:
        binders = []
        for _ in range(min(count, _MOST_VARIABLES - pool.variables)):
            sort = self.choose(sorts)
            name, pool = pool.bind(sort)
            binders.append(f"{name} in {sort}")
        return ", ".join(binders), pool

    def _counted(self, pool: TermPool, part: Callable[[], str]) -> str:
        operands = [part() for _ in range(self.choose([2, 3, 1]))]
        operands += [f"C({thing})" for thing in pool.of("A")[:1] if self._may_spread(thing)] * self.choose(
            [0, 1, 7]
        )
        return f"{self.count()}, {', '.join(operands)})"

    def _may_spread(self, _: str) -> bool:
        return True

    def _chain(self, pool: TermPool) -> str:
        """A quantified conjunction within a rule, as in the composition of relations."""
        outer, pool = self.binders(pool, self.choose([1, 2]), ("A", "A", "B"))
        inner, within = self.binders(pool, self.choose([1, 2]), ("A", "A", "B", "C"))
        body = " & ".join(self._literal(within) for _ in range(self.choose([2, 3])))
        aggregator = self.choose(["", "", "[sum]", "[mean]", "[pmean(3)]"])
        return f"forall {outer}: (exists{aggregator} {inner}: {body}) -> {self._literal(pool)}"

    def _graph(self, pool: TermPool, depth: int) -> str:
        """One or two quantifiers over the nodes of a graph, whose guards join several edges."""
        prefix = ""
        for count in self.choose([(2,), (3,), (1, 1), (2, 1), (1, 2), (2, 2)]):
            binders, pool = self.binders(pool, count, ("A",))
            guard = self._links(pool) if pool.variables > 1 else ""
            prefix += f"{self.choose(['forall', 'exists'])} {binders}{guard}: "
            prefix += self.choose(["", "{} -> ", "{} & "]).format(self._literal(pool))
        return prefix + self.formula(pool, min(depth, 1))

    def _links(self, pool: TermPool) -> str:
        nodes = pool.of("A")
        pairs = [(a, b) for a in nodes for b in nodes if a != b]
        count = self.choose(range(1, len(nodes) + 1))
        return " where " + " & ".join(self.choose(_LINKS).format(*self.choose(pairs)) for _ in range(count))

    def _quantified(self, pool: TermPool, depth: int) -> str:
        kind = self.choose(["forall", "exists"])
        if kind == "exists" and self.one_in(4):
            kind += f"[{self.count()})]"
        elif self.one_in(4):
            kind += f"[{self.choose([*AGGREGATORS, 'pmean(p)', 'pmean_error(p)'])}]"
        binders, pool = self.binders(pool, self.choose([1, 1, 2, 2, 3]))
        guard, pool = self._guard(pool) if self.one_in(2) else ("", pool)
        return f"{kind} {binders}{guard}: {self.formula(pool, depth - 1)}"

    def _guard(self, pool: TermPool) -> tuple[str, TermPool]:
        """A `where` clause, and the pool with the terms that it makes safe."""
        parts = []
        for _ in range(self.choose([1, 1, 2, 2, 3])):
            steps, samples = pool.of("Step"), pool.of("Sample")
            if steps and self.one_in(3):
                step = self.choose(steps)
                parts.append(f"{step} > 0")
                pool = pool.add((f"({step} - 1)", "Step"))
            elif samples and self.one_in(3):
                sample = self.choose(samples)
                parts.append(f"{sample}.pad >= 0")
                pool = pool.add((f"{sample}.pad", "int"), (f"{sample}.raw", "_"))
            elif pool.variables < _MOST_VARIABLES and self.one_in(5):
                parts.append(self._quantified_condition(pool))
            else:
                parts.append(self._condition(pool))
        return f" where {' & '.join(parts)}", pool

    def _quantified_condition(self, pool: TermPool) -> str:
        binders, inner = self.binders(pool, 1, ("A", "A", "B", "Step"))
        head = self.choose(["exists", "forall", "~exists", f"exists[{self.count()})]"])
        guard = f" where {self._condition(inner)}" if self.one_in(2) else ""
        return self.either(
            lambda: f"({head} {binders}{guard}: {self._condition(inner)})",
            (lambda: f"(exists[mean] {binders}{guard}: {self._literal(inner)}) > 0.4")
            if self.has_degrees
            else None,
        )

    def _condition(self, pool: TermPool) -> str:
        shape = self.choose(
            ["{}"] * 8 + ["~({})", "~({})", "({} | {})", "({} | {})", "({} -> {})", "({} xor {})"]
        )
        return shape.format(*(self.crisp_atom(pool) for _ in range(shape.count("{}"))))

    def _literal(self, pool: TermPool) -> str:
        atom = self.fuzzy_atom(pool)
        return f"~({atom})" if self.one_in(4) else atom


class _TableWriter(_Writer):
    has_degrees = False

    def __init__(self, draw: st.DrawFn, by_rows: bool) -> None:
        super().__init__(draw)
        self._by_rows = by_rows

    def closed(self, pool: TermPool, depth: int) -> str:
        if not self._by_rows:
            return super().closed(pool, depth)
        name, pool = replace(pool, symbols=()).bind("A")
        return f"forall {name} in A: ({self.formula(pool, depth)})"

    def _may_spread(self, thing: str) -> bool:
        return thing == "x" or not self._by_rows

    def fuzzy_atom(self, pool: TermPool, *, computed: bool = True) -> str:
        things = ["x"] if self._by_rows else pool.of("A")
        if computed and things and self.one_in(5):
            counted = f"{self.choose(['exactly_one(C({}))', 'Some({})'])}".format(self.choose(things))
            return self.either(lambda: self.crisp_atom(pool), lambda: self.crisp_atom(pool), lambda: counted)
        if not self._by_rows:
            return super().fuzzy_atom(pool, computed=False)
        name = self.choose(["P", "Q", "C", "C", "R", "G", *["W"] * 4 * bool(pool.of("B"))])
        return f"{name}({', '.join(['x', *(self._argument(sort, pool) for sort in FUZZY[name][1:])])})"

    def binders(
        self, pool: TermPool, count: int, sorts: tuple[str, ...] = _SORTS + _RARE_SORTS
    ) -> tuple[str, TermPool]:
        return super().binders(pool, count, tuple(sort for sort in sorts if sort != "D"))
