"""Which image files make up each study to report on."""

import logging
import os
from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cmas_jax.config.schema import DataConfig
from cmas_jax.data.image_files import IMAGE_SUFFIXES, walk_files
from cmas_jax.data.radiographs import reasons_to_leave_out
from cmas_jax.data.study import Study
from cmas_jax.data.views import parse_views, select_views
from cmas_jax.errors import InputError
from cmas_jax.images.decoding import check_image_file
from cmas_jax.images.dicom import DicomIdentity, is_dicom, read_identity
from cmas_jax.io.files import PathLike

_logger = logging.getLogger(__name__)


class StudyFiles(NamedTuple):
    id: str
    images: tuple[str, ...]  # those that the model sees, in its order
    warnings: tuple[str, ...] = ()


class _Image(NamedTuple):
    path: str
    header: DicomIdentity | None = None
    study_uid: str = ""


def find_studies(
    items: Sequence[str | list[str]], config: DataConfig, one_study: bool, held: Container[str] = ()
) -> tuple[list[StudyFiles], list[str]]:
    """The studies, and every problem met. Each item is a study, but a folder's DICOMs are grouped by study UID.

    `held` are the names of images in memory.
    """
    groups: list[list[_Image]] = []
    problems: list[str] = []

    def studies_in(path: str) -> list[list[_Image]]:
        if path in held:
            return [[_Image(path)]]
        try:
            return _in_folder(Path(path), problems) if os.path.isdir(path) else [[_named(path)]]  # noqa: PTH112 (Path.is_dir can raise)
        except InputError as error:
            problems.append(str(error))
            return []

    seen = set()
    for item in items:
        if not isinstance(item, str):
            groups.append([image for path in dict.fromkeys(item) for group in studies_in(path) for image in group])
        elif item not in seen:
            seen.add(item)
            groups += studies_in(item)
    if one_study and groups:
        groups = [[image for group in groups for image in group]]
    studies, left_out = [], []
    for group in groups:
        reasons = reasons_to_leave_out([image.header for image in group], config.any_dicom)
        pairs = list(zip(group, reasons, strict=True))
        unfit = [f"{image.path}: left out, as it {reason}." for image, reason in pairs if reason]
        if kept := [image for image, reason in pairs if not reason]:
            studies.append(_as_in_training(kept, config, unfit))
        elif unfit:
            left_out.append(unfit[0] + f" So are {len(unfit) - 1:,} more of its study." * (len(unfit) > 1))
    if not studies:
        return [], [*problems, *left_out]
    for line in left_out:
        _logger.warning("%s", line)
    if left_out:
        _logger.warning("Studies that get no report, as they have no chest radiograph: %d.", len(left_out))
    return studies, problems


def _named(path: PathLike) -> _Image:
    check_image_file(Path(path))  # here, since a surplus view is never decoded
    header = read_identity(path) if is_dicom(path) else None
    return _Image(os.fspath(path), header if header and header.is_image else None)  # decoding refuses the latter


def _in_folder(folder: Path, problems: list[str]) -> list[list[_Image]]:
    groups: dict[str, list[_Image]] = {}
    others, known_problems = [], len(problems)
    for path in walk_files(folder):
        try:
            identity = read_identity(path) if is_dicom(path) else None
        except InputError as error:
            problems.append(str(error))
            continue
        if identity and identity.is_image:
            image = _Image(str(path), identity, identity.study_uid)
            groups.setdefault(image.study_uid or image.path, []).append(image)
        elif not identity and path.suffix.lower() in IMAGE_SUFFIXES:
            groups[str(path)] = [_Image(str(path))]
        else:
            others.append(path.name)
    if not groups and len(problems) == known_problems:
        raise InputError(f"{folder}: holds no PNG, JPEG, TIFF or DICOM image.")
    if others:
        _logger.warning("%s: files that hold no image are left out: %d, such as %s.", folder, len(others), others[0])
    return list(groups.values())


def _as_in_training(images: Sequence[_Image], config: DataConfig, warnings: list[str]) -> StudyFiles:
    """Frontal views come first, and the run's `data.views` and `data.max_views` apply."""
    first, wanted = images[0], parse_views(config.views)
    headers = {image.path: image.header for image in images if image.header}
    # A pseudonym needs the training machine's secret, and could not be traced to its files. So no UID is given at all.
    name = first.study_uid if first.study_uid and not config.pseudonymise else first.path
    views = tuple(image.header.view if image.header else "" for image in images)
    study = Study(name, "", tuple(image.path for image in images), views=views)
    study = select_views(study, frozenset())
    if wanted and all(study.views):
        selected = select_views(study, wanted)
        if not selected.images:
            warnings.append(
                f"{name}: the run was trained on other views ({config.views}). Its report may mean nothing."
            )
        else:
            unwanted = (path for path in study.images if path not in selected.images)
            warnings += [f"{path}: left out, as the run's data.views is {config.views!r}." for path in unwanted]
            study = replace(study, images=selected.images)
    most = config.max_views
    warnings += [f"{path}: left out, as the run's data.max_views is {most}." for path in study.images[most:]]
    for path in filter(headers.__contains__, study.images[:most]):
        warnings += [f"{path}: {caveat}." for caveat in headers[path].caveats]
    return StudyFiles(name, study.images[:most], tuple(warnings))
