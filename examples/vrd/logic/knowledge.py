"""A set of rules for one dataset's names, and the tables that follow from it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from functools import cache, cached_property, lru_cache
from itertools import chain
from typing import Any

import torch
from torch import Tensor

import fol

from ..data.scenes import InputError
from ..data.vocabulary import Vocabulary
from .rule_set import RuleSet, built_in_rules


def _pairs_in(axiom: fol.Axiom) -> set[tuple[str | None, ...]]:
    return {arguments[:2] for symbol, arguments in axiom.atoms if symbol in ("Pair", "Rel", "Layout")}


def _axes_of_pair(axiom: fol.Axiom) -> list[int] | None:
    """Which axes of its instances are the subject and the object, if it is about one pair and no more."""
    own, used = axiom.variables, {name for _, arguments in axiom.atoms for name in arguments if name}
    if len(own) != 2 or not used <= set(own):
        return None
    pairs = _pairs_in(axiom)
    return [0, 1] if pairs == {own} else [1, 0] if pairs == {own[::-1]} else None


class Knowledge:
    """Rules that name something the data lacks are left out, and names that the rules lack have no rules."""

    def __init__(self, vocabulary: Vocabulary, rules: RuleSet | None = None) -> None:
        self.vocabulary, self.rules = vocabulary, rules or built_in_rules()
        classes = self.rules.classes_of(vocabulary)
        self.known_classes = torch.tensor([name in classes for name in vocabulary.classes])
        self.known_predicates = [name in self.rules.predicates for name in vocabulary.predicates]
        # No name of the data's may meet a kind, a variable or a name of the other list.
        self.classes = [classes.get(name, f"class: {name}") for name in vocabulary.classes]
        self.predicates = [self.rules.predicates.get(n, f"predicate: {n}") for n in vocabulary.predicates]
        self.layouts = self.rules.members("Layout")
        # Training asks for these in every step.
        self.base, self.mentioned = cache(self._base), cache(self._mentioned)
        self.reads_reverses = cache(self._reads_reverses)

    def _base(self, name: str) -> fol.KnowledgeBase:
        return fol.adapt(self.rules.bases[name], {"Class": self.classes, "Rel": self.predicates})

    def left_out(self, name: str) -> int:
        written, kept = (
            Counter((axiom.statement.span, frozenset(axiom.values)) for axiom in base.axioms)
            for base in (self.rules.bases[name], self.base(name))
        )
        return (written - kept).total()

    def _mentioned(self, name: str) -> frozenset[str]:
        base = self.base(name)
        return frozenset().union(*map(base.mentions, base.axioms))

    def _reads_reverses(self, name: str) -> bool:
        """Whether a batch needs both directions of its pairs, as for inverses and symmetry."""
        return any(len(_pairs_in(axiom)) > 1 for axiom in self.base(name).axioms)

    def about_boxes(self, labels: Tensor, wanted: Set[str]) -> dict[str, Any]:
        """The rule-based grounding: a box is wholly of its label's class, and so of that class's kinds."""
        tables = {"Known": self.known_classes, "Class": self._one_hot}
        if "Kind" in wanted:  # `kinds` itself asks for the others
            tables["Kind"] = self.kinds
        return {name: table[labels] for name, table in tables.items() if name in wanted}

    @cached_property
    def _one_hot(self) -> Tensor:
        return torch.eye(len(self.classes))

    @cached_property
    def kinds(self) -> Tensor:
        """`[Class, Kind]`: for each class, the fewest kinds that `kinds.fol` allows."""
        base, none = self.base("kinds"), torch.zeros(len(self.classes), len(self.rules.members("Kind")))
        if "Kind" not in self.mentioned("kinds"):
            return none
        classes = self.about_boxes(torch.arange(len(none)), self.mentioned("kinds") - {"Kind"})
        kinds: Tensor = fol.Constraint(base)(Kind=none + 0.01, **classes).mode["Kind"].float()
        return kinds

    @cached_property
    def equivalent_predicates(self) -> list[list[int]]:
        """A group for each statement of `equivalences.fol`."""
        base, groups = self.base("equivalences"), defaultdict[str, set[int]](set)
        for axiom in base.axioms:
            groups[axiom.statement.name].update(self._predicates_of(base.mentions(axiom)))
        return [sorted(group) for group in groups.values() if group]

    @cached_property
    def mirror_images(self) -> Mapping[int, int]:
        """What each predicate becomes when a picture is flipped, for those of which the rules tell."""
        sets = [base.sets["Mirrored"] for base in self.rules.bases.values() if "Mirrored" in base.sets]
        if not sets:
            return {}  # any predicate might then tell left from right
        opposites = dict[str, str]()
        for pair in chain(*sets):
            if isinstance(pair, str) or len(pair) != 2 or not set(pair) <= set(self.rules.members("Rel")):
                raise InputError(
                    f"the set `Mirrored` holds pairs of vocabulary.fol's predicates, and not {pair!r}"
                )
            opposites |= {pair[0]: pair[1], pair[1]: pair[0]}
        places = {name: at for at, name in enumerate(self.predicates) if self.known_predicates[at]}
        return {
            at: places[image] for name, at in places.items() if (image := opposites.get(name, name)) in places
        }

    @cached_property
    def forbidden(self) -> Tensor:
        """`[Class, Class, Rel]`: the triples that by themselves break a rule of `constraints.fol`."""
        base, count = self.base("constraints"), len(self.classes)
        table = torch.zeros(count, count, len(self.predicates), dtype=torch.bool)
        axes = {axiom.name: order for axiom in base.axioms if (order := _axes_of_pair(axiom))}
        about = {axiom.name: base.mentions(axiom) for axiom in base.axioms if axiom.name in axes}
        about = {n: m for n, m in about.items() if len(self._predicates_of(m)) == 1 and "Layout" not in m}
        if not about:
            return table
        bindings = self.about_boxes(torch.arange(count), frozenset().union(*about.values()))
        bindings |= {"Region": count, "Pair": torch.ones(count, count, dtype=torch.bool)}
        bindings["Rel"] = torch.ones(()).expand(count**2, len(self.predicates))
        for name, truths in (
            fol.compile(base, logic="godel", optimize=False).instances(bindings, axioms=list(about)).items()
        ):
            if truths.shape == (count, count):
                table[:, :, self._predicates_of(about[name])[0]] |= truths.permute(axes[name]) == 0
        return table

    def _predicates_of(self, names: frozenset[str]) -> Sequence[int]:
        return [at for at, name in enumerate(self.predicates) if name in names]


# Several runs on one dataset work out its tables once.
knowledge_for = lru_cache(4)(Knowledge)
