"""Decoded pixels in the cache, keyed by the content of the image files."""

import collections
import contextlib
import hashlib
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from cmas_jax.data.cache_contents import note_use
from cmas_jax.errors import InputError
from cmas_jax.images import decoding
from cmas_jax.io import files
from cmas_jax.io.progress import progress

T = TypeVar("T")
ImagePaths = tuple[str, ...]  # of one study

FORMAT_VERSION = 2

_logger = logging.getLogger(__name__)
_INDEX = "index.json"
_MOST_THREADS = 16
_CLOCK_GRAIN_NS = 2_000_000_000  # of the coarsest file systems


class PixelStore:
    """One record for each study. `unreadable` gives, by position, why a study has no pixels."""

    def __init__(self, studies: Sequence[ImagePaths], size: int, cache: Path) -> None:
        signature, newest_change = _signature(studies)
        key = _content_key(studies, signature, newest_change, cache)
        self._size = size
        self._folder = cache / "prepared" / files.fingerprint(FORMAT_VERSION, decoding.VERSION, size, key)
        self._records: Sequence[dict[str, bytes]] | None = None
        self._lock = threading.Lock()

        def build(partial: Path) -> None:
            files.require_space(cache, sum(map(len, studies)) * size * size, "Preparing the images")
            _build(partial, studies, size)
            after = _signature(studies)
            if after[0] != signature and _content_key(studies, *after, cache) != key:
                raise InputError("Image files changed while they were being prepared. Run again once they are whole.")

        _discard_if_stale(self._folder, studies, size)
        files.build_folder_once(self._folder, build)
        if paths := [os.path.abspath(path) for own in studies for path in own]:  # noqa: PTH100 (a Path each is slow)
            note_use(self._folder, f"{len(studies):,} studies in {os.path.commonpath(paths)}, {size} pixels wide")
        index = files.read_json(self._folder / _INDEX)
        self.fingerprint: str = index["fingerprint"]
        # Causes are found afresh, because they name paths, and copies of an archive share one store.
        self.unreadable = {
            position: _decode(studies[position], size)[1] or f"{studies[position][0]}: could not be read. Try again."
            for position in index["unreadable"]
        }

    def read(self, position: int) -> np.ndarray:
        with self._lock:
            if self._records is None:
                from cmas_jax.data.tfds_builder import open_records

                self._records = open_records(self._folder)
            record = self._records[position]
        return np.frombuffer(record["pixels"], np.uint8).reshape(-1, self._size, self._size)


def _signature(studies: Sequence[ImagePaths]) -> tuple[str, int]:
    """A digest of the files' metadata, and their latest change. A program can restore mtime, but not ctime."""
    digest, newest_change = hashlib.sha256(), 0
    for paths in studies:
        digest.update(repr(paths).encode())
        for path in paths:
            with contextlib.suppress(OSError, ValueError):
                status = os.stat(path)  # noqa: PTH116 (a Path for each file would triple the time)
                digest.update(
                    repr((path, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)).encode()
                )
                newest_change = max(newest_change, status.st_ctime_ns)
    return digest.hexdigest()[:32], newest_change


def _content_key(studies: Sequence[ImagePaths], signature: str, newest_change: int, cache: Path) -> str:
    """A digest of the files' bytes, remembered for as long as their signature stays the same."""
    note = cache / "prepared" / "seen" / signature
    key, _, proof = note.read_bytes().decode(errors="replace").partition(" ") if note.exists() else ("", "", "")
    if proof == files.fingerprint(signature, key):  # a damaged note could lead to another archive's pixels
        return key
    # A file written just now could be written again without its times moving on.
    settled = time.time_ns() - newest_change > _CLOCK_GRAIN_NS
    digest, complete = hashlib.sha256(), True
    for file_digests in _in_threads(lambda paths: [_file_digest(path) for path in paths], studies, "Checking images"):
        digest.update(repr(file_digests).encode())
        complete &= all(file_digests)
    if settled and complete:
        files.write_text(note, f"{digest.hexdigest()} {files.fingerprint(signature, digest.hexdigest())}")
    return digest.hexdigest()


def _file_digest(path: str) -> str:
    try:
        decoding.check_image_file(Path(path))
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except InputError:  # decoding will say why
        return "refused"
    except OSError:  # it may work next time
        return ""


def _discard_if_stale(folder: Path, studies: Sequence[ImagePaths], size: int) -> None:
    """Stale: an image that could not be read now can."""
    with files.locked(folder):
        if not folder.exists():
            return
        with contextlib.suppress(InputError, LookupError):
            if all(_decode(studies[position], size)[1] for position in files.read_json(folder / _INDEX)["unreadable"]):
                return
        _logger.warning("%s is damaged or out of date, and will be prepared again.", folder)
        shutil.rmtree(folder)  # if this is cut short, what is left is stale too


def _build(folder: Path, studies: Sequence[ImagePaths], size: int) -> None:
    _logger.info("Preparing the images of %d studies. Later runs reuse them.", len(studies))
    from cmas_jax.data.tfds_builder import write_records

    digest, unreadable = hashlib.sha256(), []

    def decoded() -> Generator[np.ndarray, None, None]:
        results = _in_threads(lambda paths: _decode(paths, size), studies, "Preparing images")
        for position, (pixels, cause) in enumerate(results):
            if cause:
                unreadable.append(position)
            else:
                digest.update(repr(pixels.shape).encode() + pixels.tobytes())
            yield pixels

    with contextlib.closing(decoded()) as pixels:
        write_records(folder, pixels, len(studies))
    index = {"fingerprint": digest.hexdigest()[:16], "unreadable": unreadable}
    files.write_json(folder / _INDEX, {"format": FORMAT_VERSION, "size": size, **index})


def _decode(paths: ImagePaths, size: int) -> tuple[np.ndarray, str]:
    """A study's views, or no views and the cause for each file that failed."""
    views, causes = [], []
    for path in paths:
        try:
            views.append(decoding.read_image(path, size))
        except InputError as error:
            causes.append(str(error))
    return np.array([] if causes else views, np.uint8).reshape(-1, size, size), " ".join(causes)


def _in_threads(work: Callable[[ImagePaths], T], studies: Sequence[ImagePaths], title: str) -> Iterator[T]:
    """Results in order. Unlike Executor.map, it holds only a few at a time."""
    threads = min(_MOST_THREADS, os.cpu_count() or 1)
    pending: collections.deque[Future[T]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool, progress(title, len(studies), "studies") as report:
        for done in range(len(studies)):
            pending.extend(pool.submit(work, paths) for paths in studies[done + len(pending) : done + 4 * threads])
            report(done)
            yield pending.popleft().result()
