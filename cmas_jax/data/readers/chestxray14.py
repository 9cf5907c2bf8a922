"""NIH's ChestX-ray14: labels without reports, for tuning a backbone."""

import logging
from pathlib import Path

from cmas_jax.data.image_files import ImageFinder
from cmas_jax.data.study import Study
from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike, is_remote
from cmas_jax.io.tables import read_table

logger = logging.getLogger(__name__)

_REQUIRED = ("Image Index", "Finding Labels", "Patient ID")


def read_chestxray14(table: PathLike, images_folder: PathLike) -> list[Study]:
    """One study for each row whose image is present. Its id is the file's stem, and 'No Finding' gives no tags."""
    for path in filter(is_remote, (table, images_folder)):
        raise InputError(f"{path}: ChestX-ray14 is not read from a bucket. Copy it to a disk, or mount the bucket.")
    entries = read_table(Path(table).expanduser(), (*_REQUIRED, "View Position"))
    for column in _REQUIRED:
        entries.require(column, advice="Name ChestX-ray14's Data_Entry table.")
    if blank := [row.origin for row in entries.rows if not all(row[column] for column in _REQUIRED)]:
        raise InputError.listing(f"{table}: rows lack an image, a label or a patient.", blank)
    paths = ImageFinder(Path(images_folder).expanduser(), moved=True).find_all(r["Image Index"] for r in entries.rows)
    studies = []
    for row in entries.rows:
        stem = Path(row["Image Index"]).stem
        if image := paths[row["Image Index"]]:
            labels = (label.strip() for label in row["Finding Labels"].split("|"))
            tags = tuple(label for label in labels if label and label.casefold() != "no finding")
            views = (row["View Position"],)
            studies.append(Study(stem, row["Patient ID"], (image,), views=views, tags=tags, origin=row.origin))
    if not studies:
        raise InputError(f"{table}: none of its {len(entries.rows):,} images is under {images_folder}.")
    if absent := len(entries.rows) - len(studies):
        logger.warning(
            "%s: %d of %d rows are left out: no image under %s.", table, absent, len(entries.rows), images_folder
        )
    return studies
