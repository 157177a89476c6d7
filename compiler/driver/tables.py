"""Tables for a terminal and for a notebook."""

from collections.abc import Iterable, Sequence
from html import escape

from rich.cells import cell_len, set_cell_size

from fol.errors import printable

# Longer tables show their ends.
MOST_ROWS = 60


class Tabular:
    def table(self) -> tuple[Sequence[str], Iterable[Sequence[str]]]:
        """The headings, and every row."""
        raise NotImplementedError

    def __repr__(self) -> str:
        headings, *rows = self._shown()
        return format_table(headings, rows)

    def _repr_html_(self) -> str:
        lines = [
            "<tr>"
            + "".join(f"<{tag} style='text-align:left'>{escape(cell)}</{tag}>" for cell in row)
            + "</tr>"
            for at, row in enumerate(self._shown())
            for tag in ["td" if at else "th"]
        ]
        # The class keeps a notebook from reading `$` in a name as mathematics.
        return f"<table class='tex2jax_ignore mathjax_ignore'>{''.join(lines)}</table>"

    def _shown(self) -> list[Sequence[str]]:
        headings, body = self.table()
        rows = list(body)
        if len(rows) > MOST_ROWS:
            gap = [f"... {len(rows) - MOST_ROWS:,} more", *[""] * (len(headings) - 1)]
            rows[MOST_ROWS // 2 : -MOST_ROWS // 2] = [gap]
        return [headings, *rows]


def format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[printable(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(set_cell_size, line, widths)).rstrip() for line in lines)
