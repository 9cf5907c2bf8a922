"""Files of reports without images: any system's predictions, their references, or training reports."""

import functools
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cmas_jax.data.readers.layouts import read_layout
from cmas_jax.data.readers.manifest import cell, split_list
from cmas_jax.data.readers.public_sets import is_chexpert_plus
from cmas_jax.data.splits import split_named
from cmas_jax.data.study import SECTIONS
from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike, cache_root
from cmas_jax.io.tables import Table
from cmas_jax.io.tarballs import TAR_SUFFIXES
from cmas_jax.scoring.report_columns import (
    PREDICTION,
    REFERENCE,
    field_names,
    id_columns,
    marked_columns,
    section_of,
    spelt,
    text_column,
)
from cmas_jax.scoring.report_tables import given_table, read_report_table
from cmas_jax.text.sections import cut_report, tidy

logger = logging.getLogger(__name__)

RUN_PREDICTIONS = "predictions.csv"

_RUN_COLUMNS = ("id", "patient", *SECTIONS, *(f"reference_{section}" for section in SECTIONS))
_MIMIC_TABLE = re.compile(r"mimic-cxr-.*(split|metadata)\.csv(\.gz)?")
_MOST_COLUMNS_SHOWN = 12


@dataclass(frozen=True, slots=True)
class Report:
    text: str
    origin: str
    ids: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column; a study may list several images
    patient: str = ""
    split: str = ""

    @property
    def id(self) -> str:
        return next((values[0] for values in self.ids.values() if values), "")


@dataclass(frozen=True)
class ReportFile:
    name: str
    reports: list[Report]
    account: str  # what was read, for the user
    id_columns: Sequence[str]  # those that could be ids, likeliest first
    text_column: str = ""
    is_manifest: bool = False  # so it may hold more studies than a system answered
    ids_were_named: bool = False


def read_reports(
    path: PathLike, role: str, section: str, texts: Sequence[str] = (), ids: Sequence[str] = ()
) -> ReportFile:
    """The predictions or the references of a table, a text file, a run folder or an archive.

    `texts` and `ids` are columns that the user named. A table that has none of them is read as if there were none.
    """
    path = _source(path)
    table = None if _is_archive(path) else read_report_table(path, [*texts, *ids])
    if table is None or (role == REFERENCE and is_chexpert_plus(table) and not spelt(table, [*texts, *ids])):
        file = _from_archive(path, section)
    else:
        file = _from_table(table, path, role, section, texts, ids)
    if not file.reports:
        raise InputError(f"{path}: holds no reports.")
    return file


def given_reports(
    reports: Sequence[str | Mapping[str, Any]],
    name: str,
    role: str,
    section: str,
    texts: Sequence[str],
    ids: Sequence[str],
) -> ReportFile:
    """`read_reports` for a list in memory, which is read as a JSON file of it would be."""
    table = given_table(reports, f"<{name}>")
    return _from_table(table, table.name, role, section, texts, ids)


def carries_references(path: PathLike, section: str, texts: Sequence[str] = ()) -> bool:
    """Whether a system's file holds references beside its predictions, as a run's does."""
    if _is_archive(path := _source(path)):
        return False
    table = read_report_table(path, texts)
    if spelt(table, texts) or marked_columns(table, REFERENCE):
        return True
    return bool(marked_columns(table, PREDICTION) and text_column(table, REFERENCE, section))


def _source(path: PathLike) -> Path:
    is_run = any(Path(path, name).is_file() for name in (RUN_PREDICTIONS, "run.json"))
    return Path(path, RUN_PREDICTIONS) if is_run else Path(path)


def _is_archive(path: Path) -> bool:
    return path.is_dir() or path.name.lower().endswith((*TAR_SUFFIXES, ".xml")) or bool(_MIMIC_TABLE.match(path.name))


def _from_archive(path: Path, section: str) -> ReportFile:
    # With a folder of images named, none are looked for or unpacked.
    archive, _ = read_layout(path, path if path.is_dir() else path.parent, "", cache_root())
    if broken := [skipped.detail for skipped in archive.skipped if skipped.broken]:
        logger.warning("%s: %d studies cannot be read, and are left out (first: %s).", path, len(broken), broken[0])
    reports = [
        Report(tidy(s.text(section)), s.origin, {"id": [s.id], "images": s.images}, s.patient, split_named(s.split))
        for s in archive.studies
    ]
    account = f"{len(reports):,} studies in the {archive.layout} layout"
    return ReportFile(str(path), reports, account, ["id", "images"], is_manifest=True)


