"""Tells an archive's layout from its files, and calls that layout's reader."""

import re
from pathlib import Path

from cmas_jax.data.image_files import IMAGE_SUFFIXES, ImageFinder, walk_files
from cmas_jax.data.readers import iu_xray, public_sets
from cmas_jax.data.readers.columns import choose_columns, expected_columns, parse_mapping
from cmas_jax.data.readers.manifest import read_dicom_join, read_manifest
from cmas_jax.data.readers.report_files import read_paired_files
from cmas_jax.data.study import Archive
from cmas_jax.errors import InputError
from cmas_jax.io.grids import is_json_lines
from cmas_jax.io.tables import TABLE_SUFFIXES, read_table, read_text
from cmas_jax.io.tarballs import TAR_SUFFIXES, unpack_images

_KAGGLE_FILES = (iu_xray.KAGGLE_REPORTS, iu_xray.KAGGLE_PROJECTIONS)
_MIMIC_TABLE = re.compile(r"mimic-cxr-.*(split|metadata)\.csv(\.gz)?")
_PROBES = 50  # images to look for, as a copy may lack some


def read_layout(path: Path, images: Path | None, columns: str, cache: Path) -> tuple[Archive, ImageFinder]:
    """The studies as the archive gives them, and what finds their images."""
    for named in filter(None, (path, images)):
        if not named.exists():
            raise InputError(f"{named}: no such file or folder.")
    if images and not images.is_dir():
        if not images.name.lower().endswith(TAR_SUFFIXES):
            raise InputError(f"{images}: the images must be a folder or a .tgz.")
        images = unpack_images(images, cache)
    folder = path if path.is_dir() else path.parent
    archive = _read_folder(path, images, columns) if path.is_dir() else _read_file(path, images, columns)
    if images or archive.layout == "chexpert":  # its paths begin with the folder that its table lies in
        return archive, ImageFinder(images or folder, moved=True)
    return archive, ImageFinder(_open_i_images(archive, folder, cache) if archive.layout == "open_i" else folder)


def is_whole_archive(path: Path) -> bool:
    """Whether only an archive's reader can read it, as it is no table that stands by itself."""
    return path.is_dir() or path.name.lower().endswith((*TAR_SUFFIXES, ".xml")) or bool(_MIMIC_TABLE.match(path.name))


def _read_file(path: Path, images: Path | None, columns: str) -> Archive:
    name = path.name.lower()
    if name.endswith(TAR_SUFFIXES):
        return iu_xray.read_open_i_tar(path)
    if name.endswith(".xml"):
        return iu_xray.read_open_i_files([path])
    if name.endswith(".json") and (text := read_text(path)).lstrip()[:1] != "[" and not is_json_lines(text):
        return iu_xray.read_r2gen(text, path)
    if path.name in _KAGGLE_FILES and not any(parse_mapping(columns).values()):
        return iu_xray.read_kaggle(path.parent)
    if _MIMIC_TABLE.fullmatch(name):
        return public_sets.read_mimic(path.parent)
    named = parse_mapping(columns)
    table = read_table(path, [*expected_columns(named), *public_sets.CHEXPERT_COLUMNS.values()])
    if public_sets.is_chexpert_plus(table):
        return public_sets.read_chexpert_plus(table, named)
    if public_sets.is_chexpert(table):
        return public_sets.read_chexpert(table, named)
    chosen = choose_columns(table, named)
    if chosen["images"]:
        return read_manifest(table, chosen)
    return read_dicom_join(table, chosen, images or path.parent)


def _read_folder(folder: Path, images: Path | None, columns: str) -> Archive:
    if public_sets.mimic_table(folder, "split") or public_sets.mimic_table(folder, "metadata"):
        return public_sets.read_mimic(folder)
    top = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith((".", "~$")))
    tables = [path for path in top if path.name.lower().endswith(TABLE_SUFFIXES)]
    known = [path for path in tables if path.name.lower().partition(".")[0] == "manifest"] or [
        path for path in top if path.name in (iu_xray.KAGGLE_REPORTS, "annotation.json", iu_xray.OPEN_I_REPORTS)
    ]
    if len(known) == 1:
        return _read_file(known[0], images, columns)
    if not known:
        files = list(walk_files(folder))
        xml, texts = ([path for path in files if path.suffix.lower() == suffix] for suffix in (".xml", ".txt"))
        # A stray README or viewer file does not outweigh a table.
        if len(xml) > max(len(texts) - 1, 2 * len(tables)):
            return iu_xray.read_open_i_files(xml)
        if len(texts) > 2 * len(tables):
            return read_paired_files(folder, texts, images or folder, walk_files(images) if images else files)
        if len(tables) == 1:
            return _read_file(tables[0], images, columns)
    if choices := known or tables:
        raise InputError.listing(f"{folder}: holds several archives.", [path.name for path in choices], "Name one.")
    raise InputError(
        f"{folder}: holds no manifest, Open-i XML, annotation.json, Kaggle or MIMIC-CXR tables, or .txt reports. "
        "Name the file or folder that holds the reports."
    )


def _open_i_images(archive: Archive, folder: Path, cache: Path) -> Path:
    """The images lie with the reports or beside their folder, unpacked or not."""
    stems = [name.removesuffix(".png") for study in archive.studies for name in study.images]
    probes = [stem + suffix for stem in stems[:: len(stems) // _PROBES + 1] for suffix in IMAGE_SUFFIXES]
    for place in (folder, folder.parent):
        for candidate in (place, place / "NLMCXR_png", place / "images"):
            if any((candidate / name).is_file() for name in probes):
                return candidate
        if (place / iu_xray.OPEN_I_IMAGES).is_file():
            return unpack_images(place / iu_xray.OPEN_I_IMAGES, cache)
    return folder
