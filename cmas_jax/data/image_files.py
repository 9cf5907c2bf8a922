"""From the names that an archive gives its images to their files, and never to another patient's."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePath
from types import MappingProxyType

from cmas_jax.data.study import Archive, Study
from cmas_jax.errors import InputError
from cmas_jax.io import limits

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".dcm", ".dicom")
IMAGE_SUFFIXES = (*PICTURE_SUFFIXES, ".jp2", ".webp", ".gif", ".pgm")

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


def _parts(name: str) -> tuple[str, ...]:
    plain = unicodedata.normalize("NFC", name).casefold().replace("\\", "/")
    return tuple(part for part in plain.split("/") if part not in ("", "."))


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name


class ImageFinder:
    """Finds images under a folder, whatever the slashes, case and extension of their names. It never picks between two.

    `moved` says that the user named the folder, so a name may begin with folders that are no longer there.
    """

    # By name, after `find_all`:
    loose: Mapping[str, str] = MappingProxyType({})  # how it was found, if not as it is written
    refused: Mapping[str, str] = MappingProxyType({})  # why it has no file, though one fits

    def __init__(self, root: Path, *, moved: bool = False) -> None:
        self.root = root.absolute()
        self._moved = moved

    def find(self, name: str) -> str | None:
        return self.find_all([name])[name]

    def find_all(self, names: Iterable[str]) -> dict[str, str | None]:
        """Give it every name of the archive at once: what one name may mean depends on the others."""
        found = {name: self._as_written(name) for name in names}
        exact = set(found.values())
        fits = {name: self._fits(name) for name, path in found.items() if not path}
        fits = {name: fit for name, fit in fits.items() if fit[0]}
        self.refused = refused = dict[str, str]()
        if any(dropped for _, dropped in fits.values()):
            depths = {name: 0 for name, path in found.items() if path} | {name: fit[1] for name, fit in fits.items()}
            refused |= dict.fromkeys(_cut_too_far(found, depths), "only a file outside its own folder fits")
        claims = defaultdict(set)
        for name, (paths, _) in fits.items():
            if name not in refused:
                claims[paths[0]].add(os.path.normpath(name.replace("\\", "/")))
        self.loose = loose = {}
        for name, (paths, dropped) in fits.items():
            if len(paths) > 1:
                refused[name] = f"several files fit, such as {paths[0]} and {paths[1]}. Narrow data.images (--images)"
            elif paths[0] in exact or len(claims[paths[0]]) > 1:
                refused[name] = "the only file that fits is also claimed by another listed path"
            elif name not in refused:
                found[name], loose[name] = paths[0], self._way(name, paths[0], dropped)
        return found

    def fetch(self, paths: Iterable[str]) -> None:
        """Makes sure that files which were found can be opened. Those on a disk already can."""

    def _as_written(self, name: str) -> str | None:
        path = os.path.normpath(os.path.join(self.root, name.replace("\\", "/")))  # noqa: PTH118 (pathlib is slower)
        return path if os.path.isfile(path) else None  # noqa: PTH113

    def _fits(self, name: str) -> tuple[list[str], int]:
        """The first files that fit best, and how many of the name's first folders had to be dropped."""
        whole, endings, folders = self._index
        parts = _parts(name)
        for dropped in range(len(parts) if self._moved or _ABSOLUTE.match(name.replace("\\", "/")) else 1):
            key = "/".join(parts[dropped:])
            deeper = {} if dropped else endings
            # Another extension in the listed folder is as likely as the same one in a deeper folder.
            converted = whole.get(_stem(key), [])
            if paths := whole.get(key) or [*deeper.get(key, ()), *converted] or deeper.get(_stem(key)):
                return paths, dropped
            if key.rpartition("/")[0] in folders:  # its folder is here, and lacks it
                break
        return [], 0

    def _way(self, name: str, path: str, dropped: int) -> str:
        listed, real = _parts(name), _parts(path)
        ways = {
            "by the end of the listed path": dropped,
            "in a deeper folder": len(real) - len(_parts(str(self.root))) > len(listed),
            "with another extension": real[-1] != listed[-1],
        }
        return " and ".join(way for way, true in ways.items() if true) or "in another letter case"

    @cached_property
    def _index(self) -> tuple[dict[str, list[str]], dict[str, list[str]], set[str]]:
        """Up to two files for each whole path under the root, and for each ending of one. Then the folders."""
        whole: dict[str, list[str]] = {}
        endings: dict[str, list[str]] = {}
        folders = set()
        depth = len(self.root.parts)
        for path in walk_files(self.root) if self.root.is_dir() else ():
            file, parts = str(path), _parts("/".join(path.parts[depth:]))
            folders.add("/".join(parts[:-1]))
            for start in range(len(parts)):
                index, key = endings if start else whole, "/".join(parts[start:])
                for spelling in {key, _stem(key)}:
                    if len(files := index.setdefault(spelling, [])) < 2:
                        files.append(file)
        return whole, endings, folders - {""}


