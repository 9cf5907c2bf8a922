"""Files of reports without images: any system's predictions, their references, or training reports."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cmas_jax.data.readers.columns import field_names
from cmas_jax.data.readers.layouts import is_whole_archive, read_layout
from cmas_jax.data.readers.public_sets import is_chexpert_plus
from cmas_jax.data.splits import split_named
from cmas_jax.data.study import SECTIONS
from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike, cache_root
from cmas_jax.io.tables import Table, cell, column_key, is_one_of, read_table, split_list, table_of
from cmas_jax.runs.run import DESCRIPTION, PREDICTIONS, Run, stored_scores
from cmas_jax.scoring.report_columns import (
    PREDICTION,
    REFERENCE,
    id_columns,
    is_known_column,
    marked_columns,
    section_of,
    text_column,
)
from cmas_jax.text.markup import plain_texts
from cmas_jax.text.sections import cut_report, tidy

logger = logging.getLogger(__name__)

# The path of a file or a run, or what a JSON file of reports would hold: texts, objects, or texts by id.
GivenReports = PathLike | Iterable[str] | Iterable[Mapping[str, Any]] | Mapping[str, str]

_RUN_COLUMNS = ("id", "patient", *SECTIONS, *(f"reference_{section}" for section in SECTIONS))
_MOST_COLUMNS_SHOWN = 12


@dataclass(frozen=True, slots=True)
class Report:
    text: str
    origin: str
    ids: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column; a study may list several images
    patient: str = ""
    split: str = ""
    further: tuple[str, ...] = ()  # once paired: what the system wrote for the study's other images, each by itself

    @property
    def id(self) -> str:
        return next((values[0] for values in self.ids.values() if values), "")


@dataclass(frozen=True)
class ReportFile:
    """One section of the predictions, or of the references, that a source holds."""

    name: str
    reports: list[Report]
    account: str  # what was read, for the user
    id_columns: Sequence[str]  # those that could be ids, likeliest first
    text_column: str = ""
    is_manifest: bool = False  # so it may hold more studies than a system answered
    ids_were_named: bool = False
    stored: Mapping[str, Any] = field(default_factory=dict)  # of a run: each system's scores of this section


class Source:
    """A table, a text file, a run folder, an archive or a list of reports. A table is read once, whatever is asked.

    `name` stands in messages for reports that are in memory. `columns` are those that the user named.
    """

    def __init__(self, given: GivenReports, name: str, columns: Sequence[str] = ()) -> None:
        self.path, self._folder = path_of(given), None
        self.table: Table | None
        if not self.path:
            self.name, self.table = f"<{name}>", _given_table(given, name)
            return
        file, is_named = Path(self.path), is_one_of(columns)
        if (file / PREDICTIONS).is_file() or (file / DESCRIPTION).is_file():
            file /= PREDICTIONS
        self.name, self._folder = str(file), file.parent if file.name == PREDICTIONS else None
        if is_whole_archive(file):
            self.table = None
        else:
            table = read_table(file, lambda column: is_named(column) or is_known_column(column), headless=True)
            self.table = _with_index_named(table)

    @property
    def title(self) -> str:
        """What a table of scores calls it."""
        return self.path or self.name.strip("<>")

    @functools.cached_property
    def run(self) -> Run | None:
        with contextlib.suppress(InputError):  # another program's files may bear the names of a run's
            return Run.find(self._folder) if self._folder else None
        return None

    def _stored_scores(self, section: str) -> dict[str, Any]:
        match self._folder and stored_scores(self._folder):
            case {**sections} if isinstance(systems := sections.get(section), dict):
                return {name: scores for name, scores in systems.items() if isinstance(scores, dict)}
        return {}

    def read(self, role: str, section: str, texts: Sequence[str] = (), ids: Sequence[str] = ()) -> ReportFile:
        """`texts` and `ids` are columns that the user named. A table that has none of them is read as if none were."""
        table = self.table
        if table is None or (role == REFERENCE and is_chexpert_plus(table) and not table.spelt([*texts, *ids])):
            file = _from_archive(Path(self.name), section)
        else:
            file = _from_table(table, self.name, role, section, texts, ids)
        if not file.reports:
            raise InputError(f"{self.name}: holds no reports.")
        return replace(file, stored=self._stored_scores(section))

    def has_references(self, section: str, texts: Sequence[str]) -> bool:
        """Whether a system's file holds references beside its predictions, as a run's does."""
        if not (self.path and self.table):
            return False
        if self.table.spelt(texts) or marked_columns(self.table, REFERENCE):
            return True
        return bool(marked_columns(self.table, PREDICTION) and text_column(self.table, REFERENCE, section))


def path_of(given: object) -> str:
    """Empty for what is no path. A lone string is always a path, so that a mistyped one is never read as a report."""
    if not isinstance(given, str | os.PathLike):
        return ""
    path = os.fspath(given)
    if isinstance(given, str) and (" " in path or not path) and not os.path.lexists(path):
        raise InputError(f"{path[:200]}: no such file or folder. From Python, texts go in a list.")
    return path


def items_of(given: object, name: str, kinds: tuple[type, ...] = (str,)) -> list[Any]:
    # A set has no order, and a table would give the names of its columns.
    if not isinstance(given, Iterable) or isinstance(given, Set | Mapping | bytes) or getattr(given, "ndim", 1) != 1:
        raise InputError(f"The {name} are a {type(given).__name__}. Give a list of texts, or the path of a file.")
    items = list(given)
    for place, item in enumerate(items):
        if not isinstance(item, kinds):
            raise InputError(f"{name}[{place}] is {item!r:.60}, which is no text. An empty report is ''.")
    return items


def _given_table(given: object, name: str) -> Table:
    if isinstance(given, Mapping):
        given = [
            {"id": str(key), "text": text} for key, text in zip(given, items_of(given.values(), name), strict=True)
        ]
    records = ({"text": one} if isinstance(one, str) else dict(one) for one in items_of(given, name, (str, Mapping)))
    return table_of(enumerate(records, 1), f"<{name}>")


def _with_index_named(table: Table) -> Table:
    """pandas leaves its index column without a name, and the index may be the ids."""
    if not (table.rows and table.header) or column_key(table.header[0]) or table.find("index"):
        return table
    positions = {"index": 0, **table.rows[0].positions}
    rows = [replace(row, positions=positions) for row in table.rows]
    return replace(table, header=("index", *table.header[1:]), rows=rows)


def _from_archive(path: Path, section: str) -> ReportFile:
    # With a folder of images named, none are looked for or unpacked.
    archive, _ = read_layout(path, path if path.is_dir() else path.parent, "", cache_root())
    if broken := [skipped.detail for skipped in archive.skipped if skipped.broken]:
        logger.warning("%s: %d studies cannot be read, and are left out (first: %s).", path, len(broken), broken[0])
    texts = plain_texts(((study.origin, study.text(section)) for study in archive.studies), str(path))
    reports = [
        Report(tidy(text), s.origin, {"id": [s.id], "images": s.images}, s.patient, split_named(s.split))
        for s, text in zip(archive.studies, texts, strict=True)
    ]
    account = f"{len(reports):,} studies in the {archive.layout} layout"
    return ReportFile(str(path), reports, account, ["id", "images"], is_manifest=True)


def _from_table(
    table: Table, path: str, role: str, section: str, named_texts: Sequence[str], named_ids: Sequence[str]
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
    chosen = table.spelt(named_ids)[:1]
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
    return ReportFile(path, reports, "; ".join(parts), ids, column, bool(split or images), bool(chosen))


def _is_annotation(table: Table, path: PathLike) -> bool:
    """R2Gen's `report` is the Findings alone."""
    return Path(path).suffix.lower() == ".json" and len(table.spelt(("report", "image_path", "split"))) == 3


def _section_texts(table: Table, column: str, section: str, are_whole: bool) -> tuple[list[str], int]:
    """Each cell's `section`, and how many characters lay outside it. A whole report's bare text is its Findings."""
    cells = [cell(row, column) for row in table.rows]
    if table.header[: len(_RUN_COLUMNS)] == _RUN_COLUMNS and section_of(column) == section:
        return cells, 0  # as the run scored them
    cells = plain_texts(zip((row.origin for row in table.rows), cells, strict=True), table.name)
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
    return next(iter(table.spelt(names)), "")


def _listed(columns: Sequence[str]) -> str:
    more = len(columns) - _MOST_COLUMNS_SHOWN
    return ", ".join(repr(name[:40]) for name in columns[:_MOST_COLUMNS_SHOWN]) + f" and {more} more" * (more > 0)
