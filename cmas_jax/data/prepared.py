"""The studies that a run uses, with their decoded pixels."""

import collections
import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cmas_jax.config.data import DataConfig
from cmas_jax.data.archive import read_archive
from cmas_jax.data.pixel_store import PixelStore
from cmas_jax.data.pseudonyms import HIDDEN_DETAIL
from cmas_jax.data.study import SPLITS, Skipped, Study
from cmas_jax.errors import InputError

_logger = logging.getLogger(__name__)


class PreparedData:
    """The studies whose images could all be read, in the archive's order. The rest are in `skipped`."""

    def __init__(
        self,
        studies: Sequence[Study],
        store: PixelStore,
        skipped: Sequence[Skipped] = (),
        language: str = "",
        synthetic: bool = False,
        hide_paths: bool = False,
    ) -> None:
        self._store = store
        self._positions = np.delete(np.arange(len(studies)), list(store.unreadable)).tolist()
        self.studies = [studies[position] for position in self._positions]
        self.skipped = list(skipped)
        for position, cause in store.unreadable.items():
            self.skipped.append(
                _unreadable(studies[position], f"unreadable image ({HIDDEN_DETAIL})" if hide_paths else cause)
            )
        self.folder = store.folder  # opens with tfds.builder_from_directory
        self.language = language
        self.synthetic = synthetic
        self.pixels_fingerprint = store.fingerprint
        self.fingerprint = _content_fingerprint(self.studies, store.fingerprint)

    def pixels(self, index: int) -> np.ndarray:
        """The views of `studies[index]`, as uint8[views, size, size]. Any thread may call it."""
        return self._store.read(self._positions[index])


def prepare(config: DataConfig, cache: Path, required_splits: Sequence[str] = SPLITS) -> PreparedData:
    """Reads the archive, and decodes its images unless the cache has them. One error lists every fault."""
    archive = read_archive(config, cache, required_splits)
    for topic, note in archive.notes.items():
        _logger.info("%s: %s.", topic.capitalize(), note)
    for warning in archive.warnings:
        _logger.warning("%s", warning)
    if _faults(archive.problems, archive.skipped, config.skip_bad) and archive.studies:
        _logger.info("The archive has problems. Reading its images too, to list them all at once.")
    data = PreparedData(
        archive.studies,
        PixelStore(archive.studies, config.stored_size, cache),
        archive.skipped,
        archive.language,
        synthetic=not (config.path or config.download),
        hide_paths=config.pseudonymise,  # file names hold ids
    )
    source = config.path or config.download or "The phantom set"
    if faults := _faults(archive.problems, data.skipped, config.skip_bad):
        can_skip = len(faults) > len(archive.problems)
        advice = "Mend the broken studies, or pass --config.data.skip_bad=True to leave them out." if can_skip else ""
        raise InputError.listing(f"{source} cannot be used:", faults, advice)
    _require_splits(data, required_splits, source)
    _logger.info("Prepared set: %s", data.folder)
    return data


def prepare_studies(studies: Sequence[Study], size: int, cache: Path, skip_bad: bool = False) -> PreparedData:
    """`prepare` for a plain list, such as a set to tune the backbone on."""
    data = PreparedData(studies, PixelStore(studies, size, cache))
    if faults := _faults((), data.skipped, skip_bad):
        advice = "Mend them, or pass --config.data.skip_bad=True to leave them out."
        raise InputError.listing("Some images cannot be read:", faults, advice)
    return data


def _unreadable(study: Study, cause: str) -> Skipped:
    return Skipped(study.id, "unreadable image", f"{study.origin or study.id}: {cause}", broken=True)


def _faults(problems: Sequence[str], skipped: Sequence[Skipped], skip_bad: bool) -> list[str]:
    broken = [] if skip_bad else [study for study in skipped if study.broken]
    return [*problems, *(study.detail or f"{study.id}: {study.reason}" for study in broken)]


def _require_splits(data: PreparedData, required: Sequence[str], source: str) -> None:
    counts = collections.Counter(study.split for study in data.studies)
    empty = [split for split in required if not counts[split]]
    if data.studies and not empty:
        return
    reasons = collections.Counter(study.reason for study in data.skipped)
    raise InputError.listing(
        f"{source} has no usable study" + (f" in the {' or '.join(empty)} split:" if data.studies else ":"),
        [
            *(f"{split}: {counts[split]}" for split in SPLITS),
            *(f"left out ({reason}): {count}" for reason, count in reasons.items()),
        ],
        "Add studies, mend the split column, or change data.validation_share and data.test_share.",
    )


def _content_fingerprint(studies: Sequence[Study], pixels_fingerprint: str) -> str:
    digest = hashlib.sha256(pixels_fingerprint.encode())
    for study in studies:
        digest.update(
            ascii((study.id, study.patient, study.split, study.findings, study.impression, study.tags)).encode()
        )
    return digest.hexdigest()[:16]
