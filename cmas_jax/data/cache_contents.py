"""What the cache holds and for which data, and how it is emptied."""

import contextlib
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from cmas_jax.config.schema import DataConfig
from cmas_jax.errors import InputError
from cmas_jax.io import files

KINDS = {
    "prepared": "decoded images",
    "features": "what a backbone makes of each image",
    "backbones": "pretrained and tuned image encoders",
    "heads": "layers that were fitted on features",
    "unpacked": "the images of .tgz archives",
    "buckets": "copies of files in buckets",
    "phantoms": "synthetic studies",
    "samples": "sample images of runs that lie in buckets",
    "scores": "learned scores of reports",
    "compiled": "compiled steps",
    "downloads": "public archives",
}
KEPT = "downloads"  # a user may have put these there, on a machine with no network


class Entry(NamedTuple):
    path: Path
    size: int
    uses: list[str]


def _note(entry: Path) -> Path:
    return entry.with_name(f"{entry.name}.uses")


def _uses(entry: Path) -> list[str]:
    return _note(entry).read_bytes().decode(errors="replace").splitlines() if _note(entry).exists() else []


def source_name(config: DataConfig) -> str:
    return config.path or config.download or "phantoms"


def note_use(entry: Path, data: str) -> None:
    """Entries are named by fingerprints, which tell a reader nothing."""
    with contextlib.suppress(OSError):
        if data not in (uses := _uses(entry)):
            files.write_bytes(_note(entry), "\n".join([*uses, data]).encode(errors="replace"))


def size_of(path: Path) -> int:
    size = 0
    for file in path.rglob("*") if path.is_dir() else [path]:
        with contextlib.suppress(FileNotFoundError):  # a job may be at work
            size += file.stat().st_size if file.is_file() else 0
    return size


def noted_entries(folder: Path) -> list[Entry]:
    """Largest first."""
    paths = [note.with_suffix("") for note in folder.glob("*.uses")]
    return sorted((Entry(path, size_of(path), _uses(path)) for path in paths if path.exists()), key=lambda e: -e.size)


@contextlib.contextmanager
def in_use(root: Path) -> Iterator[None]:
    """Keeps `clean` away."""
    mark = root / "jobs" / uuid.uuid4().hex
    try:
        with files.locked(mark):
            yield
    finally:
        with contextlib.suppress(OSError):
            mark.with_suffix(".lock").unlink()


def clean(root: Path) -> int:
    """Removes only folders of the known kinds, as `root` may hold other things. Gives the bytes that they held."""
    for mark in root.glob("jobs/*.lock"):
        try:
            with filelock.FileLock(mark, timeout=0):
                pass
        except filelock.Timeout:
            raise InputError(f"A job is using {root}. Wait for it or, if none is running, delete {mark}.") from None
        mark.unlink(missing_ok=True)
    folders = [root / kind for kind in KINDS if kind != KEPT and (root / kind).is_dir()]
    size = sum(map(size_of, folders))
    for path in [path for folder in folders for path in folder.iterdir()]:  # a kind may be a link to another disk
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return size
