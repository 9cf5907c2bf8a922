"""A manifest and its images in a bucket. The files that a run uses are copied into the cache, and read from there."""

import os
from collections.abc import Iterable
from pathlib import Path

from etils import epath

from cmas_jax.data.image_files import ImageFinder
from cmas_jax.data.readers.columns import choose_columns, expected_columns, parse_mapping
from cmas_jax.data.readers.manifest import read_manifest
from cmas_jax.data.study import Archive
from cmas_jax.data.views import may_be_dicom
from cmas_jax.errors import InputError
from cmas_jax.images.sources import MAX_FILE_BYTES
from cmas_jax.io import files, limits
from cmas_jax.io.tables import TABLE_SUFFIXES, read_table
from cmas_jax.io.tarballs import TAR_SUFFIXES
from cmas_jax.io.threads import in_threads

_THREADS = 32
_ONLY_MANIFESTS = (
    "With a bucket, the archive must be a manifest file with an images column, and the images a folder. "
    "Copy any other kind to a disk, or mount the bucket."
)


def read_from_bucket(path: str, images: str, columns: str, cache: Path) -> tuple[Archive, ImageFinder]:
    """Either the manifest or the folder of images is a URI, or both are."""
    if not path.lower().endswith(TABLE_SUFFIXES):
        raise InputError(f"{path}: {_ONLY_MANIFESTS}")
    if images.lower().endswith(TAR_SUFFIXES):
        raise InputError(f"{images}: {_ONLY_MANIFESTS}")
    named = parse_mapping(columns)
    table = read_table(on_disk(path, cache), expected_columns(named))
    chosen = choose_columns(table, named)
    if not chosen["images"]:
        raise InputError(f"{path}: {_ONLY_MANIFESTS}")
    root = images or str(epath.Path(path).parent)
    finder = _BucketImages(root, cache) if files.is_remote(root) else ImageFinder(Path(root).expanduser(), moved=True)
    return read_manifest(table, chosen), finder


def on_disk(table: str, cache: Path) -> Path:
    """A local table as it is, or a copy of a bucket's."""
    if not files.is_remote(table):
        return Path(table).expanduser()
    if copy := _copy(epath.Path(table), cache, limits.MAX_TABLE_BYTES):
        return copy
    raise InputError(f"{table}: no such file.")


def _copy(source: epath.Path, cache: Path, limit: int, put_off: dict[str, epath.Path] | None = None) -> Path | None:
    """None if there is no such file. A copy is reused while the object's size and time stay the same.

    With `put_off`, a copy that is due is only noted there.
    """
    copy = cache.absolute() / "buckets" / files.fingerprint(str(source.parent)) / source.name
    try:
        status = source.stat()
        if status.is_directory:
            return None
        if status.length > limit:
            raise limits.too_large(str(source), limit)
        if (
            status.mtime
            and copy.exists()
            and (copy.stat().st_size, copy.stat().st_mtime) == (status.length, status.mtime)
        ):
            return copy
        if put_off is not None:
            put_off[str(copy)] = source
            return copy
        content = source.read_bytes()
    except FileNotFoundError:
        return None
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"{source}: no driver for this bucket is installed ({error}).") from error
    except Exception as error:  # each driver has errors of its own
        raise InputError(f"{source}: cannot be read ({error}). Check the name and your access.") from error
    files.write_bytes(copy, content)
    os.utime(copy, (status.mtime, status.mtime))
    return copy


class _BucketImages(ImageFinder):
    """A name must be exact, or a whole URI, as the bucket is never listed."""

    def __init__(self, root: str, cache: Path) -> None:
        self.root, self._cache = epath.Path(root), cache  # type: ignore[assignment]
        self._put_off: dict[str, epath.Path] = {}

    def find(self, name: str) -> str | None:
        """A DICOM is copied at once, as every host needs its header to choose the views."""
        source = epath.Path(name if files.is_remote(name) else self.root / name.replace("\\", "/").lstrip("/"))
        copy = _copy(source, self._cache, MAX_FILE_BYTES, None if may_be_dicom(name) else self._put_off)
        return str(copy) if copy else None

    def find_all(self, names: Iterable[str]) -> dict[str, str | None]:
        distinct = list(dict.fromkeys(names))
        return dict(zip(distinct, in_threads(self.find, distinct, _THREADS, "Finding images", "images"), strict=True))

    def fetch(self, paths: Iterable[str]) -> None:
        due = [self._put_off.pop(path) for path in paths if path in self._put_off]
        list(in_threads(lambda own: _copy(own, self._cache, MAX_FILE_BYTES), due, _THREADS, "Copying images", "images"))
