"""The limits that a user sets."""

from dataclasses import dataclass

from fol.errors import LimitError, Span

# A list of tuples is held whole, so its length has a limit of its own.
LONGEST_LIST = 1 << 31


@dataclass(frozen=True)
class Limits:
    memory_budget: int
    max_instances: int

    def allow(self, instances: int, span: Span) -> None:
        if instances > self.max_instances:
            raise LimitError(
                f"this call would visit {instances:,} instances, and max_instances is {self.max_instances:,}",
                span,
                "narrow the quantifier with `where`, estimate it with `@sample(n)`, or raise max_instances",
            )

    def allow_list(self, length: int, span: Span) -> None:
        self.allow(length, span)
        if length > LONGEST_LIST:
            raise LimitError(
                f"this call would list {length:,} tuples at once, and the limit is {LONGEST_LIST:,}",
                span,
                "narrow the quantifier with `where`, or bind a smaller batch",
            )
