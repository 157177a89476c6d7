"""The ontology of the LTN paper's authors, from their CSV files to rule files."""

import csv
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from ..data.scenes import InputError
from ..data.vocabulary import spelling
from .rule_set import RuleSet, built_in_rules, copy_built_in

HEADER = '# Converted from the ontology of Donadello and Serafini.\n\ninclude "vocabulary.fol"\n'
OVER_PAIRS = "forall x, y where Pair(x, y)"
# The file, the name of its statement, and the variable that it constrains.
SIDES = (("vrd_domain_ontology.csv", "subject", "x"), ("vrd_range_ontology.csv", "object", "y"))


def _rows(path: Path) -> Iterator[list[str]]:
    try:
        rows = list(csv.reader(path.read_text(encoding="utf-8-sig").splitlines()))
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"cannot read {path} as CSV in UTF-8: {error}") from None
    for row in rows:
        # `equiv.csv` quotes a whole list as one field.
        names = [spelling(name.replace("_", " ")) for field in row for name in field.split(",")]
        if any(names):
            yield list(filter(None, names))


def _written(name: str, known: Mapping[str, str], path: Path) -> str:
    if name not in known:
        raise InputError(f"{path}: {name!r} is not among the names of the Visual Relationship Dataset")
    return f"`{known[name]}`"


def ontology_rules(folder: Path) -> dict[str, str]:
    """The texts of two rule files. Like the paper, they use only the negative domains and ranges."""
    rules, constraints, equivalences = built_in_rules(), [HEADER], [HEADER]
    for file, side, variable in SIDES:
        path = folder / file
        excluded = dict.fromkeys(
            f"    ({_written(predicate, rules.predicates, path)}, {_written(entry[4:], rules.classes, path)})"
            for predicate, *entries in _rows(path)
            for entry in entries
            if entry.startswith("not ")
        )
        if not excluded:
            raise InputError(f"{path} has no row such as `wear,not pizza`, with commas")
        listing = ",\n".join(excluded)
        constraints.append(
            f"@each\n{side}: for (r, C) in {{\n{listing}\n}}: {OVER_PAIRS}: r(x, y) -> ~C({variable})\n"
        )
    path = folder / "equiv.csv"
    if not (groups := list(_rows(path))):
        raise InputError(f"{path} has no row such as `above,over`")
    for group in groups:
        names = ", ".join(_written(name, rules.predicates, path) for name in dict.fromkeys(group))
        equivalences.append(f"for r, s in {{{names}}} where r < s: {OVER_PAIRS}: r(x, y) <-> s(x, y)\n")
    return {"constraints.fol": "\n".join(constraints), "equivalences.fol": "\n".join(equivalences)}


def with_ontology(folder: Path) -> RuleSet:
    """What `--rules` reads from the folder that `rules --ontology` writes."""
    with TemporaryDirectory() as rules:
        copy_built_in(Path(rules), ontology_rules(folder))
        return RuleSet.load(Path(rules))
