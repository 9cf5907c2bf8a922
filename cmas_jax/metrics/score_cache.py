"""Slow scores, kept by the hash of their texts. No text is stored."""

import contextlib
import hashlib
import json
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from cmas_jax.errors import InputError
from cmas_jax.io.progress import progress

T = TypeVar("T")

FILE = "scores/scores-1.sqlite"  # under the cache's root; the number is the format's version
_SECONDS_OF_WAITING = 600


def cached(
    root: Path, name: str, items: Sequence[T], compute: Callable[[list[T]], Sequence[Sequence[float]]], at_once: int
) -> list[list[float]]:
    """Each item's numbers. Those not yet kept under `name` are computed in batches, and each batch is kept at once."""
    keys = [hashlib.sha256(json.dumps([name, item]).encode()).digest() for item in items]
    path, known = root / FILE, {}
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=_SECONDS_OF_WAITING)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS scores (key BLOB PRIMARY KEY, numbers TEXT)")
            for key in set(keys):
                if row := database.execute("SELECT numbers FROM scores WHERE key = ?", [key]).fetchone():
                    known[key] = row[0]
            missing = [pair for pair in dict(zip(keys, items, strict=True)).items() if pair[0] not in known]
            with progress(name.split()[0], len(missing), "reports") as report:
                for start in range(0, len(missing), at_once):
                    report(start)
                    batch = dict(missing[start : start + at_once])
                    rows = zip(batch, compute(list(batch.values())), strict=True)
                    new = {key: json.dumps(list(map(float, numbers))) for key, numbers in rows}
                    with database:
                        database.executemany("INSERT OR REPLACE INTO scores VALUES (?, ?)", new.items())
                    known |= new
    except sqlite3.Error as error:
        raise InputError(f"{path}: {error}. It is only a cache, so it can be deleted.") from error
    return [json.loads(known[key]) for key in keys]