def _from_table(
    table: Table, path: PathLike, role: str, section: str, named_texts: Sequence[str], named_ids: Sequence[str]
) -> ReportFile:
    if not table.rows:
        raise InputError(f"{path}: holds no reports.")
    column = _first(table, named_texts) or text_column(table, role, section)
    patient, split, images, whole = (_first(table, field_names(n)) for n in ("patient", "split", "images", "report"))
    texts, left_out = _section_texts(table, column, section, are_whole=_is_annotation(table, path))
    if images and whole and role == REFERENCE and column == _first(table, field_names(section)) and not all(texts):
        fallbacks, _ = _section_texts(table, whole, section, are_whole=True)
        findings = _first(table, field_names("findings"))  # as in training, a row without them gives its whole report
        rows = zip(texts, fallbacks, table.rows, strict=True)
        texts = [text or ("" if cell(row, findings) else fallback) for text, fallback, row in rows]
    else:
        whole = ""
    if not column or (section_of(column) not in (section, "") and not any(texts)):
        raise InputError(
            f"{table.name}: has no column of the {role}s' {section}. Its columns are {_listed(table.header)}. "
            f"Name one with --{role}-column, or choose the other section with --section."
        )
    chosen = spelt(table, named_ids)[:1]
    ids = chosen or id_columns(table, [column])
    reports = [
        Report(
            tidy(text) or (text if role == PREDICTION else ""),
            row.origin,
            {name: list(filter(None, split_list(row[name]))) for name in ids},
            cell(row, patient),
            split_named(row[split]),
        )
        for row, text in zip(table.rows, texts, strict=True)
    ]
    reports = [report for report in reports if report.id or report.text or not ids]  # the others are footers
    reports = _studies(reports, ids[0]) if images and ids else reports
    used = {section: list(filter(None, (column, whole))), "ids": ids, "patients": [patient], "the split": [split]}
    parts = [f"{len(table.rows):,} rows", *(f"{use} from {_listed(own)}" for use, own in used.items() if any(own))]
    if ignored := [name for name in table.header if name and not any(name in own for own in used.values())]:
        parts.append(f"ignored {_listed(ignored)}")
    if left_out:
        parts.append(f"left out {left_out:,} characters under other headings")
    return ReportFile(str(path), reports, "; ".join(parts), ids, column, bool(split or images), bool(chosen))


def _is_annotation(table: Table, path: PathLike) -> bool:
    """R2Gen's `report` is the Findings alone."""
    return Path(path).suffix.lower() == ".json" and len(spelt(table, ("report", "image_path", "split"))) == 3


def _section_texts(table: Table, column: str, section: str, are_whole: bool) -> tuple[list[str], int]:
    """Each cell's `section`, and how many characters lay outside it. A whole report's bare text is its Findings."""
    cells = [cell(row, column) for row in table.rows]
    if table.header[: len(_RUN_COLUMNS)] == _RUN_COLUMNS and section_of(column) == section:
        return cells, 0  # as the run scored them
    cut = functools.cache(cut_report)
    unheaded = section_of(column)
    if not unheaded:
        are_whole = are_whole or any(all(cut(text, "findings")[:2]) for text in cells)
        unheaded = "findings" if are_whole else section
    reports = [cut(text, unheaded) for text in cells]
    texts = [getattr(report, section) for report in reports]
    others = sum(len(getattr(report, other)) for report in reports for other in SECTIONS if other != section)
    return texts, others + sum(report.left_out for report in reports)


def _studies(rows: list[Report], id_column: str) -> list[Report]:
    """A manifest may give each image of a study its own row. Rows that disagree stay apart."""
    studies: dict[str, Report] = {}
    for row in rows:
        first = studies.setdefault("|".join(row.ids[id_column]) or row.origin, row)
        if first.text and row.text and first.text.split() != row.text.split():
            return rows
        if first is not row:
            ids = {name: list(dict.fromkeys([*values, *row.ids[name]])) for name, values in first.ids.items()}
            studies["|".join(row.ids[id_column])] = replace(first, text=first.text or row.text, ids=ids)
    return list(studies.values())


def _first(table: Table, names: Sequence[str]) -> str:
    return next(iter(spelt(table, names)), "")


def _listed(columns: Sequence[str]) -> str:
    more = len(columns) - _MOST_COLUMNS_SHOWN
    return ", ".join(repr(name[:40]) for name in columns[:_MOST_COLUMNS_SHOWN]) + f" and {more} more" * (more > 0)
