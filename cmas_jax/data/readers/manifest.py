"""A table of reports with a row for each study or for each image, which lists its images or is joined to DICOMs."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cmas_jax.data.image_files import walk_files
from cmas_jax.data.readers.columns import ADVICE, NIH_FINDINGS, NIH_TAGS, Columns, account_for_columns, label_in
from cmas_jax.data.readers.report_files import cut_and_count
from cmas_jax.data.splits import split_named
from cmas_jax.data.study import Archive, Skipped, Study
from cmas_jax.errors import InputError
from cmas_jax.images.dicom import DicomIdentity, is_dicom, read_identity
from cmas_jax.io import limits
from cmas_jax.io.tables import Row, Table, cell, split_list
from cmas_jax.metrics.tags import tag_name

_ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)
_SHARED_FIELDS = ("patient", "findings", "impression", "split")


def read_manifest(table: Table, columns: Columns, derived: Sequence[str] = ()) -> Archive:
    archive = Archive("manifest")
    account_for_columns(table, columns, archive, derived)
    latest: dict[str, int] = {}
    for row in table.rows:
        study = _row_study(row, columns, archive)
        if study is None:
            continue
        if study.id in latest and (merged := _merged(archive.studies[latest[study.id]], study)):
            archive.studies[latest[study.id]] = merged
        else:  # a second study of this id is reported as a duplicate
            latest[study.id] = len(archive.studies)
            archive.studies.append(study)
    key = _id_field(columns) or "list of images"
    archive.notes["rows"] = f"{len(table.rows):,} give {len(latest):,} studies, one for each {key}"
    return archive


def _id_field(columns: dict[str, str]) -> str:
    return next((field for field in ("id", "accession", "study_uid") if columns[field]), "")


def _row_study(row: Row, columns: Columns, archive: Archive) -> Study | None:
    """The study of one row. A row that gives none is added to the archive's skipped studies."""
    values = {field: cell(row, column) if column else "" for field, column in columns.items()}
    images = tuple(filter(None, split_list(values["images"])))
    id_field = _id_field(columns)
    study_id = values[id_field] if id_field else "|".join(images).replace("\\", "/")
    findings, impression, indication = values["findings"], values["impression"], values["indication"]
    if len(report := values["report"]) > limits.MAX_REPORT_CHARACTERS:
        findings = findings or report
    elif report:
        cut_findings, cut_impression, cut_indication = cut_and_count(report, study_id, archive)
        indication = indication or cut_indication
        if not findings:
            findings, impression = cut_findings, impression or cut_impression
        elif not impression:  # a row with Findings of its own takes nothing from the whole report
            length, unused = archive.cuts[study_id]
            archive.cuts[study_id] = (length, unused + len(cut_impression))
    if not study_id:  # with neither image nor text it is a footer or a note, not a study
        broken = bool(images or (id_field and (findings or impression)))
        archive.skipped.append(Skipped(f"row {row.number}", "has no id", f"{row.origin}: has no id", broken))
        return None
    views = split_list(values["view"])
    study = Study(
        id=study_id,
        patient=values["patient"],
        images=images,
        findings=findings,
        impression=impression,
        split=split_named(values["split"]) or values["split"],
        views=tuple(views) if len(views) == len(images) else (),
        tags=tuple(filter(None, split_list(values["tags"].casefold()))) if columns["tags"] else None,
        origin=row.origin,
        indication=indication,
    )
    if not (findings or impression):
        study = _with_labels(study, row, columns)
    if rounded := next(filter(_ROUNDED_NUMBER.fullmatch, (study.id, study.patient)), None):
        cause = f"a spreadsheet rounded the id {rounded}. Export the column again, as text"
        archive.skip(study, "id was rounded", cause, broken=True)
    elif images and len(views) > 1 and not study.views:
        archive.skip(study, "views do not match images", f"{len(views)} views for {len(images)} images", broken=True)
    else:
        return study
    return None


def _with_labels(study: Study, row: Row, columns: Columns) -> Study:
    """As in CheXpert, a blank is a finding that the report did not mention, and so absent. Uncertain is unknown."""
    if columns["tags"] == NIH_TAGS:
        return replace(study, labelled=NIH_FINDINGS) if study.tags else replace(study, tags=None)  # not "No Finding"
    is_blank = not any(cell(row, name) for name in (*columns.conditions, "No Finding"))
    if not columns.conditions or (is_blank and columns.has_text):  # among reports, a blank row is missing data
        return study
    labels = {name: label_in(row, name) for name in columns.conditions}
    doubted = {tag_name(name) for name, label in labels.items() if label == -1}  # and what is scored as one with it
    labelled = tuple(name for name in labels if tag_name(name) not in doubted)
    return replace(study, tags=tuple(name for name, label in labels.items() if label == 1), labelled=labelled)


