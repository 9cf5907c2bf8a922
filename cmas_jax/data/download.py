"""Downloads IU X-Ray from Open-i into the cache, going on from where an earlier try stopped."""

import gzip
import http.client
import logging
import ssl
import time
import urllib.error
import urllib.request
import zlib
from http import HTTPStatus
from pathlib import Path

from cmas_jax.data.readers.iu_xray import OPEN_I_IMAGES, OPEN_I_REPORTS
from cmas_jax.errors import InputError
from cmas_jax.io import files, limits
from cmas_jax.io.progress import progress
from cmas_jax.io.tarballs import unpack_images

OPEN_I = "https://openi.nlm.nih.gov/imgs/collections/"

_logger = logging.getLogger(__name__)

_CHUNK = 1 << 16
_TIMEOUT_SECONDS = 60
_PAUSES_SECONDS = (1, 3, 10)  # between tries that get no further
_NETWORK_ERRORS = (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError, ssl.SSLError)


def fetch_iu_xray(cache: Path, site: str = OPEN_I) -> tuple[Path, Path]:
    """The reports archive and the folder of images. Archives that are already in the cache are not fetched."""
    folder = cache / "downloads" / "iu_xray"
    reports, images = (_fetch(site + name, folder / name) for name in (OPEN_I_REPORTS, OPEN_I_IMAGES))
    return reports, unpack_images(images, cache)


def _fetch(url: str, target: Path) -> Path:
    with files.locked(target), files.naming_full_disk(target.parent):
        if not target.exists():
            _logger.info("Downloading %s to %s.", url, target.parent)
            partial = target.with_name(f"{target.name}.partial")
            advice = f"Run the command again, or save the file yourself as {target}."
            _download(url, partial, advice)
            if not _is_whole_gzip(partial):
                partial.unlink()
                raise InputError(f"{url}: what arrived is not a whole archive, and was deleted. {advice}")
            partial.rename(target)
    return target


def _download(url: str, partial: Path, advice: str) -> None:
    """Tries again for as long as the tries get further."""
    partial.touch()
    pauses, furthest = iter(_PAUSES_SECONDS), partial.stat().st_size
    while True:
        try:
            return _download_rest(url, partial)
        except _NETWORK_ERRORS as error:
            status = error.code if isinstance(error, urllib.error.HTTPError) else None
            if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is left to fetch
                return None
            if partial.stat().st_size > furthest:
                pauses, furthest = iter(_PAUSES_SECONDS), partial.stat().st_size
            is_refused = status is not None and status < HTTPStatus.INTERNAL_SERVER_ERROR
            if is_refused or (pause := next(pauses, None)) is None:
                raise InputError(f"{url}: the download failed ({error}). {advice}") from error
            _logger.warning("The download stopped (%s). Trying again.", error)
            time.sleep(pause)


def _download_rest(url: str, partial: Path) -> None:
    headers = {"User-Agent": "cmas-jax", "Range": f"bytes={partial.stat().st_size}-"}
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=_TIMEOUT_SECONDS) as response:
        resumed = response.status == HTTPStatus.PARTIAL_CONTENT  # a server may ignore Range, and send it all
        with partial.open("ab" if resumed else "wb") as file:
            total = file.tell() + (response.length or 0)
            with progress("Downloading", total // limits.MEBIBYTE or None, "MiB") as report:
                while chunk := response.read(_CHUNK):
                    if max(total, file.tell() + len(chunk)) > limits.MAX_DOWNLOAD_BYTES:
                        file.truncate(0)
                        raise limits.too_large(url, limits.MAX_DOWNLOAD_BYTES)
                    file.write(chunk)
                    report(file.tell() // limits.MEBIBYTE)
            if file.tell() < total:
                raise ConnectionError("the connection closed early")


def _is_whole_gzip(path: Path) -> bool:
    """Reads to the end, where the checksum is."""
    limit = limits.expansion_limit(path.stat().st_size, limits.MAX_UNPACKED_BYTES)
    try:
        with gzip.open(path) as stream:
            return 0 < stream.seek(limit + 1) <= limit
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False
