"""A table as plain text, Markdown or LaTeX. Whatever a cell holds is shown as text.

It is kept for its escaping: tabulate leaves HTML and "|" as they are in Markdown, and "|" and "[" in LaTeX.
"""

import re
from collections.abc import Sequence

from rich.cells import cell_len

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$", "–": "--"}
)


def printable(text: str) -> str:
    """Spells out line breaks and terminal escapes."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def escaped(text: str, style: str) -> str:
    text = printable(text)
    if style == "markdown":
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)
    return text.translate(_LATEX) if style == "latex" else text


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]], style: str = "text", labels: int = 1) -> str:
    """The first `labels` columns are aligned left, and the others right."""
    cells = [[escaped(cell, style) for cell in row] for row in (header, *rows)]
    numbers = len(header) - labels
    if style == "latex":
        top, *body = (" & ".join(row) + r" \\" for row in cells)
        opening = r"\begin{tabular}{" + "l" * labels + "r" * numbers + "}"
        return "\n".join([opening, r"\hline", top, r"\hline", *body, r"\hline", r"\end{tabular}"])
    if style == "markdown":
        cells.insert(1, ["---"] * labels + ["---:"] * numbers)
        return "\n".join(f"| {' | '.join(row)} |" for row in cells)
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def aligned(cell: str, column: int) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return cell + padding if column < labels else padding + cell

    return "\n".join("  ".join(aligned(cell, column) for column, cell in enumerate(row)).rstrip() for row in cells)
