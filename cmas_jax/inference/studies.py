"""Which image files make up each study to report on."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cmas_jax.data.dicom import is_dicom, read_identity
from cmas_jax.data.image_files import PICTURE_SUFFIXES
from cmas_jax.errors import InputError
from cmas_jax.files import PathLike

_logger = logging.getLogger(__name__)


class StudyFiles(NamedTuple):
    id: str
    images: tuple[Path, ...]


def find_studies(paths: Sequence[PathLike], one_study: bool = False) -> list[StudyFiles]:
    """Each file is a study, except that a folder's DICOMs are grouped by their study UID."""
    if missing := [os.fspath(path) for path in paths if not Path(path).exists()]:
        raise InputError.listing("No such file or folder:", missing)
    studies = []
    for path in map(Path, paths):
        studies += _in_folder(path) if path.is_dir() else [StudyFiles(str(path), (path,))]
    if one_study and studies:
        return [StudyFiles(studies[0].id, tuple(image for study in studies for image in study.images))]
    return studies


def _in_folder(folder: Path) -> list[StudyFiles]:
    groups: dict[str, list[Path]] = {}
    others = []
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        if path.name.startswith(".") or path.name.upper() == "DICOMDIR":
            others.append(path)
        elif is_dicom(path):
            groups.setdefault(read_identity(path).study_uid or str(path), []).append(path)
        elif path.suffix.lower() in PICTURE_SUFFIXES:
            groups[str(path)] = [path]
        else:
            others.append(path)
    if not groups:
        raise InputError(f"{folder}: holds no PNG, JPEG, TIFF or DICOM image.")
    if others:
        _logger.warning(
            "%s: %d files are not images, and are left out, such as %s.", folder, len(others), others[0].name
        )
    return [StudyFiles(name, tuple(images)) for name, images in groups.items()]
