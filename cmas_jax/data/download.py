"""Downloads IU X-Ray from Open-i into the cache, going on from where an earlier try stopped."""

import gzip
import http.client
import logging
import ssl
import time
import urllib.error
import urllib.request
import zlib
from pathlib import Path

from cmas_jax.errors import InputError
from cmas_jax.io import files
from cmas_jax.io.progress import progress
from cmas_jax.io.tarballs import unpack_images

OPEN_I = "https://openi.nlm.nih.gov/imgs/collections/"
REPORTS, IMAGES = "NLMCXR_reports.tgz", "NLMCXR_png.tgz"
MAX_DOWNLOAD_BYTES = 4 << 30

_logger = logging.getLogger(__name__)
_CHUNK = 1 << 16
_TIMEOUT_SECONDS = 60
_PAUSES_SECONDS = (1, 3, 10)  # between tries that get no further


def fetch_iu_xray(cache: Path, site: str = OPEN_I) -> tuple[Path, Path]:
    """The reports archive and the folder of images. Archives that are already in the cache are not fetched."""
    folder = cache / "downloads" / "iu_xray"
    reports, images = (_fetch(site + name, folder / name) for name in (REPORTS, IMAGES))
    return reports, unpack_images(images, cache)


def _fetch(url: str, target: Path) -> Path:
    with files.locked(target), files.naming_full_disk(target.parent):
        if not target.exists():
            _logger.info("Downloading %s to %s.", url, target.parent)
            partial = target.with_name(f"{target.name}.partial")
            _download_with_retries(url, partial, f"Run again to go on, or save the file yourself as {target}.")
            _version_file(partial).unlink(missing_ok=True)
            if not _is_whole_gzip(partial):
                partial.unlink()
                raise InputError(
                    f"{url}: what arrived is not a whole archive, and was deleted. "
                    f"Run again, or save the file yourself as {target}."
                )
            partial.rename(target)
    return target


def _download_with_retries(url: str, partial: Path, advice: str) -> None:
    partial.touch()
    pauses, furthest = iter(_PAUSES_SECONDS), partial.stat().st_size
    while True:
        try:
            _download_rest(url, partial)
            return
        except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError, ssl.SSLError) as error:
            if partial.stat().st_size > furthest:
                pauses, furthest = iter(_PAUSES_SECONDS), partial.stat().st_size
            refused = isinstance(error, urllib.error.HTTPError) and error.code < 500
            if refused or (pause := next(pauses, None)) is None:
                raise InputError(f"{url}: the download failed ({error}). {advice}") from error
            _logger.warning("The download stopped (%s). Trying again.", error)
            time.sleep(pause)


def _download_rest(url: str, partial: Path) -> None:
    with _request_rest(url, partial) as response:
        resumed = response.status == http.HTTPStatus.PARTIAL_CONTENT  # a server may ignore Range and send it all
        with partial.open("ab" if resumed else "wb") as file:
            etag = response.headers.get("ETag", "")
            version = etag if etag.startswith('"') else response.headers.get("Last-Modified", "")  # If-Range: no W/
            files.write_text(_version_file(partial), version)
            total = None if response.length is None else file.tell() + response.length
            if total and total <= MAX_DOWNLOAD_BYTES:
                files.require_space(partial.parent, total - file.tell(), "The download")
            with progress("Downloading", total and total >> 20, "MiB") as report:
                while chunk := response.read(_CHUNK):
                    file.write(chunk)
                    report(file.tell() >> 20)
                    if max(total or 0, file.tell()) > MAX_DOWNLOAD_BYTES:
                        raise InputError(f"{url}: over the limit of {MAX_DOWNLOAD_BYTES >> 30} GiB for a download.")
            if total is not None and file.tell() < total:
                raise ConnectionError("the connection closed early")


def _request_rest(url: str, partial: Path) -> http.client.HTTPResponse:
    headers = {"User-Agent": "cmas-jax"}
    if have := partial.stat().st_size:
        rest = {"Range": f"bytes={have}-"}
        if _version_file(partial).exists() and (version := _version_file(partial).read_text()):
            rest["If-Range"] = version  # a file that has changed since is then sent whole
        try:
            return urllib.request.urlopen(urllib.request.Request(url, headers=headers | rest), timeout=_TIMEOUT_SECONDS)
        except urllib.error.HTTPError as error:
            if error.code != http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise
    return urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=_TIMEOUT_SECONDS)


def _version_file(partial: Path) -> Path:
    return partial.with_suffix(".version")


def _is_whole_gzip(path: Path) -> bool:
    """Reads to the end, where the checksum is."""
    try:
        with gzip.open(path) as stream:
            while stream.read(1 << 20) and stream.tell() <= 2 * MAX_DOWNLOAD_BYTES:
                pass
            return 0 < stream.tell() <= 2 * MAX_DOWNLOAD_BYTES
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False
