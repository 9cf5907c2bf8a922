"""Files that appear whole or not at all, on local disk or in a bucket, and that only their owner can read."""

import contextlib
import csv
import errno
import hashlib
import io
import json
import logging
import os
import shutil
import time
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import fsspec.config
from etils import epath

from cmas_jax.errors import InputError, RunStoppedError

_logger = logging.getLogger(__name__)

# gcsfs would remember its listings for good, and so miss what TensorStore and the other hosts write.
fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False

PathLike = str | os.PathLike[str]

FULL_DISK_ADVICE = (
    "Free some space (`cmas-jax cache` shows what the cache holds), or point --workdir or CMAS_JAX_CACHE at another "
    "disk, and run the command again."
)

_FULL = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))
KEY_BYTES = 16
_CHECKSUMS = ".checksums.json"
_SECONDS_OF_SILENT_WAITING = 5
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(epath.Path(path))


def absolute(path: str) -> str:
    return path if is_remote(path) else os.path.abspath(Path(path).expanduser())  # noqa: PTH100 (keeps symlinks)


@contextlib.contextmanager
def private_files() -> Iterator[None]:
    """Keeps other accounts out of what libraries create for us, too: checkpoints, compiled steps and databases."""
    callers = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(callers)


def make_folder(path: PathLike) -> None:
    """Makes it and its missing parents, for their owner alone. A folder that exists keeps its permissions."""
    if not (is_remote(path) or (folder := Path(path)).is_dir()):  # a bucket has no folders
        make_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def write_bytes(path: PathLike, content: bytes) -> None:
    if is_remote(path):  # a bucket's objects are atomic already
        epath.Path(path).write_bytes(content)
        return
    target = Path(path)
    make_folder(target.parent)
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}.partial")
    try:
        with naming_full_disk(target.parent):
            partial.touch(0o600)
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def link_or_copy(source: PathLike, target: PathLike) -> None:
    """A hard link takes no space and, unlike a symbolic one, still works when either name is moved or removed."""
    if not (is_remote(source) or is_remote(target)):
        make_folder(Path(target).parent)
        with contextlib.suppress(OSError):  # another disk, or one without links
            return os.link(source, target)
    write_bytes(target, epath.Path(source).read_bytes())


def is_full_disk(error: BaseException | None) -> bool:
    """By its text, as ArrayRecord and TensorStore raise errors of other classes, and libraries wrap those."""
    return error is not None and (any(text in str(error) for text in _FULL) or is_full_disk(error.__cause__))


@contextlib.contextmanager
def naming_full_disk(folder: Path) -> Iterator[None]:
    """A failed write does not say where it was writing."""
    try:
        yield
    except Exception as error:
        if is_full_disk(error):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder)) from error
        raise


def require_space(folder: PathLike, size: int, purpose: str) -> None:
    """Stops before a long stage that would end on a full disk."""
    if not is_remote(folder):
        free = shutil.disk_usage(_nearest_existing(folder)).free
        if free < size:
            raise RunStoppedError(
                f"{purpose} needs up to {size / 1e6:,.0f} MB in {folder}, but its disk has {free / 1e6:,.0f} MB free. "
                f"{FULL_DISK_ADVICE}"
            )


def require_writable(folder: PathLike, given_as: str) -> None:
    """Stops before work whose results could not be kept. The folder need not exist yet."""
    if not is_remote(folder):
        nearest = _nearest_existing(folder)
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise InputError(f"{given_as}: {nearest} is not a folder that can be written to. Name another.")


def _nearest_existing(folder: PathLike) -> Path:
    path = Path(folder).absolute()
    return next(own for own in (path, *path.parents) if own.exists())


def remove_partial_files(folder: Path, older_than: float = 3600) -> None:
    """Clears what `write_bytes` left when it was killed. A young file may be another job's, still being written."""
    for partial in folder.glob(f".*.{'[0-9a-f]' * 32}.partial"):
        with contextlib.suppress(OSError):
            if time.time() - partial.stat().st_mtime >= older_than:
                partial.unlink()


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: PathLike, value: Any) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=2) + "\n")


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(epath.Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error}).") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error}).") from error


def guard_cell(cell: str) -> str:
    """Keeps a spreadsheet from running text as a formula. `unguard_cell` undoes it."""
    return f"'{cell}" if cell.lstrip("'").startswith(_FORMULA_STARTS) else cell


def unguard_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell.lstrip("'").startswith(_FORMULA_STARTS) else cell


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerows([guard_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in (header, *rows))
    return buffer.getvalue()


def write_csv(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # Without the byte-order mark, Excel garbles Chinese.
    write_bytes(path, csv_text(header, rows).encode("utf-8-sig"))


def fingerprint(*parts: Any) -> str:
    """A short, stable key for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def key_of(content: bytes) -> bytes:
    """What caches know an image by."""
    return hashlib.sha256(content).digest()[:KEY_BYTES]


def cache_root(configured: str = "") -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "cmas_jax"
    return Path(configured or os.environ.get("CMAS_JAX_CACHE") or default).expanduser().absolute()


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Waits until no other job is building `path`. The lock dies with its process, given flock."""
    make_folder(path.parent)
    lock = filelock.FileLock(f"{path}.lock")
    try:
        held = lock.acquire(timeout=_SECONDS_OF_SILENT_WAITING)
    except filelock.Timeout:
        _logger.info("Waiting for another job. If none is running, the lock is stale: delete %s.", lock.lock_file)
        held = lock.acquire()
    with held:
        yield


def build_folder_once(folder: Path, build: Callable[[Path], None]) -> Path:
    """Makes a cache folder unless a sound one exists. Jobs may race for it, or be killed at any point."""
    with locked(folder):
        if folder.exists() and not is_sound(folder):
            _logger.warning("%s is damaged or out of date, and will be made again.", folder)
            shutil.rmtree(folder)
        if not folder.exists():
            partial = folder.with_name(f"{folder.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            make_folder(partial)
            try:
                with naming_full_disk(folder.parent):
                    build(partial)
                    built = [path for path in partial.rglob("*") if path.is_file()]
                    sums = {str(path.relative_to(partial)): _crc32(path) for path in built}
                    write_text(partial / _CHECKSUMS, json.dumps(sums))
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def is_sound(folder: Path) -> bool:
    try:
        return all(_crc32(folder / name) == wanted for name, wanted in read_json(folder / _CHECKSUMS).items())
    except (InputError, FileNotFoundError):
        return False


def _crc32(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            value = zlib.crc32(chunk, value)
    return value
