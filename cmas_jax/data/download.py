"""Downloads IU X-Ray from Open-i into the cache, going on from where an earlier try stopped."""

import gzip
import io
import logging
import zlib
from http import HTTPStatus
from pathlib import Path

from cmas_jax.errors import InputError
from cmas_jax.io import files
from cmas_jax.io.tarballs import unpack_images

OPEN_I = "https://openi.nlm.nih.gov/imgs/collections/"
REPORTS, IMAGES = "NLMCXR_reports.tgz", "NLMCXR_png.tgz"

_logger = logging.getLogger(__name__)


def fetch_iu_xray(cache: Path, site: str = OPEN_I) -> tuple[Path, Path]:
    """The reports archive and the folder of images. Archives that are already in the cache are not fetched."""
    folder = cache / "downloads" / "iu_xray"
    reports, images = (_fetch(site + name, folder / name) for name in (REPORTS, IMAGES))
    return reports, unpack_images(images, cache)


def _fetch(url: str, target: Path) -> Path:
    with files.locked(target):
        if not target.exists():
            _logger.info("Downloading %s to %s.", url, target.parent)
            partial = target.with_name(f"{target.name}.partial")
            advice = f"Run the command again, or save the file yourself as {target}."
            _download_rest(url, partial, advice)
            if not _is_whole_gzip(partial):
                partial.unlink()
                raise InputError(f"{url}: what arrived is not a whole archive, and was deleted. {advice}")
            partial.rename(target)
    return target


def _download_rest(url: str, partial: Path, advice: str) -> None:
    from huggingface_hub.file_download import http_get  # it resumes and retries, for any address

    try:
        with files.naming_full_disk(partial.parent), partial.open("ab") as file:
            http_get(url, file, resume_size=file.tell())
    except Exception as error:  # of whichever HTTP client the library uses
        if files.is_full_disk(error):
            raise
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # which means that nothing is left to fetch
            cause = f"status {status}" if status else error
            raise InputError(f"{url}: the download failed ({cause}). {advice}") from error


def _is_whole_gzip(path: Path) -> bool:
    """Reads to the end, where the checksum is."""
    try:
        with gzip.open(path) as stream:
            return stream.seek(0, io.SEEK_END) > 0
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False
