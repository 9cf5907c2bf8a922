"""R2Gen's annotation.json: a list of studies for each split."""

from dataclasses import replace
from pathlib import Path

from cmas_jax.data.grids import json_cell, parse_json
from cmas_jax.data.splits import split_named
from cmas_jax.data.study import Archive, Skipped, Study
from cmas_jax.data.tables import column_key, read_text
from cmas_jax.errors import InputError


def read_r2gen(path: Path) -> Archive:
    """Its reports are Findings alone. The MIMIC-CXR file names patients; IU X-Ray has one study a patient."""
    annotation = parse_json(read_text(path), str(path))
    lists = (
        {key: value for key, value in annotation.items() if isinstance(value, list)}
        if isinstance(annotation, dict)
        else {}
    )
    if not any(map(split_named, lists)):
        raise InputError(f'{path}: not an R2Gen annotation, which has a list under "train", "val" and "test".')
    archive = Archive("r2gen")
    for split, entries in lists.items():
        for number, entry in enumerate(entries, 1):
            origin = f"{path.name}, {split} entry {number}"
            fields = (
                {column_key(key): json_cell(value) for key, value in entry.items()} if isinstance(entry, dict) else {}
            )
            if not fields.get("id") or not {"report", "imagepath"} <= fields.keys():
                detail = f'{origin}: needs "id", "report" and "image_path"'
                archive.skipped.append(Skipped(fields.get("id") or origin, "incomplete entry", detail, broken=True))
                continue
            images = tuple(filter(None, fields["imagepath"].split("|")))
            patient = fields.get("subjectid") or _open_i_id(fields["id"])
            archive.studies.append(Study(fields["id"], patient, images, fields["report"], split=split, origin=origin))
    return archive


def _open_i_id(r2gen_id: str) -> str:
    """'CXR2384' for 'CXR2384_IM-0942'. Other archives' ids give ''."""
    return r2gen_id.partition("_")[0] if r2gen_id.startswith("CXR") else ""


def apply_r2gen_split(archive: Archive, path: Path) -> None:
    """Gives the archive's studies the file's split, and leaves out those that it does not list."""
    listed = read_r2gen(path)
    if listed.skipped:
        raise InputError.listing(f"{path}: cannot serve as a split.", [entry.detail for entry in listed.skipped])
    splits = {name: study.split for study in listed.studies for name in (study.id, _open_i_id(study.id))}
    studies, archive.studies = archive.studies, []
    for study in studies:
        if study.id in splits:
            archive.studies.append(replace(study, split=splits[study.id]))
        else:
            archive.skip(study, "not in the split file")
    present = {study.id for study in archive.studies}
    if absent := sum(not {study.id, _open_i_id(study.id)} & present for study in listed.studies):
        archive.warnings.append(f"{absent:,} studies of the split file are not in the archive.")
