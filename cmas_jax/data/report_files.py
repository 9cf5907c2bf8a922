"""Files of reports without images: any system's predictions, their references, or training reports."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from cmas_jax.data.readers.columns import choose_columns, expected_columns
from cmas_jax.data.readers.manifest import cell, split_list
from cmas_jax.data.readers.r2gen import read_r2gen
from cmas_jax.data.sections import split_report, tidy
from cmas_jax.data.splits import split_named
from cmas_jax.data.study import SECTIONS
from cmas_jax.data.tables import TABLE_SUFFIXES, Table, column_key, read_table, read_text
from cmas_jax.errors import InputError
from cmas_jax.files import PathLike

RUN_PREDICTIONS = "predictions.csv"

_PREDICTION_COLUMNS = ("prediction", "predictions", "generated", "hypothesis")
_REFERENCE_COLUMNS = ("reference", "references", "ground_truth")
_COLUMNS = (*expected_columns({}), *_PREDICTION_COLUMNS, *_REFERENCE_COLUMNS, *(f"reference_{s}" for s in SECTIONS))
_R2GEN_START = re.compile(r'\s*\{\s*"(train|val|test)"\s*:\s*\[')
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')


@dataclass(frozen=True)
class Report:
    text: str
    origin: str
    id: str = ""
    patient: str = ""
    split: str = ""
    images: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReportFile:
    name: str
    reports: list[Report]
    beside_predictions: bool = False  # these are the references that a file of predictions carries

    @property
    def has_ids(self) -> bool:
        return any(report.id for report in self.reports)


def read_predictions(path: PathLike, section: str) -> ReportFile:
    """From a text file of one report a line, a table, the JSON of `predict`, or a run folder."""
    file = _read(Path(path), section, _PREDICTION_COLUMNS)
    return replace(file, reports=[replace(r, text=tidy(r.text) or r.text) for r in file.reports])


def read_references(path: PathLike, section: str) -> ReportFile:
    """As `read_predictions`, but a table that holds both gives its references. R2Gen's annotation.json will do too."""
    file = _read(Path(path), section, (f"reference_{section}", *_REFERENCE_COLUMNS))
    return replace(file, reports=[replace(report, text=tidy(report.text)) for report in file.reports])


def _read(path: Path, section: str, own_columns: tuple[str, ...]) -> ReportFile:
    path = path / RUN_PREDICTIONS if path.is_dir() else path
    text = None if path.name.lower().endswith(TABLE_SUFFIXES) else read_text(path)
    if text and _R2GEN_START.match(text):
        reports = [Report(s.text(section), s.origin, s.id, "", s.split, s.images) for s in read_r2gen(path).studies]
        file = ReportFile(str(path), _one_for_each_id(reports, path))
    elif text is None or _starts_as_table(text):
        file = _from_table(read_table(path, _COLUMNS), path, section, own_columns)
    elif path.suffix.lower() == ".json":
        raise InputError(f'{path}: expected a list of objects, such as [{{"id": "1", "{section}": "..."}}].')
    else:
        lines = text.removesuffix("\n").split("\n") if text else []
        file = ReportFile(
            str(path), [Report(line.strip(), f"{path.name}, line {n}") for n, line in enumerate(lines, 1)]
        )
    if not file.reports:
        raise InputError(f"{path}: holds no reports.")
    return file


def _starts_as_table(text: str) -> bool:
    """Spreadsheets save tables as .txt too."""
    first_cells = {column_key(name) for name in re.split("[,;\t|]", text.lstrip().partition("\n")[0])}
    return bool(_JSON_START.match(text)) or len(first_cells & set(map(column_key, _COLUMNS))) > 1


def _from_table(table: Table, path: Path, section: str, own_columns: tuple[str, ...]) -> ReportFile:
    own = table.find(*own_columns)
    try:
        columns = choose_columns(table, {section: own} if own else {})
    except InputError:  # its advice names a flag that scoring lacks
        table.require(section, advice="Rename the reports' column. For one report a line, name the file .txt.")
        raise
    if columns[section]:
        texts = [cell(row, columns[section]) for row in table.rows]
    else:
        table.require(section, columns["report"] or "report", advice="Choose the other section with --section.")
        parts = [split_report(cell(row, columns["report"])) for row in table.rows]
        has_headings = any(impression for _, impression in parts)
        texts = [part[SECTIONS.index(section) if has_headings else 0] for part in parts]
    id_column = columns["id"] or columns["accession"] or columns["study_uid"] or columns["images"]
    reports = [
        Report(
            text,
            row.origin,
            row[id_column],
            cell(row, columns["patient"]),
            split_named(row[columns["split"]]),
            tuple(split_list(row[columns["images"]])),
        )
        for row, text in zip(table.rows, texts, strict=True)
    ]
    carried = bool(own) and own not in _PREDICTION_COLUMNS
    return ReportFile(str(path), _one_for_each_id(reports, path) if id_column else reports, carried)


def _one_for_each_id(reports: Iterable[Report], path: Path) -> list[Report]:
    """A manifest may give each image of a study its own row."""
    by_id: dict[str, Report] = {}
    problems = []
    for report in reports:
        first = by_id.get(report.id)
        if not report.id:
            if report.text:  # otherwise it is a footer or a note
                problems.append(f"{report.origin}: has no id")
        elif first is None:
            by_id[report.id] = report
        elif report.images and (not first.text or not report.text or first.text.split() == report.text.split()):
            by_id[report.id] = replace(first, text=first.text or report.text, images=first.images + report.images)
        else:
            problems.append(f"{report.origin}: repeats the id {report.id!r} of {first.origin}")
    if problems:
        raise InputError.listing(f"{path}: reports cannot be told apart.", problems, "Give each report its own id.")
    return list(by_id.values())
