"""Prepared sets in the cache, keyed by the content of the image files and by the text.

A set is never changed, as other jobs may be reading it. Edited text gets a new one, with the PNGs copied over.
"""

import contextlib
import functools
import hashlib
import io
import json
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from cmas_jax.data import images as decoding
from cmas_jax.data.cache_contents import note_use
from cmas_jax.data.study import LISTS, TEXTS, Study
from cmas_jax.errors import InputError
from cmas_jax.images.sources import open_image
from cmas_jax.io import files
from cmas_jax.io.threads import in_threads

T = TypeVar("T")
ImagePaths = tuple[str, ...]  # of one study
Decode = Callable[[ImagePaths], tuple[np.ndarray, str]]

FORMAT_VERSION = 4

_logger = logging.getLogger(__name__)
_INDEX = "index.json"
_MOST_THREADS = 16
_SAMPLED_IMAGES = 32
_PIXELS_KEPT = 2**24  # of first views, decoded: tuning on a small set would spend half of each step decoding
_CLOCK_GRAIN_NS = 2_000_000_000  # of the coarsest file systems


class PixelStore:
    """A TFDS set of the studies. By position, `keys` has a study's views' keys, or `unreadable` the fault."""

    def __init__(self, studies: Sequence[Study], framing: decoding.Framing, cache: Path) -> None:
        size, decode = framing.side, functools.partial(_decode, framing=framing)
        images = [study.images for study in studies]
        signature, newest_change = _signature(images)
        key = _content_key(images, signature, newest_change, cache)
        of_images = files.fingerprint(FORMAT_VERSION, decoding.VERSION, framing, key)
        of_text = files.fingerprint(list(map(attrgetter("split", *TEXTS, *LISTS), studies)))
        self.folder = cache / "prepared" / f"{of_images}-{of_text}"

        def build(partial: Path) -> None:
            files.require_space(cache, sum(map(len, images)) * size * size, "Preparing the images")
            others = (other for other in partial.parent.glob(f"{of_images}-*") if not other.suffix)
            same_images = next((other for other in others if _is_usable(other, images, decode)), None)
            _build(partial, studies, size, decode, same_images)
            after = _signature(images)
            if after[0] != signature and _content_key(images, *after, cache) != key:
                raise InputError("Image files changed while they were being prepared. Run again once they are whole.")

        with files.locked(self.folder.with_name(of_images)):
            if self.folder.exists() and not _is_usable(self.folder, images, decode):
                _logger.warning("%s is damaged or out of date, and will be prepared again.", self.folder)
                shutil.rmtree(self.folder)  # if this is cut short, what is left is damaged too
            if not self.folder.exists():
                files.build_folder_once(self.folder, build)
        if paths := [os.path.abspath(path) for own in images for path in own]:  # noqa: PTH100 (a Path each is slow)
            note_use(self.folder, f"{len(studies):,} studies in {os.path.commonpath(paths)}, {size} pixels wide")
        self._stored = _Stored(self.folder)
        self.fingerprint, self.keys = self._stored.fingerprint, self._stored.keys
        self.read = functools.lru_cache(_PIXELS_KEPT // size**2)(self._stored.pixels)
        # Causes are found afresh, because they name paths, and copies of an archive share one store.
        self.unreadable = {
            position: decode(images[position])[1] or f"{images[position][0]}: could not be read. Try again."
            for position in self._stored.unreadable
        }


class PixelDigest:
    """Of every study's views, in order. Runs store it, so it must never change."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()

    def add(self, views: np.ndarray) -> None:
        self._digest.update(repr(views.shape).encode() + views.tobytes() if len(views) else b"")

    @property
    def fingerprint(self) -> str:
        return self._digest.hexdigest()[:16]


class _Stored:
    """A set's PNGs, in the archive's order. TFDS is imported only when one is read."""

    def __init__(self, folder: Path) -> None:
        index = files.read_json(folder / _INDEX)
        self.fingerprint: str = index["fingerprint"]
        self.keys: list[str] = index["keys"]
        self.unreadable = [position for position, place in enumerate(index["places"]) if not place]
        self._folder, self._places, self._lock = folder, index["places"], threading.Lock()
        self._read: Callable[[tuple[str, int]], list[bytes]] | None = None

    def images(self, position: int) -> list[bytes]:
        from cmas_jax.data.tfds_set import png_reader

        with self._lock:
            if not (place := self._places[position]):
                return []
            self._read = self._read or png_reader(self._folder)
            return self._read(place)

    def pixels(self, position: int) -> np.ndarray:
        views = np.stack([np.asarray(Image.open(io.BytesIO(png))) for png in self.images(position)])
        views.flags.writeable = False  # callers share it
        return views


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
    if key := read_note(note):
        return key
    # A file written just now could be written again without its times moving on.
    settled = time.time_ns() - newest_change > _CLOCK_GRAIN_NS
    digest, complete = hashlib.sha256(), True
    for file_digests in _in_threads(lambda paths: [_file_digest(path) for path in paths], studies, "Checking images"):
        digest.update(repr(file_digests).encode())
        complete &= all(file_digests)
    if settled and complete:
        write_note(note, digest.hexdigest())
    return digest.hexdigest()


def write_note(note: Path, digest: str) -> None:
    files.write_text(note, f"{digest} {files.fingerprint(note.name, digest)}")


def read_note(note: Path) -> str:
    """Empty if it is missing, or damaged, when it could lead to another archive's pixels."""
    digest, _, proof = note.read_bytes().decode(errors="replace").partition(" ") if note.exists() else ("", "", "")
    return digest if proof == files.fingerprint(note.name, digest) else ""


def _file_digest(path: str) -> str:
    try:
        with open_image(path) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    except (InputError, OSError):  # decoding will say why, and it may work next time
        return ""


def _is_usable(folder: Path, studies: Sequence[ImagePaths], decode: Decode) -> bool:
    """It is not if it is damaged, or if an image that could not be read now can."""
    return files.is_sound(folder) and all(decode(studies[n])[1] for n in _Stored(folder).unreadable)


def _build(folder: Path, studies: Sequence[Study], size: int, decode: Decode, same_images: Path | None) -> None:
    from cmas_jax.data.tfds_set import write_set

    digest, keys, stored = PixelDigest(), list[str](), _Stored(same_images) if same_images else None

    def encode(paths: ImagePaths) -> tuple[np.ndarray, list[bytes]]:
        pixels = decode(paths)[0]
        return pixels, list(map(_png, pixels))

    def decoded() -> Iterator[list[bytes]]:
        for pixels, images in _in_threads(encode, [study.images for study in studies], "Preparing images"):
            digest.add(pixels)
            keys.append(" ".join(files.key_of(view.tobytes()).hex() for view in pixels))
            yield images

    _logger.info(
        "%s the images of %d studies. Later runs reuse them.", "Copying" if stored else "Preparing", len(studies)
    )
    images = map(stored.images, range(len(studies))) if stored else decoded()
    places = write_set(folder, zip(studies, images, strict=True), size)
    fingerprint, keys = (stored.fingerprint, stored.keys) if stored else (digest.fingerprint, keys)
    index = {"format": FORMAT_VERSION, "fingerprint": fingerprint, "places": places, "keys": keys}
    files.write_text(folder / _INDEX, json.dumps(index))


def stored_bytes(paths: Sequence[str], framing: decoding.Framing) -> int:
    """The disk that so many images take, by a sample of them."""
    sample = [view for path in paths[:: len(paths) // _SAMPLED_IMAGES + 1] for view in _decode((path,), framing)[0]]
    return sum(len(_png(view)) for view in sample) * len(paths) // max(len(sample), 1)


def _png(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def _decode(paths: ImagePaths, framing: decoding.Framing) -> tuple[np.ndarray, str]:
    """A study's views, or no views and the cause for each file that failed."""
    views, causes = [], []
    for path in paths:
        try:
            views.append(decoding.decode(path, framing, path).pixels)
        except InputError as error:
            causes.append(str(error))
    return np.array([] if causes else views, np.uint8).reshape(-1, framing.side, framing.side), " ".join(causes)


def _in_threads(work: Callable[[ImagePaths], T], studies: Sequence[ImagePaths], title: str) -> Iterator[T]:
    return in_threads(work, studies, min(_MOST_THREADS, os.cpu_count() or 1), title, "studies")