def _merged(first: Study, other: Study) -> Study | None:
    """One study from two rows, if they list different images and contradict each other in nothing."""
    pairs = {field: (getattr(first, field), getattr(other, field)) for field in _SHARED_FIELDS}
    if any(one and two and one.split() != two.split() for one, two in pairs.values()):
        return None
    if set(first.images) & set(other.images) or len(first.images) >= limits.MAX_STUDY_IMAGES:
        return None
    views = tuple(view for study in (first, other) for view in study.views or ("",) * len(study.images))
    indication = first.indication if other.indication in first.indication else f"{first.indication}\n{other.indication}"
    return replace(
        first,
        images=first.images + other.images,
        views=views if any(views) else (),
        tags=None if first.tags is None else tuple(dict.fromkeys(first.tags + (other.tags or ()))),
        indication=indication,
        **{field: one or two for field, (one, two) in pairs.items()},
    )


def read_dicom_join(table: Table, columns: Columns, root: Path) -> Archive:
    """A table without images, joined to a tree of DICOM files by study UID or accession number."""
    archive = Archive("dicom_join")
    keys = [columns[field] for field in ("study_uid", "accession") if columns[field]] or [columns["id"]]
    identities = _read_headers(root, archive) if any(keys) else {}
    if not identities:
        raise InputError(
            f"{table.name}: has no 'images' column, and no accession numbers or UIDs of DICOM files under {root}. "
            f"Name the DICOM folder with data.images (--images). {ADVICE}"
        )
    account_for_columns(table, columns, archive)
    archive.headers = {str(path): identity for path, identity in identities.items()}
    files: dict[str, list[Path]] = defaultdict(list)
    padded: dict[str, set[str]] = defaultdict(set)
    for path, identity in identities.items():
        for key in {identity.study_uid, identity.accession} - {""}:
            files[key].append(path)
        padded[identity.accession.lstrip("0")].add(identity.accession)
    used: set[Path] = set()
    mended = 0
    for row in table.rows:
        if (study := _row_study(row, columns, archive)) is None:
            continue
        names = [name for column in keys if (name := cell(row, column))]
        exact = any(name in files for name in names)
        # A spreadsheet drops the leading zeros of an accession number.
        names += [min(padded[name]) for name in names if len(padded.get(name, ())) == 1]
        paths = next((files[name] for name in names if name in files), [])
        used.update(paths)
        mended += bool(paths) and not exact
        patients = {identities[path].patient for path in paths} - {""}
        if not paths:
            archive.skip(study, "report matches no DICOM file")
        elif len(patients) > 1:
            archive.skip(study, "images are of several patients", broken=True)
        else:
            views = tuple(identities[path].view for path in paths)
            patient = min(patients, default=study.patient)
            archive.studies.append(replace(study, patient=patient, images=tuple(map(str, paths)), views=views))
    archive.notes["files"] = (
        f"{len(used):,} joined by {' or '.join(map(repr, keys))} to DICOMs' accession numbers and study UIDs"
        + f"; for {mended:,} rows, only with leading zeros added" * bool(mended)
    )
    _list_unmatched({path: identity for path, identity in identities.items() if path not in used}, archive)
    return archive


def _read_headers(root: Path, archive: Archive) -> dict[Path, DicomIdentity]:
    identities = {}
    for path in walk_files(root):
        try:
            if is_dicom(path):
                if (identity := read_identity(path)).is_image:
                    identities[path] = identity
            elif path.suffix.lower() == ".dcm":
                raise InputError(f"{path}: not a DICOM file. Export it again.")
        except InputError as error:
            archive.skipped.append(Skipped(path.relative_to(root).as_posix(), "unreadable image", str(error), True))
    return identities


def _list_unmatched(identities: dict[Path, DicomIdentity], archive: Archive) -> None:
    studies: dict[str, Path] = {}
    for path, identity in identities.items():
        studies.setdefault(identity.accession or identity.study_uid or path.name, path)
    reason = "DICOM study matches no report"
    archive.skipped += [Skipped(name, reason, f"{path}: {reason}") for name, path in studies.items()]
