"""Drawing well-sorted terms and atoms of the vocabulary, as text."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from hypothesis import strategies as st

from fol.testing.strategies.vocabulary import FAMILIES, NAMES, PREDICATES, RELATIONS

T = TypeVar("T")

FUZZY = PREDICATES | {name: (*sorts, name) for name, sorts in FAMILIES.items()}


@dataclass(frozen=True)
class TermPool:
    """The terms at hand with their sorts, the newest first. "int" is a label of a family of three."""

    terms: tuple[tuple[str, str], ...] = ()
    variables: int = 0
    symbols: tuple[tuple[str, str], ...] = ()  # names of a `for`, each with a symbol that it can stand for

    def of(self, *sorts: str) -> list[str]:
        return [term for term, sort in self.terms if sort in sorts]

    def add(self, *terms: tuple[str, str]) -> "TermPool":
        return replace(self, terms=(*terms, *self.terms))

    def bind(self, sort: str) -> tuple[str, "TermPool"]:
        """A new variable, as its quantifier spells it, and the pool within."""
        name = "xyzuvw"[self.variables]
        inner = replace(self, variables=self.variables + 1)
        if sort == "Paired":
            return f"({name}, {name}k)", inner.add((name, "_"), (f"{name}k", "int"))
        if sort == "Sample":
            fields = [(f"{name}.v", "_"), (f"{name}.label", "int"), (f"{name}.step", "Step")]
            return name, inner.add(*fields, (name, sort))
        return name, inner.add((name, {"Some": "C", "Two": "Person"}.get(sort, sort)))


class TermWriter:
    def __init__(self, draw: st.DrawFn) -> None:
        self.draw = draw
        self.used: Counter[str] = Counter()  # how often each term has been an argument of an atom

    def choose(self, options: Sequence[T]) -> T:
        """Shrinks towards the first option."""
        return options[self.draw(st.sampled_from(range(len(options))))]

    def either(self, *writers: Callable[[], T] | None) -> T:
        return self.choose([writer for writer in writers if writer])()

    def one_in(self, count: int) -> bool:
        return self.choose(range(count)) == count - 1

    def fuzzy_atom(self, pool: TermPool, *, computed: bool = True) -> str:
        """With `computed` off, every argument is fit to index a table."""
        if computed and pool.terms and self.one_in(8):
            things = pool.of("A")
            return self.either(
                lambda: f"{self.vector(pool)} {self.choose(['~=', '~=', '~<=', '~>='])} {self.vector(pool)}",
                lambda: f"{self.fuzzy_atom(pool, computed=False)} {self.choose(['>=', '~<='])} 0.4",
                lambda: f"V({self.fuzzy_atom(pool, computed=False)} * {self.vector(pool)})",
                lambda: self.crisp_atom(pool),
                (lambda: f"{self.choose(['Some', 'Linked'])}({self.choose(things)})") if things else None,
                (lambda: f"exactly_one(C({self.choose(things)}))") if things else None,
            )
        symbols = {name: sorts for name, sorts in FUZZY.items() if computed or "_" not in sorts}
        return self._atom(symbols, pool) or "Rain"

    def count(self) -> str:
        return f"{self.choose(['at_least', 'at_most', 'exactly'])}({self.choose([2, 1, 2, 0, 3])}"

    def crisp_atom(self, pool: TermPool) -> str:
        atom = None if self.one_in(3) else self._atom(RELATIONS, pool)
        return atom or self._comparison(pool)

    def vector(self, pool: TermPool, depth: int = 2) -> str:
        plain = self.choose([*pool.of("A", "B", "_") * 3, "centre"])
        if depth == 0 or not self.one_in(2):
            return plain
        firsts, seconds = pool.of("A"), pool.of("B")
        return self.either(
            lambda: f"f({self.vector(pool, depth - 1)})",
            lambda: f"({plain} {self.choose('+-*')} {self.vector(pool, depth - 1)})",
            lambda: self.choose(["(-{})", "{} / 2", "(0.5 * {})", "detach({})"]).format(plain),
            lambda: f"({plain} * {self._integer(pool)})",
            (lambda: f"h({self.choose(firsts)}, {self.choose(seconds)})") if firsts and seconds else None,
        )

    def _atom(self, symbols: Mapping[str, tuple[str, ...]], pool: TermPool) -> str | None:
        present = {sort for _, sort in pool.terms}
        if present & {"A", "B"}:
            present.add("_")
        if "int" in present:
            present |= {"C", "G", "D"}
        possible = present | {*FAMILIES, "Person"}
        fitting = [name for name, sorts in symbols.items() if possible >= set(sorts) and present & set(sorts)]
        if not fitting:
            return None
        # Favour the terms that have been used least, so that most variables matter.
        wanted = min(pool.terms, key=lambda term: self.used[term[0]])[1]
        sorts = {"C", "G", "D"} if wanted == "int" else {wanted}
        fitting += [name for name in fitting if sorts & set(symbols[name])] * 3
        aliases = [(alias, name) for alias, name in pool.symbols if name in fitting] * len(fitting)
        written, name = self.choose([(name, name) for name in fitting] + aliases)
        arguments = [self._argument(sort, pool) for sort in symbols[name]]
        if name in FAMILIES and arguments[-1] in NAMES.get(name, ()):
            written = arguments.pop()
        return f"{written}({', '.join(arguments)})"

    def _argument(self, sort: str, pool: TermPool) -> str:
        if sort == "_":
            return self.vector(pool)
        options = sorted(pool.of(sort), key=lambda term: self.used[term])
        options = options[:1] * 4 + options * 2 + NAMES.get(sort, [])
        if sort in ("C", "G", "D"):
            options += pool.of("int") * 4 + ["1"] + [f"grade({thing})" for thing in pool.of("A")[:1]]
        argument = self.choose(options)
        self.used[argument] += 1
        return argument

    def _comparison(self, pool: TermPool) -> str:
        sign = self.choose(["!=", "=", "<", "=", "<=", ">", ">="])
        alike = [
            (left, right)
            for sort in ("A", "B", "Step", "Sample", "Person", "C", "G", "int")
            for left in pool.of(sort)
            for right in pool.of(sort) + NAMES.get(sort, [])[1:2]
            if left != right and (sign in ("=", "!=") or sort not in ("A", "B", "Sample", "Person"))
        ]
        return self.either(
            (lambda: f" {sign} ".join(self.choose(alike))) if alike else None,
            (lambda: f" {sign} ".join(self.choose(alike))) if alike else None,
            lambda: f"{self._integer(pool)} {sign} {self._integer(pool)}",
            lambda: f"{self._integer(pool)} + {self._integer(pool)} {sign} {self._integer(pool)}",
            lambda: f"{self._component(pool)} {sign} {self.choose([self._component(pool), '0', 'limit'])}",
        )

    def _component(self, pool: TermPool) -> str:
        vector = self.choose(pool.of("A", "B", "_") or ["centre"])
        return self.choose(["{}[0]", "{}[1]", "f({})[0]"]).format(vector)

    def _integer(self, pool: TermPool) -> str:
        options = pool.of("int", "Step", *FAMILIES) * 2
        options += [f"grade({thing})" for thing in pool.of("A")]
        options += [f"row({each})" for each in pool.of("A", "B", "Sample", "Person")]
        term = self.choose([*options * 2, "1", "2"])
        return f"({term} {self.choose(['%', '//'])} 2)" if self.one_in(6) else term
