"""The large public sets: MIMIC-CXR-JPG and CheXpert Plus, and CheXpert and ChestX-ray14, which have only labels."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from cmas_jax.data.image_files import ImageFinder
from cmas_jax.data.readers.columns import choose_columns
from cmas_jax.data.readers.manifest import read_manifest
from cmas_jax.data.readers.report_files import add_with_report
from cmas_jax.data.study import SECTIONS, Archive, Study
from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike, is_remote
from cmas_jax.io.tables import Row, Table, cell, column_key, read_table

_logger = logging.getLogger(__name__)

_MIMIC_COLUMNS = ("dicom_id", "study_id", "subject_id", "split")

CHEXPERT_COLUMNS = {
    "images": "path_to_image",
    "findings": "section_findings",
    "impression": "section_impression",
    "patient": "deid_patient_id",
}
_CHEXPERT_HISTORIES = ("section_clinical_history", "section_history")

_NIH_COLUMNS = ("Image Index", "Finding Labels", "Patient ID")


def mimic_table(folder: Path, kind: str) -> Path | None:
    return min(
        (path for suffix in ("csv", "csv.gz") for path in folder.glob(f"mimic-cxr-*{kind}.{suffix}")), default=None
    )


def read_mimic(folder: Path) -> Archive:
    """A split table, a metadata table, and files/pNN/pSUBJECT/sSTUDY with a .txt report beside it."""
    archive = Archive("mimic_cxr")
    images: dict[str, list[Row]] = defaultdict(list)
    for row in _read_mimic_table(folder, "split", _MIMIC_COLUMNS).rows:
        images[row["study_id"]].append(row)
    views = {
        row["dicom_id"]: cell(row, "ViewPosition") or cell(row, "ViewCodeSequence_CodeMeaning")
        for row in _read_mimic_table(folder, "metadata", ("dicom_id", "ViewPosition")).rows
    }
    archive.notes["rows"] = "joined by 'study_id'; the view is 'ViewPosition', or else the view code's meaning"
    reports = _reports_folder(folder)
    for study_id, rows in images.items():
        subject = rows[0]["subject_id"]
        place = f"files/p{subject[:2]}/p{subject}/s{study_id}"
        study = Study(
            id=study_id,
            patient=subject,
            images=tuple(f"{place}/{row['dicom_id']}.jpg" for row in rows),
            split=rows[0]["split"],
            views=tuple(views.get(row["dicom_id"], "") for row in rows),
            origin=rows[0].origin,
        )
        if len({(row["subject_id"], row["split"]) for row in rows}) > 1:
            archive.skip(study, "rows disagree", "the study's rows name several patients or splits", broken=True)
        else:
            add_with_report(archive, study, reports / f"{place}.txt")
    return archive


def _read_mimic_table(folder: Path, kind: str, columns: tuple[str, ...]) -> Table:
    path = mimic_table(folder, kind)
    if path is None:
        raise InputError(f"{folder}: MIMIC-CXR-JPG needs mimic-cxr-2.0.0-{kind}.csv.gz here.")
    table = read_table(path, columns)
    for column in columns:
        table.require(column)
    return table


def _reports_folder(folder: Path) -> Path:
    for candidate in (folder / "mimic-cxr-reports", folder / "reports", folder):
        if next(candidate.glob("files/p*/p*/s*.txt"), None):
            return candidate
    raise InputError(f"{folder}: holds no reports. Unpack mimic-cxr-reports.zip, from MIMIC-CXR, in this folder.")


def is_chexpert_plus(table: Table) -> bool:
    return all(map(table.find, CHEXPERT_COLUMNS.values())) and not table.find("id", "view")


def read_chexpert_plus(table: Table, named: dict[str, str]) -> Archive:
    """A row for each image, whose path alone names its study.

    Most reports have no Findings, and the whole report must not stand in for them.
    """
    table, mended = _one_text_a_study(table)
    histories = [name for name in _CHEXPERT_HISTORIES if table.find(name) and "indication" not in named]
    made = {"id": _study_id, "view": _view}
    if histories and not table.find("indication"):
        made["indication"] = lambda row: "\n".join(filter(None, (cell(row, name) for name in histories)))
    table = _with_columns(table, made)
    own = {field: name for field, name in CHEXPERT_COLUMNS.items() if not (named.get("report") and field in SECTIONS)}
    columns = choose_columns(table, {"report": "", **own, **named})
    archive = read_manifest(table, columns, derived=("frontal_lateral", "ap_pa", *histories))
    archive.layout = "chexpert_plus"
    archive.notes["columns"] += "; the id is the image's folder, and the view is 'frontal_lateral' and 'ap_pa'"
    archive.warnings += mended
    return archive


def is_chexpert(table: Table) -> bool:
    return all(map(table.find, ("Path", "Frontal/Lateral", "No Finding"))) and not table.find("id", "view", "patient")


def read_chexpert(table: Table, named: dict[str, str]) -> Archive:
    """CheXpert's own train.csv or valid.csv, whose paths alone name the study and the patient."""
    made = {"id": _study_id, "patient": lambda row: _study_id(row).partition("_")[0], "view": _view}
    table = _with_columns(table, made)
    archive = read_manifest(table, choose_columns(table, named), derived=("frontal_lateral", "ap_pa"))
    archive.layout = "chexpert"
    return archive


