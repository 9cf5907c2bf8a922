"""From the name that an archive gives an image to its file."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from cmas_jax.data import limits
from cmas_jax.errors import InputError

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".dcm", ".dicom")

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


def walk_files(root: Path) -> Iterator[Path]:
    """Every file under a folder, in a fixed order. Links are followed once; hidden files are passed over."""

    def refuse(error: OSError) -> None:
        if Path(error.filename) == root:
            raise InputError(f"{root}: cannot be listed ({error.strerror}).") from error

    seen, count = set(), 0
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        count += len(names)
        if count > limits.MAX_FILES:
            raise InputError(f"{root}: holds over the limit of {limits.MAX_FILES:,} files. Name a folder inside it.")
        parent = Path(folder)
        yield from (parent / name for name in sorted(names) if not name.startswith("."))


def _parts(name: str) -> list[str]:
    return [part for part in unicodedata.normalize("NFC", name).casefold().split("/") if part not in ("", ".")]


class ImageFinder:
    """Finds images under a folder, whatever the slashes and the case of their names, but never guesses between two.

    `moved` says that the user named the folder, so a name may begin with folders that are no longer there.
    """

    def __init__(self, root: Path, *, moved: bool = False) -> None:
        self.root = root.absolute()
        self._moved = moved

    def find_all(self, names: Iterable[str]) -> dict[str, str | None]:
        return {name: self.find(name) for name in names}

    def find(self, name: str) -> str | None:
        name = name.replace("\\", "/")
        direct = os.path.normpath(os.path.join(self.root, name))  # noqa: PTH118 (pathlib triples the time of a read)
        if os.path.isfile(direct):  # noqa: PTH113
            return direct
        whole, endings = self._index
        parts = _parts(name)
        if found := whole.get("/".join(parts)) or endings.get("/".join(parts)):
            return found
        if self._moved or _ABSOLUTE.match(name):
            shortened = ("/".join(parts[start:]) for start in range(1, len(parts)))
            return next((whole[ending] for ending in shortened if ending in whole), None)
        return None

    @cached_property
    def _index(self) -> tuple[dict[str, str | None], dict[str, str | None]]:
        """Files by their whole path under the root, and by each ending of it. A key that two files share holds None."""
        whole: dict[str, str | None] = {}
        endings: dict[str, str | None] = {}
        depth = len(self.root.parts)
        for path in walk_files(self.root) if self.root.is_dir() else ():
            file, parts = str(path), _parts("/".join(path.parts[depth:]))
            suffix = path.suffix.casefold()
            for start in range(len(parts)):
                index, key = endings if start else whole, "/".join(parts[start:])
                for spelling in {key, key.removesuffix(suffix)} if suffix in PICTURE_SUFFIXES else {key}:
                    index[spelling] = None if spelling in index else file
        return whole, endings