def _cut_too_far(names: Iterable[str], depths: Mapping[str, int]) -> list[str]:
    """The names whose dropped folders, of which `depths` gives the number, tell them apart from other names.

    Either what is left is also the ending of another name, or another name shows that fewer folders were moved.
    """
    listed = {(*parts[:-1], _stem(parts[-1])) for parts in map(_parts, names) if parts}
    endings = Counter(parts[start:] for parts in listed for start in range(len(parts)))
    is_absolute = {name: bool(_ABSOLUTE.match(name.replace("\\", "/"))) for name in depths}
    moves = {(is_absolute[name], _parts(name)[:depth]) for name, depth in depths.items()} - {(True, ())}

    def too_far(name: str, depth: int) -> bool:
        parts = _parts(name)
        shared = endings[(*parts[depth:-1], _stem(parts[-1]))] > 1
        return shared or any((is_absolute[name], parts[:fewer]) in moves for fewer in range(depth))

    return [name for name, depth in depths.items() if depth and too_far(name, depth)]


class ImageMatches:
    """`paths` gives the file of each of `names`, or None. `studies` are all those of the archive, used or not."""

    def __init__(self, finder: ImageFinder, names: Sequence[str], studies: Sequence[Study]) -> None:
        self._finder = finder
        self.paths = finder.find_all(names)
        if finder.loose:  # even a name that is not used must keep its file from the others
            self.paths = finder.find_all(name for study in studies for name in study.images)
        self._causes = dict(finder.refused)
        for name in self._in_others_folders(studies):
            self.paths[name], self._causes[name] = None, "only a file in another patient's folder fits"

    def _in_others_folders(self, studies: Sequence[Study]) -> list[str]:
        """Names that were found only by going down into a folder that bears the id of another patient or study."""
        if not self._finder.loose:
            return []
        owners = {name.casefold(): study.patient or study.id for study in studies for name in (study.id, study.patient)}
        depth, own, foreign = len(self._finder.root.parts), 0, []
        for study in studies:
            for name in study.images:
                if not (path := self.paths.get(name)):
                    continue
                folders = {folder.casefold() for folder in PurePath(path).parts[depth:-1]}
                if folders & {study.id.casefold(), study.patient.casefold()}:
                    own += 1
                elif name in self._finder.loose:
                    added = folders - set(name.casefold().replace("\\", "/").split("/"))
                    if {owners[folder] for folder in added & owners.keys()} - {study.patient or study.id}:
                        foreign.append(name)
        # Where that is the rule, the folders are numbered batches, and only happen to look like ids.
        return [] if len(foreign) > max(own, 1) else foreign

    def apply(self, archive: Archive, keep_unfound: bool) -> None:
        """Puts files in place of names. A study that lacks one is broken, unless `keep_unfound`."""
        studies, archive.studies = archive.studies, []
        ways: Counter[str] = Counter()
        for study in studies:
            missing = [name for name in study.images if not self.paths[name]]
            if missing and not keep_unfound:
                names = ", ".join(f'"{name}"' for name in missing)
                causes = dict.fromkeys(f": {self._causes[name]}" for name in missing if name in self._causes)
                cause = f"image {names} not found under {self._finder.root}{''.join(causes)}"
                archive.skip(study, "image not found", cause, broken=True)
            else:
                ways.update(self._finder.loose.get(name, "as listed") for name in study.images if self.paths[name])
                archive.studies.append(replace(study, images=tuple(self.paths[name] or "" for name in study.images)))
        found = "; ".join(f"{count:,} found {way}" for way, count in ways.most_common())
        archive.notes.setdefault("files", found or "none found")
        uses = Counter(image for study in archive.studies for image in study.images if image)
        if repeated := sum(count > 1 for count in uses.values()):
            archive.warnings.append(f"{repeated:,} image files are listed more than once.")
