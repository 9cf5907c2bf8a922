"""MIMIC-CXR-JPG: a split table, a metadata table, and files/pNN/pSUBJECT/sSTUDY with a .txt report beside it."""

from collections import defaultdict
from pathlib import Path

from cmas_jax.data.readers.manifest import cell
from cmas_jax.data.readers.report_files import add_with_report
from cmas_jax.data.study import Archive, Study
from cmas_jax.errors import InputError
from cmas_jax.io.tables import Row, Table, read_table

_SPLIT_COLUMNS = ("dicom_id", "study_id", "subject_id", "split")


def mimic_table(folder: Path, kind: str) -> Path | None:
    return min(
        (path for suffix in ("csv", "csv.gz") for path in folder.glob(f"mimic-cxr-*{kind}.{suffix}")), default=None
    )


def read_mimic(folder: Path) -> Archive:
    archive = Archive("mimic_cxr")
    images: dict[str, list[Row]] = defaultdict(list)
    for row in _read(folder, "split", _SPLIT_COLUMNS).rows:
        images[row["study_id"]].append(row)
    views = {
        row["dicom_id"]: cell(row, "ViewPosition") or cell(row, "ViewCodeSequence_CodeMeaning")
        for row in _read(folder, "metadata", ("dicom_id", "ViewPosition")).rows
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


def _read(folder: Path, kind: str, columns: tuple[str, ...]) -> Table:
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
