"""CheXpert Plus: a row for each image, whose path alone names its study."""

import re
from dataclasses import replace

from cmas_jax.data.readers.columns import choose_columns
from cmas_jax.data.readers.manifest import cell, read_manifest
from cmas_jax.data.study import Archive
from cmas_jax.io.tables import Row, Table, column_key

COLUMNS = {
    "images": "path_to_image",
    "findings": "section_findings",
    "impression": "section_impression",
    "patient": "deid_patient_id",
}
_HISTORIES = ("section_clinical_history", "section_history")


def is_chexpert_plus(table: Table) -> bool:
    return all(map(table.find, COLUMNS.values())) and not table.find("id", "view")


def read_chexpert_plus(table: Table, named: dict[str, str]) -> Archive:
    """Most reports have no Findings, and the whole report must not stand in for them."""
    histories = [name for name in _HISTORIES if table.find(name) and "indication" not in named]
    made = {"id": _study_id, "view": _view}
    if histories and not table.find("indication"):
        made["indication"] = lambda row: "\n".join(filter(None, (cell(row, name) for name in histories)))
    header = (*made, *table.header)
    positions = {column_key(name): position for position, name in enumerate(header)}
    rows = [
        replace(row, cells=[*(make(row) for make in made.values()), *row.cells], positions=positions)
        for row in table.rows
    ]
    table = Table(table.name, header, rows)
    own = {"images": COLUMNS["images"], "patient": COLUMNS["patient"]} if named.get("report") else COLUMNS
    columns = choose_columns(table, {"report": "", **own, **named})
    archive = read_manifest(table, columns, derived=("frontal_lateral", "ap_pa", *histories))
    archive.layout = "chexpert_plus"
    archive.notes["columns"] += "; the id is the image's folder, and the view is 'frontal_lateral' and 'ap_pa'"
    return archive


def _study_id(row: Row) -> str:
    """'patient7_study2', for 'train/patient7/study2/view1_frontal.jpg'."""
    return "_".join(re.split(r"[/\\]", row[COLUMNS["images"]])[-3:-1])


def _view(row: Row) -> str:
    side, projection = cell(row, "frontal_lateral").casefold(), cell(row, "ap_pa").upper()
    return projection if side != "lateral" and projection in ("AP", "PA") else side
