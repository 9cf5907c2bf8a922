"""The CSV that CheXbert or the CheXpert labeller writes: each report's text, and a column for each condition."""

import logging
import re
from collections.abc import Sequence

from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike
from cmas_jax.io.tables import Row, cell, read_table
from cmas_jax.metrics.clinical import CLASSES, CONDITIONS, NO_FINDING, OutsideLabeller
from cmas_jax.text.sections import tidy

logger = logging.getLogger(__name__)

_TEXT_COLUMNS = ("Report Impression", "Reports", "report", "text")
_LABEL = re.compile(r"(-1|1|0)(?:[.,]0+)?(?:[Ee]\+0+)?|")


def read_labels(paths: Sequence[PathLike], uncertain: str) -> OutsideLabeller:
    tables = [read_table(path, (*_TEXT_COLUMNS, *CLASSES)) for path in paths]
    classes = [name for name in CLASSES if any(table.find(name) for table in tables)]
    conditions = [name for name in classes if name != NO_FINDING]
    asserting = ("1", "-1") if uncertain == "present" else ("1",)
    labelled: dict[str, frozenset[str]] = {}
    for table in tables:
        text_column = table.require(*_TEXT_COLUMNS, advice="Labels are matched to reports by their text.")
        for name in classes if conditions else CONDITIONS:
            table.require(name, advice="Every label file needs the same CheXbert conditions.")
        for row in table.rows:
            terms = frozenset(name for name in classes if _label(row, name) in asserting)
            if labelled.setdefault(row[text_column], terms) != terms:
                raise InputError(f"{row.origin}: the same report has other labels elsewhere. Use one labeller for all.")
    if absent := [name for name in CLASSES if name not in classes]:
        logger.warning("The label files lack %s, which the chexpert averages take as empty.", ", ".join(absent))
    return OutsideLabeller(conditions, ((tidy(text), terms) for text, terms in labelled.items()), uncertain)


def _label(row: Row, condition: str) -> str | None:
    if match := _LABEL.fullmatch(cell(row, condition).replace("−", "-")):
        return match[1]
    raise InputError(f"{row.origin}: {condition} is {row[condition][:40]!r}. Write 1, 0, -1 (uncertain) or nothing.")
