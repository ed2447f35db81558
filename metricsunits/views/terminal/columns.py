"""Rows of text in aligned columns. Nothing is wrapped or cut, so a name can be searched for and copied."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console

from metricsunits.views.text import printable


def print_columns(out: Console, head: Sequence[str], rows: Sequence[Sequence[str]], *, left: int) -> None:
    """The first `left` columns are set flush left, and the others, which hold figures, flush right."""
    cells = [[printable(cell) for cell in row] for row in (head, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        pads = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = [cell + pads[n] if n < left else pads[n] + cell for n, cell in enumerate(row)]
        lines.append("  ".join(padded).rstrip())
    out.print(lines[0], style="dim", soft_wrap=True)
    out.out("\n".join(lines[1:]))
