"""R2Gen's annotation.json: a list of studies for each split."""

from dataclasses import replace
from pathlib import Path

from cmas_jax.data.splits import split_named
from cmas_jax.data.study import Archive, Skipped, Study
from cmas_jax.errors import InputError
from cmas_jax.io.grids import json_cell, parse_json
from cmas_jax.io.tables import column_key, read_text


def read_r2gen(path: Path) -> Archive:
    """Its reports are Findings alone. The MIMIC-CXR file names patients; IU X-Ray has one study a patient."""
    return _read(path)[0]


def _read(path: Path) -> tuple[Archive, list[str]]:
    """Also each entry's study in the original collection, since the MIMIC-CXR file has an entry for each image."""
    annotation = parse_json(read_text(path), str(path))
    lists = (
        {key: value for key, value in annotation.items() if isinstance(value, list)}
        if isinstance(annotation, dict)
        else {}
    )
    if not any(map(split_named, lists)):
        raise InputError(f'{path}: not an R2Gen annotation, which has a list under "train", "val" and "test".')
    archive, originals = Archive("r2gen"), []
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
            originals.append(fields.get("studyid") or _open_i_id(fields["id"]) or fields["id"])
    if len(set(originals)) < len(originals):
        archive.notes["rows"] = f"{len(originals):,} entries of {len(set(originals)):,} studies each count as a study"
    return archive, originals


def _open_i_id(r2gen_id: str) -> str:
    """'CXR2384' for 'CXR2384_IM-0942'. Other archives' ids give ''."""
    return r2gen_id.partition("_")[0] if r2gen_id.startswith("CXR") else ""


def apply_r2gen_split(archive: Archive, path: Path) -> None:
    """Gives the archive's studies the file's split, and leaves out those that it does not list."""
    listed, originals = _read(path)
    if listed.skipped:
        raise InputError.listing(f"{path}: cannot serve as a split.", [entry.detail for entry in listed.skipped])
    splits: dict[str, str] = {}
    original_of: dict[str, str] = {}
    for entry, original in zip(listed.studies, originals, strict=True):
        if splits.setdefault(original, entry.split) != entry.split:
            raise InputError(f"{entry.origin}: its study is also in the {splits[original]} split. Keep it in one.")
        original_of |= dict.fromkeys((entry.id, original, f"s{original}"), original)  # MIMIC-CXR's folders add the s
    studies, archive.studies = archive.studies, []
    for study in studies:
        if study.id in original_of:
            archive.studies.append(replace(study, split=splits[original_of[study.id]]))
        else:
            archive.skip(study, "not in the split file")
    if absent := len(splits.keys() - {original_of[study.id] for study in archive.studies}):
        archive.warnings.append(f"{absent:,} studies of the split file are not in the archive.")
    archive.notes["split"] = "from data.split_file, matched by the study's id"
    entry_ids = {entry.id for entry in listed.studies}
    if any(s.id not in entry_ids and not _open_i_id(s.id) for s in archive.studies):
        archive.warnings.append(
            f"The split file's {len(originals):,} images are matched by study_id. R2Gen scores each image, and this "
            "run each study, so its scores are not directly comparable with those published on that split."
        )