def _with_columns(table: Table, made: Mapping[str, Callable[[Row], str]]) -> Table:
    header = (*made, *table.header)
    positions = {column_key(name): position for position, name in enumerate(header) if column_key(name)}
    rows = [
        replace(row, cells=[*(make(row) for make in made.values()), *row.cells], positions=positions)
        for row in table.rows
    ]
    return Table(table.name, header, rows)


def _one_text_a_study(table: Table) -> tuple[Table, list[str]]:
    """Rows were de-identified one by one, so a study's may differ in their dates. Also says what was changed."""
    places = [n for n, name in enumerate(map(column_key, table.header)) if name.startswith(("section", "report"))]
    findings = list(map(column_key, table.header)).index(column_key(CHEXPERT_COLUMNS["findings"]))
    frontal_first = sorted(table.rows, key=lambda row: _view(row) == "lateral")
    sources = {_study_id(row): row for row in reversed(frontal_first)}
    rows, differing, emptied = [], set(), set()
    for row in table.rows:
        study = _study_id(row)
        cells, source = ([*own.cells, *[""] * (len(table.header) - len(own.cells))] for own in (row, sources[study]))
        for place in places:
            if cells[place] != source[place]:
                differing.add(study)
            cells[place] = source[place] or cells[place]
        if cells[findings].casefold() == "and":  # what is left of the heading "FINDINGS AND IMPRESSION"
            cells[findings] = ""
            emptied.add(study)
        rows.append(replace(row, cells=cells))
    notes = [f"{len(differing):,} studies' rows differ in their text. The frontal row's is used."] * bool(differing)
    notes += [f'{len(emptied):,} studies\' Findings are just "AND", and count as empty.'] * bool(emptied)
    return replace(table, rows=rows), notes


def _study_id(row: Row) -> str:
    """'patient7_study2', for 'train/patient7/study2/view1_frontal.jpg'."""
    return "_".join(re.split(r"[/\\]", row[CHEXPERT_COLUMNS["images"]] or row["Path"])[-3:-1])


def _view(row: Row) -> str:
    side, projection = cell(row, "frontal_lateral").casefold(), cell(row, "ap_pa").upper()
    return projection if side != "lateral" and projection in ("AP", "PA") else side


def read_chestxray14(table: PathLike, images_folder: PathLike) -> list[Study]:
    """One study for each row whose image is present. Its id is the file's stem, and 'No Finding' gives no tags."""
    for path in filter(is_remote, (table, images_folder)):
        raise InputError(f"{path}: ChestX-ray14 is not read from a bucket. Copy it to a disk, or mount the bucket.")
    entries = read_table(Path(table).expanduser(), (*_NIH_COLUMNS, "View Position"))
    for column in _NIH_COLUMNS:
        entries.require(column, advice="Name ChestX-ray14's Data_Entry table.")
    if blank := [row.origin for row in entries.rows if not all(row[column] for column in _NIH_COLUMNS)]:
        raise InputError.listing(f"{table}: rows lack an image, a label or a patient.", blank)
    paths = ImageFinder(Path(images_folder).expanduser(), moved=True).find_all(r["Image Index"] for r in entries.rows)
    studies = []
    for row in entries.rows:
        stem = Path(row["Image Index"]).stem
        if image := paths[row["Image Index"]]:
            labels = (label.strip() for label in row["Finding Labels"].split("|"))
            tags = tuple(label for label in labels if label and label.casefold() != "no finding")
            views = (row["View Position"],)
            studies.append(Study(stem, row["Patient ID"], (image,), views=views, tags=tags, origin=row.origin))
    if not studies:
        raise InputError(f"{table}: none of its {len(entries.rows):,} images is under {images_folder}.")
    if absent := len(entries.rows) - len(studies):
        _logger.warning(
            "%s: %d of %d rows are left out: no image under %s.", table, absent, len(entries.rows), images_folder
        )
    return studies
