"""Files that appear whole or not at all, on local disk or in a bucket."""

import contextlib
import csv
import hashlib
import io
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
from etils import epath

from cmas_jax.errors import InputError

PathLike = str | os.PathLike[str]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(epath.Path(path))


def absolute(path: str) -> str:
    return path if is_remote(path) else os.path.abspath(Path(path).expanduser())  # noqa: PTH100 (keeps symlinks)


def write_bytes(path: PathLike, content: bytes) -> None:
    if is_remote(path):  # a bucket's objects are atomic already
        epath.Path(path).write_bytes(content)
        return
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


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


def cache_root(configured: str = "") -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "cmas_jax"
    return Path(configured or os.environ.get("CMAS_JAX_CACHE") or default).expanduser().absolute()


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Waits until no other job is building `path`. The lock dies with its process."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{path}.lock"):
        yield


def build_folder_once(folder: Path, build: Callable[[Path], None]) -> Path:
    """Makes a cache folder unless it exists. Jobs may race for it, or be killed at any point."""
    with locked(folder):
        if not folder.exists():
            partial = folder.with_name(f"{folder.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            build(partial)
            partial.rename(folder)
    return folder
