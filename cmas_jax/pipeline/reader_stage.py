"""Gives a run its reader, fitted to what the training reports mention. Every seed gets the same."""

import logging
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cmas_jax.best.reader.fitting import COMPONENTS, FOLDS, fit_projection, fit_reader
from cmas_jax.best.reader.reader import Reader
from cmas_jax.best.reader.targets import classes_of, mentioned
from cmas_jax.data.prepared import PreparedData
from cmas_jax.data.study import Study
from cmas_jax.errors import InputError
from cmas_jax.features.cache import FeatureCache
from cmas_jax.io.files import fingerprint
from cmas_jax.runs.run import Run
from cmas_jax.runs.tensors import checksum, read_tree, write_tree

_logger = logging.getLogger(__name__)

_VERSION = 1
_MOST_STUDIES, _MOST_BYTES = 8_000, 2**29  # the ridge's memory grows with the square, and the finder holds its regions
_REGIONS_FOR_COMPONENTS = 25_000


def give_reader(run: Run, data: PreparedData, frozen: FeatureCache, parent: Run | None, cache: Path) -> None:
    if not run.config.backbone.reader or run.has("reader"):
        return
    most, labels = (
        min(_MOST_STUDIES, _MOST_BYTES // (2 * frozen.shape[0] * COMPONENTS)),
        run.config.model.classifier_labels,
    )
    training, held_out = _sample(data.studies, "train", most), _sample(data.studies, "validation", most // 4)
    chosen = np.concatenate([training, held_out])
    studies = [data.studies[index] for index in chosen]
    classes = classes_of(studies[: len(training)], run.labeller, labels)
    said = mentioned(studies, classes, run.labeller, labels)
    folds = np.array([zlib.crc32(s.patient.encode()) % FOLDS if s.split == "train" else FOLDS for s in studies])
    if parent:  # its writers expect the same meaning in each channel
        projection = Reader.from_arrays(parent.read("reader")).projection
    else:
        projection = fit_projection(frozen.read, training[: _REGIONS_FOR_COMPONENTS // frozen.shape[0] + 1])
    images, terms = [b"".join(frozen.keys[index]).hex() for index in chosen], run.lexicon.terms
    key = fingerprint(
        _VERSION,
        frozen.folder.name,
        images,
        terms,
        classes,
        checksum({"folds": folds, **said._asdict(), **projection._asdict()}),
    )
    shared = cache / "heads" / f"{key}.safetensors"
    try:
        arrays = read_tree(shared)
    except InputError:  # not there yet, or damaged
        _logger.info("Fitting the reader to %d findings in %d studies.", len(classes), len(training))
        arrays = fit_reader(frozen.read, chosen, folds, said, list(map(terms.index, classes)), projection).to_arrays()
        write_tree(shared, arrays)
    if blind := [name for name, seen in zip(classes, arrays["decisions"]["detectable"], strict=True) if not seen]:
        level = logging.WARNING if len(blind) == len(classes) else logging.INFO
        _logger.log(
            level, "The reader does no better than chance on these, and never asserts them: %s.", ", ".join(blind)
        )
    run.write("reader", arrays)


def _sample(studies: Sequence[Study], split: str, most: int) -> np.ndarray:
    """A map is of the first view, so a study whose first is lateral is passed over, unless all are such."""
    own = [index for index, study in enumerate(studies) if study.split == split]
    frontal = [index for index in own if studies[index].views[:1] != ("lateral",)]
    return np.random.default_rng(0).permutation(frontal or own)[:most]
