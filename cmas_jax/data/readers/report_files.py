"""Whole reports, in a cell or in text files of their own, and the layout in which each lies beside its images."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from cmas_jax.data.image_files import PICTURE_SUFFIXES
from cmas_jax.data.study import Archive, Skipped, Study
from cmas_jax.errors import InputError
from cmas_jax.images.dicom import is_dicom, read_identity
from cmas_jax.io import limits
from cmas_jax.io.tables import read_text
from cmas_jax.text.markup import plain_prose
from cmas_jax.text.sections import cut_report

_KIND_OF_FILE = re.compile(r"(?:report|text|txt|image|img|png|jpe?g|dicom|dcm)s?|报告|图像|图片", re.IGNORECASE)


def cut_and_count(report: str, study_id: str, archive: Archive) -> tuple[str, str, str]:
    """Findings, Impression and the indication. The archive keeps count of the rest, and of any markup."""
    prose = plain_prose(report)
    if prose.unreadable:  # left whole, so that its study is refused for it
        archive.cuts[study_id] = (len(report), 0)
        return report, "", ""
    findings, impression, left_out, _, indication = cut_report(prose.text)
    left_out += max(len(report) - len(prose.text), 0)
    archive.cuts[study_id] = (len(findings) + len(impression) + left_out, left_out)
    return findings, impression, indication


def add_with_report(archive: Archive, study: Study, path: Path) -> None:
    """Adds the study with the file's sections, or lists it as broken."""
    try:
        findings, impression, indication = cut_and_count(
            read_text(path, limits.MAX_REPORT_FILE_BYTES), study.id, archive
        )
    except InputError as error:
        archive.skip(study, "unreadable report", str(error), broken=True)
    else:
        archive.studies.append(replace(study, findings=findings, impression=impression, indication=indication))


def read_paired_files(root: Path, reports: Iterable[Path], image_root: Path, candidates: Iterable[Path]) -> Archive:
    """'a/7.txt' describes 'a/7.png', or each image in 'a/7/', or else the only image named '7', but not 'b/7.png'."""
    texts = {path.relative_to(root).with_suffix("").as_posix(): path for path in reports}
    by_name: dict[str, list[str]] = defaultdict(list)
    for name in texts:
        by_name[name.rpartition("/")[2]].append(name)
    archive = Archive("paired_files")
    images: dict[str, list[Path]] = defaultdict(list)
    strays: dict[str, list[Path]] = defaultdict(list)
    for path in candidates:
        has_suffix = path.suffix.lower() in PICTURE_SUFFIXES
        if path.suffix.lower() == ".txt" or not (has_suffix or is_dicom(path)):
            continue
        relative = path.relative_to(image_root)
        bare = relative.with_suffix("") if has_suffix else relative
        if owner := next((key for key in (bare.as_posix(), bare.parent.as_posix()) if key in texts), None):
            images[owner].append(path)
        else:
            strays[bare.name].append(path)
    beside = len(images)
    report_folders = _own_folders(texts.values())
    image_folders = _own_folders(path for paths in (*images.values(), *strays.values()) for path in paths)
    for stem, paths in strays.items():
        owners = by_name.get(stem, [])
        if len(paths) == len(owners) == 1 and owners[0] not in images:
            one, other = report_folders[texts[owners[0]]], image_folders[paths[0]]
            if one <= other or other <= one:
                images[owners[0]] = paths
                continue
        for path in paths:
            shown = path.relative_to(image_root).as_posix()
            archive.skipped.append(Skipped(shown, "has no report", f"{shown}: has no report of the same name"))
    for name, report in texts.items():
        _add_study(archive, name, report, images.get(name, []))
    archive.notes["files"] = (
        f"{beside:,} reports have images of their own path, and {len(images) - beside:,} one of their name elsewhere"
    )
    return archive


def _own_folders(paths: Iterable[Path]) -> dict[Path, set[str]]:
    """The folders that could name each file's patient: those that neither hold all the files nor name their kind."""
    folders = {path: {name for name in path.parent.parts if not _KIND_OF_FILE.fullmatch(name)} for path in paths}
    common = set.intersection(*folders.values()) if folders else set()
    return {path: names - common for path, names in folders.items()}


def _add_study(archive: Archive, name: str, report: Path, images: list[Path]) -> None:
    origin = f"{name}{report.suffix}"
    try:
        headers = {path: read_identity(path) if is_dicom(path) else None for path in images}
    except InputError as error:
        archive.skipped.append(Skipped(name, "unreadable image", str(error), broken=True))
        return
    images = [path for path, header in headers.items() if header is None or header.is_image]
    archive.headers |= {str(path): header for path, header in headers.items() if header}
    identities = [headers[path] for path in images]
    patient = next((identity.patient for identity in identities if identity), "")
    views = tuple(identity.view if identity else "" for identity in identities)
    study = Study(name, patient, tuple(map(str, images)), views=views if any(views) else (), origin=origin)
    add_with_report(archive, study, report)
