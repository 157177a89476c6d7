"""The names that the language keeps for itself, and how any name is written."""

from unicodedata import is_normalized

THING = "Thing"
COUNTING = ("at_most_one", "exactly_one")
# These count only if the source does not declare them, and a whole number comes first.
COUNTS = ("at_least", "at_most", "exactly")
BUILT_IN = (*COUNTING, "detach", "row")
# The grammar's words, but for those that are keywords only in a declaration.
RESERVED = frozenset({"forall", "exists", "for", "in", "where", "true", "false", "not", "and", "or", "xor"})

QUOTE_THE_NAME = "a name with a space or a hyphen goes between backticks: `{}`"


def quote(name: str) -> str:
    """A name as source: between backticks unless it reads as itself without them."""
    if name.isidentifier() and name not in RESERVED and is_normalized("NFKC", name):
        return name
    return "`" + name.replace("`", "``") + "`"
