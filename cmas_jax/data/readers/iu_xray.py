"""IU X-Ray in the three forms that it is shared in.

Open-i releases an XML file for each report, in a folder or a .tgz. Kaggle's copy has a table of reports and a table of
their images. R2Gen's annotation.json has a list of studies for each split, and is also used for MIMIC-CXR.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import ParseError

from defusedxml import DefusedXmlException, ElementTree

from cmas_jax.data.splits import split_named
from cmas_jax.data.study import SECTIONS, Archive, Skipped, Study
from cmas_jax.errors import InputError
from cmas_jax.io import limits
from cmas_jax.io.grids import json_cell, parse_json
from cmas_jax.io.tables import Row, cell, column_key, read_bytes, read_table, read_text
from cmas_jax.io.tarballs import tar_files

OPEN_I_REPORTS = "NLMCXR_reports.tgz"
OPEN_I_IMAGES = "NLMCXR_png.tgz"

KAGGLE_REPORTS = "indiana_reports.csv"
KAGGLE_PROJECTIONS = "indiana_projections.csv"


def read_open_i_files(paths: Iterable[Path]) -> Archive:
    archive = Archive("open_i")
    for path in paths:
        try:
            _add_report(archive, path.name, read_bytes(path, limits.MAX_REPORT_FILE_BYTES))
        except InputError as error:
            archive.skipped.append(Skipped(path.name, "unreadable report", str(error), broken=True))
    return _in_order(archive)


def read_open_i_tar(path: Path) -> Archive:
    archive = Archive("open_i")
    for name, content in tar_files(path, limits.MAX_REPORT_FILE_BYTES, limits.MAX_TABLE_BYTES):
        if name.suffix.lower() == ".xml":
            _add_report(archive, name.name, content)
        elif name.suffix.lower() == ".png" and not archive.studies:
            raise InputError(
                f"{path}: holds images. Name {OPEN_I_REPORTS} as the archive, and this file as its images."
            )
    if not archive.studies and not archive.skipped:
        raise InputError(f"{path}: holds no Open-i XML reports. Unpack any other archive, and name its folder.")
    return _in_order(archive)


def _in_order(archive: Archive) -> Archive:
    archive.studies.sort(key=lambda study: (len(study.id), study.id))
    return archive


def _add_report(archive: Archive, name: str, content: bytes) -> None:
    def refuse(cause: str) -> None:
        archive.skipped.append(Skipped(name, "unreadable report", f"{name}: {cause}", broken=True))

    try:
        root = ElementTree.fromstring(content)
    except DefusedXmlException:
        return refuse("declares XML entities, which are not expanded")
    except (ParseError, ValueError, LookupError) as error:
        return refuse(f"not valid XML ({error})")
    identity = root.find("uId")
    if identity is None or not (study_id := identity.get("id", "").strip()):
        return refuse("not an Open-i report, since it has no uId")
    sections = {node.get("Label", "").lower(): "".join(node.itertext()) for node in root.iter("AbstractText")}
    length = sum(map(len, sections.values()))
    archive.cuts[study_id] = (length, length - sum(len(sections.get(section, "")) for section in SECTIONS))
    return archive.studies.append(
        Study(
            id=study_id,
            patient=study_id,  # the collection holds one study of each patient
            images=tuple(f"{image.get('id')}.png" for image in root.iter("parentImage")),
            findings=sections.get("findings", ""),
            impression=sections.get("impression", ""),
            tags=tuple(tag for node in root.iterfind("MeSH/major") if (tag := (node.text or "").strip())),
            origin=name,
            indication=sections.get("indication", ""),
        )
    )


def read_kaggle(folder: Path) -> Archive:
    """Ids take Open-i's form, so that an R2Gen split applies."""
    reports = read_table(folder / KAGGLE_REPORTS, ("uid", "MeSH", "findings", "impression"))
    projections = read_table(folder / KAGGLE_PROJECTIONS, ("uid", "filename", "projection"))
    for table, columns in ((reports, ("uid", "findings", "impression")), (projections, ("uid", "filename"))):
        for column in columns:
            table.require(column)
    images: dict[str, list[Row]] = defaultdict(list)
    for row in projections.rows:
        images[row["uid"]].append(row)
    archive = Archive("kaggle_indiana")
    archive.notes["rows"] = "reports and projections are joined by 'uid'"
    for row in reports.rows:
        study_id, listed = f"CXR{row['uid']}", images.get(row["uid"], [])
        tags = tuple(tag.strip() for tag in row["MeSH"].split(";") if tag.strip())
        archive.studies.append(
            Study(
                id=study_id,
                patient=study_id,
                images=tuple(image["filename"] for image in listed),
                findings=cell(row, "findings"),
                impression=cell(row, "impression"),
                views=tuple(image["projection"] for image in listed),
                tags=tags if reports.find("MeSH") else None,
                origin=row.origin,
                indication=cell(row, "indication"),
            )
        )
    for uid in sorted(images.keys() - {row["uid"] for row in reports.rows}):
        archive.skipped.append(Skipped(f"CXR{uid}", "has no report", f"{images[uid][0].origin}: has no report"))
    return archive


def read_r2gen(text: str, path: Path) -> Archive:
    """Its reports are Findings alone. The MIMIC-CXR file names patients; IU X-Ray has one study a patient."""
    return _read_annotation(text, path)[0]


def _read_annotation(text: str, path: Path) -> tuple[Archive, list[str]]:
    """Also each entry's study in the original collection, since the MIMIC-CXR file has an entry for each image."""
    annotation = parse_json(text, str(path))
    items = annotation.items() if isinstance(annotation, dict) else ()
    lists = {key: value for key, value in items if isinstance(value, list)}
    if not any(map(split_named, lists)):
        raise InputError(f'{path}: not an R2Gen annotation, which has a list under "train", "val" and "test".')
    archive, originals = Archive("r2gen"), []
    for split, entries in lists.items():
        for number, entry in enumerate(entries, 1):
            origin = f"{path.name}, {split} entry {number}"
            items = entry.items() if isinstance(entry, dict) else ()
            fields = {column_key(key): json_cell(value) for key, value in items}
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
    listed, originals = _read_annotation(read_text(path), path)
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
