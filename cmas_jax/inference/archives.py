"""The studies of an archive, to write reports for. It needs no reports of its own."""

import logging
import re
from pathlib import Path

from cmas_jax.config.schema import DataConfig
from cmas_jax.data.archive import read_studies_to_report
from cmas_jax.data.image_files import IMAGE_SUFFIXES, walk_files
from cmas_jax.data.study import Archive
from cmas_jax.errors import InputError
from cmas_jax.inference.rexrank import read_rexrank
from cmas_jax.io.files import cache_root, is_remote
from cmas_jax.io.tables import TABLE_SUFFIXES
from cmas_jax.io.tarballs import TAR_SUFFIXES

_logger = logging.getLogger(__name__)

_LIST_SUFFIXES = (*TABLE_SUFFIXES, *TAR_SUFFIXES, ".json", ".xml")
_KNOWN_LIST = re.compile(r"manifest\..*|annotation\.json|indiana_reports\.csv|nlmcxr_reports\.tgz|mimic-cxr-.*", re.I)


def archive_at(config: DataConfig) -> Archive | None:
    """The archive at `config.path`, or None if that is an image or a plain folder of images."""
    path = Path(config.path).expanduser()
    if not config.path:
        return None
    if path.is_file() and (rexrank := read_rexrank(path, Path(config.images or path.parent).expanduser())):
        return rexrank
    if config.images or config.columns or is_remote(config.path) or _names_an_archive(path):
        return read_studies_to_report(config, cache_root())
    if not path.is_dir():
        return None
    # A folder of images may hold a stray table, such as an earlier output. An archive lists every image beside it.
    try:
        files = list(walk_files(path.absolute()))
        if not any(file.name.lower().endswith((*_LIST_SUFFIXES, ".txt")) for file in files):
            return None
        archive = read_studies_to_report(config, cache_root())
    except InputError:
        return None
    unlisted = {str(file) for file in files if file.suffix.lower() in IMAGE_SUFFIXES}
    unlisted -= {image for study in archive.studies for image in study.images}
    return archive if archive.studies and not unlisted else None


def refuse_faults(archive: Archive, source: str, skip_bad: bool) -> None:
    """Says how the archive was read. Its faults stop the work, but for broken studies with `skip_bad`."""
    _logger.info("%s is read as an archive (%s) of %d studies.", source, archive.layout, len(archive.studies))
    for warning in archive.warnings:
        _logger.warning("%s", warning)
    broken = [] if skip_bad else [study.detail for study in archive.skipped if study.broken]
    if archive.problems or broken:
        advice = "Mend the broken studies, or pass --skip-bad to leave them out." if broken else ""
        raise InputError.listing(f"{source} cannot be used:", archive.problems + broken, advice)
    for study in archive.skipped:
        _logger.warning("Skipped: %s", study.detail)


def _names_an_archive(path: Path) -> bool:
    if path.is_dir():
        return any(_KNOWN_LIST.fullmatch(file.name) for file in path.glob("*"))
    return path.name.lower().endswith(_LIST_SUFFIXES)
