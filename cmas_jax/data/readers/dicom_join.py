"""A table of reports, joined to a tree of DICOM files by study UID or accession number."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from cmas_jax.data.image_files import walk_files
from cmas_jax.data.readers.column_account import account_for_columns
from cmas_jax.data.readers.columns import ADVICE, Columns
from cmas_jax.data.readers.manifest import cell, row_study
from cmas_jax.data.study import Archive, Skipped
from cmas_jax.errors import InputError
from cmas_jax.images.dicom import DicomIdentity, is_dicom, read_identity
from cmas_jax.io.tables import Table


def read_dicom_join(table: Table, columns: Columns, root: Path) -> Archive:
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
        if (study := row_study(row, columns, archive)) is None:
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
