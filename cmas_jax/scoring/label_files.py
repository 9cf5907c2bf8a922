"""The tables that CheXbert or the CheXpert labeller writes: a column for each condition, beside a text or an id."""

import logging
from collections.abc import Iterator, Sequence

from cmas_jax.data.readers.columns import field_names, label_in
from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike
from cmas_jax.io.tables import Row, Table, read_table
from cmas_jax.metrics.clinical import CLASSES, CONDITIONS, NO_FINDING, OutsideLabeller, letters_of
from cmas_jax.scoring.report_columns import id_columns
from cmas_jax.scoring.report_files import Report, ReportFile
from cmas_jax.scoring.report_pairs import pair_reports
from cmas_jax.text.sections import tidy

logger = logging.getLogger(__name__)

_TEXT_COLUMNS = ("Report Impression", "Reports", "report", "text")
_ORDER = "Label files without texts go in order: each system's, and then the references'."


def read_labels(paths: Sequence[PathLike], uncertain: str, files: Sequence[ReportFile]) -> OutsideLabeller:
    """A table with texts serves every report. Each other one serves the next of `files` that lacks labels, by id."""
    tables = [read_table(path, (*_TEXT_COLUMNS, *CLASSES, *field_names("id"))) for path in paths]
    classes = [name for name in CLASSES if any(table.find(name) for table in tables)]
    conditions = [name for name in classes if name != NO_FINDING]
    for table in tables:
        for name in classes if conditions else CONDITIONS:
            table.require(name, advice="Every label file needs the same CheXbert conditions.")
    rows = [
        (tidy(row[column]), row) for table in tables if (column := table.find(*_TEXT_COLUMNS)) for row in table.rows
    ]
    if by_id := [table for table in tables if not table.find(*_TEXT_COLUMNS)]:
        known = {"", *(letters_of(text) for text, _ in rows)}
        lacking = [file for file in files if any(letters_of(report.text) not in known for report in file.reports)]
        if len(lacking) != len(by_id):
            names = ", ".join(file.name for file in lacking) or "none"
            raise InputError(f"{len(by_id)} label files hold no texts, and these files need labels: {names}. {_ORDER}")
        rows += [pair for table, file in zip(by_id, lacking, strict=True) for pair in _matched(table, file)]
    asserting = (1, -1) if uncertain == "present" else (1,)
    labelled: dict[str, frozenset[str]] = {}
    for text, row in rows:
        terms = frozenset(name for name in classes if label_in(row, name) in asserting)
        if labelled.setdefault(text, terms) != terms:
            advice = _ORDER if by_id else "Use one labeller for all."
            raise InputError(f"{row.origin}: the same report has other labels elsewhere. {advice}")
    if absent := [name for name in CLASSES if name not in classes]:
        logger.warning("The label files lack %s, which the chexpert averages take as empty.", ", ".join(absent))
    return OutsideLabeller(conditions, labelled.items(), uncertain)


def _matched(table: Table, file: ReportFile) -> Iterator[tuple[str, Row]]:
    """Each report's text, with every row of its id."""
    ids = id_columns(table, table.spelt(CLASSES))
    if not (ids and file.id_columns):
        raise InputError(f"{table.name} holds no texts, so it and {file.name} each need a column of ids.")
    listed = [Report("", row.origin, {column: [row[column]] for column in ids}) for row in table.rows]
    rows: dict[tuple[str, ...], list[Row]] = {}
    for row in table.rows:
        rows.setdefault(tuple(row[column] for column in ids), []).append(row)
    for index, report in pair_reports(file, ReportFile(table.name, listed, "", ids, is_manifest=True)).items():
        own = rows[tuple(table.rows[index][column] for column in ids)] if report.text else []
        yield from ((report.text, row) for row in own)
