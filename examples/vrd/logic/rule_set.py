"""A folder of rule files, ours or the user's."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Self

import fol
from fol.files import atomic_write

from ..data.geometry import LAYOUTS
from ..data.scenes import InputError
from ..data.vocabulary import Vocabulary, spelling

BUILT_IN = Path(__file__).parents[1] / "rules"
# The others are only included.
FILES = (
    *("kinds", "examples", "constraints", "ltn", "equivalences"),
    *("supervision", "paraphrases", "common_sense", "expectations", "nios"),
)
ABOUT_BOXES = ("Region", "Class", "Kind", "Known")
ABOUT_PAIRS = ("Pair", "Rel", "Layout")
# What a run binds beyond those, in the files that are a loss.
ANNOTATIONS = {
    **dict.fromkeys(("examples", "ltn"), ("Annotated", "Unrelated")),
    **dict.fromkeys(("supervision", "paraphrases"), ("Annotated", "Unrelated", "Related")),
}


def _check_symbols(name: str, base: fol.KnowledgeBase) -> None:
    annotations = ANNOTATIONS.get(name, ())
    if missing := [symbol for symbol in annotations if symbol not in base.symbols]:
        raise InputError(f"{name}.fol is a loss on the annotations, so it must keep `{missing[0]}`")
    bound = [*ABOUT_BOXES, *(() if name == "kinds" else ABOUT_PAIRS), *annotations]
    for axiom in base.axioms:
        for used in sorted(base.mentions(axiom).intersection(base.symbols).difference(bound)):
            symbol = base.symbols[used]
            if symbol.role in ("predicate", "relation", "function", "constant") and symbol.tuples is None:
                raise InputError(
                    f"{name}.fol: the rule {axiom.name} uses `{used}`, but only {', '.join(bound)} have "
                    "values there. A new class, kind or predicate belongs in vocabulary.fol."
                )


def _in_words(name: str) -> str:
    letters = zip(f" {name}", name, strict=False)
    return spelling("".join(" " * (last.islower() and letter.isupper()) + letter for last, letter in letters))


class RuleSet:
    """The knowledge bases as they are written, for all the names that they know."""

    def __init__(self, bases: Mapping[str, fol.KnowledgeBase]) -> None:
        self.bases = {name: bases[name] for name in FILES}
        for name, base in self.bases.items():
            for family in ("Class", "Rel", "Kind", "Layout"):
                if family not in base.symbols or base.symbols[family].members != self.members(family):
                    raise InputError(
                        f"{name}.fol needs the family `{family}` of vocabulary.fol: include that"
                    )
        if unknown := [name for name in self.members("Layout") if name not in LAYOUTS]:
            raise InputError(f"the layout `{unknown[0]}` is none of those computed: {', '.join(LAYOUTS)}")
        # From a dataset's spelling to the rules': "traffic light" is `TrafficLight`.
        self.classes = self._by_spelling("Class", _in_words)
        self.predicates = self._by_spelling("Rel", spelling)

    def _by_spelling(self, family: str, spelt: Callable[[str], str]) -> dict[str, str]:
        names: dict[str, str] = {}
        for name in self.members(family):
            if (first := names.setdefault(spelt(name), name)) != name:
                raise InputError(f"vocabulary.fol lists {spelt(name)!r} twice, as `{first}` and `{name}`")
        return names

    def classes_of(self, vocabulary: Vocabulary) -> dict[str, str]:
        """`TrafficLight` is also "trafficlight", unless the data has "traffic light"."""
        spare = {
            spelling(name): name for words, name in self.classes.items() if words not in vocabulary.classes
        }
        return spare | self.classes

    def members(self, family: str) -> tuple[str, ...]:
        return self.bases["kinds"].symbols[family].members

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(classes=tuple(self.classes), predicates=tuple(self.predicates))

    @property
    def texts(self) -> dict[str, str]:
        return {name: str(base) for name, base in self.bases.items()}

    @classmethod
    def of_texts(cls, texts: Mapping[str, str]) -> Self:
        return cls({name: fol.parse(texts[name]) for name in FILES})

    @classmethod
    def load(cls, folder: Path) -> Self:
        paths = {name: folder / f"{name}.fol" for name in FILES}
        if missing := [path.name for path in paths.values() if not path.is_file()]:
            raise InputError(f"{folder} lacks {', '.join(missing)}. The `rules` command writes a whole set.")
        rules = cls({name: fol.load(path) for name, path in paths.items()})
        if folder != BUILT_IN:
            for name, base in rules.bases.items():
                _check_symbols(name, base)
        return rules


@cache
def built_in_rules() -> RuleSet:
    return RuleSet.load(BUILT_IN)


def copy_built_in(folder: Path, replaced: Mapping[str, str] | None = None) -> None:
    """`replaced` has other texts for some files, by their names."""
    sources = sorted(BUILT_IN.glob("*.fol"))
    if taken := [source.name for source in sources if (folder / source.name).exists()]:
        raise InputError(f"{folder} already has {taken[0]}, so nothing was written")
    folder.mkdir(parents=True, exist_ok=True)
    for source in sources:
        with atomic_write(folder / source.name) as file:
            text = (replaced or {}).get(source.name)
            file.write(source.read_bytes() if text is None else text.encode())
