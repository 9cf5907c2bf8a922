"""A table as plain text, Markdown or LaTeX. Whatever a cell holds is shown as text.

It is kept for its escaping: tabulate leaves HTML and "|" as they are in Markdown, and "|" and "[" in LaTeX.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len

BETTER, WORSE = "*", "†"

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$", "–": "--"}
    | {WORSE: r"\dag{}"}
)


class Cell(NamedTuple):
    text: str
    bold: bool = False  # plain text has none
    mark: str = ""  # follows the text; a space keeps the digits of plain text in line


def printable(text: str) -> str:
    """Spells out line breaks and terminal escapes."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def escaped(text: str, style: str) -> str:
    text = printable(text)
    if style == "markdown":
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)
    return text.translate(_LATEX) if style == "latex" else text


def _formatted(cell: str | Cell, style: str) -> str:
    text, bold, mark = Cell(cell) if isinstance(cell, str) else cell
    text = escaped(text, style)
    if style == "text":
        return text + mark
    mark = escaped(mark.strip(), style)
    if style == "markdown":
        return (f"**{text}**" if bold else text) + mark
    return (rf"\textbf{{{text}}}" if bold else text) + (rf"\rlap{{\textsuperscript{{{mark}}}}}" if mark else "")


def format_table(
    header: Sequence[str], rows: Sequence[Sequence[str | Cell]], style: str = "text", labels: int = 1
) -> str:
    """The first `labels` columns are aligned left, and the others right."""
    cells = [[_formatted(cell, style) for cell in row] for row in (header, *rows)]
    numbers = len(header) - labels
    if style == "latex":
        top, *body = (" & ".join(row) + r" \\" for row in cells)
        opening = r"\begin{tabular}{" + "l" * labels + "r" * numbers + r"}  % needs \usepackage{booktabs}"
        return "\n".join([opening, r"\toprule", top, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])
    if style == "markdown":
        cells.insert(1, ["---"] * labels + ["---:"] * numbers)
        return "\n".join(f"| {' | '.join(row)} |" for row in cells)
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def aligned(cell: str, column: int) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return cell + padding if column < labels else padding + cell

    return "\n".join("  ".join(aligned(cell, column) for column, cell in enumerate(row)).rstrip() for row in cells)
