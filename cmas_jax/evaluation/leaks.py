"""Keeps what a run was trained on out of its scores. Images are known by their content, whatever their ids."""

import logging
from typing import TYPE_CHECKING

import numpy as np

from cmas_jax.data.prepared import PreparedData, prepare
from cmas_jax.errors import InputError
from cmas_jax.images.near_duplicates import near_identical_groups, sketch
from cmas_jax.io.files import cache_root, is_remote
from cmas_jax.io.progress import tracked
from cmas_jax.runs.run import Run

if TYPE_CHECKING:
    from cmas_jax.evaluation.evaluator import Evaluation

_logger = logging.getLogger(__name__)

_RECORD = "training-images"  # a sketch of each, so it is never exported
_STUDIES_AT_ONCE = 256


def record_training_images(run: Run, data: PreparedData, parent: Run | None) -> None:
    """The parent's count too, as this run starts from weights that have seen them."""
    if not run.has(_RECORD):
        own, _ = _sketches(data, np.flatnonzero([study.split == "train" for study in data.studies]))
        inherited = _training_sketches(parent) if parent else []
        run.write(_RECORD, {"sketches": np.unique([*own, *inherited], axis=0)})


def trained_on(run: Run, data: PreparedData, studies: np.ndarray) -> list[int] | None:
    """Those of `studies` that hold one of the run's training images, or a resaved copy. None if it cannot be told."""
    if not (known := _training_sketches(run)):
        return None
    sketches, owners = _sketches(data, studies)
    if data.synthetic:  # the built-in phantoms are never resaved, and two of them can be as alike as copies
        exact = {one.tobytes() for one in known}
        return sorted({owner for one, owner in zip(sketches, owners, strict=True) if one.tobytes() in exact})
    groups = (group for group in near_identical_groups([*sketches, *known]) if max(group) >= len(sketches))
    return sorted({owners[place] for group in groups for place in group if place < len(sketches)})


def warn_of_leaks(evaluation: "Evaluation", run: Run, whose: str) -> None:
    """Of scored studies that bear a training study's names. They stay, as two archives may well number theirs alike."""
    training = [row for row in run.splits() if row["split"] == "train"]
    if not training:
        _logger.warning("%s does not list its training studies, so any among the scored ones go unnoticed.", run.folder)
    ids, patients = ({row[column] for row in training} for column in ("id", "patient"))
    if shared := sum(study.id in ids or study.patient in patients for study in evaluation.studies):
        for warnings in evaluation.warnings.values():
            warnings.append(
                f"{shared} of the {len(evaluation.studies)} scored studies share an id or a patient with the training "
                f"split of {whose}. Unless the names coincide by chance, the scores are too high."
            )


def _sketches(data: PreparedData, studies: np.ndarray) -> tuple[list[np.ndarray], list[int]]:
    """A sketch of each image of these studies, and the study that it is of."""
    sketches, owners = list[np.ndarray](), list[int]()
    for start in tracked("Sketching images", range(0, len(studies), _STUDIES_AT_ONCE), "batches"):
        part = studies[start : start + _STUDIES_AT_ONCE]
        views = data.views(part)
        sketches += map(sketch, views.pixels[views.present])
        owners += part.repeat(views.present.sum(axis=1)).tolist()
    return sketches, owners


def _training_sketches(run: Run) -> list[np.ndarray]:
    """Without a record, they come from the run's archive, if that is still on a disk. An export has neither."""
    if run.has(_RECORD):
        return list(run.read(_RECORD)["sketches"])
    source, ids = run.config.data, {row["id"] for row in run.splits() if row["split"] == "train"}
    if not ids or source.download or any(map(is_remote, (source.path, source.images, source.split_file))):
        return []
    _logger.info("%s has no record of its training images, so its own archive is read.", run.folder)
    try:
        data = prepare(source, cache_root(), ())
    except InputError as error:
        _logger.warning("%s", error)
        return []
    return _sketches(data, np.flatnonzero([study.id in ids for study in data.studies]))[0]
