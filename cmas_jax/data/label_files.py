"""The CSV that CheXbert or the CheXpert labeller writes: each report's text, and a column for each condition."""

import re
from collections.abc import Sequence

from cmas_jax.data.readers.manifest import cell
from cmas_jax.data.tables import Row, read_table
from cmas_jax.errors import InputError
from cmas_jax.files import PathLike
from cmas_jax.metrics.outside_labels import OutsideLabeller

_TEXT_COLUMNS = ("Report Impression", "Reports", "report", "text")
# Their fourteenth column, "No Finding", is no abnormality.
_CONDITIONS = (
    *("enlarged_cardiomediastinum", "cardiomegaly", "lung_opacity", "lung_lesion", "edema", "consolidation"),
    *("pneumonia", "atelectasis", "pneumothorax", "pleural_effusion", "pleural_other", "fracture", "support_devices"),
)
_LABEL = re.compile(r"(-1|1|0)(?:[.,]0+)?(?:[Ee]\+0+)?|")


def read_labels(paths: Sequence[PathLike], uncertain: str) -> OutsideLabeller:
    tables = [read_table(path, (*_TEXT_COLUMNS, *_CONDITIONS)) for path in paths]
    conditions = [name for name in _CONDITIONS if any(table.find(name) for table in tables)]
    asserting = ("1", "-1") if uncertain == "present" else ("1",)
    labelled: dict[str, frozenset[str]] = {}
    for table in tables:
        text_column = table.require(*_TEXT_COLUMNS, advice="Labels are matched to reports by their text.")
        for name in conditions or _CONDITIONS:
            table.require(name, advice="Every label file needs the same CheXbert conditions.")
        for row in table.rows:
            terms = frozenset(name for name in conditions if _label(row, name) in asserting)
            if labelled.setdefault(row[text_column], terms) != terms:
                raise InputError(f"{row.origin}: the same report has other labels elsewhere. Use one labeller for all.")
    return OutsideLabeller(conditions, labelled.items(), uncertain)


def _label(row: Row, condition: str) -> str | None:
    if match := _LABEL.fullmatch(cell(row, condition).replace("−", "-")):
        return match[1]
    raise InputError(f"{row.origin}: {condition} is {row[condition][:40]!r}. Write 1, 0, -1 (uncertain) or nothing.")
